"""Training on real ranks, against one process."""

import json

import pytest

import plait
from support.data_parallel import MODES, SCENARIOS
from support.ranks import assert_ranks_saved, printed_by_ranks

JOBS = [
    *((2, "cpu", shard) for shard in (None, "optimizer", "parameters")),
    *((3, "cpu", shard) for shard in (None, "optimizer", "parameters")),
    (2, "sim:0", None),
    (4, "sim:0", "parameters"),
]


@pytest.fixture(scope="module")
def expected():
    alone = plait.kvstore.create("dist_sync")
    return {
        name: scenario(alone, MODES["eager"], "cpu", None).state_dict()
        for name, scenario in SCENARIOS.items()
    }


@pytest.mark.parametrize(("size", "device", "shard"), JOBS)
def test_ranks_end_with_the_weights_of_one_process(size, device, shard, expected, tmp_path):
    script = f"""
        from support.data_parallel import MODES, SCENARIOS
        for name, scenario in SCENARIOS.items():
            for mode, wrap in MODES.items():
                state = scenario(kv, wrap, {device!r}, {shard!r}).state_dict()
                own = {{key: value.copy() for key, value in state.items()}}
                plait.save(own, f"{tmp_path}/{{name}}-{{mode}}-{{kv.rank}}")
    """
    printed_by_ranks(script, size)
    for name in SCENARIOS:
        for mode in MODES:
            run = f"{name}-{mode}"
            assert_ranks_saved(expected[name], tmp_path / run, size, run)


def test_an_uneven_batch_counts_each_sample_once():
    script = """
        from plait.data import ArrayDataset, DataLoader
        weight = plait.zeros((), requires_grad=True)
        optimizer = optim.SGD([weight], kvstore=kv)
        (weight * plait.asarray([[1.0], [5.0]][kv.rank])).mean().backward()
        print(weight.grad.item())
        optimizer.zero_grad()
        values = plait.asarray([[1.0, 1.0, 1.0], [5.0]][kv.rank])
        kv.set_count(len(values))
        (weight * values).mean().backward()
        print(weight.grad.item())

        samples = [{"value": n, "name": str(n)} for n in range(5)]
        batches = list(DataLoader(samples, 2, kvstore=kv))
        print([each["name"] for each in batches], batches[-1]["value"].shape)
        total = sum(each["value"].sum().item() for each in batches)
        print(kv.sum(total), kv.sum([0.5, 0][kv.rank]))
    """
    assert printed_by_ranks(script, 2) == [
        "3.0\n2.0\n[['0'], ['2'], ['4']] (1,)\n10 0.5",
        "3.0\n2.0\n[['1'], ['3'], []] (0,)\n10 0.5",
    ]


def test_buffers_start_alike_and_an_empty_share_leaves_them_alone():
    script = """
        import copy
        from plait.data import ArrayDataset, DataLoader
        model = copy.deepcopy(nn.Sequential(nn.BatchNorm2d(1, affine=False), nn.Conv2d(1, 1, 1)))
        model[0].running_mean[...] = kv.rank + 10
        optimizer = optim.SGD(model.parameters(), kvstore=kv)
        for (x,) in DataLoader(ArrayDataset(plait.zeros((1, 1, 2, 2))), 2, kvstore=kv):
            model(x).mean().backward()
        norm, conv = model
        print(norm.running_mean.item(), norm.num_batches_tracked.item(), conv.bias.grad.item())
    """
    assert printed_by_ranks(script, 2) == ["9.0 1 1.0", "10.0 1 1.0"]


def test_a_gradient_that_no_rank_has_stays_none():
    script = """
        dtypes = ["bfloat16", "float32"] * 2
        weights = [plait.zeros((), dtype=dtype, requires_grad=True) for dtype in dtypes]
        optimizer = optim.SGD(weights, kvstore=kv)
        (weights[kv.rank] * 2 + weights[2]).backward()
        print([None if w.grad is None else (w.grad.item(), w.grad.dtype.name) for w in weights])
    """
    expected = "[(1.0, 'bfloat16'), (1.0, 'float32'), (1.0, 'bfloat16'), None]"
    assert printed_by_ranks(script, 2) == [expected] * 2


