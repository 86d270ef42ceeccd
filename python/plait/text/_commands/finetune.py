"""`plait finetune`."""

import argparse
import dataclasses
import signal
import sys

from plait._files.reading import reporting_errors
from plait.text import Settings, finetune


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a name on Hugging Face, or a folder")
    parser.add_argument("data", help="a text, JSON Lines or CSV file")
    parser.add_argument(
        "--output", required=True, metavar="FOLDER", help="for the adapter and the checkpoint"
    )
    for setting in dataclasses.fields(Settings):
        flag, summary = f"--{setting.name.replace('_', '-')}", setting.metadata["help"]
        if setting.metadata["type"] is bool:
            parser.add_argument(flag, action="store_true", help=summary)
        else:
            summary += "" if setting.default is None else f" (default: {setting.default})"
            parser.add_argument(
                flag, type=setting.metadata["type"], default=setting.default, help=summary
            )


def run(options: argparse.Namespace) -> int:
    """Fine-tunes a language model with LoRA. Repeat the command to resume a run that stopped."""

    def work() -> None:
        chosen = {each.name: getattr(options, each.name) for each in dataclasses.fields(Settings)}
        finetune(options.model, options.data, options.output, Settings(**chosen))

    try:
        return reporting_errors("finetune", work)
    except KeyboardInterrupt:
        print("plait finetune: stopped; repeat the command to resume", file=sys.stderr)
        return 128 + signal.SIGINT
