"""The fused recurrent operator."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from plait._C import CellKind, RecurrentLayout, Tensor, ops
from plait._lengths import is_free
from plait.mxnet._lengths import fit
from plait.mxnet._registry import Context, Weight, operator

_GATES = {"lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}
_MOST_LAYERS = 1000


def _unpack(
    data: Tensor, parameters: Weight, rows: int, width: int, layers: int, directions: int
) -> tuple[Tensor, list[list[Tensor]]]:
    """The input, and for each direction of each layer its two matrices and two biases."""

    def shapes(features: int) -> list[tuple[int, ...]]:
        inputs = [features] * directions + [directions * width] * ((layers - 1) * directions)
        matrices = [(rows, columns) for each in inputs for columns in (each, width)]
        return [*matrices, *[(rows,)] * len(matrices)]

    def size(features: int) -> int:
        return sum(map(math.prod, shapes(features)))

    stored = parameters.get((size(data.shape[2]),))
    if is_free(data.shape[2]):
        data = fit(data, (*data.shape[:2], (stored.size - size(0)) // (directions * rows)))
    layout = shapes(data.shape[2])
    ends = [*itertools.accumulate(map(math.prod, layout))]
    flat = ops.split(parameters.shaped((ends[-1],)), ends[:-1])
    pieces = [piece.reshape(shape) for piece, shape in zip(flat, layout, strict=True)]
    half = len(pieces) // 2
    return data, [[*pieces[i : i + 2], *pieces[half + i : half + i + 2]] for i in range(0, half, 2)]


@operator("RNN", outputs=("output", "state", "state_cell"))
def rnn(
    data: Tensor,
    parameters: Weight,
    state: Tensor,
    state_cell: Tensor | None = None,
    *,
    context: Context,
    state_size: int,
    num_layers: int,
    mode: Literal["lstm", "gru", "rnn_relu", "rnn_tanh"],
    bidirectional: bool = False,
    p: float = 0.0,
    state_outputs: bool = False,
    projection_size: Literal["None"] = "None",
    lstm_state_clip_min: Literal["None"] = "None",
    lstm_state_clip_max: Literal["None"] = "None",
    lstm_state_clip_nan: bool = False,
    use_sequence_length: Literal[False] = False,
) -> Sequence[Tensor]:
    if data.ndim != 3 or (mode == "lstm") != (state_cell is not None):
        raise ValueError(f"its inputs do not fit the mode {mode}; the data is {data.shape}")
    if not 1 <= num_layers <= _MOST_LAYERS or state_size < 1 or not 0 <= p <= 1:
        raise ValueError(f"it has {num_layers} layers of size {state_size}, and p={p}")
    directions = 1 + bidirectional
    rows = _GATES[mode] * state_size
    data, weights = _unpack(data, parameters, rows, state_size, num_layers, directions)
    shape = (num_layers * directions, data.shape[1], state_size)
    states = [fit(each, shape) for each in (state, state_cell) if each is not None]
    kind, sizes = getattr(CellKind, mode.removeprefix("rnn_").upper()), (data.shape[2], state_size)
    layout = RecurrentLayout(kind, False, *sizes, True, num_layers, False, p, bidirectional)
    results = layout.run([*itertools.chain(*weights)], data, states, None, context.training)
    return results if state_outputs else results[:1]
