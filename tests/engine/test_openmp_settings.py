"""oneDNN and OpenBLAS must get every thread that they divide their work for."""

import os

import pytest

from support.processes import run_python

PROGRAM = """
import numpy as np, plait
from plait.nn import functional as F

rng = np.random.default_rng(0)
for dtype in ("float32", "float64"):
    for m, k, n in (256, 256, 256), (7, 1025, 128):
        a, b = (rng.integers(-3, 4, shape) for shape in [(m, k), (k, n)])
        assert (plait.asarray(a, dtype) @ plait.asarray(b, dtype)).tolist() == (a @ b).tolist()
    for channels in (5, 32):
        x = plait.ones((4, channels, 34, 34), dtype=dtype)
        w = plait.ones((channels, channels, 3, 3), dtype=dtype, requires_grad=True)
        y = F.conv2d(x, w)
        y.sum().backward()
        assert (y == 9 * channels).all() and (w.grad == 4 * 32 * 32).all()
a = plait.asarray(rng.normal(size=(300, 300)) + 50 * np.eye(300))
assert abs(plait.linalg.inv(a) @ a - plait.eye(300)).max() < 1e-10
print(plait.get_num_threads())
"""


@pytest.mark.parametrize(
    ("settings", "is_serial"),
    [
        ({"OMP_THREAD_LIMIT": "1"}, True),
        ({"OMP_MAX_ACTIVE_LEVELS": "0"}, True),
        ({"OMP_DYNAMIC": "true"}, False),
        ({"OMP_DYNAMIC": "true", "OMP_NUM_THREADS": "1", "PLAIT_NUM_THREADS": "2"}, False),
        ({"OMP_NUM_THREADS": "4,4", "OMP_MAX_ACTIVE_LEVELS": "2", "OMP_THREAD_LIMIT": "3"}, False),
        ({"OMP_PROC_BIND": "true", "OMP_SCHEDULE": "dynamic"}, False),
    ],
    ids=str,
)
def test_results_are_right(settings, is_serial):
    unset = {name: None for name in os.environ if name.endswith("_NUM_THREADS")}
    done = run_python(PROGRAM, timeout=60, **unset | settings)
    assert done.returncode == 0, done.stderr
    assert not is_serial or int(done.stdout) == 1
