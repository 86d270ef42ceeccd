"""Renders a model's chat template. It is code from a download, so it runs in Jinja2's sandbox."""

from __future__ import annotations

import functools
import json
import re
from typing import Any, NoReturn

from plait.text._appending import Pieces, instrumented, render_pieces
from plait.text._extra import require

# transformers' own tags, which only mark the answers.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja2's filter of this name escapes HTML, which models were not trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    """The template cannot read the date, so the same messages always give the same text."""

    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        self.takes_tool_calls = "tool_calls" in source
        jinja = require("jinja2")
        environment = require("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        source = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if 1"), source)
        self._source, self._globals = source, {"raise_exception": _refuse, **special_tokens}
        try:
            self._template = environment.from_string(source, globals=self._globals)
        except jinja.TemplateSyntaxError as error:
            raise ValueError(f"the chat template, line {error.lineno}: {error}") from None

    @functools.cached_property
    def _instrumented(self) -> Any:
        environment = self._template.environment
        tree = instrumented(environment, self._source, self._globals)
        return None if tree is None else environment.from_string(tree, globals=self._globals)

    def pieces(self, messages: list[Any], tools: list[Any] | None) -> Pieces | None:
        """The text by message, or None if later messages may change the text of earlier ones."""
        if self._instrumented is None:
            return None
        return render_pieces(self._instrumented, messages, tools)

    def render(self, messages: list[Any], tools: list[Any] | None, *, is_prompt: bool) -> str:
        """A prompt ends with the opening of the assistant's turn."""
        try:
            return str(
                self._template.render(
                    messages=messages, tools=tools, add_generation_prompt=is_prompt
                )
            )
        except Exception as error:  # A template can raise anything.
            raise ValueError(f"the chat template failed: {error}") from error
