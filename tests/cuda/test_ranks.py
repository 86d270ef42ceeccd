"""Ranks in processes of their own, each on its GPU, with the stand-in for NCCL between them."""

import re

import pytest

import plait
from support.data_parallel import MODES, SCENARIOS
from support.gpus import needs_shim, printed_by
from support.processes import IS_STRESS, outcome_of, wait_until
from support.ranks import assert_ranks_saved, job_environment, printed_by_ranks, run_ranks, started

pytestmark = needs_shim

SHARDS = [None, "optimizer", "parameters"]
OWN_GPU = """
        gpu = f"cuda:{kv.rank}"
"""


def test_collectives_in_each_type_and_in_groups():
    script = """
        for dtype in "float32", "float64", "int64":
            x = plait.asarray(np.arange(8) * 10**kv.rank, dtype, gpu)
            assert kv.sum(x).tolist() == [1111 * n for n in range(8)]
            assert kv.reduce_scatter(x).tolist() == [1111 * (2 * kv.rank + n) for n in (0, 1)]
            assert kv.all_gather(x[:2]).tolist() == [0, 1, 0, 10, 0, 100, 0, 1000]
        print(kv.split(kv.rank % 2).sum(x)[1].item())
    """
    assert printed_by_ranks(OWN_GPU + script, 4, SHIM_GPUS="4") == ["101", "1010"] * 2


@pytest.mark.parametrize("size", [2, 4])
def test_ranks_end_with_the_weights_of_one_process(size, tmp_path):
    names = list(SCENARIOS) if IS_STRESS else ["compiled_module"]
    runs = [(name, mode, shard) for name in names for mode in MODES for shard in SHARDS]
    script = f"""
        from support.data_parallel import MODES, SCENARIOS
        for number, (name, mode, shard) in enumerate({runs}):
            state = SCENARIOS[name](kv, MODES[mode], gpu, shard).state_dict()
            own = {{key: value.copy().to("cpu") for key, value in state.items()}}
            plait.save(own, f"{tmp_path}/{{number}}-{{kv.rank}}")
    """
    printed_by_ranks(OWN_GPU + script, size, SHIM_GPUS="4")
    alone = plait.kvstore.create("dist_sync")
    for number, run in enumerate(runs):
        expected = SCENARIOS[run[0]](alone, MODES["eager"], "cpu", None).state_dict()
        assert_ranks_saved(expected, tmp_path / str(number), size, run)


@pytest.mark.parametrize("size", [2, 4])
def test_compressed_gradients_carry_their_rounding_error(size, tmp_path):
    script = f"""
        from support.data_parallel import MODES
        kv = plait.kvstore.create("dist_sync", compression="bfloat16")
        # bfloat16 lacks these, and only one rank has a gradient, so the sums do not round.
        slopes = np.arange(1, 9, dtype="float32") * (1 + 2**-9)
        x = plait.asarray(slopes * 8 * {size} * (kv.rank == 1), device=gpu)
        for wrap in MODES.values():
            for shard in {SHARDS}:
                weight = plait.zeros(8, device=gpu, requires_grad=True)
                optimizer = optim.SGD([weight], 1.0, kvstore=kv, shard=shard)

                @wrap
                def step(x):
                    optimizer.zero_grad()
                    (weight * x).mean().backward()
                    optimizer.step()

                for _ in range(16):
                    step(x)
                np.testing.assert_allclose(weight.numpy(), -16 * slopes, rtol=2**-11)
    """
    printed_by_ranks(OWN_GPU + script, size, SHIM_GPUS="4", SHIM_LOG=str(tmp_path / "log"))
    in_bfloat16 = re.findall(r"nccl (\w+) of \d+, type 9", (tmp_path / "log").read_text())
    assert set(in_bfloat16) == {"all_reduce", "reduce_scatter"}


def test_weights_that_are_adjacent_on_only_one_rank():
    script = """
        flat = plait.zeros(128, device=gpu)
        for halves in (flat[:64], flat[64:]), (flat[64:], flat[:64]):
            weights = [(x if kv.rank else x.copy()).detach().requires_grad_() for x in halves]
            optimizer = optim.SGD(weights, 1.0, kvstore=kv, shard="optimizer")
            (weights[0] + 2 * weights[1]).mean().backward()
            optimizer.step()
            print([set((64 * x.numpy()).tolist()) for x in weights])
    """
    assert printed_by_ranks(OWN_GPU + script, 2) == ["[{-1.0}, {-2.0}]\n[{-1.0}, {-2.0}]"] * 2


def test_a_bad_label_on_one_rank_skips_the_update_on_all():
    script = f"""
        from support.data_parallel import MODES
        for wrap in MODES.values():
            for shard in {SHARDS}:
                bias = plait.zeros((1, 4), device=gpu, requires_grad=True)
                optimizer = optim.SGD([bias], 1.0, kvstore=kv, shard=shard)

                @wrap
                def step(y):
                    optimizer.zero_grad()
                    F.cross_entropy(bias, y).backward()
                    optimizer.step()

                for label in 0, 0, 0, 7 * kv.rank, 0:
                    before = bias.tolist()
                    try:
                        step(plait.asarray([label], device=gpu))
                        plait.synchronize()
                    except (IndexError, RuntimeError) as error:
                        assert "the target 7" in str(error), error
                        print("raised", end=" ")
                    print("kept" if bias.tolist() == before else "moved", end=" ")
                print(end="\\n")
    """
    for printed in printed_by_ranks(OWN_GPU + script, 2):
        lines = [line.strip() for line in printed.splitlines()]
        assert lines == ["moved moved moved raised kept moved"] * 6


