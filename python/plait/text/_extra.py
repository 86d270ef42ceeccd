"""The optional packages, which are imported at first use so that `plait --help` needs none."""

import importlib
from typing import Any


def require(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is missing; it is in Plait's extra 'text', or run: "
            "pip install huggingface_hub tokenizers jinja2"
        ) from error
