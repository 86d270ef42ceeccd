"""Writes a page for mkdocstrings for each public module: write_api_pages.py FOLDER

The names come from the imported package, and their text from its sources and stubs. So the site
fails to build if mkdocstrings cannot find one.
"""

import importlib
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import plait
from plait._spellings.installing import ADDED, MODULES
from plait._spellings.table import VALUES

# The guide for PyTorch's users covers these.
SPELLINGS = {(MODULES.get(place), name) for place, name in ADDED} | {("plait", x) for x in VALUES}


def public_modules(module: ModuleType) -> Iterator[ModuleType]:
    """A package comes before what it holds."""
    yield module
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not child.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{module.__name__}.{child.name}"))


def is_own(value: object, module: ModuleType) -> bool:
    """False for what a module imports only to use it. A package imports only to export."""
    if isinstance(value, ModuleType):
        return False
    home = getattr(value, "__module__", "")
    is_package = hasattr(module, "__path__")
    return is_package or (callable(value) and home.startswith((module.__name__, "plait._C.")))


def new_names(module: ModuleType, listed: set[int]) -> list[str]:
    """The public names whose objects have no page yet, as `plait.nn` gives one to every layer."""
    exported = getattr(module, "__all__", None) or [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and is_own(value, module) and id(value) not in listed
        if (module.__name__, name) not in SPELLINGS
    ]
    return sorted(name for name in exported if not isinstance(getattr(module, name), ModuleType))


def entry(module: ModuleType, name: str) -> str:
    """A number such as `pi` comes from `math`, which has no source to read."""
    if isinstance(value := getattr(module, name), float):
        return f"## `{name}`\n\n`{value}`"
    return f"::: {module.__name__}.{name}"


def page(module: ModuleType, names: list[str]) -> str:
    path = module.__name__
    options = "{members: false, show_root_heading: false, show_root_toc_entry: false}"
    summary = f"::: {path}\n    options: {options}"
    return "\n\n".join([f"# {path}", summary, *(entry(module, name) for name in names)])


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    listed: set[int] = set()
    contents = ""
    for module in public_modules(plait):
        if names := new_names(module, listed):
            listed |= {id(getattr(module, name)) for name in names}
            (folder / f"{module.__name__}.md").write_text(page(module, names))
            contents += f"- [{module.__name__}]({module.__name__}.md)\n"
    (folder / "SUMMARY.md").write_text(contents)


if __name__ == "__main__":
    main()
