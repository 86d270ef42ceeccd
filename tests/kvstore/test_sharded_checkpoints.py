"""Saving and loading what the ranks hold in shards."""

import random
import shutil
import time

import numpy as np
import pytest
import safetensors.numpy

import plait
from support.processes import IS_STRESS, outcome_of
from support.ranks import job_environment, printed_by_ranks, run_ranks, started
from support.sharded_run import KINDS, train


def script_of(folder, kinds, **options):
    return f"""
        from support.sharded_run import train
        weights = train("{folder}/run.ckpt", {kinds}, **{options})
        plait.save(weights, "{folder}/weights")
    """


def kill_at_random(script, size, seconds):
    """Returns the number of batches that the job resumed after."""
    with started(script, range(size), job_environment(size)) as ranks:
        first = ranks[0].stdout.readline()
        assert first.startswith("resumed"), outcome_of(ranks[0]).stderr
        time.sleep(random.uniform(0, seconds))
        random.choice(ranks).kill()
        # The others must notice long before the job's timeout.
        for each in ranks:
            outcome_of(each, timeout=30)
    return int(first.split()[1])


@pytest.mark.parametrize("size", [2, 3] if IS_STRESS else [2])
def test_a_job_that_is_killed_at_random_ends_with_the_same_bits(size, tmp_path):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    unbroken.mkdir()
    broken.mkdir()
    epochs, kills = (4, 10) if IS_STRESS else (1, 3)
    with started(
        script_of(unbroken, KINDS, epochs=epochs), range(size), job_environment(size)
    ) as ranks:
        ranks[0].stdout.readline()
        start = time.monotonic()
        assert [outcome_of(each).stderr for each in ranks] == [""] * size
    seconds = (time.monotonic() - start) / kills
    script = script_of(broken, KINDS, epochs=epochs)
    resumed_after = [kill_at_random(script, size, seconds) for _ in range(kills)]
    printed_by_ranks(script, size)
    assert (broken / "weights").read_bytes() == (unbroken / "weights").read_bytes(), resumed_after


def test_a_run_resumes_in_mid_accumulation_on_any_ranks_with_any_sharding(tmp_path):
    """The ranks go on in one job, each time from a copy of the checkpoint."""
    first = tmp_path / "first"
    saving = f"""
        import shutil
        from support.sharded_run import KINDS, train
        plait.save(train("{tmp_path}/unbroken.ckpt", KINDS), "{tmp_path}/unbroken")
        train("{first}", KINDS, stop=5)
        if kv.rank == 0:
            shutil.copy("{first}", "{tmp_path}/same.ckpt")
        kv.barrier()
        plait.save(train("{tmp_path}/same.ckpt", KINDS), "{tmp_path}/same")
    """
    printed_by_ranks(saving, 3)
    assert (tmp_path / "same").read_bytes() == (tmp_path / "unbroken").read_bytes()

    shutil.copy(first, tmp_path / "run.ckpt")
    rotated = [KINDS[number] for number in (1, 2, 0, 4, 5, 3)]
    assert printed_by_ranks(script_of(tmp_path, rotated), 2) == ["resumed 5"] * 2
    plain = [(None, None)] * len(KINDS)
    expected = train(tmp_path / "plain.ckpt", plain, is_plain=True)
    for weights in plait.load(tmp_path / "weights"), train(first, plain, is_plain=True):
        assert weights.keys() == expected.keys()
        for key, x in weights.items():
            _, compression = KINDS[int(key[len("model")])]
            np.testing.assert_allclose(
                x, expected[key], 0, 2e-4 if compression else 1e-6, err_msg=key
            )


SHARDED = """
    from support.sharded_run import Model
    plait.manual_seed(0)
    model = Model()
    whole = {key: x.numpy().copy() for key, x in model.state_dict().items()}
    optimizer = optim.Adam(model.parameters(), 0.1, kvstore=kv, shard="parameters")
    state = {"model": model, "optimizer": optimizer}

    def step():
        optimizer.zero_grad()
        model(plait.ones((2, 2, 4, 4))).square().mean().backward()
        optimizer.step()

    def contents(owner):
        return {key: x.tolist() for key, x in owner.state_dict().items()}
"""


