"""Limits on a device's memory, from the program, the environment and HAMi."""

import pytest

import plait
from support.gpus import GPU, HAS_GPU, dry_run, needs_gpu, needs_shim, printed_by

MIB = 2**20
LIMITS = "for gpu in ['cuda:0', 'cuda:1']: attempt(lambda: plait.memory_stats(gpu).limit_bytes)"
# What Plait leaves of a share: for libraries, and for a context whose size it cannot measure.
LIBRARIES, TYPICAL_CONTEXT, SHIM_CONTEXT = 192, 600, 300


@pytest.fixture(params=["cpu", GPU] if HAS_GPU else ["cpu"])
def device(request):
    yield request.param
    plait.set_memory_limit(request.param, None)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("3000MiB", 3000 * MIB),
        ("3G", 3072 * MIB),
        (" 1.5 gib\n", 1536 * MIB),
        ("2000mi", 2000 * MIB),
        ("2GB", 2 * 10**9),
        ("123456789", 123456789),
        (2**30, 2**30),
    ],
)
def test_amounts(limit, expected, device):
    plait.set_memory_limit(device, limit)
    assert plait.memory_stats(device).limit_bytes == expected


@pytest.mark.parametrize(
    "limit", ["", "lots", "-1G", "3 GiBs", "101%", "1e30", "nan", "G", -1, "0.5"]
)
def test_a_bad_amount_changes_nothing(limit, device):
    plait.set_memory_limit(device, "1G")
    with pytest.raises(ValueError, match=f"set_memory_limit: .*{limit}"):
        plait.set_memory_limit(device, limit)
    assert plait.memory_stats(device).limit_bytes == 2**30


def test_going_over_says_why_and_can_be_survived(device):
    script = f"""
def block(mebibytes):
    return plait.ones(mebibytes * MIB, dtype="uint8", device="{device}")
plait.set_memory_limit("{device}", "20MiB")
held = block(12)
attempt(lambda: block(10))
del held
for size in [10, 16, 9, 18]:
    assert block(size)[-1].item() == 1
    stats = plait.memory_stats("{device}")
    assert stats.allocated_bytes + stats.cached_bytes <= 20 * MIB, stats
plait.set_memory_limit("{device}", None)
print(block(24)[-1].item())
"""
    error, value = printed_by(script)
    assert error.startswith("MemoryError: ")
    assert error.endswith(
        f"out of memory on {plait.Device(device)}: asked for 10.0 MiB with 12.0 MiB in use; "
        "the limit is 20.0 MiB, from set_memory_limit"
    )
    assert value == "1"


@needs_gpu
def test_the_environments_limit_is_named_and_nothing_is_grabbed():
    script = """
plait.ones(3, device=GPU).tolist()
stats = plait.memory_stats(GPU)
print(stats.allocated_bytes + stats.cached_bytes < MIB)
attempt(lambda: plait.ones(16 * MIB, device=GPU))
"""
    is_modest, error = printed_by(script, PLAIT_CUDA_MEMORY_LIMIT="50m")
    assert is_modest == "True"
    assert "asked for 64.0 MiB" in error
    assert error.endswith("the limit is 50.0 MiB, from PLAIT_CUDA_MEMORY_LIMIT=50m")


@needs_gpu
def test_more_than_the_gpu_has():
    with pytest.raises(MemoryError, match=r"asked for 4\.0 TiB"):
        plait.ones(2**40, device=GPU)
    assert (plait.ones(2, device=GPU) + 1).tolist() == [2, 2]


def within(share, context=TYPICAL_CONTEXT):
    """The limit that Plait sets itself within a HAMi share, in MiB."""
    return share - context - LIBRARIES


