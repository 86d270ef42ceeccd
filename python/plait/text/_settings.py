"""The settings of a fine-tuning run. The command's options are made from them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DTYPES = ("bfloat16", "float32", "int8")


def _setting(default: Any, parse: Any, summary: str) -> Any:
    return field(default=default, metadata={"type": parse, "help": summary})


def _share_or_file(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to fine-tune. `plait finetune --help` describes each setting."""

    epochs: int = _setting(3, int, "passes over the data")
    lr: float = _setting(3e-4, float, "the peak learning rate")
    rank: int = _setting(16, int, "the adapters' rank")
    alpha: float | None = _setting(None, float, "the adapters' scale; by default twice the rank")
    targets: tuple[str, ...] | None = _setting(
        None,
        lambda text: tuple(text.replace(",", " ").split()),
        "layers to adapt, as in q_proj,v_proj; by default all",
    )
    length: int | None = _setting(None, int, "tokens in a row; by default what the samples need")
    batch_size: int | None = _setting(None, int, "rows in a step; by default 1 to 8, by data size")
    validation: float | str | Path = _setting(  # noqa: RUF009
        0.05, _share_or_file, "the share of samples to hold out, or a file of them"
    )
    dtype: str = _setting("bfloat16", str, f"how the frozen weights are held: {', '.join(DTYPES)}")
    device: str = _setting("cpu", str, "cpu or cuda")
    memory: str | int | None = _setting(
        None, str, "the most for each rank's tensors, as in 4G; by default what is free"
    )
    checkpoint_seconds: float = _setting(30, float, "the time between checkpoints")
    seed: int = _setting(0, int, "for the split, the order and the adapters")
    raw: bool = _setting(False, bool, "join prompts and completions without the chat template")
    merge: bool = _setting(False, bool, "also write a whole model, in the subfolder 'merged'")

    def __post_init__(self) -> None:
        for name in "epochs", "lr", "rank", "alpha", "batch_size":
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} must be above 0; received {value}")
        for name, least in ("length", 2), ("checkpoint_seconds", 0), ("seed", 0):
            if (value := getattr(self, name)) is not None and not value >= least:
                raise ValueError(f"{name} must be at least {least}; received {value}")
        if isinstance(self.validation, int | float) and not 0 <= self.validation < 1:
            raise ValueError(
                f"validation must be a file, or from 0 to below 1; received {self.validation}"
            )
        if self.dtype not in DTYPES:
            raise ValueError(f"dtype must be one of {', '.join(DTYPES)}; received {self.dtype!r}")
