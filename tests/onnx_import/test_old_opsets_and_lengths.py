"""Opsets 9 and 10, and arithmetic on free lengths, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import defs, helper

import plait
from plait.onnx._import import survey
from plait.onnx._import.problems import Refusal
from support.onnx_models import model_of, model_of_node, normal


def assert_agrees(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    graph = plait.onnx.load(model)
    for x in inputs:
        results = graph(plait.asarray(x))
        results = results if isinstance(results, tuple) else [results]
        for ours, theirs in zip(results, session.run(None, {"x": x}), strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs, 1e-5, 1e-5, strict=True)


IMAGE = normal(1, 2, 5, 6)


def scales(*values):
    return np.float32([1, 1, *values])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Clip", [IMAGE], {"min": -0.5, "max": 0.25}),
        ("Clip", [IMAGE], {"max": 0.25}),
        ("Compress", [IMAGE, [True, False, True]], {"axis": 2}),
        ("ConvTranspose", [IMAGE, normal(2, 3, 3, 3)], {"strides": [2, 2], "pads": [1, 0, 1, 2]}),
        (
            "ConvTranspose",
            [IMAGE, normal(2, 3, 3, 3)],
            {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        ),
        ("Dropout", [IMAGE], {"ratio": 0.3}),
        ("LpPool", [IMAGE], {"kernel_shape": [2, 2], "p": 3}),
        ("OneHot", [np.int64([0, 2, 7]), np.int64(3), np.float32([1, 5])], {}),
        ("Pad", [IMAGE], {"pads": [0, 0, 1, -1, 0, 0, 2, 1], "value": 1.5}),
        ("Pad", [IMAGE], {"pads": [0, 0, 1, 2, 0, 0, 2, 1], "mode": "reflect"}),
        ("Slice", [IMAGE], {"starts": [1, -4], "ends": [100, -1], "axes": [2, 3]}),
        ("TopK", [IMAGE], {"k": 2, "axis": 2, "outputs": 2}),
        ("Upsample", [IMAGE, scales(2, 1.5)], {"mode": "linear"}),
        ("Resize", [IMAGE, scales(2, 1.5)], {"opset": 10}),
        ("Resize", [IMAGE, scales(0.6, 0.7)], {"opset": 10}),
        ("Resize", [IMAGE, scales(0.6, 2.5)], {"opset": 10, "mode": "linear"}),
    ],
)
def test_an_operator_in_its_old_form(op_type, inputs, attributes):
    assert_agrees(model_of_node(op_type, inputs, **{"opset": 9} | attributes), inputs[0])


@pytest.mark.parametrize("opset", [9, 10])
def test_no_operator_is_refused_for_its_form(opset):
    reasons = set()
    for name in {each.name for each in defs.get_all_schemas_with_history()}:
        try:
            survey.schema_of(helper.make_node(name, [], []), {"": opset})
        except Refusal as refusal:
            reasons.add(str(refusal))
    assert reasons == {
        "the operator is not supported",
        f"there is no such operator in opset {opset}",
    }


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
    assert_agrees(model, *inputs)


def test_a_slice_whose_full_length_is_needed_raises_for_a_shorter_input():
    text = "(float[n] x) => (float[3] y) { first = Slice (x, zero, three) y = Add (first, w) }"
    model = model_of(text, w=normal(3), **NUMBERS)
    assert_agrees(model, normal(3), normal(5))
    with pytest.raises(ValueError):
        plait.onnx.load(model)(plait.ones(2))
