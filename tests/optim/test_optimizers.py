from itertools import pairwise

import numpy as np
import pytest

import plait
from plait import optim
from support import optimizers as reference
from support.devices import ACCELERATOR, DEVICES
from support.optimizers import failed_like, parameter, snapshot, wide

REFERENCES = {
    optim.SGD: reference.Sgd,
    optim.Adam: reference.Adam,
    optim.AdamW: reference.adamw,
    optim.RMSprop: reference.Rmsprop,
    optim.Adagrad: reference.Adagrad,
    optim.LAMB: reference.Lamb,
}
SETTINGS = [
    (optim.SGD, {}),
    (optim.SGD, {"lr": 0.1, "momentum": 0.9, "dampening": 0.4, "weight_decay": 0.1}),
    (optim.SGD, {"lr": 0.1, "momentum": 0.8, "nesterov": True, "maximize": True}),
    (optim.Adam, {}),
    (optim.Adam, {"lr": 0.05, "betas": (0.5, 0.6), "amsgrad": True, "weight_decay": 0.3}),
    (optim.Adam, {"betas": (0, 0), "eps": 0.1, "weight_decay": 2, "decoupled_weight_decay": True}),
    (optim.AdamW, {"lr": 0.05}),
    (optim.AdamW, {"lr": 0.05, "weight_decay": 0.5, "maximize": True, "amsgrad": True}),
    (optim.RMSprop, {}),
    (
        optim.RMSprop,
        {"alpha": 0.8, "momentum": 0.7, "centered": True, "weight_decay": 0.1, "eps": 0.01},
    ),
    (optim.RMSprop, {"alpha": 0.9, "centered": True, "maximize": True}),
    (optim.RMSprop, {"momentum": 0.5}),
    (optim.Adagrad, {"maximize": True}),
    (optim.Adagrad, {"lr_decay": 0.3, "weight_decay": 0.2, "initial_accumulator_value": 2}),
    (optim.LAMB, {}),
    (optim.LAMB, {"lr": 0.05, "betas": (0.5, 0.6), "eps": 0.01, "weight_decay": 0.3}),
]
STATEFUL = [SETTINGS[1], SETTINGS[4], SETTINGS[9], SETTINGS[15]]


def assert_follows(params, optimizer, references, steps=4, before_step=lambda step: None):
    """Checks each step from the weights that it starts with, so roundings do not add up."""
    rng = np.random.default_rng(0)
    for step in range(steps):
        before_step(step)
        expected = []
        for p, rule in zip(params, references, strict=True):
            p.grad = plait.asarray(rng.normal(size=p.shape), dtype=p.dtype, device=p.device)
            expected.append(rule.step(wide(p), wide(p.grad)))
        optimizer.step()
        for p, values in zip(params, expected, strict=True):
            # A 16-bit weight may round to either neighbour.
            tolerance = {plait.float16: 1e-3, plait.bfloat16: 8e-3}.get(p.dtype, 1e-6)
            np.testing.assert_allclose(wide(p), values, rtol=tolerance, atol=2e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kind", "options"), SETTINGS)
def test_steps_follow_the_formulas(kind, options, device):
    rng = np.random.default_rng(1)
    params = [
        parameter(rng.normal(size=shape), dtype=dtype, device=device)
        for dtype in ("float32", "float64", "float16", "bfloat16")
        for shape in [(), (0, 3), (17,), (3, 1500)]
    ]
    assert_follows(params, kind(params, **options), [REFERENCES[kind](**options) for _ in params])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("kind", "options"), STATEFUL)
def test_many_parameters_at_any_alignment(kind, options, device):
    rng = np.random.default_rng(1)
    ends = np.cumsum([0, *rng.choice([0, 1, 6, 2048, 2051], 150)]).tolist()
    whole = plait.asarray(rng.normal(size=ends[-1]), "float32", device)
    params = [whole[begin:end].detach().requires_grad_() for begin, end in pairwise(ends)]
    rules = [REFERENCES[kind](**options) for _ in params]
    assert_follows(params, kind(params, **options), rules, steps=2)


