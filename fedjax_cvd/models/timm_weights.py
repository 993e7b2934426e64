"""Reads weights in the layout of timm (PyTorch Image Models) from safetensors, which cannot hold code."""

import itertools
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedjax_cvd.errors import UserError, import_extra
from fedjax_cvd.models.network import Tensors

_FILE = "model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
_UNUSED = re.compile(r"(fc|head\.fc|classifier|logits\.conv3d)\.(weight|bias)|.*\.num_batches_tracked")
_WRAPPERS = {"params", "batch_stats", "frozen", "trunk"}  # Parts of our paths that no file has.
_REMEDY = "Give weights of this model and size, with the names that its manual lists."


def load(source: str, wanted: Tensors) -> Tensors:
    """Arrays of the `wanted` shapes. But for its head, the file must hold these tensors and no other."""
    safetensors = import_extra("safetensors", "pretrained")
    path, label = _locate(source), f"pretrained={source}"
    names = {key: _names(key) for key in wanted}
    try:
        with safetensors.safe_open(path, "numpy") as file:
            _check_names(label, [name for joined in names.values() for name in joined], file)
            return {key: _read(label, file, names[key], tensor.shape) for key, tensor in wanted.items()}
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(
            f"{label} cannot be read as safetensors ({error}). Download it again, or convert it."
        ) from error


def _names(key: tuple[str, ...]) -> list[str]:
    """A layer named `a+b` is the file's `a` and `b` side by side."""
    path = ".".join([*(part for part in key[:-1] if part not in _WRAPPERS), _NAMES[key[-1]]])
    return list(map(".".join, itertools.product(*(part.split("+") for part in path.split(".")))))


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if source and path.is_dir():
        found = [path / _FILE] if (path / _FILE).is_file() else list(path.glob("*.safetensors"))
        if len(found) != 1:
            raise UserError(
                f"pretrained={source} holds {len(found)} .safetensors files. Name the one to use."
            )
        return found[0]
    if path.is_file():
        return path
    if not _HUB_NAME.fullmatch(source) or path.suffix == ".safetensors":
        raise UserError(
            f"pretrained={source} is no file or folder, nor a hub name such as timm/mobilenetv2_100.ra_in1k."
        )
    hub = import_extra("huggingface_hub", "pretrained")
    try:
        return Path(hub.hf_hub_download(source, _FILE))
    except Exception as error:  # The client has no one type for a wrong name, a refusal and a lost link.
        raise UserError(
            f"pretrained={source} is no file or folder, and the Hugging Face hub gave no {_FILE} for it "
            f"({type(error).__name__}). Check the name and the connection, or give the file's path."
        ) from error


def _check_names(label: str, wanted: Collection[str], file: Any) -> None:
    present = file.keys()
    if missing := [name for name in wanted if name not in present]:
        raise UserError(
            f"{label} lacks {len(missing)} of {len(wanted)} tensors, such as {missing[0]}. {_REMEDY}"
        )
    scales = {name.removesuffix("running_var") + "weight" for name in wanted if name.endswith("running_var")}
    for name in present:
        if name in wanted or _UNUSED.fullmatch(name):
            continue
        if name not in scales:
            raise UserError(f"{label} has tensors that the model has no place for, such as {name}. {_REMEDY}")
        if (_values(label, file, name) != 1).any():
            raise UserError(
                f"{label} has a learnt scale in {name}, and this model's BatchNorm has none. "
                "Give weights whose scales are all 1."
            )


def _read(label: str, file: Any, names: Sequence[str], shape: tuple[int, ...]) -> np.ndarray:
    """PyTorch puts outputs and inputs first, and may keep a dense layer as a 1 x 1 convolution."""
    theirs = (*shape[:-3:-1], *shape[:-2])
    found = [tuple(file.get_slice(name).get_shape()) for name in names]
    fit = all(part and part[1:] in (theirs[1:], (*theirs[1:], 1, 1)) for part in found)
    if not fit or sum(part[0] for part in found) != theirs[0]:
        raise UserError(
            f"{label} has {' and '.join(names)} of shape {' and '.join(map(str, found))}, "
            f"where the model needs {theirs}. {_REMEDY}"
        )
    tensor = np.concatenate([_values(label, file, name).reshape(-1, *theirs[1:]) for name in names])
    return np.ascontiguousarray(np.moveaxis(tensor, (0, 1), (-1, -2))) if tensor.ndim > 1 else tensor


def _values(label: str, file: Any, name: str) -> np.ndarray:
    if (dtype := file.get_slice(name).get_dtype()) not in ("F16", "BF16", "F32", "F64"):
        raise UserError(f"{label} has {name} as {dtype}. Give weights that are not quantised.")
    tensor = file.get_tensor(name).astype(np.float32)
    if not np.isfinite(tensor).all():
        raise UserError(f"{label} has values in {name} that are not finite. Give other weights.")
    return tensor
