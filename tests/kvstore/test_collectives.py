"""Collectives on groups of ranks, what they cost the coordinator, and compression."""

import json

import pytest

import plait
from support.ranks import printed_by_ranks, run_ranks


def test_groups_reduce_and_gather_among_themselves():
    script = """
        part = kv.split(kv.rank % 2)
        print(part.rank, part.num_workers, part.sum(kv.rank), kv.sum(1), end=" ")

        def exchange(x):
            return part.all_gather(part.reduce_scatter(x))

        for run in exchange, plait.compile(exchange):
            for rows, dtype in (6, "float16"), (0, "float32"), (6 * 70_001, "int64"):
                x = plait.arange(2 * rows).reshape(2, rows).T.astype(dtype)
                expected = x.numpy() * sum(range(kv.rank % 2 + 1, 6, 2))
                np.testing.assert_array_equal(run(x * (kv.rank + 1)).numpy(), expected)
        large = plait.arange(1_500_001) * (kv.rank == 0)
        kv.broadcast("large", large, out=large)
        assert large.tolist() == list(range(1_500_001))
        print(kv.all_gather(plait.asarray(kv.rank > 2)).sum().item(), end=" ")
        print(part.split(part.rank > 0).rank)
        # The other group has left by then.
        if kv.rank % 2:
            time.sleep(0.5)
            assert part.sum(1) == 2
    """
    assert printed_by_ranks(script, 5) == [
        "0 3 6 5 2 0",
        "0 2 4 5 2 0",
        "1 3 6 5 2 0",
        "1 2 4 5 2 0",
        "2 3 6 5 2 1",
    ]


def test_groups_train_by_themselves_but_not_in_one_pass():
    script = """
        def trained_on(store):
            weight = plait.zeros((), requires_grad=True)
            return weight, optim.SGD([weight], kvstore=store)

        pair = kv.split(kv.rank // 2)
        own = [trained_on(pair) for _ in range(1 + kv.rank // 2)]
        shared, optimizer = trained_on(kv)
        for weight in own[0][0], shared:
            (weight * kv.rank).backward()
            print(weight.grad.item(), end=" ")
        try:
            (own[0][0] + shared).backward()
        except RuntimeError as error:
            print("different groups" in str(error))
    """
    assert printed_by_ranks(script, 4) == ["0.5 1.5 True"] * 2 + ["2.5 1.5 True"] * 2


def test_a_batch_that_reaches_beyond_the_optimizers_group_is_refused():
    script = """
        weight = plait.zeros((), requires_grad=True)
        optimizer = optim.SGD([weight], kvstore=kv.split(kv.rank // 2))
        for (x,) in plait.data.DataLoader(plait.data.ArrayDataset(plait.ones(3)), 3, kvstore=kv):
            (weight * x).mean().backward()
        print(weight.grad.item())
    """
    assert "ranks have 0.666667 of the batch" in run_ranks(script, 3)[0].stderr


def test_a_group_outlasts_the_others_by_more_than_the_timeout():
    script = """
        part = kv.split(kv.rank > 0)
        if kv.rank > 0:
            time.sleep(3.7)
            print(part.sum(1))
    """
    assert printed_by_ranks(script, 3, PLAIT_TIMEOUT="3") == ["", "2", "2"]


STEADY = """
        def step(odd_one=None):
            for key in range(100):
                kv.pushpull(key if key != odd_one else "odd", plait.ones(3))
            plait.synchronize()

        step(), step()
"""


def test_a_steady_step_sends_the_coordinator_nothing_for_its_collectives():
    script = """
        before, start = plait._C.kvstore.control_traffic()[0], time.monotonic()
        for _ in range(5):
            step()
        print([plait._C.kvstore.control_traffic()[0] - before, time.monotonic() - start])
    """
    messages, seconds = json.loads(printed_by_ranks(STEADY + script, 2)[1])
    # Each end gives five signs of life a second.
    assert messages <= 10 * seconds + 3


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ("step(odd_one=50)", ["key 50", "rank 1 is at all_reduce of key 'odd'"]),
        ("kv.barrier()", ["key 0", "rank 1 is at barrier"]),
        ("sys.exit()", ["rank 1 has exited, after"]),
        ("os.kill(os.getpid(), signal.SIGKILL)", ["rank 1 has died"]),
    ],
)
def test_a_rank_that_leaves_a_steady_step_is_named(action, words):
    script = f"""
        if kv.rank == 1:
            {action}
        step()
    """
    first, _, last = run_ranks(STEADY + script, 3)
    for each in first, last:
        assert each.returncode != 0
        assert all(word in each.stderr for word in words), each.stderr


