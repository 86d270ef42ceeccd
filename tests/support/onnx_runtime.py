"""Runs models in ONNX Runtime, as the reference for the exporter and the importer."""

import numpy as np
import onnx
import onnxruntime

import plait


def _session_of(path_or_bytes):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path_or_bytes, options, providers=["CPUExecutionProvider"])


def open_session(path):
    """The model must also pass ONNX's checker."""
    onnx.checker.check_model(path, full_check=True)
    return _session_of(path)


def run_session(session, *tensors):
    names = [each.name for each in session.get_inputs()]
    arrays = [np.array(each.numpy(), order="C") for each in tensors]
    return session.run(None, dict(zip(names, arrays, strict=True)))


def assert_import_matches_runtime(model, *inputs):
    """Runs the model once for each of `inputs`, as its only input, "x"."""
    session, graph = _session_of(model.SerializeToString()), plait.onnx.load(model)
    for x in inputs:
        results = graph(plait.asarray(x))
        results = results if isinstance(results, tuple) else [results]
        for ours, theirs in zip(results, session.run(None, {"x": x}), strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs, 1e-5, 1e-5, strict=True)
