"""Writes the checkpoints in this folder, and what each run reached some steps after its own.

It must be run with the build of commit 4742f3f, the release that wrote format 1. The files stand
for those that users hold, so never write them again with a later build. From the repository's root:

    PYTHONPATH=tests python tests/io/checkpoint_files/released/make.py
    PYTHONPATH=tests python -m plait launch -n 2 tests/io/checkpoint_files/released/make.py
"""

import os

import plait
from support.released_runs import KEPT, ONE_PROCESS, STEPS_AFTER, STEPS_BEFORE, TWO_RANKS, Run

if __name__ == "__main__":
    rank = os.environ.get("PLAIT_RANK")
    results = {}
    for name in TWO_RANKS if rank else ONE_PROCESS:
        run = Run(name, is_blank=False)
        # The results are those of an unbroken run, so they owe nothing to loading.
        run.train(STEPS_BEFORE + STEPS_AFTER)
        results |= {f"{name}/{key}": value for key, value in run.results().items()}

        run = Run(name, is_blank=False)
        run.train(STEPS_BEFORE)
        notes = {"name": name, "best": (0.5, None)}
        plait.save_checkpoint(KEPT / f"{name}.ckpt", **run.objects, step=STEPS_BEFORE, notes=notes)
    plait.save(results, KEPT / (f"rank{rank}.safetensors" if rank else "alone.safetensors"))