@pytest.mark.parametrize(("kind", "options"), STATEFUL)
def test_any_layout_is_updated_in_place(kind, options):
    rng = np.random.default_rng(1)
    whole = plait.asarray(rng.normal(size=(4, 6)))
    images = plait.permute_dims(plait.asarray(rng.normal(size=(2, 3, 4, 5))), (0, 3, 1, 2))
    views = [images, whole[:, ::3], whole[::-1, 1::3]]
    params = [view.detach().requires_grad_() for view in views]
    untouched = wide(whole[:, 2::3])
    optimizer = kind(params, **options)
    assert_follows(params, optimizer, [REFERENCES[kind](**options) for _ in params])
    np.testing.assert_array_equal(wide(whole[:, ::3]), wide(params[1]))
    np.testing.assert_array_equal(wide(whole[:, 2::3]), untouched)
    moments = [v for k, v in optimizer.state_dict().items() if k.startswith("state.0.") and v.ndim]
    assert {moment.strides for moment in moments} == {images.strides}


@pytest.mark.parametrize(("kind", "options"), STATEFUL)
def test_state_follows_moved_parameters(kind, options):
    p = parameter(np.arange(6.0).reshape(2, 3))
    moves = {
        1: lambda: p.detach().to(ACCELERATOR),
        2: lambda: p.detach().astype("float64"),
        3: lambda: plait.ascontiguousarray(p.detach().T).T.to("cpu"),
        4: lambda: p.detach().astype("float16"),
    }
    optimizer = kind([p], **options)

    def move(step):
        if step in moves:
            p.set_data(moves[step]())

    assert_follows([p], optimizer, [REFERENCES[kind](**options)], steps=5, before_step=move)
    assert {v.dtype for v in optimizer.state_dict().values() if v.ndim} == {plait.float32}


def test_groups_keep_their_own_settings_and_take_changes():
    a, b, c = (parameter([1.0, -2.0], device=device) for device in ("cpu", ACCELERATOR, "cpu"))
    optimizer = optim.AdamW([{"params": [a, b], "name": "body"}], lr=0.1)
    optimizer.add_param_group({"params": c, "lr": 0.02, "weight_decay": 0})
    rules = [reference.adamw(lr=0.1), reference.adamw(lr=0.1), reference.Adam(lr=0.02)]

    def change(step):
        if step == 1:
            optimizer.param_groups[0].update(lr=0.3, betas=(0.5, 0.9))
            for rule in rules[:2]:
                rule.options.update(lr=0.3, betas=(0.5, 0.9))
        if step == 3:
            assert optimizer.lr == 0.3
            optimizer.lr = 0.07
            for rule in rules:
                rule.options["lr"] = 0.07

    assert_follows([a, b, c], optimizer, rules, before_step=change)
    assert optimizer.param_groups[0]["name"] == "body"
    assert optimizer.param_groups[1]["params"][0] is c
    assert optimizer.param_groups[1]["amsgrad"] is False
    assert optimizer.defaults["betas"] == (0.9, 0.999)


@pytest.mark.parametrize("device", DEVICES)
def test_momentum_switched_on_later_starts_undamped(device):
    p = parameter([1.0, 2.0], device=device)
    optimizer = optim.SGD([p], lr=0.1, dampening=0.5)
    rule = reference.Sgd(lr=0.1, dampening=0.5)

    def change(step):
        optimizer.param_groups[0]["momentum"] = rule.options["momentum"] = [0, 0.9, 0, 0.5][step]

    assert_follows([p], optimizer, [rule], before_step=change)


def test_parameters_without_gradients_are_skipped_and_not_counted():
    used, late = parameter([1.0], [1.0]), parameter([1.0])
    optimizer = optim.AdamW([used, late], lr=0.1)
    optimizer.step()
    assert late.item() == 1
    assert "state.1.step" not in optimizer.state_dict()
    late.grad = plait.asarray([5.0])
    optimizer.step()
    assert late.item() == pytest.approx(0.899)
    assert [snapshot(optimizer)[f"state.{i}.step"] for i in (0, 1)] == [2, 1]


def test_zero_grad_and_closure():
    p = parameter([3.0])
    optimizer = optim.SGD([p], lr=0.25)
    (p * p).sum().backward(create_graph=True)
    optimizer.zero_grad(set_to_none=False)
    assert (p.grad.item(), p.grad.requires_grad) == (0, False)

    def closure():
        loss = (p * p).sum()
        loss.backward()
        return loss

    with plait.no_grad():
        assert optimizer.step(closure).item() == 9
    assert p.item() == 1.5
    optimizer.zero_grad()
    assert p.grad is None


