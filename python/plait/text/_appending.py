"""Finds, in one rendering, what a chat template writes for every prefix of a conversation.

Most templates write an opening, then each message in a loop, then the generation prompt. Such a
template is run with the later messages out of its reach. If it never tries to reach them, it would
have written the same text had the conversation stopped earlier.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from plait.text._extra import require

_IS_PROMPT = "add_generation_prompt"
# The attributes of `loop` that do not depend on later items.
_BACKWARD_LOOKING = frozenset({"index", "index0", "first", "previtem"})


class _LooksAhead(BaseException):
    """Not an `Exception`, because some of Jinja2's tests and filters swallow those."""


def _look_ahead(*_: object) -> NoReturn:
    raise _LooksAhead


@dataclass
class Pieces:
    """For `k >= shortest`, the text of `k` messages is `opening` and the first `k` of `turns`.

    The template's closing part follows, which is `prompt` if a generation prompt is asked for.
    """

    opening: str = ""
    turns: list[str] = field(default_factory=list)
    prompt: str = ""
    shortest: int = 0


class _Rendering:
    def __init__(self, messages: list[Any]) -> None:
        self.messages = messages
        self.pieces = Pieces()
        # What the template has written since the last piece ended.
        self.chunks: list[str] = []
        self.has_finished_loop = False

    def take_text(self) -> str:
        text = "".join(self.chunks)
        self.chunks.clear()
        return text

    def need(self, count: int) -> None:
        """Notes that the template relies on there being this many messages."""
        if count > len(self.messages):
            _look_ahead()
        if count > len(self.pieces.turns):
            self.pieces.shortest = max(self.pieces.shortest, count)

    def loop_from(self, first: int) -> Iterator[Any]:
        self.pieces.opening, self.pieces.turns = self.take_text(), [""] * first
        for message in self.messages[first:]:
            self.pieces.turns.append("")
            yield message
            self.pieces.turns[-1] = self.take_text()
        self.has_finished_loop = True


class _Messages:
    """Stands for `messages[first:]`. It can only be indexed from the front, or lose its front."""

    def __init__(self, rendering: _Rendering, first: int) -> None:
        self._rendering, self._first = rendering, first

    def __getitem__(self, key: Any) -> Any:
        is_rest = isinstance(key, slice) and key.stop is None and key.step is None
        offset = key.start if is_rest else key
        if type(offset) is not int or offset < 0:
            _look_ahead()
        index = self._first + offset
        self._rendering.need(index if is_rest else index + 1)
        return _Messages(self._rendering, index) if is_rest else self._rendering.messages[index]

    __len__ = __iter__ = __repr__ = __eq__ = __getattr__ = _look_ahead


def _main_loop(messages: object) -> Iterator[Any]:
    if not isinstance(messages, _Messages):
        _look_ahead()
    return messages._rendering.loop_from(messages._first)


def instrumented(environment: Any, source: str, constants: Collection[str]) -> Any:
    """The template's syntax tree for `render_pieces`, or None if it lacks the three parts."""
    nodes, tree = require("jinja2.nodes"), environment.parse(source)
    loops = [place for place, node in enumerate(tree.body) if isinstance(node, nodes.For)]
    if not loops:
        return None
    loop, closing = tree.body[loops[-1]], tree.body[loops[-1] + 1 :]
    assigned = {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}
    assigned |= {macro.name for macro in tree.find_all(nodes.Macro)}
    # The closing part must not depend on the messages, or on anything that the loop changed.
    read = {name.name for name in nodes.Template(closing).find_all(nodes.Name)}
    if loop.test or loop.else_ or loop.recursive or not read <= {_IS_PROMPT, *constants} - assigned:
        return None
    # No template can spell these names.
    environment.filters |= {"look ahead": _look_ahead, "main loop": _main_loop}

    def through(name: str, node: Any) -> Any:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)

    def guard_name(node: Any) -> Any:
        is_ahead = node.ctx == "load" and node.name in ("loop", "self", _IS_PROMPT)
        return through("look ahead", node) if is_ahead else node

    def guard_attribute(node: Any) -> Any:
        is_of_loop = isinstance(node.node, nodes.Name) and node.node.name == "loop"
        return node if is_of_loop and node.attr in _BACKWARD_LOOKING else guard.generic_visit(node)

    guard = require("jinja2.visitor").NodeTransformer()
    guard.visit_Name, guard.visit_Getattr = guard_name, guard_attribute
    for node in tree.body[: loops[-1] + 1]:
        guard.visit(node)
    loop.iter = through("main loop", loop.iter)
    return tree.set_environment(environment)


def render_pieces(template: Any, messages: list[Any], tools: list[Any] | None) -> Pieces | None:
    """None if the template looks ahead or fails. An ordinary rendering reports a failure."""
    rendering = _Rendering(messages)
    variables = {"messages": _Messages(rendering, 0), "tools": tools, _IS_PROMPT: True}
    try:
        for chunk in template.generate(variables):
            rendering.chunks.append(chunk)
    except (_LooksAhead, Exception):
        return None
    rendering.pieces.prompt = rendering.take_text()
    return rendering.pieces if rendering.has_finished_loop else None
