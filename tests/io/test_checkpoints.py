import collections
import os
import pickle
import random
import resource
import types

import numpy as np
import pytest
import safetensors.numpy

import plait
from plait import nn, optim
from plait.nn import functional as F
from support.devices import DEVICES
from support.fuzz_files import seal_checkpoint
from support.models import small_cnn
from support.processes import run_python
from support.ranks import printed_by_ranks, run_ranks

KEPT = os.path.join(os.path.dirname(__file__), "checkpoint_files")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


def training(seed, device="cpu"):
    plait.manual_seed(seed)
    model = small_cnn().to(device)
    optimizer = optim.AdamW(model.parameters())
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
    scaler = plait.amp.GradScaler(growth_interval=3)
    return {"model": model, "optimizer": optimizer, "schedule": schedule, "scaler": scaler}


def train(steps, wrap, model, optimizer, schedule, scaler):
    device = model[0].weight.device

    @wrap
    def step():
        optimizer.zero_grad()
        x, y = plait.randn((4, 1, 8, 8), device=device), plait.randint(0, 3, (4,), device=device)
        scaler.scale(F.cross_entropy(model(x), y)).backward()
        scaler.step(optimizer)
        scaler.update()

    for _ in range(steps):
        step()
        schedule.step()


def values_of(objects):
    return {
        (name, key): value.tolist()
        for name, each in objects.items()
        for key, value in each.state_dict().items()
    }


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("wrap", [lambda step: step, plait.compile], ids=["eager", "compiled"])
def test_a_resumed_run_is_the_unbroken_one(wrap, device, path):
    unbroken = training(0, device)
    train(7, wrap, **unbroken)
    plait.save_checkpoint(path, **unbroken, step=7)
    train(2, wrap, **unbroken)

    resumed = training(1, device)
    train(1, wrap, **resumed)
    assert plait.load_checkpoint(path, **resumed) == {"step": 7}
    train(2, wrap, **resumed)
    assert values_of(resumed) == values_of(unbroken)


def test_plain_data_and_generators_come_back_as_they_were(path):
    class Counter:
        def __init__(self, state):
            self.state = state

        def state_dict(self):
            return self.state

        def load_state_dict(self, state):
            self.state = state

    def draws():
        return random.gauss(0, 1), np.random.randn(), generator.random(), plait.rand(()).item()

    plain = {"best": float("inf"), "label": 2**70 + 1, "notes": {1: ("é", [None, True]), (): {}}}
    generator, total = np.random.default_rng(), plait.asarray([16_777_217])
    nested = Counter({"counts": [np.arange(3, dtype=np.uint32) - 1, total.copy()]})
    plait.save_checkpoint(
        path, total=total, generator=generator, nested=nested, progress={"step": 3}, **plain
    )
    expected, progress, nested = draws(), {"stale": 1}, Counter(None)
    total += 1
    objects = {"total": total, "generator": generator, "nested": nested, "progress": progress}
    assert plait.load_checkpoint(path, **objects) == plain
    assert (draws(), total.item(), progress) == (expected, 16_777_217, {"step": 3})
    words, tensor = nested.state["counts"]
    assert (words.tolist(), tensor.item()) == ([2**32 - 1, 0, 1], 16_777_217)


def test_parameters_in_a_dict_keep_their_identity(path):
    w, b = nn.Parameter(plait.ones(3)), plait.ones(1, requires_grad=True)
    held = {"layers": [{"w": w}], "b": b, "counts": collections.Counter(a=2)}
    plait.save_checkpoint(path, held=held, z=plait.ones(2))
    w.detach()[...] = 5
    with pytest.raises(ValueError, match="shape"):
        plait.load_checkpoint(path, held=held, z=plait.ones(3))
    assert (held["layers"][0]["w"] is w, w.tolist()) == (True, [5, 5, 5])
    plait.load_checkpoint(path, held=held)
    assert (held["layers"][0]["w"] is w, held["b"] is b, w.tolist()) == (True, True, [1, 1, 1])
    assert held["counts"].most_common() == [("a", 2)]
    with pytest.raises(ValueError, match=r"a parameter of \(2,\)"):
        plait.load_checkpoint(path, held={"b": nn.Parameter(plait.ones(2))})


def test_parameters_in_a_named_tuple_keep_their_identity(path):
    layer = collections.namedtuple("Layer", "w steps")
    w = nn.Parameter(plait.ones(3))
    plait.save_checkpoint(path, held={"layer": layer(w, 7)})
    w.detach()[...] = 5
    plait.load_checkpoint(path, held=(held := {"layer": layer(w, 0)}))
    assert w.tolist() == [1, 1, 1]
    assert (held["layer"].w is w, held["layer"].steps) == (True, 7)


