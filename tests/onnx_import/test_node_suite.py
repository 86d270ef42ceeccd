"""Every node test of the pinned `onnx` passes, but for those listed, which are refused by name."""

import functools
import re
from pathlib import Path

import onnx
import pytest

from plait.onnx import ModelError, backend
from support.onnx_suite import DATA, arrays_of, assert_matches, has_our_dtypes
from support.paths import ROOT

LINES = Path(__file__).with_name("refused_node_tests.txt").read_text().splitlines()
REFUSED = dict(line.split(" ", 1) for line in LINES if not line.startswith("#"))
FOLDERS = sorted((DATA / "node").iterdir())
# One test runs all the folders whose names have the same letter after "test_".
LETTERS = sorted({folder.name[len("test_")] for folder in FOLDERS})
# Convolution, pooling, normalisation, matrix products, reductions, indexing and recurrent layers.
ESSENTIAL = re.compile(
    "Conv|Col2Im|Pool|pool|Normalization|LRN|MatMul|Gemm|Einsum|Attention|Reduce|Arg|Cum|max|Gather"
    "|Scatter|Slice|Compress|NonZero|OneHot|TopK|Unique|RNN|GRU|LSTM"
)


@functools.cache
def model_in(folder):
    return onnx.load(folder / "model.onnx")


def run(folder):
    return backend.prepare(model_in(folder)).run(arrays_of(folder, "input"))


@pytest.mark.parametrize("letter", LETTERS)
def test_nodes(letter):
    failures = []
    for folder in (each for each in FOLDERS if each.name.startswith(f"test_{letter}")):
        try:
            if not has_our_dtypes(model_in(folder)):
                with pytest.raises(ModelError, match=r"Plait has no dtype|only tensors"):
                    backend.prepare(model_in(folder))
            elif folder.name in REFUSED:
                with pytest.raises(ModelError, match=re.escape(f"\n  {REFUSED[folder.name]}: ")):
                    run(folder)
            else:
                assert_matches(run(folder), arrays_of(folder, "output"))
        except (Exception, pytest.fail.Exception) as error:
            failures.append(f"{folder.name}: {error}")
    assert not failures, "\n".join(failures)


@pytest.mark.skipif(not (ROOT / "docs").exists(), reason="the manual is not beside these tests")
def test_the_manual_has_the_counts():
    ours = {folder.name for folder in FOLDERS if has_our_dtypes(model_in(folder))}
    assert REFUSED.keys() <= ours
    passed = len(ours) - len(REFUSED)
    assert passed >= 0.9 * len(ours)
    # Those of QLinearMatMul with int8 results expect a wrap where the operator's text saturates.
    assert {name for name in REFUSED.values() if ESSENTIAL.search(name)} == {"QLinearMatMul"}
    row = f"| {onnx.__version__} | {len(FOLDERS):,} | {len(ours):,} | {passed:,} | {len(REFUSED)} |"
    assert row in (ROOT / "docs/onnx.md").read_text()
