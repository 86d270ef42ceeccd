"""The stores within one process, on four simulated accelerators or on all the GPUs."""

import random

import numpy as np
import pytest

import plait
from plait import kvstore, optim
from support.data_parallel import MODES
from support.devices import IS_SIMULATED

KIND, COUNT = ("sim", 4) if IS_SIMULATED else ("cuda", plait.cuda.device_count())
DEVICES = [f"{KIND}:{index}" for index in range(COUNT)]


@pytest.fixture(params=["local", "device", "nccl", "dist_sync"])
def kv(request):
    return kvstore.create(request.param)


def on_devices(make):
    return [plait.asarray(make(n), device=device) for n, device in enumerate(DEVICES)]


def test_a_process_alone_is_rank_0_of_1(kv):
    assert (kv.rank, kv.num_workers, kv.local_rank, kv.sum(3), kv.sum(0.5)) == (0, 1, 0, 3, 0.5)
    kv.barrier()


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32"])
def test_a_push_replaces_the_stored_value_with_the_sum(kv, dtype):
    start, out = plait.ones((2, 3), dtype=dtype), on_devices(lambda _: np.zeros((2, 3), dtype))
    kv.init(3, start)
    kv.init("3", start * 2)
    start[...] = 0
    kv.pull(3, out=out)
    assert [each.tolist() for each in out] == [[[1] * 3] * 2] * COUNT
    values = on_devices(lambda n: np.arange(6, dtype=dtype).reshape(3, 2) * (n + 1))
    for _ in range(2):
        kv.push(3, [each.T for each in values])
    kv.pull([3, "3"], out=[out, start])
    total = np.arange(6).reshape(3, 2).T * sum(range(COUNT + 1))
    assert [each.tolist() for each in out] == [total.tolist()] * COUNT
    assert (start.max().item(), values[0].max().item()) == (2, 5)


@pytest.mark.parametrize("mode", MODES)
def test_random_calls_match_a_dictionary(kv, mode):
    def calls(tensors):
        choices = random.Random(0)
        for _ in range(40):
            key, call, priority = choices.randrange(3), choices.randrange(4), choices.randrange(9)
            places = choices.sample(range(COUNT), choices.randint(1, COUNT))
            some = [tensors[place] for place in places]
            if call == 0:
                kv.push(key, some, priority)
            elif call == 1:
                kv.pull(key, some, priority)
            elif call == 2:
                kv.pushpull(key, some, priority=priority)
            else:
                kv.broadcast(key, some[0], out=some[1:] or some, priority=priority)
            some[0] %= 7
            some[-1] += 1
            yield key, call, places

    kv.init([0, 1, 2], [plait.zeros(5, device=DEVICES[-1])] * 3)
    tensors, log = on_devices(lambda n: np.full(5, n, np.float32)), []
    MODES[mode](lambda: log.extend(calls(tensors)))()

    stored, held = [0, 0, 0], list(range(COUNT))
    for key, call, places in log:
        if call != 1:
            stored[key] = sum(held[place] for place in places[: 1 if call == 3 else None])
        for place in places if call > 0 else []:
            held[place] = stored[key]
        held[places[0]] %= 7
        held[places[-1]] += 1
    assert [each.tolist() for each in tensors] == [[number] * 5 for number in held]


def test_an_optimizer_on_the_store_follows_each_keys_group(kv):
    weights = [plait.ones(3, device=DEVICES[0], requires_grad=True) for _ in range(2)]
    optimizer = optim.SGD([{"params": weights[0]}, {"params": weights[1], "lr": 2}], 1, 0.5)
    kv.init(["slow", "fast"], weights)
    kv.set_optimizer(optimizer)
    gradients = on_devices(lambda _: np.full(3, 1 / COUNT, np.float32))
    for _ in range(2):
        kv.pushpull(["slow", "fast"], [gradients] * 2, out=weights)
    assert [each.tolist() for each in weights] == [[1 - 2.5] * 3, [1 - 5] * 3]


def test_a_failed_value_spoils_the_sum_and_no_more(kv):
    values = on_devices(lambda _: np.ones(1, np.float32))
    spoilt = values[-1][plait.asarray([5], device=DEVICES[-1])]
    out = plait.zeros(1)
    with pytest.raises(IndexError, match="index 5"):
        kv.pushpull("w", [*values[:-1], spoilt], out=out)
        out.item()
    kv.pushpull("w", values, out=out)
    assert out.item() == COUNT


def test_mistakes_name_the_key_and_change_nothing(kv):
    x = plait.ones(2, device=DEVICES[0])
    kv.init("w", x)
    for call, error, message in [
        (lambda: kv.init("w", x), ValueError, "init 'w': the key exists"),
        (lambda: kv.push("v", x), ValueError, "push 'v': there is no such key"),
        (lambda: kv.push("w", [x, x[:1]]), ValueError, r"must be float32 \(2,\); received .*\(1,"),
        (lambda: kv.pushpull("w", x * 2, out=x.astype("int64")), ValueError, "out must be float32"),
        (lambda: kv.push(["w", "w"], [x]), ValueError, "2 keys need lists"),
        (lambda: kv.push("w", []), ValueError, "empty"),
        (lambda: kv.push(1.5, x), TypeError, "an integer or a string"),
        (lambda: kv.pull("w", np.ones(2)), TypeError, "not ndarray"),
        (lambda: kvstore.create("dist_async"), ValueError, "'dist_sync', not 'dist_async'"),
        (lambda: optim.SGD([x], kvstore="local"), TypeError, "kvstore.create"),
    ]:
        with pytest.raises(error, match=message):
            call()
    kv.pull("w", x)
    assert x.tolist() == [1, 1]


def test_nccl_takes_one_value_from_each_gpu():
    x = plait.ones(2, device=DEVICES[0])
    for values in [x, x], [plait.ones(2)]:
        with pytest.raises(ValueError, match="one value from each of some GPUs"):
            kvstore.create("nccl").pushpull(0, values)
