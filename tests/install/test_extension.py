"""An operator from outside the tree, built against the installed package."""

import runpy
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import plait
from support.extension import build_example, succeed
from support.gpus import GPU, HAS_GPU, PREAMBLE
from support.paths import BUILD, ROOT, SHIM

HERE = Path(__file__).parent
CHECKS = HERE / "extension_checks.py"
MORE_TARGETS = f"""
add_executable(user "{HERE}/extension_user.cc")
target_link_libraries(user PRIVATE discounted_sum)
add_library(faulty MODULE "{HERE}/faulty_extension.cc")
target_link_libraries(faulty PRIVATE Plait::plait)
"""
WITH_GPU = [] if HAS_GPU else [ROOT / "tools/with_shim.sh"]
DEVICE = GPU if HAS_GPU else "cuda:0"

pytestmark = pytest.mark.skipif(not BUILD.exists(), reason="needs the development build")
needs_gpu_or_shim = pytest.mark.skipif(
    not (HAS_GPU or SHIM.is_dir()), reason="needs a GPU, or a build with CUDA for the shim"
)
reference = runpy.run_path(str(CHECKS))["reference"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    succeed("cmake", "--install", BUILD, "--prefix", prefix)
    project = tmp_path_factory.mktemp("project")
    return build_example(project, f"-DCMAKE_PREFIX_PATH={prefix}", more_cmake=MORE_TARGETS)


@pytest.fixture
def library(built):
    return built / "libdiscounted_sum.so"


def printed_by(script, *launcher, **environment):
    source = PREAMBLE + textwrap.dedent(script)
    return succeed(*launcher, sys.executable, "-c", source, **environment).splitlines()


def test_on_the_cpu(library):
    assert "All is well" in succeed(sys.executable, CHECKS, library, "cpu")


@needs_gpu_or_shim
def test_on_a_gpu(library):
    assert "All is well" in succeed(*WITH_GPU, sys.executable, CHECKS, library, DEVICE)


def test_the_example_script(library):
    output = succeed(sys.executable, ROOT / "example/extension/returns.py", library)
    assert "Eager: [1.0, 2.0, 4.0]" in output
    assert "Compiled: [1.0, 2.0, 4.0]" in output
    assert "From a graph file: [1.875, 1.75, 1.5, 1.0]" in output


def test_from_cpp_with_graph_files_going_both_ways(built, library, tmp_path):
    from_python, from_cpp = tmp_path / "python.plait", tmp_path / "cpp.plait"
    printed_by(f"""
        x = plait.sym.var("x", ("length",), plait.float64)
        y = plait.load_library("{library}").discounted_sum(x, 0.6, reverse=True)
        plait.Graph(y).save("{from_python}")
    """)
    lines = succeed(built / "user", library, from_python, from_cpp).splitlines()
    printed = {name: list(map(float, values)) for name, *values in map(str.split, lines)}
    x = np.linspace(-1, 2, 5)
    rises = [(reference(x + h, 0.9) - reference(x - h, 0.9)).sum() for h in 0.5 * np.eye(5)]
    assert printed["eager"] == pytest.approx(reference(x, 0.9), rel=1e-12)
    assert printed["gradient"] == pytest.approx(rises, rel=1e-12)
    assert printed["compiled"] == printed["static"] == printed["eager"]
    assert printed["changed"] == pytest.approx(reference(x, 0.3), rel=1e-12)
    assert printed["loaded"] == pytest.approx(reference(x, 0.6, reverse=True), rel=1e-12)

    refusal, values = printed_by(f"""
        attempt(lambda: plait.Graph.load("{from_cpp}"))
        plait.load_library("{library}")
        print(*plait.Graph.load("{from_cpp}")(plait.ones(3, dtype=plait.float64)).tolist())
    """)
    assert "'discounted_sum'" in refusal
    assert "load the extension" in refusal
    assert list(map(float, values.split())) == pytest.approx([1, 1.3, 1.39])


def test_loading_twice_gives_one_module_and_uses_pythons_own_libplait(built, library):
    assert printed_by(f"""
        import ctypes, os
        ctypes.CDLL("{library}")
        other = plait.load_library("{built}/libfaulty.so")
        first = plait.load_library("{library}")
        os.chdir("{built}")
        print(first is plait.load_library("{library.name}"))
        for module in first, other:
            print(*(name for name in dir(module) if not name.startswith("_")))
        mapped = {{line.split()[-1] for line in open("/proc/self/maps")}}
        print(sum(path.endswith("/libplait.so") for path in mapped))
    """) == ["True", "discounted_sum", "faulty", "1"]


def test_files_that_are_refused_before_their_code_runs(library, tmp_path):
    content, path = library.read_bytes(), tmp_path / "extension.so"
    with pytest.raises(FileNotFoundError, match=r"load_library '.*extension.so'"):
        plait.load_library(path)
    note = b"Plait extension\0" + plait.__version__.encode()
    for damaged, words in [
        (content.replace(note, note[:-1] + b"x"), r"built for Plait .*x, but .* build it again"),
        (content.replace(note, note.upper()), "not a Plait extension"),
        (content[:5000], "cut short"),
        (b"", "not a shared library"),
        (b"print('hello')\n" * 10, "not a shared library"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=words):
            plait.load_library(path)


def test_a_second_copy_is_refused_and_the_first_goes_on_working(library, tmp_path):
    copy = shutil.copy(library, tmp_path)
    refusal, values = printed_by(f"""
        first = plait.load_library("{library}")
        attempt(lambda: plait.load_library("{copy}"))
        print(first.discounted_sum(plait.ones(2), 0.5).tolist())
    """)
    assert "already named 'discounted_sum'" in refusal
    assert values == "[1.0, 1.5]"


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"OPERATOR": "softmax"}, "another operator is already named 'softmax'"),
        ({"SIGNATURE": "relu(x, fault)"}, "another function is already named 'relu'"),
        ({"SIGNATURE": "faulty(x)"}, "the C++ function takes 2"),
        ({"KERNEL_FOR": "typo"}, "there is no operator 'typo'"),
    ],
)
def test_a_bad_registration_raises_at_every_load(built, setting, words):
    script = f'attempt(lambda: plait.load_library("{built}/libfaulty.so"))\n'
    first, second = printed_by(script * 2, **setting)
    assert first == second
    assert first.startswith("ValueError: load_library")
    assert words in first


@needs_gpu_or_shim
def test_a_kernels_mistakes_raise(built):
    script = f"""
        faulty = plait.load_library("{built}/libfaulty.so").faulty
        x = plait.zeros(1, device="{DEVICE}")
        attempt(lambda: faulty(x.to("cpu"), 0).item())
        attempt(lambda: faulty(x.to("cpu"), 2).item())
        attempt(lambda: faulty(x.astype(plait.float64), 2).item())
        attempt(lambda: faulty(x, 1).item())
        attempt(lambda: faulty(x, 2).item())
    """
    thrown, on_cpu, mistyped, *unknown, right = printed_by(script, *WITH_GPU)
    assert thrown.startswith("IndexError: faulty")
    assert "row 1 of (1,)" in thrown
    assert "only an operator's kernel for a GPU" in on_cpu
    assert "float*, and it needs float32; received float64" in mistyped
    assert "missing" in unknown[0]
    assert right == "1.0"


def test_the_command_prints_the_folder_of_the_cmake_package():
    printed = succeed(sys.executable, "-m", "plait", "cmake-dir")
    assert Path(printed.strip()) == plait.cmake_dir()
    assert (plait.cmake_dir() / "PlaitConfig.cmake").is_file()