def test_a_step_invalidates_saved_weights():
    p = parameter([3.0], [1.0])
    loss = (p * p).sum()
    optim.SGD([p]).step()
    with pytest.raises(RuntimeError, match="multiply"):
        loss.backward()


@pytest.mark.parametrize(
    "devices",
    [("cpu", "cpu"), (ACCELERATOR, ACCELERATOR), ("cpu", ACCELERATOR), (ACCELERATOR, "cpu")],
)
@pytest.mark.parametrize("grouped", [False, True])
def test_a_failed_gradient_skips_the_whole_step(devices, grouped):
    a, b = (parameter([1.0, 2.0], [1.0, 1.0], device=device) for device in devices)
    optimizer = optim.Adam([{"params": a}, {"params": b}] if grouped else [a, b], lr=0.1)
    optimizer.step()
    before = snapshot(optimizer), wide(a).tolist(), wide(b).tolist()
    b.grad = failed_like(b)
    optimizer.step()
    assert (snapshot(optimizer), wide(a).tolist(), wide(b).tolist()) == before
    b.grad = plait.ones_like(b)
    optimizer.step()
    np.testing.assert_allclose([wide(a), wide(b)], [[0.8, 1.8]] * 2, rtol=1e-6)


def test_a_failure_that_is_still_pending_skips_the_step_after_clipping():
    a, b = parameter([1.0], [1.0]), parameter([1.0], device=ACCELERATOR)
    optimizer = optim.SGD([{"params": a}, {"params": b}], lr=1)
    integers = plait.zeros(1, dtype="int64", device=ACCELERATOR)
    with pytest.raises(ZeroDivisionError):
        b.grad = (integers // integers).astype("float32")
        plait.nn.utils.clip_grad_norm_([a, b], 1)
        optimizer.step()
        plait.synchronize()
    assert (a.item(), b.item()) == (1, 1)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("count", [3, 300, 3000])
@pytest.mark.parametrize(("kind", "options"), STATEFUL)
def test_a_bad_index_that_only_the_device_knows_of_skips_the_step(kind, options, count, grouped):
    table = parameter(np.ones((5, 4)), np.ones((5, 4)), device=ACCELERATOR)
    other = parameter([1.0], [1.0], device=ACCELERATOR)
    optimizer = kind(
        [{"params": other}, {"params": table}] if grouped else [other, table], **options
    )
    optimizer.step()
    before = snapshot(optimizer), wide(table).tolist(), other.item()
    ids = plait.asarray([2] * count + [10**12] * count, device=ACCELERATOR)
    with pytest.raises(IndexError, match="embedding"):
        plait.nn.functional.embedding(ids, table).sum().backward()
        optimizer.step()
        plait.synchronize()
    assert (snapshot(optimizer), wide(table).tolist(), other.item()) == before


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(("kind", "options"), STATEFUL)
def test_grad_scale_multiplies_or_skips(kind, options, grouped, device):
    def build(gradient):
        params = [parameter([1.0, -2.0], gradient, device=device) for _ in range(2)]
        return params, kind([{"params": p} for p in params] if grouped else params, **options)

    (plain, plain_optimizer), (scaled, optimizer) = build([0.5, 3.0]), build([512.0, 3072.0])
    for scale in [1 / 1024, 0, np.inf, np.nan, 1 / 1024]:
        optimizer.step(grad_scale=plait.asarray([scale]))
    plain_optimizer.step()
    plain_optimizer.step()
    assert snapshot(optimizer) == snapshot(plain_optimizer)
    np.testing.assert_array_equal(wide(scaled[1]), wide(plain[1]))
    with pytest.raises(ValueError, match="grad_scale"):
        optimizer.step(grad_scale=plait.ones(2))


@pytest.mark.parametrize(("kind", "options"), [(optim.SGD, {"momentum": 0.9}), (optim.Adam, {})])
def test_moments_decay_to_zero_without_becoming_subnormal(kind, options):
    p = parameter([1.0], [1e-35])
    optimizer = kind([p], **options)
    for _ in range(100):
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    assert [v.item() for v in optimizer.state_dict().values() if v.ndim] in ([0], [0, 0])


@pytest.mark.parametrize("device", DEVICES)
def test_adam_with_no_eps_keeps_tiny_gradients(device):
    p = parameter([1.0], [1e-18], device=device)
    optim.Adam([p], lr=0.1, eps=0).step()
    assert p.item() == pytest.approx(0.9, rel=1e-5)


@pytest.mark.parametrize("kind", [kind for kind in REFERENCES if kind is not optim.LAMB])
@pytest.mark.parametrize("device", DEVICES)
def test_nan_spreads_and_infinite_weights_stay(kind, device):
    p = parameter([1.0, -np.inf, 1.0], [np.nan, 0.0, 0.0], device=device)
    kind([p], weight_decay=0).step()
    np.testing.assert_array_equal(wide(p), [np.nan, -np.inf, 1])


def test_results_do_not_depend_on_the_thread_count():
    values = np.random.default_rng(0).normal(size=(2, 150_001))
    results = []
    for count in (1, 2):
        plait.set_num_threads(count)
        params = [parameter(*values[:, :size]) for size in (5, 150_001, 3000)]
        optim.AdamW(params).step()
        results.append(np.concatenate([wide(p) for p in params]))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda p: [], ValueError, "no parameters"),
        (lambda p: [{"params": []}], ValueError, "no parameters"),
        (lambda p: p, TypeError, "received a Tensor"),
        (lambda p: {p}, TypeError, "received a set"),
        (lambda p: [np.ones(2)], TypeError, "ndarray"),
        (lambda p: [{"lr": 1}], TypeError, "'params'"),
        (lambda p: [p, p], ValueError, "more than once"),
        (lambda p: [{"params": p}, {"params": p}], ValueError, "more than once"),
        (lambda p: [p, p.detach()[1:]], ValueError, "share memory"),
        (lambda p: [plait.broadcast_to(p.detach(), (2, 2))], ValueError, "share memory"),
        (lambda p: [p * 2], ValueError, "not a leaf"),
        (lambda p: [plait.arange(2)], TypeError, "int64"),
    ],
)
def test_bad_parameters_raise(make, error, message):
    with pytest.raises(error, match=f"SGD: .*{message}"):
        optim.SGD(make(parameter([1.0, 2.0])))