def test_weight_files_and_copies_are_whole(tmp_path):
    script = f"""
    import copy, pickle
    os.chdir("{tmp_path}")
    plait.save(model.state_dict(), "shared")
    plait.save(model.state_dict() | {{"rank": np.array(kv.rank)}}, f"own{{min(kv.rank, 1)}}")
    if kv.rank == 0:
        plait.save(whole, "expected")
    before = contents(model)
    twins = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    step()
    assert contents(model) != before
    for twin in twins:
        assert contents(twin) == before and twin.first.weight is twin.second.weight
    for twin in copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer)):
        assert contents(twin) == contents(optimizer)
    model.load_state_dict(plait.load("shared"))
    assert contents(model) == before

    # As on hosts that share no folder.
    os.mkdir(f"host{{kv.rank}}")
    plait.save_checkpoint(f"host{{kv.rank}}/run.ckpt", rank=kv.rank, **state)
    plait.save_checkpoint("run.ckpt", rank=kv.rank, **state)
    """
    printed_by_ranks(SHARDED + script, 3)
    assert (tmp_path / "shared").read_bytes() == (tmp_path / "expected").read_bytes()
    expected = safetensors.numpy.load_file(tmp_path / "expected")
    for name, ranks in ("own0", [0]), ("own1", [1, 2]):
        own = safetensors.numpy.load_file(tmp_path / name)
        assert own.pop("rank") in ranks
        np.testing.assert_equal(own, expected)
    assert (tmp_path / "host0/run.ckpt").read_bytes() == (tmp_path / "run.ckpt").read_bytes()
    assert not list(tmp_path.rglob(".plait-*"))


def test_failed_saves_and_refused_loads_change_nothing(tmp_path):
    script = f"""
    import pytest, resource
    os.chdir("{tmp_path}")
    step()
    plait.save_checkpoint("run.ckpt", size=plait.zeros(2), **state)
    saved = open("run.ckpt", "rb").read()
    step()
    before = contents(model), contents(optimizer)
    with pytest.raises(ValueError, match="not a tensor of shape"):
        plait.load_checkpoint("run.ckpt", size=plait.zeros(2 + kv.rank), **state)
    if kv.rank == 1:
        model.register_buffer("extra", plait.zeros(1))
    with pytest.raises((ValueError, RuntimeError), match="extra"):
        plait.load_checkpoint("run.ckpt", **state)
    model.extra = None
    assert (contents(model), contents(optimizer)) == before

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    if kv.rank == 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    with pytest.raises(OSError, match="File too large"):
        plait.save_checkpoint("run.ckpt", **state)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(ValueError, match="different sharded tensors"):
        plait.save({{str(kv.rank): model.head.weight}}, "run.ckpt")
    kv.barrier()

    if kv.rank == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="only its shard of 'model'.*rank 0"):
            plait.save_checkpoint("run.ckpt", **state)
    print(os.listdir(), open("run.ckpt", "rb").read() == saved)
    """
    first, survivor = run_ranks(SHARDED + script, 2)
    assert survivor.stdout == "['run.ckpt'] True\n", first.stderr + survivor.stderr


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_no_rank_holds_the_whole_model(family, tmp_path):
    """Its 24 MiB of weights are loaded, adapted, saved and resumed on three ranks."""
    config = {"model_type": family, "vocab_size": 64}
    if family == "llama":
        config |= {"hidden_size": 256, "intermediate_size": 683, "num_hidden_layers": 8}
        config |= {"num_attention_heads": 4, "max_position_embeddings": 16}
    else:
        config |= {"n_embd": 256, "n_layer": 8, "n_head": 4, "n_positions": 16}
    plait.models.from_config(config).save(tmp_path / "base")
    script = f"""
        os.chdir("{tmp_path}")
        peaks, model_bytes = [], os.path.getsize("base/model.safetensors")
        def note_peak():
            peaks.append(plait.memory_stats().peak_bytes / model_bytes)
        model = plait.models.load("base")
        optimizer = optim.SGD(model.parameters(), 0.1, kvstore=kv, shard="parameters")
        note_peak()
        model.save("first")
        plait.save_checkpoint("run.ckpt", model=model, optimizer=optimizer)
        plait.save(model.state_dict(), "weights")
        for restore in (
            lambda: plait.load_checkpoint("run.ckpt", model=model, optimizer=optimizer),
            lambda: model.load_state_dict(plait.load("weights")),
        ):
            with plait.no_grad():
                for each in model.parameters():
                    each.zero_()
            restore()
            model.save(f"again{{len(peaks)}}")
            note_peak()
        nn.add_lora(model, rank=2)
        model.save("merged")
        note_peak()
        print(*peaks)
    """
    for printed in printed_by_ranks(script, 3):
        *peaks, merged = map(float, printed.split())
        assert max(peaks) < 0.5 and merged < 1, printed
    base = (tmp_path / "base/model.safetensors").read_bytes()
    for folder in "first", "again1", "again2", "merged":
        assert (tmp_path / folder / "model.safetensors").read_bytes() == base, folder
