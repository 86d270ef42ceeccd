"""Recurrent layers and their cells."""

import functools
from collections.abc import Sequence

from plait._C import CellKind, RecurrentLayout, Tensor
from plait._problems import Refusal
from plait._torch.registry import converts

_KINDS = {
    "lstm": CellKind.LSTM,
    "gru": CellKind.GRU,
    "rnn_tanh": CellKind.TANH,
    "rnn_relu": CellKind.RELU,
}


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
    if hx[0].shape[-1] != hx[-1].shape[-1]:
        raise Refusal("an LSTM with proj_size is not supported")
    sizes = input.shape[-1], hx[0].shape[-1]
    settings = has_biases, num_layers, batch_first, dropout, bidirectional
    layout = RecurrentLayout(_KINDS[kind], False, *sizes, *settings)
    weights: list[Tensor | None] = list(params)
    if not has_biases:
        pairs = zip(params[::2], params[1::2], strict=True)
        weights = [each for pair in pairs for each in (*pair, None, None)]
    return layout.run(weights, input, list(hx), None, train)


def _cell(
    kind: CellKind,
    input: Tensor,
    hx: Tensor | list[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
) -> Sequence[Tensor]:
    sizes = w_ih.shape[1], w_hh.shape[1]
    layout = RecurrentLayout(kind, True, *sizes, b_ih is not None, 1, False, 0.0, False)
    states = [hx] if isinstance(hx, Tensor) else hx
    return layout.run([w_ih, w_hh, b_ih, b_hh], input, list(states), None, False)


for _name, _kind in _KINDS.items():
    converts(f"{_name}_cell")(functools.partial(_cell, _kind))
