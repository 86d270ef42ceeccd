"""What the tests of the CUDA backend need. `make test` supplies it in its pass on the shim."""

import os
import tempfile
from contextlib import contextmanager
from unittest import mock

import pytest

import plait
from support.devices import ACCELERATOR, IS_SHIM
from support.processes import run_python

GPU = ACCELERATOR
HAS_GPU = GPU.startswith("cuda")

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="runs in make test-shim and make test-gpu")
needs_shim = pytest.mark.skipif(not IS_SHIM, reason="runs in make test-shim")
needs_real_gpu = pytest.mark.skipif(not HAS_GPU or IS_SHIM, reason="runs in make test-gpu")

PREAMBLE = f"""
import plait
GPU = "{GPU}"
MIB = 2**20
def attempt(call):
    try:
        print(call(), flush=True)
    except Exception as error:
        print(f"{{type(error).__name__}}: {{error}}", flush=True)
"""


def on_gpu(array, dtype="float32", **options):
    return plait.asarray(array, dtype, GPU, **options)


@contextmanager
def launches():
    """Yields a list that gets the shim's line for each launch when the block ends.

    On a real GPU, the list stays empty.
    """
    lines = []
    plait.synchronize()
    with tempfile.NamedTemporaryFile("r") as log, mock.patch.dict(os.environ, SHIM_LOG=log.name):
        yield lines
        plait.synchronize()
        lines += [line for line in log if line.startswith(("kernel", "product"))]


def printed_by(script, **environment):
    """The lines that a script prints. It runs after `PREAMBLE`, and must succeed."""
    result = run_python(PREAMBLE + script, **environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def dry_run(log):
    """The environment for stand-ins that compute nothing, and list the driver's work in `log`."""
    folder = os.environ["PLAIT_CUDA_LIBRARY_PATH"]
    return {
        "PLAIT_CUDA_LIBRARY_PATH": f"{folder}/dry:{folder}",
        "PLAIT_CACHE_DIR": str(log.parent),
        "SHIM_DRY": "1",
        "SHIM_LOG": str(log),
    }


def assert_refused(environment, is_available, *parts):
    """Asking for a GPU raises at the call, with all of `parts`, and the CPU still works."""
    script = """
print(plait.cuda.is_available())
attempt(lambda: plait.ones(2, device="cuda").device)
attempt(lambda: plait.ones(2).to("cuda").device)
print(plait.ones(2).sum().item())
"""
    available, made, moved, total = printed_by(script, **environment)
    assert (available, total) == (str(is_available), "2.0")
    for error in made, moved:
        assert error.startswith("RuntimeError: "), error
        assert all(part in error for part in ("cuda:0 is not available", *parts)), error


def second_gpu():
    count = plait.cuda.device_count()
    if count < 2:
        pytest.skip("there is one GPU")
    return f"cuda:{(plait.Device(GPU).index + 1) % count}"
