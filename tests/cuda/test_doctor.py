"""`plait doctor`, and what asking for a GPU says, on machines that each lack something."""

import sys

import pytest

from support.gpus import GPU, assert_refused, needs_real_gpu, needs_shim, printed_by
from support.paths import BUILD, SHIM
from support.processes import run


def run_command(*arguments, **environment):
    return run(sys.executable, "-m", "plait", *arguments, **environment)


def doctor(**environment):
    """The command's exit status, and its lines with runs of spaces collapsed."""
    result = run_command("doctor", **environment)
    assert result.stderr == ""
    return result.returncode, [" ".join(line.split()) for line in result.stdout.splitlines()]


def has_line(lines, start, *parts):
    return any(line.startswith(start) and all(part in line for part in parts) for line in lines)


def shim_without(library, folder):
    for path in SHIM.glob("*.so.*"):
        if not path.name.startswith(library):
            (folder / path.name).symlink_to(path)
    return {"PLAIT_CUDA_LIBRARY_PATH": str(folder)}


def test_a_machine_with_no_driver_is_healthy(tmp_path):
    environment = {"PLAIT_CUDA_LIBRARY_PATH": str(tmp_path), "PLAIT_NUM_THREADS": "1"}
    status, lines = doctor(**environment)
    assert status == 0
    for start in ["ok Plait", "ok Processor", "ok Threads 1 (affinity"]:
        assert has_line(lines, start), lines
    for library in ["oneDNN", "OpenBLAS", "Highway"]:
        assert has_line(lines, f"ok {library}", "built against"), lines
    assert sum(has_line([line], "ok cpu:0", ": correct") for line in lines) == 3
    assert not has_line(lines, "ok cuda")


def test_a_bad_setting_is_a_fault(tmp_path):
    status, lines = doctor(PLAIT_CUDA_LIBRARY_PATH=str(tmp_path), PLAIT_NUM_THREADS="many")
    assert status == 1
    assert has_line(lines, "BROKEN Threads", "PLAIT_NUM_THREADS is 'many'")


def test_a_command_is_required():
    result = run_command()
    assert (result.returncode, result.stdout) == (2, "")
    assert "usage: plait" in result.stderr


@needs_real_gpu
def test_a_real_gpu_is_healthy():
    status, lines = doctor()
    assert status == 0, lines
    assert sum(has_line([line], f"ok {GPU}", ": correct") for line in lines) == 3


@needs_shim
def test_gpus_are_listed_with_their_limits():
    _, lines = doctor(CUDA_DEVICE_MEMORY_LIMIT_1="3000m")
    assert has_line(lines, "ok NVIDIA driver for CUDA 13.0 (built against 13.", str(SHIM))
    assert has_line(lines, "ok NVRTC 13.0")
    assert "ok cuda:0 4.0 GiB of memory, with no limit" in lines
    assert has_line(lines, "ok cuda:1", "limited to", "CUDA_DEVICE_MEMORY_LIMIT_1=3000m")
    for gpu in ["cuda:0", "cuda:1"]:
        assert has_line(lines, f"ok {gpu} Stand-in GPU, compute capability 9.0")
        assert f"ok {gpu} arithmetic and sum: correct" in lines


@needs_shim
@pytest.mark.parametrize(
    ("environment", "status", "start", "parts"),
    [
        ({"SHIM_DRIVER": "12040"}, 1, "BROKEN GPUs", ["CUDA 12.4, and Plait needs 13.0", "580"]),
        ({"SHIM_CAPABILITY": "70"}, 1, "BROKEN cuda:0", ["7.0, and Plait needs 7.5", "Turing"]),
        ({"SHIM_CAPABILITY": "130"}, 1, "BROKEN cuda:0", ["13.0, which NVRTC", "a later NVRTC"]),
        ({"SHIM_GPUS": "0"}, 0, "absent GPUs", ["driver shows", "CUDA_VISIBLE_DEVICES"]),
    ],
    ids=["old_driver", "old_gpu", "new_gpu", "no_gpu"],
)
def test_an_unfit_machine(environment, status, start, parts):
    found_status, lines = doctor(**environment)
    assert found_status == status
    assert has_line(lines, start, *parts), lines


@needs_shim
def test_a_missing_driver(tmp_path):
    environment = shim_without("libcuda.", tmp_path)
    parts = ["(libcuda.so.1) was not found", "install NVIDIA's driver"]
    assert has_line(doctor(**environment)[1], "absent NVIDIA driver", *parts)


@needs_shim
@pytest.mark.parametrize(
    ("title", "file", "use"),
    [
        ("NVRTC", "libnvrtc.so.13", "x"),
        ("cuBLASLt", "libcublasLt.so.13", "x @ x"),
        ("cuDNN", "libcudnn.so.9", "plait.nn.functional.conv2d(x, x)"),
    ],
)
def test_a_missing_library(title, file, use, tmp_path):
    environment = shim_without(file, tmp_path)
    parts = [f"{title} ({file}) was not found", "with its [cuda] extra"]
    status, lines = doctor(**environment)
    assert status == 1
    assert has_line(lines, f"BROKEN {title}", *parts), lines
    script = f"attempt(lambda: (lambda x: {use})(plait.ones((8, 8, 8, 8), device=GPU)).tolist())"
    assert has_line(printed_by(script, **environment), "RuntimeError", *parts)


@needs_shim
def test_a_damaged_library(tmp_path):
    environment = shim_without("libnvrtc", tmp_path)
    (tmp_path / "libnvrtc.so.13").write_text("not a library")
    assert_refused(environment, True, "NVRTC does not load", "[cuda] extra")


@needs_shim
def test_a_build_without_cuda(tmp_path):
    # The core looks for the backend beside the path by which it was itself loaded.
    (tmp_path / "libplait.so").symlink_to(BUILD / "libplait.so")
    environment = {"LD_PRELOAD": str(tmp_path / "libplait.so")}
    parts = ["built without CUDA", "install the CUDA 13 toolkit"]
    status, lines = doctor(**environment)
    assert status == 0
    assert has_line(lines, "absent CUDA backend", *parts), lines
    assert_refused(environment, False, *parts)


@needs_shim
def test_a_gpu_that_is_not_there():
    (error,) = printed_by("attempt(lambda: plait.ones(2, device='cuda:2'))")
    assert "cuda:2 is not available: the driver shows 2 GPUs" in error
