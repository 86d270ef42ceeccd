"""RNN, GRU and LSTM: as Plait's fused layers where they agree, and otherwise step by step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import plait
from plait import _C, Tensor
from plait._lengths import is_free
from plait.nn import functional as F
from plait.onnx._import.node import Node, converts
from plait.onnx._import.operators.indexing import reverse_within
from plait.onnx._import.problems import Refusal

Activation = Callable[[Tensor], Tensor]

_MOST_STEPS = 4096
# Each function, with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "Relu": (F.relu, ()),
    "Tanh": (plait.tanh, ()),
    "Sigmoid": (plait.sigmoid, ()),
    "Softsign": (F.softsign, ()),
    "Softplus": (F.softplus, ()),
    "LeakyRelu": (F.leaky_relu, (0.01,)),
    "Elu": (F.elu, (1.0,)),
    "ThresholdedRelu": (lambda x, alpha: plait.where(x > alpha, x, 0), (1.0,)),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "ScaledTanh": (lambda x, alpha, beta: plait.tanh(x * beta) * alpha, (1.0, 1.0)),
    "HardSigmoid": (lambda x, alpha, beta: plait.clip(x * alpha + beta, 0, 1), (0.2, 0.5)),
}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# The activations that Plait's own layers have.
_CELL_KINDS = {
    ("RNN", "Tanh"): _C.CellKind.TANH,
    ("RNN", "Relu"): _C.CellKind.RELU,
    ("GRU", *_USUAL["GRU"]): _C.CellKind.GRU,
    ("LSTM", *_USUAL["LSTM"]): _C.CellKind.LSTM,
}
# Where each of Plait's gates is among ONNX's.
_GATE_ORDERS = {"RNN": (0,), "GRU": (1, 0, 2), "LSTM": (0, 2, 3, 1)}
_CHOICES = {
    "direction": ("forward", "reverse", "bidirectional"),
    "layout": (0, 1),
    "activations": _ACTIVATIONS,
}


def _activations(node: Node, names: list[str]) -> list[Activation]:
    given = list(node.get("activation_alpha", [])), list(node.get("activation_beta", []))

    def bind(name: str) -> Activation:
        function, defaults = _ACTIVATIONS[name]
        values = [left.pop(0) if left else x for left, x in zip(given, defaults, strict=False)]
        return lambda x: function(x, *values)

    activations = [bind(name) for name in names]
    if any(given):
        raise Refusal("it has more of activation_alpha or activation_beta than its functions take")
    return activations


@dataclass
class _Direction:
    """One direction's weights, with the gates in ONNX's order."""

    node: Node
    input_weight: Tensor
    hidden_weight: Tensor
    input_bias: Tensor | None
    hidden_bias: Tensor | None
    peepholes: Tensor | None
    activations: list[Activation]

    def fused(
        self, kind: _C.CellKind, x: Tensor, states: list[Tensor], lengths: Tensor | None
    ) -> list[Tensor]:
        order = _GATE_ORDERS[self.node.op_type]
        weights = self.input_weight, self.hidden_weight, self.input_bias, self.hidden_bias
        gates = [None if each is None else plait.split(each, len(order)) for each in weights]
        parameters = [plait.concat([each[i] for i in order]) if each else None for each in gates]
        sizes = self.input_weight.shape[1], self.hidden_weight.shape[1]
        has_bias = self.input_bias is not None
        layout = _C.RecurrentLayout(kind, False, *sizes, has_bias, 1, False, 0.0, False)
        y, *finals = layout.run(parameters, x, [each[None] for each in states], lengths, False)
        return [y, *(each[0] for each in finals)]

    def unrolled(self, x: Tensor, states: list[Tensor], lengths: Tensor | None) -> list[Tensor]:
        if is_free(x.shape[0]) or x.shape[0] > _MOST_STEPS:
            raise Refusal(
                f"with these attributes it is unrolled, so it cannot take {x.shape[0]} steps, a "
                f"free dimension or over {_MOST_STEPS}"
            )
        step = {"RNN": self._rnn, "GRU": self._gru, "LSTM": self._lstm}[self.node.op_type]
        outputs = []
        for time, gates in enumerate(
            plait.unstack(F.linear(x, self.input_weight, self.input_bias))
        ):
            news = step(gates, *states)  # type: ignore[operator]
            output = news[0]
            if lengths is not None:
                is_live = (lengths > time)[:, None]
                news = [plait.where(is_live, a, b) for a, b in zip(news, states, strict=True)]
                output = plait.where(is_live, output, 0)
            outputs.append(output)
            states = news
        return [plait.stack(outputs), *states]

    def _gate(self, index: int, x: Tensor) -> Tensor:
        limit = self.node["clip"]
        return self.activations[index](x if limit is None else plait.clip(x, -limit, limit))

    def _recur(self, hidden: Tensor, rows: slice = slice(None)) -> Tensor:
        bias = None if self.hidden_bias is None else self.hidden_bias[rows]
        return F.linear(hidden, self.hidden_weight[rows], bias)

    def _rnn(self, gates: Tensor, hidden: Tensor) -> list[Tensor]:
        return [self._gate(0, gates + self._recur(hidden))]

    def _gru(self, gates: Tensor, hidden: Tensor) -> list[Tensor]:
        first, last = slice(2 * hidden.shape[1]), slice(2 * hidden.shape[1], None)
        update, reset = plait.split(
            self._gate(0, gates[:, first] + self._recur(hidden, first)), 2, 1
        )
        if self.node["linear_before_reset"]:
            recurred = reset * self._recur(hidden, last)
        else:
            recurred = self._recur(reset * hidden, last)
        return [(1 - update) * self._gate(1, gates[:, last] + recurred) + update * hidden]

    def _lstm(self, gates: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        sums = plait.split(gates + self._recur(hidden), 4, 1)

        def gate(index: int, seen: Tensor) -> Tensor:
            if self.peepholes is None:
                return self._gate(0, sums[index])
            return self._gate(0, sums[index] + plait.split(self.peepholes, 3)[index] * seen)

        admit = gate(0, cell)
        keep = 1 - admit if self.node["input_forget"] else gate(2, cell)
        cell = keep * cell + admit * self._gate(1, sums[3])
        return [gate(1, cell) * self.activations[2](cell), cell]


def _reversed(x: Tensor, lengths: Tensor | None) -> Tensor:
    return plait.flip(x, 0) if lengths is None else reverse_within(x, lengths)


@converts(*_USUAL, choices=_CHOICES)
def recurrent_layer(node: Node) -> list[Tensor]:
    kind, is_batch_first = node.op_type, bool(node["layout"])
    x, input_weights, hidden_weights = node.tensor(0), node.tensor(1), node.tensor(2)
    biases, lengths, peepholes = node.optional(3), node.optional(4), node.optional(7)
    backwards = {"forward": [False], "reverse": [True]}.get(node["direction"], [False, True])
    count, size = hidden_weights.shape[0], hidden_weights.shape[2]
    if count != len(backwards) or node.get("hidden_size", size) != size:
        raise Refusal(f"its direction or hidden_size does not fit the shape {hidden_weights.shape}")

    def time_first(each: Tensor) -> Tensor:
        return plait.swapaxes(each, 0, 1) if is_batch_first else each

    x = time_first(x)
    blank = plait.zeros((count, x.shape[1], size), dtype=x.dtype)
    indices = (5, 6) if kind == "LSTM" else (5,)
    firsts = [time_first(node.tensor(i)) if node.has(i) else blank for i in indices]
    usual = _USUAL[kind]
    names = node.get("activations", usual * count)
    activations = _activations(node, names)
    is_varied = [node["clip"] is not None, node["input_forget"], peepholes is not None]
    is_fused = (node["linear_before_reset"] or kind != "GRU") and not any(is_varied)

    results = []
    for i, is_backward in enumerate(backwards):
        own = slice(i * len(usual), (i + 1) * len(usual))
        input_bias, hidden_bias = (None, None) if biases is None else plait.split(biases[i], 2)
        weights = input_weights[i], hidden_weights[i], input_bias, hidden_bias
        direction = _Direction(
            node, *weights, None if peepholes is None else peepholes[i], activations[own]
        )
        cell = _CELL_KINDS.get((kind, *names[own])) if is_fused else None
        run = direction.unrolled if cell is None else functools.partial(direction.fused, cell)
        source = _reversed(x, lengths) if is_backward else x
        y, *finals = run(source, [each[i] for each in firsts], lengths)
        results.append([_reversed(y, lengths) if is_backward else y, *finals])
    outputs, *states = zip(*results, strict=True)
    y = plait.stack(outputs, 1)
    y = plait.moveaxis(y, 2, 0) if is_batch_first else y
    return [y, *(time_first(plait.stack(each)) for each in states)]
