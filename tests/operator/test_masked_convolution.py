"""A pixel under a tap of 0 has no effect at all, in the shapes that suit Winograd's algorithm."""

import numpy as np
import pytest

import plait
from plait.nn import functional as F

CHANNELS, SIDE = 32, 16
ALL, SOME = slice(None), slice(3, 5)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(("outputs", "inputs"), [(ALL, ALL), (SOME, ALL), (ALL, SOME)])
@pytest.mark.parametrize("tap", [(0, 0), (1, 1), (1, 2), (2, 1)])
def test_a_masked_pixel_changes_no_bit(tap, outputs, inputs, backward, compiled):
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((CHANNELS, CHANNELS, 3, 3), np.float32)
    weight[outputs, inputs, tap[0], tap[1]] = 0

    def result(source, weight):
        if not backward:
            return F.conv2d(source, weight, padding=1) * 2
        x = plait.zeros(source.shape, requires_grad=True)
        return plait.grad(F.conv2d(x, weight, padding=1), [x], source)[0] * 2

    run = plait.compile(result) if compiled else result
    read, written = (outputs, inputs) if backward else (inputs, outputs)
    direction = 1 if backward else -1
    source = rng.standard_normal((1, CHANNELS, SIDE, SIDE), np.float32)
    plain = run(plait.asarray(source), plait.asarray(weight)).numpy()
    for pixel in [(8, 8), (8, 9), (9, 8), (9, 9)]:
        changed = source.copy()
        changed[0, read, pixel[0], pixel[1]] = 1e9
        row, column = np.add(pixel, direction * (np.array(tap) - 1))
        loud = run(plait.asarray(changed), plait.asarray(weight)).numpy()
        assert loud[0, written, row, column].tolist() == plain[0, written, row, column].tolist()