def test_a_rank_that_stalls_in_a_steady_step_is_named():
    script = """
        if kv.rank == 1:
            time.sleep(4.5)
        step()
    """
    first, _ = run_ranks(STEADY + script, 2, PLAIT_TIMEOUT="3")
    assert "rank 1 stalled: the others waited for 3 s (PLAIT_TIMEOUT) at all_reduce" in first.stderr


def test_compression_carries_what_it_rounds_off_to_the_next_step():
    script = """
        store = plait.kvstore.create("dist_sync", compression="bfloat16")
        # Rounding alone would make it 1 each time.
        gradient = plait.full((50,), (1 + 2**-10) * (kv.rank == 0))
        totals = []
        for shard in None, "optimizer", "parameters":
            for wrap in (lambda step: step), plait.compile:
                weight = plait.zeros(50, requires_grad=True)
                optimizer = optim.SGD([weight], 1, kvstore=store, shard=shard)

                @wrap
                def step(factor):
                    optimizer.zero_grad()
                    (weight * gradient * factor).sum().backward()
                    optimizer.step(grad_scale=plait.isfinite(factor) * 2)

                step(plait.asarray(float("inf")))
                for _ in range(32):
                    step(plait.asarray(1.0))
                totals += (-weight).tolist()
        sums = [gradient.copy() for _ in range(32)]
        def reopen(optimizer=None):
            fresh = plait.kvstore.create("dist_sync", compression="bfloat16")
            if optimizer:
                fresh.init("served", plait.zeros(50))
                fresh.set_optimizer(optimizer, lr=1)
            fresh.load_state_dict(store.state_dict())
            return fresh

        for each in sums:
            store = reopen()
            store.pushpull("plain", each)
        totals += sum(sums).tolist()
        store.init("served", plait.zeros(50))
        store.set_optimizer(optim.SGD, lr=1)
        for _ in range(32):
            store = reopen(optim.SGD)
            store.push("served", gradient)
        totals += (-store.state_dict()["'served'"]).tolist()
        print(set(totals), sums[0][0].item(), store.sum(1 + 2**-10))
    """
    assert printed_by_ranks(script, 2) == ["{32.03125} 1.0 2.001953125"] * 2


def test_compression_carries_nothing_over_from_a_step_that_overflowed():
    script = """
        store = plait.kvstore.create("dist_sync", compression="bfloat16")
        for shard, unscales in (None, False), ("parameters", True):
            for wrap in (lambda step: step), plait.compile:
                weight = plait.zeros(2, requires_grad=True)
                optimizer = optim.SGD([weight], 1, kvstore=store, shard=shard)
                scaler = plait.amp.GradScaler(init_scale=1024)

                @wrap
                def step(gradient):
                    optimizer.zero_grad()
                    scaler.scale((weight * gradient).sum()).backward()
                    if unscales:
                        scaler.unscale_(optimizer)
                    scaler.step(optimizer)
                    scaler.update()

                step(plait.asarray([1e38, 1.2345e30]))
                for _ in range(8):
                    step(plait.full(2, 1 + 2**-10))
                print(weight.tolist(), end="")
    """
    assert printed_by_ranks(script, 2) == [str([-8 - 2**-7] * 2) * 4] * 2


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="None or 'bfloat16'; received 'int8'"):
        plait.kvstore.create("dist_sync", compression="int8")
    with pytest.raises(ValueError, match="needs 'dist_sync'"):
        plait.kvstore.create("local", compression="bfloat16")
    with pytest.raises(ValueError, match="3 ranks must divide the first axis"):
        plait.kvstore.pretend(3).reduce_scatter(plait.ones(4))
    with pytest.raises(ValueError, match="num_workers must be from 1"):
        plait.kvstore.pretend(0)
