"""Failures inside kernels, which on an accelerator arrive after the call has returned."""

import contextlib

import pytest

import plait
from support.devices import ACCELERATOR
from support.processes import run_python


def failing():
    return plait.asarray([1, 2], device=ACCELERATOR) // 0


def test_the_cpu_raises_at_the_call():
    with pytest.raises(ZeroDivisionError, match="floor_divide"):
        plait.asarray([1, 2]) // 0
    plait.synchronize()


def test_a_dropped_failure_raises_once_at_the_next_wait():
    failing()
    with pytest.raises(ZeroDivisionError, match="floor_divide"):
        plait.synchronize()
    plait.synchronize()


def test_descendants_raise_at_every_read():
    bad = failing()
    for tensor in [bad, bad + 1, bad[:1], (bad * 2).to("cpu").sum()] * 2:
        with pytest.raises(ZeroDivisionError, match="floor_divide"):
            tensor.numpy()


def test_only_descendants_are_marked_as_failed():
    one = plait.ones((), device=ACCELERATOR)
    a = one + one
    b = failing()
    c = a * 3
    with pytest.raises(ZeroDivisionError):
        b.tolist()
    assert (a.item(), c.item()) == (2, 6)
    assert 0 <= plait.rand((), device=ACCELERATOR).item() < 1


def test_only_a_full_overwrite_clears_the_failure():
    bad = failing()
    bad[0] = 5
    with pytest.raises(ZeroDivisionError):
        bad.tolist()
    bad[...] = 7
    assert bad.tolist() == [7, 7]


def test_a_failed_in_place_operator_leaves_its_target_on_the_cpu():
    x = plait.asarray([4, 6])
    with contextlib.suppress(ZeroDivisionError):
        x //= plait.asarray([2, 0])
    assert x.tolist() == [4, 6]


@pytest.mark.parametrize("engine", ["threaded", "serial"])
def test_an_error_that_nobody_saw_fails_the_process(engine):
    result = run_python(
        f"import plait; plait.asarray([1], device='{ACCELERATOR}') // 0", PLAIT_ENGINE=engine
    )
    assert result.returncode == 1
    assert "floor_divide" in result.stderr
    assert ("Traceback" in result.stderr) == (engine == "serial")


@pytest.mark.parametrize("name", ["PLAIT_ENGINE", "PLAIT_NUM_THREADS"])
def test_a_bad_setting_is_named(name):
    result = run_python("import plait; plait.ones(3)", **{name: "fast"})
    assert result.returncode == 1
    assert f"{name} is 'fast'" in result.stderr
