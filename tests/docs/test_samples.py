"""Runs the manual's Python and C++ as a reader would. docs/testing.md gives the rules."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import plait
from support.gpus import HAS_GPU
from support.manual import (
    LAST_LINE,
    PAGES,
    blocks_of,
    cpp_fragments_program,
    cpp_source,
    python_script,
)
from support.paths import BUILD, ROOT, SHIM

BLOCKS = [block for page in PAGES for block in blocks_of(page)]
CPP_PROGRAMS = [page for page in PAGES if "int main(" in cpp_source(page)]
CPP_FRAGMENTS = [page for page in PAGES if cpp_source(page) and page not in CPP_PROGRAMS]

pytestmark = pytest.mark.skipif(not PAGES, reason="the manual is not beside these tests")


def run(folder, *command):
    """The output of a command that succeeds."""
    environment = {**os.environ, "PYTHONPATH": str(Path(plait.__file__).parents[1])}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def require_data(source):
    """Without Debian's copy, a sample would download the data set."""
    if "FashionMNIST" in source and not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")


def run_script(page, folder, *launcher):
    script = python_script(page)
    require_data(script)
    (folder / "page.py").write_text(script, encoding="utf-8")
    command = [sys.executable, "-W", "error", *launcher, "page.py"]
    if '"cuda"' in script and not HAS_GPU:
        if not SHIM.is_dir():
            pytest.skip("needs a GPU, or a build with CUDA for the shim")
        command.insert(0, ROOT / "tools/with_shim.sh")
    return run(folder, *command)


def build(source, folder):
    """It sees only the public headers."""
    if not (BUILD / "libplait.so").exists():
        pytest.skip("needs the library, which `make build` makes")
    require_data(source)
    (folder / "page.cc").write_text(source, encoding="utf-8")
    flags = ["-std=c++20", "-O0", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
    flags += [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lplait"]
    run(folder, "c++", "page.cc", "-o", "page", *flags)
    return folder / "page"


def check_tutorial(output):
    """Both tutorials promise about 85% after the second epoch."""
    assert 84 < float(re.search(r"Epoch 2: (.*)%", output)[1]) < 87


def test_no_block_is_passed_over():
    known = {"python", "cpp", "sh", "cmake", "text"}
    assert [f"{each.page}:{each.line}" for each in BLOCKS if each.language not in known] == []


@pytest.mark.parametrize(
    "block", [each for each in BLOCKS if each.excerpt_of], ids=lambda each: each.excerpt_of
)
def test_an_excerpt_is_part_of_its_file(block):
    source = (ROOT / block.excerpt_of).read_text(encoding="utf-8")
    assert " ".join(block.code.split()) in " ".join(source.split())


@pytest.mark.parametrize("page", [page for page in PAGES if python_script(page)])
def test_python(page, folder_for):
    output = run_script(page, folder_for(page))
    assert LAST_LINE in output
    if "tutorial" in page:
        check_tutorial(output)


@pytest.mark.parametrize("page", ["docs/distributed.md", "docs/sharding.md"])
def test_pages_for_several_ranks_on_two(page, tmp_path):
    output = run_script(page, tmp_path, "-m", "plait", "launch", "-n", "2")
    assert output.count(LAST_LINE) == 2


def test_cpp_fragments(folder_for, tmp_path):
    program = build(cpp_fragments_program(CPP_FRAGMENTS), tmp_path)
    for page in CPP_FRAGMENTS:
        assert LAST_LINE in run(folder_for(page), program, page)


@pytest.mark.parametrize("page", CPP_PROGRAMS)
def test_cpp_program(page, folder_for):
    resumed = folder_for(page)
    program = build(cpp_source(page), resumed)
    run(resumed, program)
    if "tutorial" in page:
        output, unbroken = run(resumed, program, "2"), folder_for(page)
        check_tutorial(output)
        assert "Epoch 1" not in output
        assert "Trouser, with probability 0.9" in output
        assert "200 of 200 drawings" in output
        assert run(unbroken, program, "2").endswith(output)
        weights = "classifier.safetensors"
        assert (resumed / weights).read_bytes() == (unbroken / weights).read_bytes()
