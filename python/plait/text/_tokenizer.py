"""Turns text and conversations into token ids, and back.

Only a chat template may produce a special token. The `tokenizers` library is told to read every
special token's spelling as ordinary text, and is given a secret alias for each. Spellings in
messages are hidden while the template runs. The spellings that the template writes are then
replaced by their aliases.
"""

from __future__ import annotations

import bisect
import itertools
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plait import models
from plait._json_files import read_object
from plait.models._hub import COMPANION_FILES, locate_base
from plait.models._language_model import stop_tokens_in
from plait.nn._lora_files import CONFIG_FILE
from plait.text._chat_template import ChatTemplate
from plait.text._extra import require
from plait.text._packing import Sample
from plait.text._records import Message, Record, is_answer

# With fewer answers, it is quicker to render the conversation again for each.
_MANY_ANSWERS = 4
# Digits survive a template's changes of case and its escaping.
_TAG = "?7310586294{}?"
_ANY_TAG = re.compile(r"\?7310586294(\d+)\?")


def _read_json(path: Path) -> dict[str, Any]:
    return read_object(path) if path.exists() else {}


def _template_source(folder: Path, config: dict[str, Any]) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return path.read_text(encoding="utf-8")
    source = config.get("chat_template")
    if isinstance(source, list):
        return next((each["template"] for each in source if each["name"] == "default"), None)
    return source


def _common_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    if first[: len(second)] == second:
        return len(second)
    differences = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, len(first))


def _must_be_shown(message: Message) -> bool:
    """A template may shorten an earlier answer to nothing."""
    return message["role"] != "assistant" and isinstance(message.get("content"), str)


def _tagged(messages: Sequence[Message], indices: Iterable[int]) -> list[Message]:
    """Marks these messages, so that they can be found in a text however they are respelled."""
    tagged = list(messages)
    for index in indices:
        content = f"{_TAG.format(index)}{messages[index]['content']}?"
        tagged[index] = messages[index] | {"content": content}
    return tagged


