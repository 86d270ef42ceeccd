import plait
from support.case import Case, Input, N, floats
from support.recurrence import layers


def case(name, is_lstm, steps, batch, units, *, directions=1, bias=True, ragged=False, large=40):
    state_count, width = 1 + is_lstm, (3 + is_lstm) * units
    bound = 2 / units**0.5
    sweep = [(width, 5), (width, units), (width,), (width,)][: 4 if bias else 2]

    def take_apart(x, *rest):
        states, rest = list(rest[:state_count]), rest[state_count:]
        sweeps = [list(rest[i * len(sweep) : (i + 1) * len(sweep)]) for i in range(directions)]
        return x, states, sweeps, rest[-1] if ragged else None

    def function(*inputs):
        x, states, sweeps, lengths = take_apart(*inputs)
        layout = plait._C.RecurrentLayout(
            plait._C.CellKind.LSTM if is_lstm else plait._C.CellKind.GRU,
            False,
            5,
            units,
            bias,
            1,
            False,
            0,
            directions > 1,
        )
        parameters = [each for own in sweeps for each in [*own, None, None][:4]]
        return layout.run(parameters, x, states, lengths, False)

    def reference(*arrays):
        x, states, sweeps, lengths = take_apart(*arrays)
        return layers(x, states, sweeps, directions, lengths)

    inputs = [floats(steps, batch, 5), *[floats(directions, batch, units)] * state_count]
    inputs += [floats(*shape, low=-bound, high=bound) for shape in sweep * directions]
    if ragged:
        inputs.append(Input((batch,), lambda rng, sizes: rng.integers(0, steps + 1, sizes)))
    return Case(name, function, reference, inputs, large, slack=2)


CASES = [
    each
    for name, is_lstm in [("lstm", True), ("gru", False)]
    for each in [
        case(f"{name}-steps", is_lstm, N, 2, 3, directions=2, large=20),
        case(f"{name}-ragged", is_lstm, 4, N, 7, directions=2, ragged=True, large=17),
        case(f"{name}-wide", is_lstm, 2, N, 83, bias=False, large=100),
        case(f"{name}-one-step", is_lstm, 1, N, 4, ragged=True, large=9),
    ]
]