def test_a_list_in_a_dict_keeps_its_identity(path):
    plait.save_checkpoint(path, run={"losses": [3.0, 2.0], "a": [1], "b": [plait.ones(1), 2]})
    losses, both = [], []
    plait.load_checkpoint(path, run=(run := {"losses": losses, "a": both, "b": both}))
    losses.append(1.0)
    assert (run["losses"], run["a"], run["b"][1]) == ([3.0, 2.0, 1.0], [1], 2)


def test_dicts_that_share_a_list_each_get_their_own_values(path):
    plait.save_checkpoint(path, best={"losses": [3.0]}, run={"losses": [3.0, 4.0]})
    run = {"losses": []}
    plait.load_checkpoint(path, best=(best := dict(run)), run=run)
    assert (best, run) == ({"losses": [3.0]}, {"losses": [3.0, 4.0]})


@pytest.mark.parametrize("last", [1.0, 2.0])
def test_what_dicts_share_stays_shared_only_if_it_was_saved_alike(path, last):
    def state(x):
        return {"total": plait.asarray([x]), "list": [x, plait.asarray([x])], "inner": {"x": x}}

    def values(x):
        return x["total"].item(), x["list"][0], x["list"][1].item(), x["inner"]["x"]

    plait.save_checkpoint(path, best=state(1.0), run=state(last))
    run = state(0.0)
    plait.load_checkpoint(path, best=(best := dict(run)), run=run)
    assert (values(best), values(run)) == ((1.0,) * 4, (last,) * 4)
    assert [run[key] is best[key] for key in run] == [last == 1] * 3


def test_a_failed_load_leaves_a_list_in_a_dict_as_it_was(path):
    plait.save_checkpoint(path, a={"losses": [3.0]}, b={})
    run = {"losses": (losses := [1.0])}
    with pytest.raises(ValueError, match="nothing of its shape"):
        plait.load_checkpoint(path, a=run, b={"w": nn.Parameter(plait.ones(1))})
    assert (run["losses"] is losses, losses) == (True, [1.0])


def test_parameters_in_a_read_only_mapping_keep_their_identity(path):
    w = nn.Parameter(plait.ones(3))
    plait.save_checkpoint(path, held=(held := {"layer": types.MappingProxyType({"w": w})}))
    w.detach()[...] = 5
    plait.load_checkpoint(path, held=held)
    assert (held["layer"]["w"] is w, w.tolist()) == (True, [1, 1, 1])


def test_a_broadcast_tensor_in_a_dict_is_replaced(path):
    plait.save_checkpoint(path, state={"first": plait.ones(2), "wide": plait.arange(2.0)})
    state = {"first": plait.zeros(2), "wide": plait.zeros(1).expand(2)}
    plait.load_checkpoint(path, state=state)
    assert {key: x.tolist() for key, x in state.items()} == {"first": [1, 1], "wide": [0, 1]}


def test_overlapping_views_in_a_dict_load_only_values_that_agree(path):
    whole = plait.zeros(3)
    state = {"left": whole[:2], "right": whole[1:]}
    plait.save_checkpoint(path, state={"left": plait.ones(2), "right": plait.full(2, 2.0)})
    with pytest.raises(ValueError, match="overlap"):
        plait.load_checkpoint(path, state=state)
    assert whole.tolist() == [0, 0, 0]

    saved = plait.asarray([1, float("nan"), 3])
    plait.save_checkpoint(path, state={"left": saved[:2], "right": saved[1:]})
    plait.load_checkpoint(path, state=state)
    np.testing.assert_array_equal(whole.numpy(), saved.numpy())


def test_a_different_number_of_parameter_groups_is_named(path):
    first, second = (plait.zeros(2, requires_grad=True) for _ in range(2))
    plait.save_checkpoint(path, optimizer=optim.Adam([{"params": [first]}, {"params": [second]}]))
    with pytest.raises(ValueError, match="has 2 parameter groups, but the optimizer has 1"):
        plait.load_checkpoint(path, optimizer=optim.Adam([first]))


def test_a_state_dict_is_written_into_unless_its_module_is_loaded_too(path):
    best, saved, model = (nn.Linear(2, 1) for _ in range(3))
    plait.save_checkpoint(path, a=saved, best=best.state_dict())
    plait.load_checkpoint(path, best=model.state_dict())
    assert model.weight.tolist() == best.weight.tolist()
    plait.load_checkpoint(path, a=model, best=(kept := model.state_dict()))
    assert model.weight.tolist() == saved.weight.tolist()
    assert kept["weight"].tolist() == best.weight.tolist()


