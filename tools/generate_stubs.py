"""Writes the extension's type stubs beside it: generate_stubs.py PACKAGE_DIR"""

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


if __name__ == "__main__":
    main()
