"""What keeps an ONNX model from being imported."""

from plait import _problems
from plait._problems import Problems as Problems
from plait._problems import Refusal as Refusal


class ModelError(_problems.ModelError):
    """A model that cannot be imported. `problems` has a line for each thing wrong with it."""

    _importer = "onnx.load"


def raise_any(problems: Problems, source: str) -> None:
    if problems:
        raise ModelError(source, problems.lines())
