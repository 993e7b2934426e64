"""Measures the device's limit, and writes the simulated data that is sized for it."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks import console, data
from benchmarks.accelerator.rows import PRECISIONS
from benchmarks.limit import xla_rate
from benchmarks.workloads import workload
from fedjax_cvd.engine import hardware
from fedjax_cvd.models import network
from fedjax_cvd.models.ops import backend

_FORMS = {  # An example's shape, the model and its outputs, the sites' sizes, and the rounds.
    "A": ((12,), "mlp", 1, (297,), 20),
    "B": ((1000, 12), "resnet1d-compact", 20, (6, 320, 604, 31), 10),
    "C": ((5000, 12), "resnet1d-34", 20, (320, 640), 2),
    "unet": ((112, 112, 1), "unet", 4, (64, 128), 4),
}


def describe(scratch: str, names: Sequence[str], quick: bool) -> None:
    found = hardware.detect()
    quick |= found.is_cpu
    precisions = [name for name in PRECISIONS if not (found.is_cpu and name == "tensorfloat32")]
    rates = {
        name: (1 if found.is_cpu else found.devices) * xla_rate(name, 1024 if quick else 8192)
        for name in precisions
    }
    listed = ", ".join(f"{console.figure(rate / 1e9)} in {name}" for name, rate in rates.items())
    print(
        f"{found.devices} x {jax.devices()[0].device_kind}, {found.memory / 1e9:.0f} GB usable, "
        f"jax {jax.__version__}."
    )
    print(f"Matrix products, in GFLOP/s: {listed}.")
    if quick:
        print("The work is cut down, so the timings say nothing of speed.")
    works = {name: _work(name, Path(scratch) / name, quick) for name in names}
    (Path(scratch) / "device.json").write_text(json.dumps({"rates": rates, "works": works}))


def _work(name: str, folder: Path, quick: bool) -> dict[str, Any]:
    (shape, model, outputs, sites, rounds), work = _FORMS[name], workload(name, quick)
    if quick:
        sites, rounds = work.sites or sites, work.settings["rounds"]
    data.simulated_noise(shape, outputs, sites, str(folder))
    settings = {
        "data": str(folder),
        "algorithm": "fedavg",
        "eval_every": 0,
        **work.settings,
        "rounds": rounds,
    }
    if "preset" in settings:  # Its clients are sorted by age, and random ones are as much work.
        settings["partition"] = "iid"
    return {"settings": settings, "flops": _flops(model, shape, outputs), "peer_runs": work.peer_runs}


def _flops(model: str, shape: tuple[int, ...], outputs: int) -> float:
    """Of training on one record: three times the products of a plain forward pass, as is usual."""
    net = network.build(model, shape, outputs, "float32", {})
    with backend.targeting("portable"), jax.disable_jit():  # So that no product lies in a nested call.
        traced = jax.make_jaxpr(net.predict)(net.model_shapes, jax.ShapeDtypeStruct((1, *shape), jnp.float32))
    products = [eqn for eqn in traced.eqns if eqn.primitive.name in ("dot_general", "conv_general_dilated")]
    # Each output is a sum over all of a kernel's axes but the last.
    return sum(6.0 * eqn.outvars[0].aval.size * math.prod(eqn.invars[1].aval.shape[:-1]) for eqn in products)
