"""Checks `plait.text.Tokenizer` against transformers' tokenizers and chat templates."""

import json
import tempfile
from pathlib import Path

import transformers

from plait.text import Record, Tokenizer

CONTENTS = ["Hello,  wörld!\n", " 1234 + {{ x }}", "\n\ncode:\n\tx = '<s'", "日本語 🙂"]
ROLES = ("user", "assistant")
CHAT = [{"role": ROLES[n % 2], "content": text} for n, text in enumerate(CONTENTS)]
BRACKETS = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content | trim }} "
    "[/INST]{% else %} {{ m.content | trim }}{{ eos_token }}{% endif %}{% endfor %}"
)


def write_sentencepiece_style(folder: Path) -> None:
    """As in Llama 2 and Mistral, only a text's very start gets a space, not each piece of it."""
    tokens = ["<s>", "</s>", "▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    first = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": n, "content": tokens[n], "special": True, **flags} for n in (0, 1)],
        "pre_tokenizer": first,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True},
    }
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": BRACKETS}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def check(name: str) -> None:
    # The class that AutoTokenizer picks for SmolLM2 drops tokenizer.json's rule for digits.
    ours, theirs = Tokenizer(name), transformers.PreTrainedTokenizerFast.from_pretrained(name)
    for text in CONTENTS:
        assert ours.encode(text) == theirs(text)["input_ids"], text
    assert ours.stop_tokens[0] not in ours.encode(f"a{theirs.decode(ours.stop_tokens[0])}b")
    if ours.has_template:
        prompt = theirs.apply_chat_template(CHAT[:3], add_generation_prompt=True)["input_ids"]
        assert ours.encode_prompt(CHAT[:3]) == prompt
        (sample,) = ours.samples(Record(1, messages=CHAT))
        assert sample.ids.tolist() == theirs.apply_chat_template(CHAT)["input_ids"][: len(sample)]
        assert sample.ids[sample.is_target].tolist().count(theirs.eos_token_id) == 2
        assert sample.is_target[len(prompt) :].all() and not sample.is_target[len(prompt) - 1]
    print(f"{name}: the same ids")


if __name__ == "__main__":
    check("HuggingFaceTB/SmolLM2-135M-Instruct")
    check("openai-community/gpt2")
    with tempfile.TemporaryDirectory() as temporary:
        write_sentencepiece_style(Path(temporary))
        check(temporary)
