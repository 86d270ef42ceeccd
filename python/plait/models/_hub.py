"""Finds a model's folder, on this machine or on Hugging Face."""

from __future__ import annotations

import os
import re
from pathlib import Path

# What goes with a model's weights and config.json, to turn text into ids and back.
COMPANION_FILES = (
    *("generation_config.json", "tokenizer.json", "tokenizer_config.json", "tokenizer.model"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"),
    *("chat_template.jinja", "chat_template.json"),
)
_SETTINGS = ("config.json", "adapter_config.json")
_WEIGHT_FORMATS = (
    ("model*.safetensors", "model.safetensors.index.json", "adapter_model.safetensors"),
    ("pytorch_model*.bin", "pytorch_model.bin.index.json", "adapter_model.bin"),
)
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def locate(name_or_folder: str | os.PathLike[str], revision: str | None = None) -> Path:
    """The folder with a model's files. A name on Hugging Face is downloaded to that hub's cache.

    A folder of the same name wins. The download has the settings, the tokenizer and the weights.
    """
    name = os.fspath(name_or_folder)
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if not isinstance(name_or_folder, str) or not _HUB_NAME.fullmatch(name) or folder.exists():
        raise FileNotFoundError(f"the model '{name}' is not a folder")
    try:
        import huggingface_hub
    except ImportError:
        raise ImportError(
            f"'{name}' is not a folder, and downloading it needs `pip install 'plait[text]'`"
        ) from None
    for weights in _WEIGHT_FORMATS:
        wanted = [*_SETTINGS, *COMPANION_FILES, *weights]
        folder = Path(
            huggingface_hub.snapshot_download(
                name, revision=revision, allow_patterns=wanted, ignore_patterns="*/*"
            )
        )
        if any(any(folder.glob(pattern)) for pattern in weights):
            break
    return folder
