"""Opsets 9 and 10, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import defs, helper

from plait.onnx._import import survey
from plait.onnx._import.problems import Refusal
from support.onnx_models import model_of_node, normal
from support.onnx_runtime import assert_import_matches_runtime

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
    model = model_of_node(op_type, inputs, **{"opset": 9} | attributes)
    assert_import_matches_runtime(model, inputs[0])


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
