"""Real ranks, started with no launcher, so that tests see what the store does by itself."""

import contextlib
import secrets
import textwrap

import numpy as np

import plait
from support.processes import outcome_of, start_python

PRELUDE = """
import os, signal, sys, time
import numpy as np
import plait
from plait import nn, optim
from plait.nn import functional as F
"""
JOIN = 'kv = plait.kvstore.create("dist_sync")\n'


def job_environment(size, **more):
    return {
        "PLAIT_WORLD_SIZE": str(size),
        "PLAIT_COORDINATOR": f"local:test-{secrets.token_hex(8)}",
        "PLAIT_TOKEN": secrets.token_hex(16),
        "PLAIT_NUM_THREADS": "1",
        "PLAIT_TIMEOUT": "100",
        **more,
    }


@contextlib.contextmanager
def started(source, ranks, environment, joins=True):
    """Starts the script as each of `ranks`, with its store in `kv`. They are killed at the end."""
    script = PRELUDE + (JOIN if joins else "") + textwrap.dedent(source)
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in ranks:
            process = start_python(script, **{"PLAIT_RANK": str(rank), **environment})
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def run_ranks(source, size, **environment):
    with started(source, range(size), job_environment(size, **environment)) as processes:
        return [outcome_of(process) for process in processes]


def printed_by_ranks(source, size, **environment):
    """Each rank's output. All must end cleanly."""
    outcomes = run_ranks(source, size, **environment)
    for each in outcomes:
        assert (each.returncode, each.stderr) == (0, ""), each.stderr
    return [each.stdout.strip() for each in outcomes]


def assert_ranks_saved(expected, stem, size, label, rtol=0):
    """Each rank's file, STEM-RANK, has tensors close to `expected`, and equal on all ranks."""
    first, *others = (plait.load(f"{stem}-{rank}") for rank in range(size))
    for key, value in expected.items():
        what = f"{key} in {label}"
        assert np.isfinite(value.numpy()).all(), what
        np.testing.assert_allclose(first[key].numpy(), value.numpy(), rtol, 1e-9, err_msg=what)
        for other in others:
            np.testing.assert_array_equal(other[key].numpy(), first[key].numpy(), what)
