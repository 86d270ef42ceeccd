"""Bad calls raise normal exceptions that say what was received."""

import pytest

import plait
from support.processes import run_python

M = plait.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: M + plait.ones(4), ValueError, r"add: .*\(2, 3\).*\(4,\)"),
        (lambda: M * M.to("cpu:1"), ValueError, "multiply: .*cpu:0 and cpu:1"),
        (lambda: M & M, TypeError, "bitwise_and: .*float32"),
        (lambda: M.reshape(4, -1), ValueError, r"reshape: 6 elements .*\(4, -1\)"),
        (lambda: M.sum(axis=2), IndexError, "sum: axis 2"),
        (lambda: M.sum(axis=(0, -2)), ValueError, "sum: axis 0 is repeated"),
        (lambda: M[2], IndexError, "index 2 is out of range"),
        (lambda: M.item(), ValueError, r"item: .*\(2, 3\)"),
        (lambda: bool(M), ValueError, "truth value"),
        (lambda: M.to("gpu"), ValueError, "'gpu'"),
        (lambda: M.astype("float128"), TypeError, "float128"),
        (lambda: plait.zeros(-1), ValueError, "negative"),
        (lambda: plait.zeros((1,) * 65), ValueError, "at most 64 axes"),
        (lambda: plait.full(1, 300, dtype="uint8"), ValueError, "300 .*uint8"),
        (lambda: plait.concat([M, M.T]), ValueError, r"concat: .*\(2, 3\) and \(3, 2\)"),
        (lambda: plait.arange(0, 1, 0), ValueError, "arange"),
        (lambda: plait.arange(3).__iadd__(0.5), TypeError, "float32 result .*int64"),
        (lambda: plait.broadcast_to(M, (2, 2, 3)).assign(0), ValueError, "share memory"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_no_call_kills_the_interpreter():
    result = run_python("import support.fuzz_calls")
    assert (result.returncode, result.stdout) == (0, "survived\n"), result.stderr[-600:]
    assert len(result.stderr.split()) > 150, "the functions' signatures were not found"