@pytest.mark.parametrize(("mode", "device"), [("compiled", "cpu"), ("eager", "sim:0")])
def test_a_bad_label_on_one_rank_skips_the_update_on_all(mode, device):
    script = f"""
        from support.data_parallel import MODES
        model = nn.Linear(2, 3).to({device!r})
        optimizer = optim.SGD(model.parameters(), 1.0, kvstore=kv)

        @MODES[{mode!r}]
        def step(y):
            model.zero_grad(set_to_none=False)
            F.cross_entropy(model(plait.ones((1, 2), device=y.device)), y).backward()
            optimizer.step()

        for label in 0, 7 * kv.rank, 0:
            before = model.bias.tolist()
            try:
                step(plait.asarray([label], device={device!r}))
                plait.synchronize()
            except (IndexError, RuntimeError) as error:
                print("the target 7" in str(error), "on rank 1" in str(error))
            print(model.bias.tolist() != before)
    """
    assert printed_by_ranks(script, 2) == [
        "True\nTrue True\nFalse\nTrue",
        "True\nTrue False\nFalse\nTrue",
    ]


@pytest.mark.parametrize("mode", MODES)
def test_reduction_starts_during_backward_and_once_for_micro_batches(mode, tmp_path):
    script = f"""
        from support.data_parallel import MODES
        model = nn.Sequential(*(nn.Linear(600, 600) for _ in range(8)))
        optimizer, x = optim.SGD(model.parameters(), kvstore=kv), plait.ones((1000, 600))
        backward = MODES[{mode!r}](lambda: model(x).mean().backward())
        with plait.profile(f"{tmp_path}/{{kv.rank}}.json"):
            with optimizer.accumulate():
                backward(), backward()
            backward()
    """
    printed_by_ranks(script, 2)
    overlaps = []
    for rank in range(2):
        events = json.loads((tmp_path / f"{rank}.json").read_text())["traceEvents"]
        rows = {each["args"]["name"]: each["tid"] for each in events if each["ph"] == "M"}
        reductions = [each for each in events if each["name"] == "all_reduce"]
        products = [each for each in events if "matmul" in each["name"]]
        assert [each["tid"] for each in reductions] == [rows["communication"]] * 3
        assert sum(each["name"] == "weighing" for each in events) == 1
        assert {each["tid"] for each in products} == {rows["cpu:0 compute"]}
        overlaps.append(reductions[0]["ts"] < products[-1]["ts"])
    # A rank that is far ahead of the other has to wait for it.
    assert any(overlaps)


def test_each_rank_keeps_its_share_of_a_stores_optimizer():
    script = """
        plait.manual_seed(0)
        shapes = {"wide": (10, 7), 3: (2,)}
        weights = [plait.randn(shape, dtype="float64") for shape in shapes.values()]
        kv.init(list(shapes), [weight + kv.rank for weight in weights])
        served, plain = kv.set_optimizer(optim.AdamW, lr=0.1), optim.AdamW(weights, lr=0.1)
        pulled = [plait.zeros_like(weight) for weight in weights]

        def exchange(gradients):
            kv.pushpull(list(shapes), gradients, out=pulled, priority=[0, 1])

        for step in [exchange] * 2 + [plait.compile(exchange)] * 3:
            served.lr = plain.lr = plain.lr * 0.9
            for weight in weights:
                weight.grad = plait.randn(weight.shape, dtype="float64")
            step([weight.grad * [0.5, 0.25, 0.25][kv.rank] for weight in weights])
            plain.step()
            if step is exchange:
                kv.load_state_dict(kv.state_dict())
        for actual, expected in zip(pulled, weights):
            np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-12)
        state = kv.optimizer_state()
        print(state["'wide'.exp_avg"].size, state["3.exp_avg"].size if "3.exp_avg" in state else 0)
    """
    assert printed_by_ranks(script, 3) == ["24 1", "24 1", "22 0"]


def test_keys_sum_over_devices_and_ranks():
    script = """
        for dtype in "float16", "float64", "int8", "int64":
            values = [plait.full((2, 3), kv.rank + n, dtype=dtype).to(f"sim:{n}").T for n in (0, 1)]
            kv.pushpull(dtype, values)
            print({number for value in values for number in value.reshape(-1).tolist()}, end=" ")
        flags = plait.zeros(2, dtype="bool")
        kv.broadcast(0, plait.asarray([kv.rank == 0, kv.rank > 0]), out=flags)
        kv.pushpull("nothing", plait.zeros(0))
        kv.barrier()
        print(flags.tolist(), kv.sum(2**60 + 1) % 10, kv.num_workers)
    """
    assert printed_by_ranks(script, 3) == ["{9.0} {9.0} {9} {9} [True, False] 1 3"] * 3
