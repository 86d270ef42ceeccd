"""Shows how a run is going: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys
import time
from typing import NoReturn

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, is_shown: bool) -> None:
        self._is_shown = is_shown
        self._bar: tqdm[NoReturn] | None = None
        self._losses: list[float] = []

    def say(self, text: str) -> None:
        if self._is_shown:
            tqdm.write(text)
            sys.stdout.flush()

    def start(self, step: int, steps: int) -> None:
        self._first_step, self._steps = step, steps
        self._started = self._last_line = time.monotonic()
        if self._is_shown and sys.stderr.isatty():
            self._bar = tqdm(initial=step, total=steps, unit="step", leave=False)

    def advance(self, step: int, loss: float, tokens_a_second: float) -> None:
        self._losses = [*self._losses[-19:], loss]
        recent = sum(self._losses) / len(self._losses)
        status = f"loss {recent:.4f}, {tokens_a_second:,.0f} tokens/s"
        now = time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update()
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES or step == self._first_step + 1:
            left = (now - self._started) / (step - self._first_step) * (self._steps - step)
            self.say(f"Step {step} of {self._steps}: {status}, {tqdm.format_interval(left)} left")
            self._last_line = now

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