@needs_shim
@pytest.mark.parametrize(
    ("environment", "mebibytes"),
    [
        ({}, [None, None]),
        ({"PLAIT_CUDA_MEMORY_LIMIT": "3000MiB"}, [3000, 3000]),
        ({"PLAIT_CUDA_MEMORY_LIMIT": " 3 g"}, [3072, 3072]),
        ({"PLAIT_CUDA_MEMORY_LIMIT": "50 %"}, [2048, 2048]),
        ({"PLAIT_CUDA_MEMORY_LIMIT": "0", "CUDA_DEVICE_MEMORY_LIMIT": ""}, [None, None]),
        ({"CUDA_DEVICE_MEMORY_LIMIT_1": "3000m"}, [None, within(3000)]),
        ({"CUDA_DEVICE_MEMORY_LIMIT_0": str(2000 * MIB)}, [within(2000), None]),
        (
            {"CUDA_DEVICE_MEMORY_LIMIT": "2g", "CUDA_DEVICE_MEMORY_LIMIT_0": "1000M"},
            [within(1000), within(2048)],
        ),
        ({"CUDA_DEVICE_MEMORY_LIMIT": "0m"}, [None, None]),
        ({"CUDA_DEVICE_MEMORY_LIMIT": "1g", "CUDA_DEVICE_MEMORY_LIMIT_0": "0"}, [within(1024)] * 2),
        (
            {"CUDA_DEVICE_MEMORY_LIMIT": "3000m", "SHIM_SHARE_MIB": "3000"},
            [within(3000, SHIM_CONTEXT)] * 2,
        ),
        (
            {"CUDA_DEVICE_MEMORY_LIMIT_0": "3000m", "PLAIT_CUDA_MEMORY_LIMIT": "50%"},
            [1500, 2048],
        ),
        (
            {"CUDA_DEVICE_MEMORY_LIMIT_0": "2000m", "PLAIT_CUDA_MEMORY_LIMIT": "3G"},
            [within(2000), 3072],
        ),
    ],
    ids=str,
)
def test_limits_from_the_environment(environment, mebibytes):
    expected = [str(each and each * MIB) for each in mebibytes]
    # Measuring the context also counts the few bytes that Plait has taken by then.
    found = [
        text if text == "None" else str(round(int(text) / MIB) * MIB)
        for text in printed_by(LIMITS, **environment)
    ]
    assert found == expected


@needs_shim
@pytest.mark.parametrize("name", ["PLAIT_CUDA_MEMORY_LIMIT", "CUDA_DEVICE_MEMORY_LIMIT_0"])
def test_a_bad_variable_is_named(name):
    error = printed_by(LIMITS, **{name: "half"})[0]
    assert error.startswith("ValueError: ")
    assert f"{name}: 'half' is not an amount of memory" in error


@needs_shim
def test_a_share_cannot_be_lifted_and_holds_on_every_thread():
    script = """
import threading
plait.set_memory_limit(GPU, None)
held = plait.ones(4 * MIB, device=GPU)
for size in [4 * MIB, MIB]:
    thread = threading.Thread(target=attempt, args=[lambda: plait.ones(size, device=GPU)[0].item()])
    thread.start()
    thread.join()
"""
    error, value = printed_by(script, CUDA_DEVICE_MEMORY_LIMIT_0="516m", SHIM_SHARE_MIB="516")
    assert error.endswith(
        "asked for 16.0 MiB with 16.0 MiB in use; the limit is 24.0 MiB, from "
        "CUDA_DEVICE_MEMORY_LIMIT_0=516m less 492.0 MiB for the context and libraries"
    )
    assert value == "1.0"


@needs_shim
def test_a_share_works_when_the_driver_cannot_report_free_memory():
    limits = printed_by(
        LIMITS, CUDA_DEVICE_MEMORY_LIMIT="3000m", SHIM_SHARE_MIB="3000", SHIM_NO_MEMORY_INFO="1"
    )
    assert limits == [str(within(3000) * MIB)] * 2


@needs_shim
@pytest.mark.parametrize("share", [200, 400])
def test_a_share_too_small_for_the_context_is_named(share):
    (error,) = printed_by(
        "attempt(lambda: plait.ones(1, device=GPU))",
        CUDA_DEVICE_MEMORY_LIMIT_0=f"{share}m",
        SHIM_SHARE_MIB=str(share),
    )
    assert error.startswith("MemoryError: ")
    assert f"CUDA_DEVICE_MEMORY_LIMIT_0={share}m" in error


@needs_shim
def test_a_gpu_that_others_have_filled_gets_the_cache_back_first():
    script = """
for size in [4, 5, 3, 6]:
    print(plait.ones(size * MIB, device=GPU)[0].item())
attempt(lambda: plait.ones(8 * MIB, device=GPU))
"""
    *values, error = printed_by(script, SHIM_CONTEXT_MIB=str(4096 - 30))
    assert values == ["1.0"] * 4
    assert error.endswith("with 0 bytes in use; the device, of 4.0 GiB, has no more free")


@needs_shim
def test_steps_of_varying_lengths_soon_stop_allocating(tmp_path):
    script = """
import os, random
from plait import nn
layers = [nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(4)]
model = nn.Sequential(*layers).to(GPU)
random.seed(0)
for number in range(200):
    if number == 100:
        open(os.environ["SHIM_LOG"], "w").close()
    model(plait.ones((16, random.randint(32, 512), 256), device=GPU)).sum().backward()
stats = plait.memory_stats(GPU)
print(stats.allocated_bytes + stats.cached_bytes <= 2 * stats.peak_bytes)
"""
    assert printed_by(script, **dry_run(tmp_path / "log"), SHIM_MEMORY_MIB="80000") == ["True"]
    assert (tmp_path / "log").read_text().count("host free") < 100
