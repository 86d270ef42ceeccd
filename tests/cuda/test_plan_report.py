"""bench/gpu_plans.py, on steps whose costs and faults are known."""

import pytest

from support.gpus import needs_shim, printed_by
from support.paths import ROOT

pytestmark = needs_shim

SCRIPT = f"""
import sys
sys.path.insert(0, "{ROOT / "bench"}")
import gpu_plans
from plait.nn import functional as F

def case(function, *shapes, dtype=plait.bfloat16, attention=None):
    def make():
        arguments = tuple(plait.ones(shape, dtype=dtype, device=GPU) for shape in shapes)
        return gpu_plans.Case(plait.compile(function), arguments, attention)
    return make

heads = [(8, 4, 256, 64)] * 3
gpu_plans.CASES = dict(
    product=case(plait.matmul, (10000, 10000), (10000, 5000)),
    integers=case(plait.matmul, (64, 64), (64, 64), dtype=plait.int32),
    fused=case(F.scaled_dot_product_attention, *heads, attention=(32, 256, 256)),
    by_hand=case(lambda q, k, v: F.softmax(q @ k.mT, -1) @ v, *heads, attention=(32, 256, 256)),
)
try:
    gpu_plans.main()
except SystemExit as status:
    print(status)
"""


@pytest.fixture(scope="module")
def summary():
    """Each case's cells, without its name."""
    *_, product, integers, fused, by_hand, status = printed_by(SCRIPT)
    assert status == "True", "a fault must fail the report"
    rows = (product, integers, fused, by_hand)
    return [[cell.strip() for cell in row.split("|")[2:-1]] for row in rows]


def test_it_names_each_fault(summary):
    assert [faults for faults, *_ in summary] == ["", "fallback", "", "stored"]


def test_it_counts_a_products_operations(summary):
    _faults, _kernels, _gigabytes, teraflop, *_ = summary[0]
    assert teraflop == "1.000"
