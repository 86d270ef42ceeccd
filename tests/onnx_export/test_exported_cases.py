"""The operator harness's cases, exported with N free and run in ONNX Runtime."""

import re

import numpy as np
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as state

import plait
import plait.onnx
from support.all_cases import FIXED_GRAPHS, GRAPH_CASES
from support.case import N
from support.onnx_runtime import open_session, run_session
from support.processes import IS_STRESS
from support.trial import TOLERANCES, Trial, as_list, assert_close

# By a part of the case's id, what the error says.
REFUSED = {
    "batch_norm-update": "writes to one of its arguments",
    "bits-nextafter": "nextafter: ONNX has no",
    "ctc_loss": "ctc_loss: ONNX has no",
    "cumulative-prod-0": "must be fixed",
    "decomposition-norm-spectral": "no singular values",
    "matrices-det": "linalg.det: ONNX has no",
    "matrices-lstsq": "linalg.lstsq: ONNX has no",
    "matrices-negative-power": "linalg.inv: ONNX has no",
    "matrices-pinv": "linalg.pinv: ONNX has no",
    "matrices-rank": "linalg.matrix_rank: ONNX has no",
    "matrices-slogdet": "linalg.slogdet: ONNX has no",
    "matrices-triangular": "linalg.solve_triangular: ONNX has no",
    "special-in-float64": "(gamma|erfc|erfinv): ONNX has no",
    "antialias-corners": "no align_corners",
    "max_pool2d-gradient": "grad: ONNX has no",
    "pow-int64": "exponent must be a number",
} | {
    f"decomposition-{name}": f"linalg.{name}\\w*: ONNX has no"
    for name in ("solve", "inv", "cholesky", "qr", "svd", "eig")
}


def export(case, dtype, path):
    """Returns the values of N to run the model with."""
    options = {"device": "cpu", "dtype": dtype} if case.takes_options else {}
    free = [{axis: N for axis, n in enumerate(each.shape) if n == N} for each in case.inputs]
    is_fixed = case.name in FIXED_GRAPHS
    plait.onnx.export(
        lambda *inputs: as_list(case.function(*inputs, **options)),
        Trial(case, dtype, "cpu", length=5).inputs,
        path,
        free_dims=None if is_fixed else free,
    )
    if is_fixed:
        return [5]
    return [5, 2, case.large] if IS_STRESS and dtype == "float32" else [5, 2]


def check(case, dtype, path):
    lengths = export(case, dtype, path)
    session = open_session(path)
    for length in lengths:
        trial = Trial(case, dtype, "cpu", length=length)
        _, ours = trial.call(trial.inputs, "cpu", dtype)
        results = run_session(session, *trial.inputs)
        for result, our, expected in zip(results, ours, trial.reference(trial.arrays), strict=True):
            assert result.dtype.name == our.dtype.name, trial.label
            if expected.dtype.kind != "f":
                np.testing.assert_array_equal(result, expected, trial.label, strict=True)
                continue
            tolerance = max(trial.tolerance, TOLERANCES[our.dtype.name], 1e-7)
            assert_close(result.astype(np.float64), expected, tolerance, trial.label)


@pytest.mark.parametrize("case", GRAPH_CASES)
def test_case(case, tmp_path, request):
    path = tmp_path / "case.onnx"
    if reason := next((v for k, v in REFUSED.items() if k in request.node.callspec.id), None):
        with pytest.raises(ValueError, match=reason):
            export(case, case.dtypes[0], path)
        return
    for dtype in case.dtypes:
        if dtype == "bfloat16":
            # NumPy has no such dtype, so the model is only checked and loaded.
            export(case, dtype, path)
            open_session(path)
            continue
        try:
            check(case, dtype, path)
        except (state.NotImplemented, state.RuntimeException) as error:
            # ONNX Runtime has no float64 convolution, for one.
            lacks_kernel = re.search("NOT_IMPLEMENTED|does not support double", str(error))
            if dtype != "float64" or not lacks_kernel:
                raise
