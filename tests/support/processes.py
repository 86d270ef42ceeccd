"""Starting and watching other processes, which import this build of Plait."""

import os
import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import plait
from support.paths import ROOT

# `make stress` runs long scenarios at full size.
IS_STRESS = os.environ.get("PLAIT_TEST_STRESS") == "1"
SEARCH_PATH = os.pathsep.join([str(Path(plait.__file__).parents[1]), str(ROOT / "tests")])


def peak_mib():
    """This process's peak resident memory. `ru_maxrss` would count its parent's too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def start(*command, **environment):
    """Starts a process with its output piped. A variable that is given as None is unset."""
    variables = {**os.environ, "PYTHONPATH": SEARCH_PATH, **environment}
    return subprocess.Popen(
        [*map(str, command)],
        env={name: value for name, value in variables.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    )


def outcome_of(process, timeout=280):
    """Waits for the process to end, and kills it after `timeout` seconds."""
    with process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(*command, timeout=280, **environment):
    return outcome_of(start(*command, **environment), timeout)


def start_python(source, **environment):
    return start(sys.executable, "-c", textwrap.dedent(source), **environment)


def run_python(source, timeout=280, **environment):
    return outcome_of(start_python(source, **environment), timeout)


def state_of(pid):
    """The process's state as a letter from /proc, or X if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "X"


def is_running(pid):
    return state_of(pid) not in "XZ"


def wait_until(condition, seconds=60, explain=lambda: "it did not come true"):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.01)
