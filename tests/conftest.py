import contextlib
import gc
import os
import signal
from pathlib import Path

import pytest

from fedjax_cvd.algos import ALGORITHMS, OPTIMIZERS
from fedjax_cvd.data.readers.kinds import INPUT_READERS, READERS
from fedjax_cvd.data.splitting.partitions import PARTITIONS
from fedjax_cvd.models import MODELS
from fedjax_cvd.tasks import TASKS
from fedjax_cvd.tasks.user_metrics import METRICS
from fedjax_cvd.transforms import TRANSFORMS

# Before JAX starts: two devices on any machine.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# A shell's background job ignores SIGINT, and so would every process that a test starts and interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def samples():
    """The folder of real records. A sample that is missing from it fails its test instead of skipping."""
    folder = Path(os.environ.get("FEDJAX_CVD_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real records at {folder}; set FEDJAX_CVD_SAMPLES")
    return folder


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One fresh cache for all tests and their subprocesses, so that each program is compiled once."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
        yield


@pytest.fixture(autouse=True)
def room_for_programs(request):
    """Each compiled kernel takes memory mappings. Linux allows 65,530, and XLA crashes when they run out."""
    maps = Path("/proc/self/maps")
    if request.node.get_closest_marker("slow") and maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        from tests.engine import harness  # It imports JAX, so only after the variables above are set.

        harness.forget_programs()
        gc.collect()


@pytest.fixture(autouse=True)
def built_ins_only():
    """Whatever a test registers is forgotten when it ends."""
    registries = (
        ALGORITHMS,
        OPTIMIZERS,
        MODELS,
        TASKS,
        METRICS,
        PARTITIONS,
        READERS,
        INPUT_READERS,
        *TRANSFORMS.values(),
    )
    with contextlib.ExitStack() as stack:
        for registry in registries:
            stack.enter_context(registry.scope())
        yield