def test_an_added_group_may_not_share_memory_with_earlier_parameters():
    flat, values = plait.ones(8), np.ones(4, np.float32)
    borrowed, new = plait.from_dlpack(values), plait.ones(1)
    optimizer = optim.SGD([flat[:2], borrowed])
    groups = optimizer.param_groups
    optimizer.add_param_group({"params": flat[2:4]})
    for params, message in [
        ([flat[3:5]], "parameters 2 and 3 share memory"),
        ([plait.from_dlpack(values[1:])], "parameters 1 and 3 share memory"),
        ([borrowed], "parameter 3, .* more than once"),
        ([new, new], "parameter 4, .* more than once"),
    ]:
        with pytest.raises(ValueError, match=message):
            optimizer.add_param_group({"params": params})
    assert (len(groups), len(optimizer.param_groups)) == (1, 2)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (optim.SGD, "lr", -1),
        (optim.SGD, "momentum", np.nan),
        (optim.SGD, "weight_decay", np.inf),
        (optim.Adam, "betas", (0.9, 1.0)),
        (optim.Adam, "betas", (-0.1, 0.9)),
        (optim.AdamW, "eps", -1e-8),
        (optim.RMSprop, "alpha", 1.5),
        (optim.Adagrad, "lr_decay", -1),
        (optim.LAMB, "betas", (1.0, 0.9)),
    ],
)
def test_bad_hyperparameters_raise_wherever_they_are_given(kind, name, value):
    optimizer = kind([parameter(1.0)])
    before = snapshot(optimizer)
    for attempt in (
        lambda: kind([parameter(1.0)], **{name: value}),
        lambda: optimizer.add_param_group({"params": parameter(1.0), name: value}),
        lambda: optimizer.param_groups[0].update({name: value}),
    ):
        with pytest.raises(ValueError, match=f"{kind.__name__}: {name.rstrip('s')}"):
            attempt()
    assert snapshot(optimizer) == before


def test_nesterov_needs_undamped_momentum():
    for options in ({}, {"momentum": 0.9, "dampening": 0.1}):
        with pytest.raises(ValueError, match="nesterov"):
            optim.SGD([parameter(1.0)], nesterov=True, **options)
