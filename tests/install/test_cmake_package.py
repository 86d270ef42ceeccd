"""The installed C++ package, as a project outside the tree meets it."""

import pytest

from support.extension import succeed
from support.paths import BUILD, ROOT

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(Outside LANGUAGES CXX)
find_package(Plait 9.0 QUIET)
if(Plait_FOUND)
  message(FATAL_ERROR "a version that does not exist was found")
endif()
find_package(Plait 0.1 REQUIRED)
add_executable(outside outside.cc)
target_link_libraries(outside PRIVATE Plait::plait)
"""

PROGRAM = """
#include <plait/plait.h>
#include <iostream>

int main() {
  const plait::Tensor x = plait::ones({3, 4}, {.dtype = plait::float64, .requires_grad = true});
  plait::sum(plait::matmul(x, plait::ones({4, 5}, {.dtype = plait::float64}))).backward();
  std::cout << plait::sum(x.grad()).item<double>();
}
"""

pytestmark = pytest.mark.skipif(not BUILD.exists(), reason="needs the development build")


def test_a_project_builds_against_a_moved_installation(tmp_path):
    succeed("cmake", "--install", BUILD, "--strip", "--prefix", tmp_path / "staged")
    prefix = (tmp_path / "staged").rename(tmp_path / "another place")
    libraries = list(prefix.rglob("*.so"))
    assert {each.name for each in libraries} == {each.name for each in BUILD.glob("*.so")}
    assert sum(each.stat().st_size for each in libraries) <= 15_000_000
    assert not any(str(ROOT) in each.read_text() for each in prefix.rglob("*.cmake"))

    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "outside.cc").write_text(PROGRAM)
    succeed("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    succeed("cmake", "--build", tmp_path / "build")
    assert succeed(tmp_path / "build/outside") == "60"
