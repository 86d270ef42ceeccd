"""Every operator is served on every device, and docs/backends.md says how."""

import runpy

import pytest

import plait
from support.paths import ROOT

TOOL = ROOT / "tools/describe_backends.py"


@pytest.fixture
def kernels():
    try:
        return [each for each in plait._C.testing.describe_operators() if not each["is_view"]]
    except RuntimeError as error:
        if "built without CUDA" not in str(error):
            raise
        pytest.skip("the CUDA backend is not built")


def test_every_kernel_has_a_note(kernels):
    assert [each["name"] for each in kernels if not (each["dtypes"] and each["cpu"])] == []


def test_every_operator_runs_on_a_gpu_or_says_why_not(kernels):
    for each in kernels:
        is_served = bool(each["cuda"] or each["is_composed"])
        assert is_served != bool(each["why_no_cuda"]), each["name"]


@pytest.mark.skipif(not TOOL.exists(), reason="the tools are not beside these tests")
@pytest.mark.usefixtures("kernels")
def test_the_page_is_current():
    tool = runpy.run_path(str(TOOL))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), f"run tools/{TOOL.name}"
