"""Recurrent layers and their cells."""

import functools
from collections.abc import Sequence

from plait._C import RecurrentLayout, Tensor
from plait._problems import Refusal
from plait._torch.registry import converts


@converts("plait.recurrent")
def _recurrent(
    kind: str,
    input: Tensor,
    hx: list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Sequence[Tensor]:
    if kind not in ("lstm", "gru") or hx[0].shape[-1] != hx[-1].shape[-1]:
        raise Refusal("only LSTM without proj_size, and GRU, are supported")
    sizes = input.shape[-1], hx[0].shape[-1]
    settings = has_biases, num_layers, batch_first, dropout, bidirectional
    layout = RecurrentLayout(kind == "lstm", False, *sizes, *settings)
    weights: list[Tensor | None] = list(params)
    if not has_biases:
        pairs = zip(params[::2], params[1::2], strict=True)
        weights = [each for pair in pairs for each in (*pair, None, None)]
    return layout.run(weights, input, list(hx), None, train)


def _cell(
    is_lstm: bool,
    input: Tensor,
    hx: Tensor | list[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
) -> Sequence[Tensor]:
    sizes = w_ih.shape[1], w_hh.shape[1]
    layout = RecurrentLayout(is_lstm, True, *sizes, b_ih is not None, 1, False, 0.0, False)
    states = [hx] if isinstance(hx, Tensor) else hx
    return layout.run([w_ih, w_hh, b_ih, b_hh], input, list(states), None, False)


converts("lstm_cell")(functools.partial(_cell, True))
converts("gru_cell")(functools.partial(_cell, False))
