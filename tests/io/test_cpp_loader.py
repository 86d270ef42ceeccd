"""The C++ loader on several ranks."""

import sys

import pytest

from support.paths import CPP_TESTS
from support.processes import run


@pytest.mark.skipif(not CPP_TESTS.exists(), reason="needs the C++ tests, which `make build` makes")
def test_ranks_share_each_batch_of_an_own_dataset():
    launch = [sys.executable, "-m", "plait", "launch", "-n", "3"]
    result = run(*launch, CPP_TESTS, "--gtest_filter=DataLoader.RanksShareEachBatch*")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("[  PASSED  ] 1 test") == 3
