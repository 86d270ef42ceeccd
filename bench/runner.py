"""What the runners share: their options, their clock and their line of JSON."""

import argparse
import itertools
import json
import resource
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

WARM_UP_STEPS = 3
LEAST_TIMED_STEPS = 5


def make_parser(description: str | None, workloads: Iterable[str]) -> argparse.ArgumentParser:
    """A parser of the options that every runner has."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workload", choices=list(workloads))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=3.0, help="how long to time steps for")
    return parser


def _peak_resident_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


class Measurement:
    """Make one after the imports and before the model: memory's growth counts from then."""

    def __init__(self, library: str, args: argparse.Namespace) -> None:
        self._library = library
        self._args = args
        self._imports_mib = _peak_resident_mib()

    def run(
        self,
        step: Callable[[Any, Any], Any],
        batches: Sequence[tuple[Any, Any]],
        state_mib: float = 0,
    ) -> None:
        """Times `step`, up to reading its loss on the host, and prints the figures.

        `state_mib` is what the weights, their gradients and the optimizer's state take.
        """
        upcoming = itertools.cycle(batches)

        def time_step() -> float:
            inputs, labels = next(upcoming)
            start = time.perf_counter()
            step(inputs, labels).item()
            return time.perf_counter() - start

        warm_up = [time_step() for _ in range(WARM_UP_STEPS)]
        end = time.perf_counter() + self._args.seconds
        times = [time_step() for _ in range(LEAST_TIMED_STEPS)]
        while time.perf_counter() < end:
            times.append(time_step())

        peak_mib = _peak_resident_mib()
        figures = {
            "step_ms": round(1e3 * statistics.median(times), 4),
            "first_step_s": round(warm_up[0], 4),
            "peak_rss_mib": round(peak_mib, 1),
            "rss_growth_mib": round(peak_mib - self._imports_mib, 1),
            "rest_mib": round(peak_mib - self._imports_mib - state_mib, 1),
        }
        print(json.dumps({"library": self._library, **vars(self._args), **figures}))
