import numpy as np
import pytest

import plait
from support.processes import IS_STRESS
from support.random_program import run_steps


@pytest.fixture(autouse=True)
def one_thread_for_each_kernel():
    # Results are bit-identical only for equal thread budgets, and a simulated device's is 1.
    plait.set_num_threads(1)
    yield
    plait._C.testing.switch_engine(serial=False)


def run_program(seed, devices, serial):
    plait._C.testing.switch_engine(serial)
    plait.manual_seed(seed)
    # The larger size sends work to the workers of the CPU devices.
    size = 200 if seed % 4 == 0 else 5
    pool = [plait.randn((size, size), device=devices[i % 2]) for i in range(6)]
    run_steps(seed, pool, devices)
    weight = plait.randn((size, size), device=devices[0], requires_grad=True)
    sum(plait.tanh(x @ weight.to(x.device)).sum().to(devices[0]) for x in pool).backward()
    return [x.numpy() for x in [*pool, weight.grad]]


@pytest.mark.parametrize("seed", range(1000 if IS_STRESS else 24))
def test_engines_and_the_simulated_accelerator_agree(seed):
    expected = run_program(seed, ["cpu:0", "cpu:1"], serial=True)
    assert all(np.isfinite(each).all() for each in expected)
    for devices in (["cpu:0", "cpu:1"], ["sim:0", "sim:1"], ["cpu:0", "sim:0"]):
        np.testing.assert_array_equal(run_program(seed, devices, serial=False), expected)
