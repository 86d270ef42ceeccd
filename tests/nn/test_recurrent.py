import copy

import numpy as np
import pytest

import plait
from plait import nn, optim
from plait.nn import functional as F
from support import recurrence
from support.devices import DEVICES
from support.optimizers import wide
from support.twins import assert_compiled_as_eager

each_kind = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


def flat(results):
    output, state = results
    return [output, *(state if isinstance(state, tuple) else [state])]


def assert_all_close(actual, expected):
    for own, other in zip(actual, expected, strict=True):
        other = wide(other) if isinstance(other, plait.Tensor) else other
        np.testing.assert_allclose(wide(own), other, atol=2e-6, strict=True)


@each_kind
def test_parameters_have_pytorchs_names_shapes_and_range(kind):
    layer = kind(3, 25, 2, bidirectional=True)
    width = 100 if kind is nn.LSTM else 75
    assert [(name, p.shape) for name, p in layer.named_parameters()] == [
        (f"{name}_l{number}{suffix}", (width, *rest))
        for number, inputs in enumerate([3, 50])
        for suffix in ("", "_reverse")
        for name, *rest in [("weight_ih", inputs), ("weight_hh", 25), ("bias_ih",), ("bias_hh",)]
    ]
    assert all(0.15 < plait.abs(p).max().item() <= 0.2 for p in layer.parameters())
    assert list(kind(3, 2, bias=False).state_dict()) == ["weight_ih_l0", "weight_hh_l0"]


@each_kind
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lengths_device", DEVICES)
def test_a_stack_ignores_whatever_pads_its_sequences(kind, device, lengths_device):
    layer = kind(3, 5, 3, batch_first=True, bidirectional=True, device=device)
    lengths = np.array([6, 0, 2, 5], "int32")
    x = np.random.default_rng(0).normal(size=(4, 6, 3))
    x[np.arange(6) >= lengths[:, None]] = np.nan
    results = flat(
        layer(
            plait.asarray(x, "float32", device),
            lengths=plait.asarray(lengths, device=lengths_device),
        )
    )
    parameters = [wide(p) for p in layer.parameters()]
    sweeps = [parameters[first : first + 4] for first in range(0, 24, 4)]
    zeros = [np.zeros((6, 4, 5))] * (len(results) - 1)
    output, *states = recurrence.layers(x.swapaxes(0, 1), zeros, sweeps, 2, lengths)
    assert_all_close(results, [output.swapaxes(0, 1), *states])
    sum(each.sum() for each in results).backward()
    assert all(np.isfinite(wide(p.grad)).all() for p in layer.parameters())


@each_kind
def test_pieces_and_unbatched_calls_agree_with_one_call(kind):
    layer, x = kind(3, 5, 2), plait.randn((7, 2, 3))
    whole = flat(layer(x))
    first, state = layer(x[:4])
    second, *last = flat(layer(x[4:], state))
    assert_all_close([plait.concat([first, second]), *last], whole)
    alone = tuple(each[:, 1] for each in state) if kind is nn.LSTM else state[:, 1]
    assert_all_close(flat(layer(x[4:, 1], alone)), [each[:, 1] for each in (second, *last)])


@pytest.mark.parametrize(("kind", "cell_kind"), [(nn.LSTM, nn.LSTMCell), (nn.GRU, nn.GRUCell)])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_cell_takes_a_layers_steps(kind, cell_kind, batch):
    layer, cell, x = kind(3, 5), cell_kind(3, 5), plait.randn((4, *batch, 3))
    cell.load_state_dict({key.removesuffix("_l0"): p for key, p in layer.state_dict().items()})
    state = None
    for each in x:
        state = cell(each, state)
    assert_all_close(flat((None, state))[1:], [each[0] for each in flat(layer(x))[1:]])


@each_kind
def test_dropout_falls_between_layers_and_only_in_training(kind):
    layer, x = kind(3, 5, 2, dropout=0.5), plait.randn((4, 2, 3))
    lower, upper, plain = kind(3, 5), kind(5, 5), copy.deepcopy(layer)
    plain.dropout = 0
    lower.load_state_dict(layer.state_dict(), strict=False)
    upper.load_state_dict({k[:-1] + "0": p for k, p in layer.state_dict().items() if "_l1" in k})
    plait.manual_seed(1)
    output = layer(x)[0]
    plait.manual_seed(1)
    assert_all_close([output], [upper(F.dropout(lower(x)[0], 0.5))[0]])
    assert_all_close(flat(layer.eval()(x)), flat(plain(x)))


