"""Arithmetic on free lengths, against ONNX Runtime."""

import numpy as np
import pytest

import plait
from support.onnx_models import model_of, normal
from support.onnx_runtime import assert_import_matches_runtime

NUMBERS = {name: np.int64([n]) for n, name in enumerate(["zero", "one", "two", "three", "four"])}
NUMBERS |= {"back": np.int64([-3]), "end": np.int64([2**63 - 1])}
NUMBERS |= {"stride": np.float32(3), "half": np.float32(0.5)}
PAD = "pads = Concat <axis = 0> (zero, zero, p, zero, zero, one) y = Pad (x, pads)"
IN_FLOATS = "f = Cast <to = 1> (n) {} p = Cast <to = 7> (r) " + PAD


@pytest.mark.parametrize(
    "body",
    [
        f"d = Sub (four, n) p = Div (d, two) {PAD}",
        f"d = Sub (four, n) p = Max (d, zero) {PAD}",
        f"d = Sub (four, n) p = Abs (d) {PAD}",
        f"p = Min (n, three, end) {PAD}",
        f"a = Squeeze (one) b = Squeeze (four) d = Sub (n, two) p = Clip (d, a, b) {PAD}",
        IN_FLOATS.format("q = Div (f, stride) r = Ceil (q)"),
        IN_FLOATS.format("q = Mul (f, half) r = Floor (q)"),
        IN_FLOATS.format("q = Sub (stride, f) h = Div (q, stride) r = Add (h, half)"),
        IN_FLOATS.format(
            "q = Div (f, stride) c = Ceil (q) m = Mul (c, stride) d = Sub (m, f) "
            "e = Sub (d, stride) g = Add (e, half) h = Add (g, half) k = Neg (h) r = Relu (k)"
        ),
        "f = Cast <to = 1> (n) q = Div (f, stride) y = Mul (x, q)",
        "y = Slice (x, zero, four, two)",
        "y = Slice (x, back, end, two)",
        'y = MaxPool <auto_pad = "SAME_UPPER", kernel_shape = [2], strides = [3]> (x)',
    ],
)
def test_lengths_that_follow_a_free_one(body):
    model = model_of(
        f"(float[1,1,n] x) => (float[1,1,m] y) {{ s = Shape (x) n = Gather (s, two) {body} }}",
        **NUMBERS,
    )
    inputs = [normal(1, 1, n) for n in range(1, 10) if "MaxPool" not in body or n % 3]
    assert_import_matches_runtime(model, *inputs)


def test_a_slice_whose_full_length_is_needed_raises_for_a_shorter_input():
    text = "(float[n] x) => (float[3] y) { first = Slice (x, zero, three) y = Add (first, w) }"
    model = model_of(text, w=normal(3), **NUMBERS)
    assert_import_matches_runtime(model, normal(3), normal(5))
    with pytest.raises(ValueError, match="built for lengths"):
        plait.onnx.load(model)(plait.ones(2))
