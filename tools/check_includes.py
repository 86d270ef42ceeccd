"""Checks that each folder of src/ includes only itself and the folders before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "core",
    "engine",
    "backend",
    "tensor",
    "operator",
    "autograd",
    "kvstore",
    "nn",
    "optim",
    "graph",
    "io",
]
INCLUDE = re.compile(r'^\s*#\s*include\s+([<"])([^>"]+)', re.MULTILINE)


def violations(root: Path) -> Iterator[str]:
    for path in sorted((root / "src").rglob("*.*")):
        layer = path.relative_to(root / "src").parts[0]
        if layer not in LAYERS:
            yield f"{path}: src/{layer} is not in the list of layers"
            continue
        for _, header in INCLUDE.findall(path.read_text()):
            if header.split("/")[0] in LAYERS[LAYERS.index(layer) + 1 :]:
                yield f"{path}: {layer} must not include {header}"
    for path in sorted((root / "include").rglob("*.h")):
        for bracket, header in INCLUDE.findall(path.read_text()):
            is_standard = bracket == "<" and re.fullmatch(r"[a-z_]+", header)
            if not is_standard and not header.startswith("plait/"):
                yield f"{path}: a public header must not include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).parents[1])) or 0)