@each_kind
@pytest.mark.parametrize("device", DEVICES)
def test_one_compiled_step_serves_all_lengths(kind, device):
    def scenario(wrap):
        layer = kind(3, 20, 2, dropout=0.2, bidirectional=True, device=device)
        optimizer = optim.SGD(layer.parameters(), 0.1)

        @wrap
        def step(x, lengths):
            optimizer.zero_grad()
            loss = sum(plait.sin(each).mean() for each in flat(layer(x, lengths=lengths)))
            loss.backward()
            optimizer.step()
            return loss.detach()

        losses = [
            step(plait.randn((5, 4, 3), device=device), plait.randint(0, 6, (4,), device=device))
            for _ in range(4)
        ]
        return losses, layer.state_dict()

    [step] = assert_compiled_as_eager(scenario)
    assert step.compile_count == 1


@each_kind
def test_a_graph_takes_any_number_of_steps(kind):
    layer = kind(3, 5, 2, bidirectional=True)
    graph = plait.trace(
        lambda x, lengths: flat(layer(x, lengths=lengths)),
        plait.randn((4, 2, 3)),
        plait.asarray([4, 1]),
        free_dims=[{0: "steps", 1: "batch"}, {0: "batch"}],
    )
    x, lengths = plait.randn((6, 3, 3)), plait.asarray([2, 6, 0])
    assert_all_close(graph(x, lengths), flat(layer(x, lengths=lengths)))


@each_kind
def test_mixed_precision_keeps_the_recurrence_wide(kind):
    layer, x = kind(8, 16, 2), plait.randn((60, 2, 8))
    state = layer(x)[1]
    with plait.autocast(plait.bfloat16):
        output = layer(x, state)[0]
    assert output.dtype == plait.bfloat16
    np.testing.assert_allclose(wide(output), wide(layer(x, state)[0]), atol=1e-2)
    output.sum().backward()
    assert {p.grad.dtype for p in layer.parameters()} == {plait.float32}


@each_kind
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_out_of_range_raises(kind, length, device):
    layer = kind(3, 5, device=device)
    with pytest.raises(IndexError, match=rf"lengths\[1\] is {length}|take"):
        layer(
            plait.randn((4, 2, 3), device=device), lengths=plait.asarray([4, length], device=device)
        )
        plait.synchronize()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nn.LSTM(3, 0), ValueError, "LSTM: hidden_size"),
        (lambda x: nn.GRU(3, 2, 0), ValueError, "GRU: num_layers"),
        (lambda x: nn.GRU(3, 2, dropout=2), ValueError, "GRU: Dropout"),
        (lambda x: nn.LSTMCell(-1, 2), ValueError, "LSTMCell"),
        (lambda x: nn.LSTM(3, 2.5), TypeError, "LSTM: sizes"),
        (lambda x: nn.LSTM(4, 2)(x), ValueError, "the last 4 long"),
        (lambda x: nn.GRUCell(3, 2)(x), ValueError, "1 or 2 axes"),
        (lambda x: nn.LSTM(3, 2)(x.astype("float64")), TypeError, "LSTM: .*float64"),
        (lambda x: nn.LSTM(3, 2)(x, x), TypeError, "a pair"),
        (lambda x: nn.GRU(3, 2)(x, (x, x)), TypeError, "one tensor"),
        (lambda x: nn.GRU(3, 2)(x, x), ValueError, r"shape \(1, 2, 2\)"),
        (lambda x: nn.GRU(3, 3)(x, x[:1].astype("float64")), TypeError, "input's dtype"),
        (lambda x: nn.GRU(3, 2)(x, lengths=[1, 2]), TypeError, "a tensor of integers"),
        (lambda x: nn.GRU(3, 2)(x, lengths=plait.ones(2)), TypeError, "vector of integers"),
        (lambda x: nn.GRU(3, 2)(x, lengths=plait.arange(4)), ValueError, "each sequence"),
    ],
)
def test_bad_input_raises(call, error, message):
    with pytest.raises(error, match=message):
        call(plait.zeros((4, 2, 3)))


@pytest.mark.parametrize("name", ["weight_ih_l0", "weight_hh_l0", "bias_hh_l0"])
@each_kind
def test_a_replaced_parameter_of_another_shape_raises(kind, name):
    layer = kind(3, 4)
    setattr(layer, name, nn.Parameter(getattr(layer, name).detach()[:5]))
    with pytest.raises(ValueError, match=kind.__name__):
        layer(plait.zeros((4, 2, 3)))
