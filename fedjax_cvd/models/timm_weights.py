"""Reads weights in the layout of timm (PyTorch Image Models) from safetensors, which cannot hold code."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from fedjax_cvd.errors import UserError, import_extra
from fedjax_cvd.models.network import Tensors

_FILE = "model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
_UNUSED = re.compile(r"(head\.fc|classifier)\.(weight|bias)|.*\.num_batches_tracked")
_REMEDY = "Give weights of this model and size, with timm's names."


def load(source: str, wanted: Tensors) -> Tensors:
    """Arrays of the `wanted` shapes. But for its head, the file must hold these tensors and no other."""
    safetensors = import_extra("safetensors", "pretrained")
    path, label = _locate(source), f"pretrained={source}"
    names = {".".join([*key[1:-1], _NAMES[key[-1]]]): key for key in wanted}
    try:
        with safetensors.safe_open(path, "numpy") as file:
            _check_names(label, names, file.keys())
            return {key: _read(label, file, name, wanted[key].shape) for name, key in names.items()}
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(
            f"{label} cannot be read as safetensors ({error}). Download it again, or convert it."
        ) from error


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


def _check_names(label: str, wanted: Collection[str], present: Collection[str]) -> None:
    if missing := [name for name in wanted if name not in present]:
        raise UserError(
            f"{label} lacks {len(missing)} of {len(wanted)} tensors, such as {missing[0]}. {_REMEDY}"
        )
    if spare := [name for name in present if name not in wanted and not _UNUSED.fullmatch(name)]:
        raise UserError(f"{label} has tensors that the model has no place for, such as {spare[0]}. {_REMEDY}")


def _read(label: str, file: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """PyTorch puts outputs and inputs first, and may keep a dense layer as a 1 x 1 convolution."""
    header, theirs = file.get_slice(name), (*shape[:-3:-1], *shape[:-2])
    if (found := tuple(header.get_shape())) not in (theirs, (*theirs, 1, 1)):
        raise UserError(f"{label} has {name} of shape {found}, where the model needs {theirs}. {_REMEDY}")
    if header.get_dtype() not in ("F16", "BF16", "F32", "F64"):
        raise UserError(f"{label} has {name} as {header.get_dtype()}. Give weights that are not quantised.")
    tensor = file.get_tensor(name).astype(np.float32).reshape(theirs)
    if not np.isfinite(tensor).all():
        raise UserError(f"{label} has values in {name} that are not finite. Give other weights.")
    return np.ascontiguousarray(np.moveaxis(tensor, (0, 1), (-1, -2))) if tensor.ndim > 1 else tensor
