"""Captures both modes of a module, with as many free lengths as it allows."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from plait._problems import Problems, Refusal
from plait._torch.capture.export import Export, FollowsValues, Target
from plait._torch.capture.reading import Reader, settled_shapes
from plait._torch.capture.state import State
from plait._torch.inputs import Plan
from plait._torch.mode import Mode

# Each subset of this many lengths costs one more export.
_MOST_LENGTHS_AT_ONE = 2


@dataclass
class Capture:
    """One attempt. `modes` is indexed by whether the mode is training."""

    plan: Plan
    modes: dict[bool, Mode] = field(default_factory=dict)


def best_capture(target: Target, plans: Iterable[Plan], state: State) -> Capture:
    """The first capture in which both modes work, or else the module's own, or else the last."""
    training = target.module.training
    attempts = []
    for plan in plans:
        attempts.append(capture := _capture(target, plan, state))
        own = capture.modes[training]
        if own.is_hopeless or all(x.is_hopeless or not x.problems for x in capture.modes.values()):
            if own.problems or not capture.modes[not training].problems:
                return capture
            break
    return next((each for each in attempts if not each.modes[training].problems), attempts[-1])


def _capture(target: Target, plan: Plan, state: State) -> Capture:
    capture = Capture(plan)
    own = target.module.training
    for training in own, not own:
        capture.modes[training] = mode = Mode()
        try:
            export = Export(target, plan, training)
            if training == own:
                capture.plan = _settled(plan, export, mode.problems)
            if not training:
                _drop_idle_branches(export, target, plan)
            reader = Reader(export, capture.plan, state)
            mode.take(reader.program(), reader.lengths, reader.problems, capture.plan)
        except Refusal as refusal:
            mode.problems.add(str(refusal))
            mode.is_hopeless = isinstance(refusal, FollowsValues)
            mode.cause = refusal.__cause__
        for name, length in (
            mode.lengths.fixed().items() if training == own and not plan.is_guess else ()
        ):
            mode.problems.add(
                f"{name} cannot be free, since the model fixes that length at {length}"
            )
        # A batch norm cannot train on one sample, but a graph must at least evaluate its example.
        if plan.is_guess and not training and not mode.lengths.hold_at(plan.given):
            mode.problems.add("it treats the example's length of 1 unlike other lengths")
        if (
            mode.problems
            and not mode.is_hopeless
            and training == own
            and plan.is_guess
            and plan.given
        ):
            break
    return capture


def _settled(plan: Plan, export: Export, problems: Problems) -> Plan:
    shapes = settled_shapes(export)
    for name, length in plan.fixed_by(shapes).items():
        if not plan.is_guess or length != plan.given[name]:
            problems.add(f"{name} cannot be free, since the model fixes that length at {length}")
    return plan.merged(shapes) if plan.is_guess else plan


def _drop_idle_branches(export: Export, target: Target, plan: Plan) -> None:
    """Forgets the branches on a length of 1 whose two sides make the same calls.

    transformers asks whether `length > 1` in every attention layer, mostly to no effect.
    """
    branches = export.watcher.branches
    flips: dict[Any, dict[Any, bool]] = {}
    for claim, (truth, _) in branches.items():
        if len(claim.free_symbols) == 1 and claim.is_Relational:
            (symbol,) = claim.free_symbols
            if [bool(claim.subs(symbol, n)) == truth for n in (1, 2, 3)] == [False, True, True]:
                flips.setdefault(symbol, {})[claim] = not truth
    if not flips or len(flips) > _MOST_LENGTHS_AT_ONE:
        return
    choices = (itertools.combinations(flips.values(), n + 1) for n in range(len(flips)))
    with contextlib.suppress(Refusal):
        for choice in itertools.chain(*choices):
            forced = {claim: truth for each in choice for claim, truth in each.items()}
            if not export.does_as(Export(target, plan, False, forced)):
                return
        for claim in itertools.chain(*flips.values()):
            del branches[claim]
