"""What sharding saves, keeps working and refuses. test_data_parallel.py checks its weights."""

import json

import pytest

import plait
from plait import nn, optim
from support.ranks import printed_by_ranks, run_ranks

STACK = """
    def stack(layers=24, width=512):
        plait.manual_seed(0)
        blocks = (nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(layers))
        return nn.Sequential(*blocks)

    def step_of(model, optimizer):
        def step(x):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss
        return step
"""


def test_a_model_trains_in_less_memory_than_its_weights():
    script = """
    weights = 48 * 512 * 512 * 4
    plait.set_memory_limit("cpu", weights * 7 // 8)
    model = stack(48)
    model[0][0].weight = model[-1][0].weight
    for layer, _ in model:
        layer.weight.data.uniform_(-1, 1).div_(512**0.5)
    step = step_of(model, optim.SGD(model.parameters(), 1, kvstore=kv, shard="parameters"))
    x = plait.ones((4, 512))
    losses = [each(x).item() for each in [step, step] + [plait.compile(step)] * 2]
    with plait.autocast():
        losses.append(step(x).item())
    print(losses == sorted(losses, reverse=True), len(set(losses)))
    """
    assert printed_by_ranks(STACK + script, 4) == ["True 5"] * 4


@pytest.mark.parametrize(("shard", "most"), [("optimizer", 0.55), ("parameters", 0.35)])
def test_the_forecast_is_for_one_rank_and_needs_no_others(shard, most):
    script = f"""
    def prepare(store, shard):
        model = stack()
        optimizer = optim.AdamW(model.parameters(), kvstore=store, shard=shard)
        return plait.compile(step_of(model, optimizer))

    x = plait.ones((4, 512))
    four = plait.kvstore.pretend(4)
    pretended = [prepare(four, each).memory(x).peak_bytes for each in (None, {shard!r})]
    assert plait.memory_stats().peak_bytes < 2**20
    step = prepare(kv, {shard!r})
    forecast = step.memory(x).peak_bytes
    for _ in range(5):
        step(x)
    plait.synchronize()
    print([*pretended, forecast, plait.memory_stats().peak_bytes])
    """
    for line in printed_by_ranks(STACK + script, 4):
        unsharded, pretended, forecast, peak = json.loads(line)
        assert peak < most * unsharded
        assert [pretended, peak] == pytest.approx([forecast] * 2, rel=0.05)


def test_an_eager_loop_does_not_run_ahead_into_whole_copies():
    script = """
    model = stack(48)
    step = step_of(model, optim.SGD(model.parameters(), kvstore=kv, shard="parameters"))
    for _ in range(3):
        step(plait.ones((4, 512)))
    print(plait.memory_stats().peak_bytes / (48 * 512 * 512 * 4))
    """
    # Half is the rank's share of the weights and their gradients.
    assert all(float(each) < 1 for each in printed_by_ranks(STACK + script, 4))


@pytest.mark.parametrize("shard", [None, "optimizer"])
def test_reductions_start_early_with_groups_and_a_tied_head(shard):
    script = f"""
    model = stack()
    model[0][0].weight = model[-1][0].weight
    groups = [{{"params": [p for p in model.parameters() if p.ndim == n]}} for n in (2, 1)]
    step = step_of(model, optim.SGD(groups, kvstore=kv, shard={shard!r}))
    lines = plait.compile(step).plan(plait.ones((4, 512))).splitlines()
    first = next(n for n, line in enumerate(lines) if "reduce" in line)
    print(sum("matmul" in line for line in lines[first:]) / sum("matmul" in line for line in lines))
    """
    assert all(float(each) > 0.8 for each in printed_by_ranks(STACK + script, 2))


