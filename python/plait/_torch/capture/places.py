"""Finds the line of a model that is running, or that raised an error."""

import os
import traceback
from collections.abc import Sequence

import torch

_PYTORCH = os.path.dirname(torch.__file__) + os.sep
_THIS_FOLDER = os.path.dirname(__file__) + os.sep


def place_in(frames: Sequence[traceback.FrameSummary]) -> str | None:
    """The innermost line of the model's own code."""
    for frame in reversed(frames):
        is_layer = frame.filename.startswith(_PYTORCH + "nn") and frame.name == "forward"
        if frame.filename.startswith(_THIS_FOLDER) and frame.name == "forward":
            break
        if is_layer or not frame.filename.startswith((_PYTORCH, _THIS_FOLDER, "<frozen")):
            return f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return None


def current_place() -> str | None:
    stack = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
    return place_in(stack[::-1])