def test_a_reduction_waits_for_its_bucket_and_not_for_the_rest_of_backward(tmp_path):
    script = f"""
        import pathlib
        model = nn.Sequential(*(nn.Linear(n, 528 - n, bias=False) for n in [512, 16] * 2))
        model.append(nn.Linear(512, 520, bias=False)).to(gpu)
        optimizer = optim.SGD(model.parameters(), kvstore=kv)
        x = plait.ones((2, 512), device=gpu)
        backward = plait.compile(lambda: model(x).mean().backward())
        for _ in range(5):
            optimizer.zero_grad()
            backward()
        plait.synchronize()
        optimizer.zero_grad()
        log = pathlib.Path(f"{tmp_path}/{{kv.rank}}")
        log.touch()
        os.environ["SHIM_LOG"] = str(log)
        backward()
        # Until the host waits, the shim runs only what the reductions have waited for.
        while log.read_text().count("nccl") < 2:
            time.sleep(0.01)
        print(*(part.count("product") for part in log.read_text().split("nccl")))
    """
    for printed in printed_by_ranks(OWN_GPU + script, 2):
        before_first, between, _ = map(int, printed.split())
        assert before_first > 5
        assert between >= 6


def test_two_ranks_on_one_gpu_are_refused_with_the_remedy():
    for outcome in run_ranks("kv.sum(plait.asarray([1.0], device='cuda:0')).item()", 2):
        assert outcome.returncode == 1
        assert re.search(r"ranks \d and \d use one GPU.*local_gpu", outcome.stderr), outcome.stderr


def stuck_job(log, stores):
    """Rank 1's link breaks in the second sum. A first use of a kernel then holds up the driver."""
    return f"""{OWN_GPU}
        import pathlib
        x = plait.asarray([1.0], device=gpu)
        # Compiling a sum's kernels may take longer than one rank would wait for the other.
        plait.kvstore.create().sum(x).item()
        pathlib.Path(f"{log}-ready-{{kv.rank}}").touch()
        while not pathlib.Path(f"{log}-ready-{{1 - kv.rank}}").exists():
            time.sleep(0.01)
        stores = {stores}
        for store in stores:
            store.sum(x).item()
        log = pathlib.Path(f"{log}-{{kv.rank}}")
        log.touch()
        os.environ.update(SHIM_LOG=str(log), SHIM_NCCL_STUCK=str(kv.rank))
        totals = [store.sum(x) for store in stores]
        while "nccl" not in log.read_text():
            time.sleep(0.01)
        x + x
        totals[0].item()
    """


def test_a_stuck_nccl_ends_the_job_although_all_ranks_live(tmp_path):
    environment = job_environment(2, PLAIT_TIMEOUT="2")
    # A second group's sum could be held up before it starts, and its rank be named for that.
    with started(stuck_job(tmp_path / "log", "[kv]"), range(2), environment) as processes:
        for outcome in [outcome_of(process, 30) for process in processes]:
            assert outcome.returncode == 1
            assert "NCCL did not finish within 4 s (PLAIT_TIMEOUT)" in outcome.stderr
    assert "host load" in (tmp_path / "log-0").read_text()


def test_a_lost_rank_frees_one_that_is_loading_a_kernel(tmp_path):
    log = tmp_path / "log-0"
    script = stuck_job(tmp_path / "log", "[kv, kv.split(0)]")
    with started(script, range(2), job_environment(2)) as (left, lost):
        wait_until(lambda: log.exists() and "host load" in log.read_text(), 30)
        lost.kill()
        outcome = outcome_of(left, 30)
    assert outcome.returncode == 1
    assert "rank 1 has died" in outcome.stderr


@pytest.mark.parametrize(
    ("environment", "used", "left"),
    [
        ({}, "lo", ""),
        ({"NCCL_SOCKET_IFNAME": "eth7"}, "eth7", "eth7"),
        (job_environment(2, PLAIT_RANK="0", PLAIT_COORDINATOR="127.0.0.1:29500"), "any", ""),
    ],
)
def test_the_loopback_interface_is_set_only_while_nccl_connects(environment, used, left, tmp_path):
    # The store is within one process, so it joins no job and opens no connection.
    script = """
import os
plait.kvstore.create("nccl").pushpull(0, [plait.asarray([1.0], device=f"cuda:{n}") for n in (0, 1)])
plait.synchronize()
os.system("echo $NCCL_SOCKET_IFNAME")
"""
    log = tmp_path / "log"
    variables = {"NCCL_SOCKET_IFNAME": None, "SHIM_LOG": str(log), **environment}
    assert printed_by(script, **variables) == [left]
    assert set(re.findall(r"host interface (\w+)", log.read_text())) == {used}
