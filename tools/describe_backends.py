"""Writes docs/backends.md from the operator registry. It needs a build with CUDA, but no GPU."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import plait

PAGE = Path(__file__).absolute().parents[1] / "docs/backends.md"
INTRODUCTION = """\
# Backends

What runs each operator on each device. `tools/describe_backends.py` writes this page from the
operator registry. Functions that are not listed, such as `var` and `logsumexp`, are composed
of those that are.

- **Dtypes** hold on every device. *Floating* is float16, bfloat16, float32 and float64.
- **Autocast** is what [mixed precision](gpu.md#mixed-precision) converts floating inputs to. An
  empty cell leaves them as they are.
- **Highway** is Plait's own vector code, chosen for the processor at run time. **NVRTC** is Plait's
  own CUDA code, compiled for the GPU at first use. **Composed** runs simpler operators on the GPU.
- † The CPU converts 16-bit floats to float32 on the way in and out.

| Operators | Dtypes | Autocast | CPU | CUDA |
|---|---|---|---|---|
"""


def cells(operator: dict[str, Any]) -> tuple[str, ...]:
    """An operator's row, but for its name."""
    if operator["is_view"]:
        return "All", "", "A view", "A view"
    fallback = "Composed" if operator["is_composed"] else f"None: {operator['why_no_cuda']}"
    cpu = operator["cpu"] + " †" * operator["widens_halves"]
    return operator["dtypes"], operator["autocast"], cpu, operator["cuda"] or fallback


def page() -> str:
    """Operators that are served alike share a row."""
    rows = defaultdict(list)
    for operator in sorted(plait._C.testing.describe_operators(), key=lambda each: each["name"]):
        rows[cells(operator)].append(f"`{operator['name']}`")
    lines = [f"| {', '.join(names)} | {' | '.join(row)} |\n" for row, names in rows.items()]
    return INTRODUCTION + "".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