def test_layers_of_every_kind_take_empty_shares_and_autocast():
    script = """
    from plait.data import ArrayDataset, DataLoader

    class Zoo(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.lstm = nn.Embedding(900, 192), nn.LSTM(192, 192, 2, batch_first=True)
            self.block = nn.TransformerEncoderLayer(192, 4, 800, dropout=0, batch_first=True)
            self.conv = nn.Sequential(
                nn.Conv1d(192, 256, 3, padding=1), nn.GroupNorm(4, 256), nn.PReLU(),
                nn.ConvTranspose1d(256, 256, 3), nn.Conv1d(256, 256, 3, groups=256),
            )
            self.gru = nn.GRU(256, 192, batch_first=True)
            self.mix = nn.Parameter(plait.randn((192, 900)))
            self.turned = self.mix.detach().T

        def forward(self, ids):
            x = self.block(self.lstm(self.table(ids))[0])
            x = self.gru(self.conv(x.mT).mT)[0][:, -1]
            return (plait.einsum("bi,ij->bj", x, self.mix) + F.linear(x, self.turned)) / 30

    def train(shard, wrap, uses_autocast):
        plait.manual_seed(0)
        samples = ArrayDataset(plait.randint(0, 900, (5, 4)), plait.randint(0, 900, (5,)))
        model = Zoo()
        optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9, kvstore=kv, shard=shard)

        @wrap
        def step(ids, labels):
            optimizer.zero_grad()
            with plait.autocast(enabled=uses_autocast):
                loss = F.cross_entropy(model(ids), labels)
            loss.backward()
            optimizer.step()

        for batch in DataLoader(samples, 4, kvstore=kv):
            step(*batch)
        return [each.numpy() for each in model.parameters()]

    for wrap in (lambda step: step), plait.compile:
        for uses_autocast in False, True:
            runs = (train(shard, wrap, uses_autocast) for shard in ("parameters", None))
            for ours, plain in zip(*runs):
                np.testing.assert_allclose(ours, plain, atol=2e-3 if uses_autocast else 1e-6)
    """
    printed_by_ranks(script, 3)


@pytest.mark.parametrize("shard", ["optimizer", "parameters"])
def test_sharded_tensors_read_and_write_as_whole_ones(shard):
    script = f"""
    def run(shard):
        model = stack(3, 40)
        model[0].requires_grad_(False)
        optimizer = optim.Adam(model[1:].parameters(), 0.1, kvstore=kv, shard=shard)
        average = optim.swa_utils.AveragedModel(model)
        step, x = step_of(model, optimizer), plait.full((2, 40), kv.rank / 10)
        step(x)
        weight = model[1][0].weight
        seen = [weight.grad[3, ::2], optimizer.state[weight]["exp_avg"].T, weight.grad.norm()]
        seen = [each.numpy() for each in seen]
        with plait.no_grad():
            weight[5:30] *= 2
        model[0].requires_grad_(True)
        optimizer.add_param_group({{"params": model[0].parameters()}})
        step(x)
        average.update_parameters(model)
        saved = {{key: value.copy() for key, value in model.state_dict().items()}}
        step(x)
        model.load_state_dict(saved)
        state = optimizer.state_dict()
        groups = [{{"params": group["params"]}} for group in optimizer.param_groups]
        optimizer = optim.Adam(groups, kvstore=kv, shard=shard)
        optimizer.load_state_dict(state)
        step_of(model, optimizer)(x)
        return seen + [each.numpy() for each in (*model.parameters(), *average.parameters())]

    for ours, plain in zip(run({shard!r}), run(None), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-6)
    """
    printed_by_ranks(STACK + script, 3)


@pytest.mark.parametrize("shard", [None, "optimizer", "parameters"])
def test_a_failure_in_a_steady_step_skips_it_on_all_ranks(shard):
    script = f"""
    model = stack(4).to("sim:0")
    optimizer = optim.Adam(model.parameters(), kvstore=kv, shard={shard!r})

    def step(labels):
        optimizer.zero_grad()
        kv.set_count(1)
        F.cross_entropy(model(plait.ones((1, 512), device="sim:0")), labels).backward()
        optimizer.step()

    def weights():
        return [each.numpy() for each in model.parameters()]

    for run in step, plait.compile(step):
        for _ in range(3):
            run(plait.asarray([1], device="sim:0"))
        before = weights()
        run(plait.asarray([999 if kv.rank == 1 else 1], device="sim:0"))
        try:
            plait.synchronize()
        except (RuntimeError, IndexError, ValueError) as error:
            print("999" in str(error), all(map(np.array_equal, before, weights())), end=" ")
    """
    assert printed_by_ranks(STACK + script, 3) == ["True True True True"] * 3


@pytest.mark.parametrize("shard", ["optimizer", "parameters"])
def test_a_failure_in_a_compiled_step_spoils_nothing_that_is_written_from_the_weights(shard):
    script = f"""
    import contextlib

    model = nn.Linear(8, 8)
    optimizer = optim.SGD(model.parameters(), 0.1, kvstore=kv, shard={shard!r})
    average = plait.zeros((8, 8))

    @plait.compile
    def step(labels):
        optimizer.zero_grad()
        F.cross_entropy(model(plait.ones((1, 8))), labels).backward()
        optimizer.step()
        with plait.no_grad():
            average.lerp_(model.weight, 0.5)
            model.weight.clamp_(-0.2, 0.2)

    step(plait.asarray([1]))
    before = [average.tolist(), model.weight.tolist()]
    try:
        step(plait.asarray([999 if kv.rank == 1 else 1]))
        plait.synchronize()
    except (RuntimeError, IndexError, ValueError) as error:
        print("999" in str(error), before == [average.tolist(), model.weight.tolist()], end=" ")
    with contextlib.suppress(RuntimeError, IndexError, ValueError):
        plait.synchronize()
    """
    assert printed_by_ranks(script, 2) == ["True True"] * 2


