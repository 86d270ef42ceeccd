"""Operators that take the place of those whose shapes PyTorch cannot work out for free lengths.

They have only a shape rule, and exist only in the exported program.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

_LIBRARY = torch.library.Library("plait", "FRAGMENT")


def _define(schema: str, results: Callable[..., Any]) -> None:
    name = _LIBRARY.define(schema)
    torch.library.register_fake(f"plait::{name}", results, lib=_LIBRARY)


def _recurrent_results(_kind: str, input: Any, hx: list[Any], *settings: Any) -> list[Any]:
    *_, bidirectional, batch_first = settings
    # PyTorch's output lies step by step in memory, which decides whether a reshape copies it.
    lengths = [input.shape[int(batch_first)], input.shape[1 - batch_first]]
    output = input.new_empty((*lengths, hx[0].shape[-1] * (1 + bidirectional)))
    return [output.transpose(0, 1) if batch_first else output, *(x.new_empty(x.shape) for x in hx)]


def _recurrent(function: Any, *args: Any) -> Any:
    """PyTorch's own rule goes step by step, which would fix the number of steps."""
    if not isinstance(args[3], bool):
        return function(*args)
    input, hx, *settings = args
    states = [hx] if isinstance(hx, torch.Tensor) else list(hx)
    return torch.ops.plait.recurrent(function.__name__, input, states, *settings)


def _ctc_result(log_probs: Any, *rest: Any) -> Any:
    *_, reduction, _zero_infinity = rest
    return log_probs.new_empty(() if reduction else log_probs.shape[1:-1])


def _ctc_loss(*tensors: Any, blank: int, reduction: str, zero_infinity: bool) -> Any:
    """PyTorch's own rule reads the targets' lengths."""
    settings = blank, ("none", "mean", "sum").index(reduction), zero_infinity
    return torch.ops.plait.ctc_loss(*map(torch.as_tensor, tensors), *settings)


_define(
    "recurrent(str kind, Tensor input, Tensor[] hx, Tensor[] params, bool has_biases, "
    "int num_layers, float dropout, bool train, bool bidirectional, bool batch_first) -> Tensor[]",
    _recurrent_results,
)
_define(
    "ctc_loss(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, "
    "int blank, int reduction, bool zero_infinity) -> Tensor",
    _ctc_result,
)

SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    torch.nn.functional.ctc_loss: _ctc_loss,
    **{f: partial(_recurrent, f) for f in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)},
}
