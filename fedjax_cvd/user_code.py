"""The functions and values of a user's that a plug-in's factory can reach.

The search follows what each function refers to: its defaults, its closure, the global names in its code and
the modules that it imports. It does not enter installed libraries.
"""

import collections
import dataclasses
import dis
import functools
import hashlib
import importlib
import importlib.util
import inspect
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedjax_cvd.mutations import Mutation, is_changed, mutations_by, nested

Part = str | types.CodeType

_NEVER_A_USERS = ("fedjax_cvd", "jax", "flax", "optax")
_ANNOTATIONS = ("__annotate__", "__annotate_func__")  # The function that Python 3.14 makes of a class's.


def parts_of(factory: Callable[..., Any]) -> list[Part]:
    """The user's code objects and, as text, the values that they use, in an order that is the same each time.

    Variables that the code itself changes, such as counters and caches, are state and are left out.
    """
    search = _Search(factory)
    list(search.parts(factory))  # Finds those variables.
    search.seen.clear()
    return list(search.parts(factory))


class _Search:
    def __init__(self, factory: Callable[..., Any]) -> None:
        self.seen: dict[int, Any] = {}
        self._attributes_changed: set[Mutation] = set()
        self._changed: dict[int, set[Mutation]] = collections.defaultdict(
            set
        )  # By the id of a cell or scope.
        self._package = _package(inspect.unwrap(getattr(factory, "func", factory)).__module__)

    def parts(self, value: Any) -> Iterator[Part]:
        if isinstance(value, str | bytes | int | float | complex | range | slice | None):
            yield repr(value)
        elif isinstance(value, np.ndarray | np.generic) or hasattr(type(value), "addressable_data"):
            yield from _array(value)
        elif isinstance(value, set | frozenset):
            yield from sorted(part for item in value for part in self.parts(item) if isinstance(part, str))
        elif isinstance(value, tuple | list):
            yield from self._each(*value) if isinstance(value, tuple) or self._is_new(value) else ()
            yield from self._class(type(value)) if hasattr(value, "_fields") else ()
        elif self._is_new(value):
            yield from self._object(value)

    def _is_new(self, value: Any) -> bool:
        new = id(value) not in self.seen
        self.seen[id(value)] = value  # Keeps it alive, so that no other object gets its id.
        return new

    def _each(self, *values: Any) -> Iterator[Part]:
        for value in values:
            yield from self.parts(value)

    def _settled(self, attributes: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """Those that are neither Python's own, nor changed by the code."""
        return [
            (name, value)
            for name, value in attributes.items()
            if not name.startswith("__") and not is_changed(name, value, self._attributes_changed, True)
        ]

    def _object(self, value: Any) -> Iterator[Part]:
        attributes = getattr(value, "__dict__", {})
        if isinstance(value, Mapping):
            yield from self._each(*value.items())
        elif isinstance(value, types.ModuleType):
            yield "" if self._is_users(attributes) else _package(value.__name__)
        elif isinstance(value, type):
            yield from self._class(value)
        elif isinstance(value, types.FunctionType):
            yield from self._function(value)
        elif isinstance(value, functools.partial):
            yield from self._each(value.func, value.args, value.keywords)
        elif isinstance(value, types.MethodType):
            yield from self._each(value.__func__, value.__self__)
        elif isinstance(value, staticmethod | classmethod | property):
            yield from self.parts(value.fget if isinstance(value, property) else value.__func__)
        elif dataclasses.is_dataclass(value):
            yield from self._each(type(value), *self._settled(dict(_given_fields(value))))
        elif self._is_users_class(type(value)) or type(value).__name__.endswith("Namespace"):
            yield from self._each(type(value), *self._settled(attributes))
        else:  # A library's object, such as a jitted function. Only the functions that it wraps count.
            yield from self._each(*(own for own in attributes.values() if _is_function(own)))

    def _class(self, kind: type) -> Iterator[Part]:
        if not self._is_users_class(kind):
            yield kind.__name__
            return
        self.seen[id(kind)] = kind
        yield from self._each(*kind.__bases__, *self._settled(vars(kind)))
        for name, member in vars(kind).items():
            special = name.startswith("__") and name not in _ANNOTATIONS
            if special and _is_function(member) and self._is_users_function(member):
                yield from self._each(name, member)

    def _function(self, function: types.FunctionType) -> Iterator[Part]:
        code, scope = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not self._is_written_by_user(function):
            if hasattr(function, "__wrapped__"):
                yield from self.parts(function.__wrapped__)
            else:  # What a library's factory was given, such as the rate in `optax.sgd(0.1)`.
                yield from self._each(function.__name__, *(_content(cell) for cell in cells.values()))
            return
        yield code
        yield from self._each(function.__defaults__, function.__kwdefaults__, *self._settled(vars(function)))
        steps = [step for own in nested(code) for step in dis.get_instructions(own)]
        for mutation in mutations_by(code):
            home = id(cells.get(mutation.name, scope))
            (self._attributes_changed if mutation.is_attribute else self._changed[home]).add(mutation)
        names = sorted({name for own in nested(code) for name in own.co_names})
        read = sorted({s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME")} & scope.keys())
        variables = [(id(cell), name, _content(cell)) for name, cell in sorted(cells.items())]
        variables += [(id(scope), name, scope[name]) for name in read if not name.startswith("__")]
        used = [value for home, name, value in variables if not is_changed(name, value, self._changed[home])]
        for value in [*used, *self._imported(steps, scope)]:
            yield from self.parts(value)
            yield from self._members(value, names, set())

    def _members(self, module: Any, names: list[str], visited: set[int]) -> Iterator[Part]:
        """What a function that mentions these names may take from a user's module."""
        if isinstance(module, types.ModuleType) and self._is_users(vars(module)):
            visited.add(id(module))
            for name in names:
                member = vars(module).get(name, module)
                if id(member) not in visited and not name.startswith("__"):
                    is_state = is_changed(name, member, self._changed[id(vars(module))])
                    is_state |= not self._settled({name: member})
                    yield from () if is_state or isinstance(member, types.ModuleType) else self.parts(member)
                    yield from self._members(member, names, visited)

    def _imported(self, steps: list[dis.Instruction], scope: dict[str, Any]) -> Iterator[types.ModuleType]:
        """The user's modules that a function imports only when it is called."""
        for place, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, wanted = (earlier.argval for earlier in steps[place - 2 : place])
                try:
                    spec = None if level else importlib.util.find_spec(_package(step.argval))
                    if level or (spec and self._is_users({"__name__": spec.name, "__file__": spec.origin})):
                        yield __import__(step.argval, scope, None, wanted, level)
                except (ImportError, ValueError, TypeError):  # The function says so itself, if it gets there.
                    continue

    def _is_users_function(self, function: Any) -> bool:
        inner = inspect.unwrap(getattr(function, "__func__", function))
        return isinstance(inner, types.FunctionType) and self._is_written_by_user(inner)

    def _is_written_by_user(self, function: types.FunctionType) -> bool:
        generated = "__create_fn__" in function.__code__.co_qualname  # By `dataclasses`.
        return self._is_users(function.__globals__) and not generated

    def _is_users_class(self, kind: type) -> bool:
        home = sys.modules.get(kind.__module__)
        return self._is_users(vars(home) if home else {"__name__": kind.__module__})

    def _is_users(self, scope: Mapping[str, Any]) -> bool:
        """Whether these are the globals of a notebook, a user's file, or the package of the plug-in."""
        package, file = _package(scope.get("__name__")), Path(scope.get("__file__") or "")
        if package in _NEVER_A_USERS or package.startswith("namedtuple_"):
            return False
        installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
        standard = package in sys.stdlib_module_names and (
            not file.suffix or file.is_relative_to(sysconfig.get_path("stdlib"))
        )
        return not standard and (package == self._package or not installed)


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _given_fields(instance: Any) -> Iterator[tuple[str, Any]]:
    """A dataclass's fields that differ from their defaults, so that a library may add more."""
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name, field.default)
        if value is not field.default and not (isinstance(value, dict | list) and not value):
            yield field.name, value


def _is_function(value: Any) -> bool:
    return isinstance(value, types.FunctionType | functools.partial | property | staticmethod | classmethod)


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # It has not been assigned.
        return None


def _array(value: Any) -> Iterator[str]:
    if not isinstance(value.dtype, np.dtype):  # A JAX key, whose text shows its numbers.
        yield repr(value)
    elif (array := np.asarray(value)).dtype.hasobject:
        yield repr(array.tolist())
    else:
        yield f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
