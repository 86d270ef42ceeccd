import runpy
import sys

import numpy as np
import pytest

from support import processes
from support.optimizers import parameter, wide
from support.paths import ROOT

EXAMPLE = ROOT / "example/lion.py"


def test_lion_follows_its_formula():
    p = parameter([1.0, -2.0, 0.5], dtype="float64")
    optimizer = runpy.run_path(str(EXAMPLE))["Lion"]([p], lr=0.3, decay=0.1)
    weights, mean = wide(p), 0
    for _ in range(8):
        optimizer.zero_grad()
        optimizer.step((p**2).sum().backward)
        gradient = 2 * weights
        weights = weights * (1 - 0.3 * 0.1) - 0.3 * np.sign(0.9 * mean + 0.1 * gradient)
        mean = 0.99 * mean + 0.01 * gradient
        np.testing.assert_allclose(wide(p), weights, 1e-12)


@pytest.mark.parametrize("launcher", [[], ["-m", "plait", "launch", "-n", "2"]], ids=["1", "2"])
def test_it_learns(launcher):
    outcome = processes.run(sys.executable, *launcher, EXAMPLE)
    assert outcome.returncode == 0, outcome.stderr
    assert float(outcome.stdout.split()[-1]) > 0.98
