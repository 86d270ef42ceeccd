"""Building extensions as a project outside the tree does."""

import shutil

from support.paths import ROOT
from support.processes import run


def succeed(*command, **environment):
    """The output of a command that must succeed."""
    result = run(*command, **environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_example(folder, *cmake_options, more_cmake=""):
    """Copies example/extension into `folder`, and returns the folder that it is built in."""
    shutil.copytree(ROOT / "example/extension", folder, dirs_exist_ok=True)
    with (folder / "CMakeLists.txt").open("a") as project:
        project.write(more_cmake)
    strict = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
    succeed("cmake", "-S", folder, "-B", folder / "build", strict, *cmake_options)
    succeed("cmake", "--build", folder / "build", "--parallel", "2")
    return folder / "build"
