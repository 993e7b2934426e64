import os
from pathlib import Path

import pytest

# Before JAX starts: two devices on any machine.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault("JAX_PLATFORMS", "cpu")


@pytest.fixture(scope="session")
def samples():
    """The folder of real records. A sample that is missing from it fails its test instead of skipping."""
    folder = Path(os.environ.get("FEDJAX_CVD_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real records at {folder}; set FEDJAX_CVD_SAMPLES")
    return folder
