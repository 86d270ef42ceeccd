"""Writes the extension's type stubs beside it: generate_stubs.py PACKAGE_DIR"""

import importlib
import inspect
import sys
import types
from inspect import getfullargspec
from pathlib import Path
from typing import Any
from unittest import mock

import pybind11_stubgen


def unless_docstring_has_signature(function: Any) -> inspect.FullArgSpec:
    """The generator prefers `inspect`'s signature, which for a declared function has no types."""
    if (function.__doc__ or "").startswith(f"{function.__name__}("):
        raise TypeError("the docstring has the signature")
    return getfullargspec(function)


def main() -> None:
    package_dir = Path(sys.argv[1])
    # While a wheel is built, the extension lies apart from the package's Python files.
    package = types.ModuleType("plait")
    package.__path__ = [str(package_dir)]
    sys.modules["plait"] = package
    with mock.patch("inspect.getfullargspec", unless_docstring_has_signature):
        pybind11_stubgen.main(["plait._C", "--output-dir", str(package_dir.parent), "--exit-code"])
    # The package adds PyTorch's spellings to the extension as it is imported.
    sources = Path(__file__).parents[1] / "python" / "plait"
    package.__path__.append(str(sources))
    exec((sources / "__init__.py").read_text(encoding="utf-8"), vars(package))
    importlib.import_module("spelling_stubs").add_to(package_dir / "_C")


if __name__ == "__main__":
    main()