@pytest.mark.parametrize("action", ["flushes", "forecasts", "pretends"])
def test_what_one_rank_may_do_alone_leaves_the_ranks_gathering_alike(action):
    script = f"""
    def run(shard, action):
        model, x = stack(4), plait.full((2, 512), kv.rank / 10)
        optimizer = optim.SGD(model.parameters(), 1, kvstore=kv, shard=shard)

        @plait.compile
        def step():
            optimizer.zero_grad()
            loss = model(x).square().mean()
            if action == "flushes":
                plait.get_rng_state()
            loss.backward()
            optimizer.step()

        step(), step(), model(x)
        if action == "forecasts":
            step.memory()
        if action == "pretends":
            many = plait.kvstore.pretend(8)
            optim.SGD(nn.Linear(2, 2).parameters(), kvstore=many, shard="parameters")
        return model[-1](x).numpy()

    ours = run("parameters", {action!r} if kv.rank == 0 else None)
    np.testing.assert_allclose(ours, run(None, None), atol=1e-6)
    """
    printed_by_ranks(STACK + script, 2)


def test_a_rank_that_uses_sharded_weights_by_itself_is_named():
    script = """
    model = stack(2)
    step = step_of(model, optim.SGD(model.parameters(), kvstore=kv, shard="parameters"))
    for _ in range(3):
        step(plait.ones((1, 512)))
    if kv.rank == 0:
        print(model[1][0].weight.sum().item())
    kv.barrier()
    """
    for each in run_ranks(STACK + script, 2):
        assert each.returncode != 0
        assert "which all ranks must use in one order" in each.stderr
        assert "is at barrier" in each.stderr


def test_what_cannot_be_sharded_is_refused_with_the_reason():
    class Own(optim.Optimizer):
        def step(self):
            pass

    kv, model = plait.kvstore.pretend(2), nn.Linear(4, 4, bias=False)
    for kind in optim.LAMB, optim.Muon:
        with pytest.raises(ValueError, match="needs whole tensors"):
            kind(model.parameters(), kvstore=kv, shard="optimizer")
    with pytest.raises(ValueError, match="an update of its own"):
        Own(model.parameters(), {"lr": 1}, kvstore=kv, shard="parameters")
    with pytest.raises(ValueError, match="needs a kvstore"):
        optim.SGD(model.parameters(), shard="optimizer")
    with pytest.raises(ValueError, match="None or 'optimizer' or 'parameters'; received True"):
        optim.SGD(model.parameters(), kvstore=kv, shard=True)

    optimizer = optim.SGD(model.parameters(), kvstore=kv, shard="parameters")
    with pytest.raises(RuntimeError, match="'weight' is sharded"):
        model.to(plait.float64)
    with pytest.raises(ValueError, match="needs shard='parameters'"):
        optim.SGD(model.parameters(), kvstore=kv, shard="optimizer")
    with pytest.raises(RuntimeError, match="serves only forecasts"):
        model(plait.ones(4))
    model.weight.grad = plait.ones((4, 4))
    with pytest.raises(RuntimeError, match="this gradient is sharded"):
        model.weight.grad.data = plait.zeros((4, 4))
    model.weight.data = plait.ones((4, 4))
    with pytest.raises(RuntimeError, match="has been given other data"):
        optimizer.step()


def test_ranks_generate_texts_of_different_lengths():
    script = """
    import copy
    config = {"model_type": "llama", "vocab_size": 50, "hidden_size": 64, "intermediate_size": 256}
    config |= {"num_hidden_layers": 3, "num_attention_heads": 2, "initializer_range": 0.2}
    model = plait.models.from_config(config)
    optimizer = optim.SGD(model.parameters(), kvstore=kv, shard="parameters")
    # Rank 0 reads its prompt in two pieces, and stops at once.
    prompt, stops = [([3] * 515, range(50)), ([5, 9], [])][kv.rank]
    texts = [
        each.generate(plait.asarray([prompt]), max_new_tokens=5, stop_tokens=stops).tolist()
        for each in (model, copy.deepcopy(model))
    ]
    print(texts[0] == texts[1], len(texts[0][0]))
    """
    assert printed_by_ranks(script, 2) == ["True 1", "True 5"]
