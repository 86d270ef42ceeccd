"""`plait generate`."""

import argparse
import signal
import sys

import plait
from plait._files.reading import reporting_errors
from plait.text import Tokenizer, complete
from plait.text._loading import load_model
from plait.text._settings import DTYPES


def add_to(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a name on Hugging Face, or a folder with a model or an adapter")
    add("--prompt", metavar="TEXT", help="the user's message; by default standard input")
    add("--system", metavar="TEXT", help="a system message")
    add("--raw", action="store_true", help="continue the prompt, without the chat template")
    add("--max-new-tokens", type=int, default=256, metavar="N", help="(default: 256)")
    add("--temperature", type=float, help="(default: 0, or 1 with --top-k or --top-p)")
    add("--top-k", type=int, metavar="K", help="sample from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest that add up to P")
    add("--seed", type=int, help="makes sampling repeatable")
    add("--dtype", choices=DTYPES, default=DTYPES[0], help=f"(default: {DTYPES[0]})")
    add("--device", default="cpu", help="cpu or cuda")


def run(options: argparse.Namespace) -> int:
    """Prints a language model's reply to a prompt, as it is generated."""
    try:
        return reporting_errors("generate", lambda: _generate(options))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _generate(options: argparse.Namespace) -> None:
    if options.prompt is None and sys.stdin.isatty():
        raise ValueError("give the prompt with --prompt, or on standard input")
    prompt = sys.stdin.read().removesuffix("\n") if options.prompt is None else options.prompt
    messages = [{"role": "system", "content": options.system}] if options.system else []
    messages.append({"role": "user", "content": prompt})
    folder = plait.models.locate(options.model)
    tokenizer = Tokenizer(folder, raw=options.raw)
    model = load_model(folder, options.dtype, options.device)
    if options.seed is not None:
        plait.manual_seed(options.seed)
    sampling = {n: getattr(options, n) for n in ("max_new_tokens", "temperature", "top_k", "top_p")}
    for piece in complete(model, tokenizer, messages, **sampling):
        print(piece, end="", flush=True)
    print()
