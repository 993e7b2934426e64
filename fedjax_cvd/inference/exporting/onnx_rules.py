"""The ONNX nodes for each JAX primitive that a model's forward pass is likely to use."""

import math
import string
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn
from onnx import helper

from fedjax_cvd.inference.exporting.onnx_graph import Graph, NoOnnxForm, Rule, Value, described, onnx_type

_SAME = (
    "add:Add add_any:Add sub:Sub mul:Mul div:Div max:Max min:Min pow:Pow neg:Neg abs:Abs sign:Sign exp:Exp "
    "log:Log sqrt:Sqrt tanh:Tanh logistic:Sigmoid erf:Erf sin:Sin cos:Cos floor:Floor ceil:Ceil eq:Equal "
    "lt:Less le:LessOrEqual gt:Greater ge:GreaterOrEqual and:And or:Or not:Not stop_gradient:Identity "
    "copy:Identity"
)
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_ONE = np.float32(1)


def _same(operator: str) -> Rule:
    return lambda graph, equation, *arguments: graph.node(operator, *arguments)


def _reduction(operator: str) -> Rule:
    def reduce(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
        axes = graph.sizes(equation.params["axes"])
        return graph.node(operator, x, axes, keepdims=0, noop_with_empty_axes=1)

    return reduce


def _result(equation: JaxprEqn) -> Any:
    return equation.outvars[0].aval


def _shape(equation: JaxprEqn, argument: int = 0) -> tuple[Any, ...]:
    return equation.invars[argument].aval.shape  # type: ignore[attr-defined]


def _require(equation: JaxprEqn, condition: Any) -> None:
    if not condition:
        raise NoOnnxForm(f"it uses an unusual form of the operation {equation.primitive.name}")


def _cast(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    return graph.node("Cast", x, to=onnx_type(_result(equation).dtype))


def _reshape(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    x = graph.transposed(x, equation.params.get("dimensions") or ()) if "new_sizes" in equation.params else x
    return graph.reshaped(x, _result(equation).shape)


def _broadcast(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    kept = dict(zip(equation.params["broadcast_dimensions"], _shape(equation), strict=True))
    shape = list(_result(equation).shape)
    narrow = [kept.get(axis, 1) for axis in range(len(shape))]
    x = graph.reshaped(x, narrow)
    return x if narrow == shape else graph.node("Expand", x, graph.sizes(shape))


def _select(graph: Graph, equation: JaxprEqn, which: Value, *cases: Value) -> Value:
    _require(equation, len(cases) == 2)
    return graph.node("Where", which, *cases[::-1])


def _slice(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    starts, ends = equation.params["start_indices"], equation.params["limit_indices"]
    steps = equation.params["strides"] or [1] * len(starts)
    return graph.node("Slice", x, *map(graph.sizes, (starts, ends, range(len(starts)), steps)))


def _reverse(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    axes = equation.params["dimensions"]
    back = [-1] * len(axes)
    return graph.node("Slice", x, *map(graph.sizes, (back, [-(2**62)] * len(axes), axes, back)))


def _split(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    sizes = equation.params["sizes"]
    return graph.node_with(len(sizes), "Split", x, graph.sizes(sizes), axis=int(equation.params["axis"]))


def _stack(graph: Graph, equation: JaxprEqn, *parts: Value) -> Value:
    axis = int(equation.params["axis"])
    return graph.node("Concat", *(graph.node("Unsqueeze", x, graph.sizes([axis])) for x in parts), axis=axis)


def _pad(graph: Graph, equation: JaxprEqn, x: Value, filler: Value) -> Value:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    _require(equation, not any(between))
    return graph.node("Pad", x, graph.sizes([*before, *after]), filler)


def _gather(graph: Graph, equation: JaxprEqn, x: Value, indices: Value) -> Value:
    """Indexing along one axis, as `take` does."""
    numbers, shape = equation.params["dimension_numbers"], _shape(equation)
    axis, places = numbers.start_index_map[0], _shape(equation, 1)[:-1]
    _require(equation, numbers.start_index_map == numbers.collapsed_slice_dims == (axis,))
    _require(equation, tuple(equation.params["slice_sizes"]) == (*shape[:axis], 1, *shape[axis + 1 :]))
    taken = graph.node("Gather", x, graph.reshaped(indices, places), axis=int(axis))
    offsets = list(numbers.offset_dims)
    indexed = [own for own in range(_result(equation).ndim) if own not in offsets]
    return graph.transposed(taken, np.argsort([*offsets[:axis], *indexed, *offsets[axis:]]))


def _argmax(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    return _cast(graph, equation, graph.node("ArgMax", x, axis=int(equation.params["axes"][0]), keepdims=0))


def _product(graph: Graph, equation: JaxprEqn, x: Value, y: Value) -> Value:
    (x_summed, y_summed), (x_batch, y_batch) = equation.params["dimension_numbers"]
    ranks = len(_shape(equation)), len(_shape(equation, 1))
    if ranks[1] == 2 and not x_batch and (*x_summed, *y_summed) == (ranks[0] - 1, 0):
        return graph.node("MatMul", x, y)
    left, right = string.ascii_lowercase[: ranks[0]], list(string.ascii_lowercase[ranks[0] : sum(ranks)])
    for own, other in zip((*x_summed, *x_batch), (*y_summed, *y_batch), strict=True):
        right[other] = left[own]
    free = [letter for letter in (*left, *right) if (letter in left) != (letter in right)]
    result = "".join([*(left[axis] for axis in x_batch), *free])
    return graph.node("Einsum", x, y, equation=f"{left},{''.join(right)}->{result}")


def _convolution(graph: Graph, equation: JaxprEqn, x: Value, kernel: Value) -> Value:
    params = equation.params
    x_axes, kernel_axes, result_axes = params["dimension_numbers"]
    _require(equation, {*params["lhs_dilation"], params["batch_group_count"]} == {1})
    y = graph.node(
        "Conv",
        graph.transposed(x, x_axes),
        graph.transposed(kernel, kernel_axes),
        strides=list(params["window_strides"]),
        pads=np.transpose(params["padding"]).ravel().tolist(),
        dilations=list(params["rhs_dilation"]),
        group=params["feature_group_count"],
    )
    return graph.transposed(y, np.argsort(result_axes))


def _pool(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    params, shape = equation.params, _shape(equation)
    _require(equation, {*params["base_dilation"], *params["window_dilation"]} == {1})
    geometry = list(
        zip(params["window_dimensions"], params["window_strides"], params["padding"], strict=True)
    )
    pooled = [axis for axis, own in enumerate(geometry) if own != (1, 1, (0, 0))]
    if not pooled:
        return x
    others = [axis for axis in range(len(shape)) if axis not in pooled]
    window, strides, pads = zip(*(geometry[axis] for axis in pooled), strict=True)
    sizes = [math.prod(shape[axis] for axis in axes) for axes in (others[:-1], others[-1:])]
    x = graph.reshaped(graph.transposed(x, others + pooled), sizes + [shape[axis] for axis in pooled])
    form = {"kernel_shape": window, "strides": strides, "pads": np.transpose(pads).ravel().tolist()}
    if equation.primitive.name == "reduce_window_max":
        y = graph.node("MaxPool", x, **form)
    else:
        mean = graph.node("AveragePool", x, count_include_pad=1, **form)
        y = graph.node("Mul", mean, np.float32(math.prod(window)))
    y = graph.reshaped(y, [_result(equation).shape[axis] for axis in others + pooled])
    return graph.transposed(y, np.argsort(others + pooled))


def _scan(graph: Graph, equation: JaxprEqn, *arguments: Value) -> Value:
    body = equation.params["jaxpr"]
    if "ft_in" in equation.params:  # Newer versions of JAX group the arguments instead of counting them.
        fixed, carried, _ = map(len, equation.params["ft_in"].unpack())
    else:
        fixed, carried = equation.params["num_consts"], equation.params["num_carry"]
    scanned, stacked = len(arguments) - fixed - carried, len(equation.outvars) - carried
    _require(equation, scanned and not equation.params["reverse"])
    inputs = [graph.new_name() for _ in arguments[fixed:]]
    outer, graph.nodes = graph.nodes, []
    outputs = [graph.node("Identity", x) for x in graph.call(body, [*arguments[:fixed], *inputs])]
    ends = list(map(described, inputs, body.in_avals[fixed:])), list(map(described, outputs, body.out_avals))
    step, graph.nodes = helper.make_graph(graph.nodes, "step", *ends), outer
    return graph.node_with(carried + stacked, "Scan", *arguments[fixed:], body=step, num_scan_inputs=scanned)


RULES: dict[str, Rule] = {
    **{name: _same(operator) for name, _, operator in (pair.partition(":") for pair in _SAME.split())},
    **{name: _reduction(operator) for name, operator in _REDUCTIONS.items()},
    "ne": lambda graph, _, x, y: graph.node("Not", graph.node("Equal", x, y)),
    "square": lambda graph, _, x: graph.node("Mul", x, x),
    "integer_pow": lambda graph, equation, x: graph.node("Pow", x, np.float32(equation.params["y"])),
    "rsqrt": lambda graph, _, x: graph.node("Reciprocal", graph.node("Sqrt", x)),
    "log1p": lambda graph, _, x: graph.node("Log", graph.node("Add", x, _ONE)),
    "expm1": lambda graph, _, x: graph.node("Sub", graph.node("Exp", x), _ONE),
    "erfc": lambda graph, _, x: graph.node("Sub", _ONE, graph.node("Erf", x)),
    "transpose": lambda graph, equation, x: graph.transposed(x, equation.params["permutation"]),
    "concatenate": lambda graph, equation, *x: graph.node("Concat", *x, axis=equation.params["dimension"]),
    "convert_element_type": _cast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "broadcast_in_dim": _broadcast,
    "select_n": _select,
    "slice": _slice,
    "rev": _reverse,
    "split": _split,
    "stack": _stack,
    "pad": _pad,
    "gather": _gather,
    "argmax": _argmax,
    "dot_general": _product,
    "conv_general_dilated": _convolution,
    "reduce_window_max": _pool,
    "reduce_window_sum": _pool,
    "scan": _scan,
}
