"""The cases of tests/operator/cases/, as pytest's parameters."""

import runpy

import pytest

from support.paths import ROOT

CASES = [
    pytest.param(case, id=f"{path.stem}-{case.name}")
    for path in sorted((ROOT / "tests/operator/cases").glob("*.py"))
    for case in runpy.run_path(str(path))["CASES"]
]
# These cases train or seed, which a graph and a static function refuse.
IMPURE_FAMILIES = ("update-", "random-")
# These cases' shapes depend on values, which neither a graph nor a compiled function can read.
READS_VALUES = ("mask", "assign-mask-rows", "nonzero")
_NO_GRAPHS = (*IMPURE_FAMILIES, *(f"indexing-{name}" for name in READS_VALUES))
GRAPH_CASES = [each for each in CASES if not each.id.startswith(_NO_GRAPHS)]
# These cases need the value of N, so their graphs cannot leave it free.
FIXED_GRAPHS = ("conv2d-output-channels", "broadcast_to")
