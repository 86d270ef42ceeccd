"""The `plait` command."""

import argparse
import sys
from collections.abc import Sequence

from plait import __version__, _doctor, cmake_dir
from plait._files import convert, inspect
from plait._launch import command as launch_command
from plait._launch import options as launch_options
from plait.text._commands import finetune, generate


def _print_cmake_dir(_options: argparse.Namespace) -> int:
    print(cmake_dir())
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a subcommand, and returns its exit status."""
    parser = argparse.ArgumentParser(prog="plait", description="Plait's tools.")
    parser.add_argument("--version", action="version", version=f"plait {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    doctor = commands.add_parser(
        "doctor", help="check this installation and its devices", description=_doctor.run.__doc__
    )
    doctor.set_defaults(run=lambda _options: _doctor.run())
    commands.add_parser(
        "cmake-dir",
        help="print the folder of Plait's CMake package, for building an extension",
        description="Prints the folder to give CMake as -DPlait_DIR=...",
    ).set_defaults(run=_print_cmake_dir)
    launch = commands.add_parser(
        "launch",
        help="run a script or program as several ranks",
        description=launch_command.run.__doc__,
        allow_abbrev=False,
    )
    launch_options.add_to(launch)
    launch.set_defaults(run=launch_command.run)
    for name, module, summary in (
        ("convert", convert, "turn a model into a Plait graph or ONNX"),
        ("inspect", inspect, "summarise a model, weights or a checkpoint"),
        ("finetune", finetune, "fine-tune a language model on a data file"),
        ("generate", generate, "generate text with a language model"),
    ):
        command = commands.add_parser(name, help=summary, description=module.run.__doc__)
        module.add_to(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    return int(options.run(options))


if __name__ == "__main__":
    sys.exit(main())