def test_an_epoch_that_was_cut_short_stays_so(path):
    unbroken, resumed = (plait.data.DataLoader(range(10), 2, shuffle=True) for _ in range(2))
    next(iter(unbroken))
    unbroken.end_epoch()
    plait.save_checkpoint(path, loader=unbroken)
    plait.load_checkpoint(path, loader=resumed)
    assert (resumed.epoch, unbroken.epoch) == (1, 1)
    assert [x.tolist() for x in resumed] == [x.tolist() for x in unbroken]


def test_what_is_not_data_is_refused(path):
    with pytest.raises(TypeError, match=r"objects\['config'\]\[0\] is a function"):
        plait.save_checkpoint(path, config=[lambda: 0])
    plait.save_checkpoint(path, step=1, model=nn.ReLU())
    with pytest.raises(TypeError, match=r"read load_checkpoint\(...\)\['step'\]"):
        plait.load_checkpoint(path, step=0)
    with pytest.raises(ValueError, match=r"it has no 'net', only .*'model'"):
        plait.load_checkpoint(path, net=nn.ReLU())


def test_a_load_that_fails_changes_nothing(path):
    saved = training(0)
    train(2, plait.compile, **saved)
    plait.save_checkpoint(path, **saved, wider=nn.Linear(2, 3))
    objects = training(1) | {"wider": nn.Linear(2, 4)}
    train(1, plait.compile, **{name: objects[name] for name in saved})
    before, random_state = values_of(objects), plait.get_random_state()
    with pytest.raises(ValueError, match=r"'wider' does not fit: .* nothing was loaded"):
        plait.load_checkpoint(path, **objects)
    assert (values_of(objects), plait.get_random_state()) == (before, random_state)


@pytest.mark.parametrize("is_fresh", [False, True])
def test_loading_takes_about_one_tensor_of_memory(is_fresh, path):
    result = run_python(f"""
        import plait
        from plait import nn, optim

        model = nn.ParameterList([nn.Parameter(plait.ones(1 << 18)) for _ in range(16)])
        optimizer = optim.Adam(model.parameters())
        sum(p.sum() for p in model).backward()
        optimizer.step()
        optimizer.zero_grad()
        best = {{"step": 1, "weights": [p.detach() + 1 for p in model]}}
        plait.save_checkpoint("{path}", model=model, optimizer=optimizer, best=best, unused=model)
        if {is_fresh}:
            optimizer = optim.Adam(model.parameters())
        plait.synchronize()
        plait.empty_cache()
        plait.load_checkpoint("{path}", model=model, optimizer=optimizer, best=best)
        plait.synchronize()
        stats = plait.memory_stats()
        print((stats.peak_bytes - stats.allocated_bytes) >> 20, stats.cached_bytes >> 20)
    """)
    assert result.returncode == 0, result.stderr
    assert all(int(mebibytes) <= 2 for mebibytes in result.stdout.split()), result.stdout


def test_every_damage_is_refused(path):
    model = nn.Linear(3, 2)
    plait.save_checkpoint(path, model=model)
    whole = path.read_bytes()
    header_end = 8 + int.from_bytes(whole[:8], "little")
    places = [*range(header_end), *range(header_end, len(whole), 97), len(whole) - 1]
    for data in [whole[:n] for n in places[::9]] + [
        whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in places
    ]:
        path.write_bytes(data)
        with pytest.raises((ValueError, TypeError), match=r"load_checkpoint '.*run\.ckpt'"):
            plait.load_checkpoint(path, model=model)


