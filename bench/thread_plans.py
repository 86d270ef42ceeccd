"""Works out how well each kernel of a step would fill more threads than this machine has.

The kernels divide their work for that many threads, and one thread runs the parts in turn. A
kernel would then last as long as its serial code and the longest part of each parallel loop. This
is a calculation: it leaves out what the threads would cost each other, such as memory bandwidth.
"""

import argparse
import collections
import contextlib
import dataclasses
import io
import json
import os
import statistics
import tempfile

os.environ["PLAIT_TESTING"] = "1"

import plait
from compare import print_table
from workloads import CPU_WORKLOADS, make_loss, make_step

SMALLEST_SHARE = 0.01


def profile_step(name: str, threads: int, scale: int) -> list[tuple[str, float, float]]:
    """The name, start and duration of each interval of one step, in the order of their starts."""
    workload = CPU_WORKLOADS[name]
    batch, *rest = workload.input_shape
    workload = dataclasses.replace(workload, input_shape=(scale * batch, *rest))
    vars(plait._C)["testing"].pretend_processors(threads, in_turn=True)
    model = workload.make_model(plait)
    step = plait.compile(make_step(make_loss(plait, model), workload.make_optimizer(plait, model)))
    inputs, labels = workload.make_batches(plait, "cpu")[0]
    for _ in range(2):
        step(inputs, labels).item()
    with tempfile.NamedTemporaryFile("r", suffix=".json") as trace:
        with contextlib.redirect_stdout(io.StringIO()), plait.profile(trace.name):
            step(inputs, labels).item()
        with open(trace.name) as written:
            events = [each for each in json.load(written)["traceEvents"] if each["ph"] == "X"]
    intervals = [(each["name"], each["ts"], each["dur"]) for each in events]
    return sorted(intervals, key=lambda each: (each[1], -each[2]))


def work_and_span(intervals: list[tuple[str, float, float]]) -> dict[str, tuple[float, float]]:
    """For each kernel, its time on one thread and on all."""
    work: dict[str, float] = collections.defaultdict(float)
    regions: list[tuple[str, float, list[float]]] = []
    kernel = ""
    for name, _, duration in intervals:
        if name == "parallel region":
            regions.append((kernel, duration, []))
        elif name == "parallel part":
            regions[-1][2].append(duration)
        elif "compiled" not in name:
            kernel = name
            work[kernel] += duration
    span = dict(work)
    for kernel, duration, parts in regions:
        # The first part brings the shared operands into the cache for the others, and an interrupt
        # can lengthen any one. So the longest few are taken as one.
        span[kernel] += statistics.median(sorted(parts)[-max(len(parts) // 4, 1) :]) - duration
    return {name: (work[name], span[name]) for name in work}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["resnet18", "llama", "vit", "lstm"])
    parser.add_argument("--threads", type=int, default=32)
    parser.add_argument("--scale", type=int, default=4, help="multiplies the batch")
    args = parser.parse_args()
    rows = []
    for name in args.workloads:
        kernels = work_and_span(profile_step(name, args.threads, args.scale))
        total = sum(work for work, _ in kernels.values())
        for kernel, (work, span) in sorted(kernels.items(), key=lambda each: -each[1][0]):
            if work > SMALLEST_SHARE * total:
                idle = max(1 - work / (span * args.threads), 0)
                rows.append([name, kernel[-60:], f"{work / total:.1%}", f"{idle:.0%}"])
    print_table(["Workload", "Kernel", "Share of the work", "Threads idle"], rows)


if __name__ == "__main__":
    main()