class Tokenizer:
    """A model's tokenizer and chat template. Text that looks like a special token stays text.

    Args:
        model: A name on Hugging Face, or a folder with a `tokenizer.json`. For an adapter without
            that file, the base model's tokenizer is used.
        raw: Leaves the chat template out, so that messages are joined as they are.
    """

    def __init__(self, model: str | os.PathLike[str], *, raw: bool = False) -> None:
        folder = models.locate(model)
        if (folder / CONFIG_FILE).exists() and not (folder / "tokenizer.json").exists():
            model, folder = locate_base(folder)
        if not (folder / "tokenizer.json").exists():
            raise FileNotFoundError(f"'{model}' has no tokenizer.json")
        self._folder = folder
        self._load(folder / "tokenizer.json")
        config = _read_json(folder / "special_tokens_map.json")
        config |= _read_json(folder / "tokenizer_config.json")
        named = {
            name: value["content"] if isinstance(value, dict) else value
            for name, value in config.items()
            if name.endswith("_token") and isinstance(value, str | dict)
        }
        source = None if raw else _template_source(folder, config)
        self._template = ChatTemplate(source, named) if source else None
        ends = [self._library.token_to_id(named["eos_token"])] if "eos_token" in named else []
        for file in "config.json", "generation_config.json":
            ends += stop_tokens_in(_read_json(folder / file))
        self._ends = list(dict.fromkeys(end for end in ends if end is not None))

    def _load(self, path: Path) -> None:
        tokenizers, description = require("tokenizers"), _read_json(path)
        description |= {"padding": None, "truncation": None}
        try:
            library = tokenizers.Tokenizer.from_str(json.dumps(description))
        except Exception as error:  # Before version 1, the library raises nothing narrower.
            raise ValueError(f"'{path}' is not a tokenizer: {error}") from None
        special = [each for each in description.get("added_tokens", ()) if each["special"]]
        # It has no letters, whose case a template could change.
        secret = secrets.randbits(128)
        self._aliases = {each["content"]: f"[{secret}:{each['id']}]" for each in special}
        self._hidden = {each["content"]: f"[{secret};{each['id']}]" for each in special}
        self._shown = {hidden: spelling for spelling, hidden in self._hidden.items()}
        longest_first = sorted(self._aliases, key=len, reverse=True)
        self._spelling = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._any_hidden = re.compile(rf"\[{secret};\d+\]")
        self._any_alias = re.compile(rf"\[{secret}:\d+\]")
        self._last_alias = re.compile(rf"(\[{secret}:\d+\])\s*\Z")
        flags = ("single_word", "lstrip", "rstrip", "normalized")
        library.add_tokens(
            [
                tokenizers.AddedToken(self._aliases[each["content"]], **{n: each[n] for n in flags})
                for each in special
            ]
        )
        # Version 1 of the library moved this switch. transformers still needs the versions before.
        if hasattr(library, "compile"):
            library, self._options = library.compile(), {"encode_special_tokens": True}
        else:
            library.encode_special_tokens, self._options = True, {}
        self._library = library
        self._real_ids = {
            library.token_to_id(alias): library.token_to_id(spelling)
            for spelling, alias in self._aliases.items()
        }

    @property
    def has_template(self) -> bool:
        """Whether messages go through a chat template."""
        return self._template is not None

    @property
    def stop_tokens(self) -> list[int]:
        """The ids that end a text, and the one with which the template ends an answer."""
        if self._template is None:
            return list(self._ends)
        chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
        last = self._last_alias.search(self._render(chat, None, is_prompt=False))
        return list(dict.fromkeys(self._ends + (self._encode(last[1]) if last else [])))

    def encode(self, text: str) -> list[int]:
        """The ids of plain text, with any start token that the model expects."""
        return self._encode(text, adds_start=True)

    def encode_prompt(
        self, messages: Sequence[Message], tools: list[Any] | None = None
    ) -> list[int]:
        """The ids that ask the model for the assistant's next message."""
        text = self._prompt(self._hide(list(messages)), self._hide(tools))
        return self._encode(text, adds_start=not self.has_template)

    def decode(self, ids: Sequence[int]) -> str:
        """The text, without special tokens."""
        return str(self._library.decode([each for each in ids if each not in self._real_ids]))

    def samples(self, record: Record) -> list[Sample]:
        """What to train on: all of a plain text, or a conversation's answers.

        A conversation is one sample, unless the template rewrites earlier turns as it goes on. Such
        a turn gets a sample of its own, with the context that the model would have when writing it.
        """
        if not record.messages:
            ids = self._ended(self.encode(record.text))
            return [Sample(np.array(ids, np.int32), np.ones(len(ids), bool))]
        messages, tools = record.messages, record.tools
        if not self.has_template and sum(each["role"] == "assistant" for each in messages) > 1:
            raise ValueError("a conversation of several turns needs a model with a chat template")
        takes_calls = self._template is not None and self._template.takes_tool_calls
        if not takes_calls and any(each.get("tool_calls") for each in messages):
            raise ValueError("it has tool calls, which the model's chat template would leave out")
        answers = [index for index in range(1, len(messages)) if is_answer(messages[index])]
        messages, tools = self._hide(messages), self._hide(tools)
        texts: list[tuple[str, list[tuple[int, int]]]] = []
        known: dict[int, tuple[int, int]] = {}
        for index in reversed(answers):
            if index in known and len(texts) == 1:
                texts[0][1].append(known[index])
                continue
            turn, start = self._turn(messages[: index + 1], tools)
            if not texts and len(answers) >= _MANY_ANSWERS:
                known = self._spans_within(turn, messages[: index + 1], tools, answers)
            if not texts or not texts[-1][0].startswith(turn):
                texts.append((turn, []))
            texts[-1][1].append(self._span(turn, start, len(turn)))
        return [self._sample(text, spans) for text, spans in reversed(texts)]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Copies the tokenizer's files into a folder."""
        for name in COMPANION_FILES:
            if (self._folder / name).exists():
                shutil.copyfile(self._folder / name, Path(folder, name))

    def _encode(self, text: str, *, adds_start: bool = False) -> list[int]:
        return self._without_aliases(self._aliased_ids(text, adds_start))

    def _aliased_ids(self, text: str, adds_start: bool = False) -> list[int]:
        return list(self._library.encode(text, add_special_tokens=adds_start, **self._options).ids)

    def _without_aliases(self, ids: list[int]) -> list[int]:
        return [self._real_ids.get(each, each) for each in ids]

    def _ended(self, ids: list[int]) -> list[int]:
        return ids if ids[-1:] == self._ends[:1] else ids + self._ends[:1]

    def _span(self, text: str, start: int, end: int) -> tuple[int, int]:
        """What follows the end-of-turn token is never generated."""
        last = self._last_alias.search(text, start, end)
        return start, last.end(1) if last else end

    def _spans_within(
        self, text: str, messages: Sequence[Message], tools: Any, answers: list[int]
    ) -> dict[int, tuple[int, int]]:
        """The spans of the answers for which `_turn` would give a prefix of `text`, and not raise.

        It takes two renderings, where `_turn` takes as many for each answer.
        """
        if self._template is None or not (pieces := self._template.pieces(list(messages), tools)):
            return {}
        opening, prompt, *turns = map(self._aliased, [pieces.opening, pieces.prompt, *pieces.turns])
        answers = [index for index in answers if index >= pieces.shortest]
        if not answers or opening + "".join(turns) != text:
            return {}
        # The first of these answers is left to `_turn`, which checks the messages before it.
        wanted = [i for i in range(answers[0], len(messages)) if _must_be_shown(messages[i])]
        if unseen := [i for i in wanted if messages[i]["content"] not in pieces.turns[i]]:
            probe = self._template.pieces(_tagged(messages, unseen), tools)
            if not probe or not all(_TAG.format(i) in probe.turns[i] for i in unseen):
                return {}
        starts = list(itertools.accumulate(map(len, turns), initial=len(opening)))
        return {
            index: self._span(text, starts[index] + len(prompt), starts[index + 1])
            for index in answers[1:]
            if turns[index].startswith(prompt)
        }

    def _sample(self, text: str, spans: list[tuple[int, int]]) -> Sample:
        is_plain = not self.has_template
        aliased = self._aliased_ids(text, is_plain)
        aliases = list(self._any_alias.finditer(text))
        places = [place for place, each in enumerate(aliased) if each in self._real_ids]

        # A token that straddles the start of an answer belongs to the answer.
        def tokens_before(place: int) -> int:
            # No token crosses a special one, so the turns before it need not be encoded again.
            count = bisect.bisect_right(aliases, place, key=lambda alias: alias.end())
            if count > 0 and len(aliases) == len(places):
                first = places[count - 1]
                rest = self._aliased_ids(text[aliases[count - 1].start() : place])
                if rest[:1] == [aliased[first]]:
                    return first + _common_length(aliased[first : first + len(rest)], rest)
            return _common_length(aliased, self._aliased_ids(text[:place], is_plain))

        bounds = [(tokens_before(start), tokens_before(end)) for start, end in spans]
        ids = self._without_aliases(aliased)
        if is_plain:
            ids = self._ended(ids)
            bounds = [(bounds[0][0], len(ids))]
        is_target = np.zeros(len(ids), bool)
        for start, end in bounds:
            is_target[start:end] = True
        length = max(end for _, end in bounds)
        return Sample(np.array(ids[:length], np.int32), is_target[:length])

    def _prompt(self, messages: Sequence[Message], tools: Any) -> str:
        """Raises if the template leaves out a message or the tools, as most do silently."""
        text = self._render(messages, tools, is_prompt=True)
        for index in self._maybe_left_out(messages, tools, text):
            message, content = messages[index], messages[index]["content"]
            # A template may respell any message.
            if self._unhide(content) in text:
                continue
            other = [
                *messages[:index],
                message | {"content": f"?{content}?"},
                *messages[index + 1 :],
            ]
            if self._render(other, tools, is_prompt=True) == text:
                raise ValueError(
                    f"the model's chat template would leave out message {index + 1}, whose role "
                    f"is {message['role']!r}"
                )
        if tools and self._render(messages, None, is_prompt=True) == text:
            raise ValueError("it has tools, which the model's chat template would leave out")
        return text

    def _maybe_left_out(self, messages: Sequence[Message], tools: Any, prompt: str) -> list[int]:
        """Rules out most messages with one pass over the prompt, and at most one rendering."""
        place = 0
        unseen: list[int] = []
        for index, message in enumerate(messages):
            if not _must_be_shown(message):
                continue
            if not unseen:
                place = prompt.find(self._unhide(message["content"]), place)
            if place < 0:
                unseen.append(index)
        if len(unseen) < 2:
            return unseen
        try:
            probe = self._render(_tagged(messages, unseen), tools, is_prompt=True)
        except ValueError:  # The template may insist on the form of a message.
            return unseen
        seen = set(_ANY_TAG.findall(probe))
        return [index for index in unseen if str(index) not in seen]

    def _turn(self, messages: Sequence[Message], tools: Any) -> tuple[str, int]:
        """The text up to the end of the last message, and where the model starts to write it."""
        prompt = self._prompt(messages[:-1], tools)
        turn = self._render(messages, tools, is_prompt=False)
        if (start := _common_length(turn, prompt)) == len(prompt):
            return turn, start
        history = self._render(messages[:-1], tools, is_prompt=False)
        history = history[: _common_length(history, prompt)]
        # The answer's presence can change the text before it: Mistral's template then drops the
        # system message. So the answer is what follows the longest end that the two share.
        for cut in range(start, len(history)):
            end = history[cut:]
            if (place := turn.find(end, max(start - len(end) + 1, 0))) >= 0:
                turn = history + turn[place + len(end) :]
                break
        return turn, _common_length(turn, prompt)

    def _render(self, messages: Sequence[Message], tools: Any, *, is_prompt: bool) -> str:
        """The text to encode, in which the template's special tokens are aliases.

        The messages and the tools have been through `_hide`.
        """
        if self._template is None:
            system = "".join(f"{m['content']}\n\n" for m in messages if m["role"] == "system")
            return system + "".join(m["content"] for m in messages if m["role"] != "system")
        return self._aliased(self._template.render(list(messages), tools, is_prompt=is_prompt))

    def _aliased(self, rendered: str) -> str:
        return self._unhide(self._spelling.sub(lambda match: self._aliases[match[0]], rendered))

    def _unhide(self, text: str) -> str:
        return self._any_hidden.sub(lambda match: self._shown[match[0]], text)

    def _hide(self, value: Any) -> Any:
        if self._template is None:
            return value
        if isinstance(value, str):
            return self._spelling.sub(lambda match: self._hidden[match[0]], value)
        if isinstance(value, dict):
            return {self._hide(key): self._hide(each) for key, each in value.items()}
        return [self._hide(each) for each in value] if isinstance(value, list | tuple) else value