def test_other_files_are_refused_by_name(path, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    path.write_bytes(pickle.dumps(Marker()))
    with pytest.raises(ValueError, match="a pickle, not a safetensors file"):
        plait.load_checkpoint(path)
    assert not (tmp_path / "marker").exists()
    plait.save({"w": plait.ones(1)}, path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        plait.load_checkpoint(path)
    plait.save({}, path, {"plait_checkpoint": "3"})
    with pytest.raises(ValueError, match=r"version 3, .* upgrade Plait"):
        plait.load_checkpoint(path)


def test_other_libraries_can_read_the_weights(path):
    model = nn.Linear(3, 2)
    plait.save_checkpoint(path, model=model)
    weight = safetensors.numpy.load_file(path)["objects/model/weight"]
    np.testing.assert_array_equal(weight, model.weight.numpy())


def test_version_1_still_opens():
    """Two ranks saved it, each with its number plus one as its running mean and as its step."""
    model = nn.BatchNorm1d(1)
    optimizer = optim.AdamW(model.parameters())
    loaded = plait.load_checkpoint(f"{KEPT}/version1.ckpt", model=model, optimizer=optimizer)
    assert (loaded, model.running_mean.item(), optimizer.lr) == ({"step": 1}, 1, 0.25)
    assert optimizer.state_dict()["state.1.exp_avg"].item() == pytest.approx(0.1)
    assert plait.get_random_state() == (7, 0)


def test_a_full_disk_or_a_failed_tensor_keeps_the_old_checkpoint(path):
    plait.save_checkpoint(path, step=1)
    result = run_python(f"""
        import resource, plait
        resource.setrlimit({resource.RLIMIT_FSIZE}, (1 << 20, 1 << 20))
        plait.save_checkpoint({str(path)!r}, big=plait.ones(1 << 20))
    """)
    assert f"save_checkpoint '{path}': cannot write the file: File too large" in result.stderr
    failed = plait.ones(3, device="sim:0")[plait.asarray([5], device="sim:0")]
    with pytest.raises(IndexError, match="objects/failed/value"):
        plait.save_checkpoint(path, failed=failed)
    assert plait.load_checkpoint(path) == {"step": 1}
    assert list(path.parent.iterdir()) == [path]


SERVED = """
    model = nn.BatchNorm1d(1)
    kv.init("w", plait.zeros(5))
    kv.set_optimizer(optim.SGD, lr=1, momentum=0.5)
    gradient, w = plait.arange(5.0) / kv.num_workers, plait.zeros(5)
"""


@pytest.mark.parametrize("size", [1, 2, 4])
def test_it_loads_on_any_number_of_ranks(size, path):
    saving = f"""
    model.running_mean[...] = kv.rank + 1
    plait.manual_seed(kv.rank)
    kv.push("w", gradient)
    plait.save_checkpoint({str(path)!r}, model=model, kv=kv)
    print(plait.rand(()).item())
    """
    loading = f"""
    plait.load_checkpoint({str(path)!r}, model=model, kv=kv)
    kv.pushpull("w", gradient, out=w)
    print(plait.rand(()).item(), model.running_mean.item(), w.tolist() == [0, -2.5, -5, -7.5, -10])
    """
    saved_draws = printed_by_ranks(SERVED + saving, 2)
    draws, means, are_right = zip(
        *map(str.split, printed_by_ranks(SERVED + loading, size)), strict=True
    )
    assert list(draws[:2]) == saved_draws[:size]
    assert len(set(draws)) == size
    assert (means, are_right) == (("1.0", "2.0", "1.0", "2.0")[:size], ("True",) * size)


def test_all_ranks_hear_of_a_failed_save(tmp_path):
    script = f"""
        try:
            plait.save_checkpoint("{tmp_path}/missing/run.ckpt", step=1)
        except FileNotFoundError as error:
            print("on rank 0" in str(error), kv.sum(1))
    """
    assert printed_by_ranks(script, 2) == ["False 2", "True 2"]
    alone = f"plait.save_checkpoint('{tmp_path}/run.ckpt') if kv.rank == 0 else kv.barrier()"
    assert "save_checkpoint, which every rank must call" in run_ranks(alone, 2)[0].stderr


def test_a_load_that_fails_on_one_rank_changes_none(path):
    script = f"""
        plait.save_checkpoint("{path}", w=plait.ones(2))
        w = plait.zeros(2 + kv.rank)
        try:
            plait.load_checkpoint("{path}", w=w)
        except ValueError as error:
            print("on rank 1" in str(error), w.sum().item())
    """
    assert printed_by_ranks(script, 2) == ["True 0.0", "False 0.0"]


def test_the_checksum_covers_every_piece_of_a_large_tensor(path):
    values = np.random.default_rng(0).random(2_400_001, np.float32)
    parts = {"view": plait.asarray(values)[1:], "small": plait.arange(5), "none": plait.zeros(0)}
    plait.save_checkpoint(path, parts=parts)
    arrays = safetensors.numpy.load_file(path)
    np.testing.assert_array_equal(arrays["objects/parts/view"], values[1:])
    trailer, resealed = arrays.pop("trailer"), path.with_name("resealed")
    seal_checkpoint(resealed, arrays, plait.load_metadata(path))
    np.testing.assert_array_equal(safetensors.numpy.load_file(resealed)["trailer"], trailer)
    loaded = plait.load_checkpoint(resealed)["parts"]
    np.testing.assert_array_equal(loaded["view"].numpy(), values[1:])
    for place in 1_000_000, 7_000_000, 9_500_000:
        damaged = bytearray(path.read_bytes())
        damaged[place] ^= 1
        resealed.write_bytes(damaged)
        with pytest.raises(ValueError, match="fails its checksum"):
            plait.load_checkpoint(resealed)
