"""Replays a tour's steps in CPython, on any release's model."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from model.engines.limits import listable_initial_states
from model.lang import reference
from model.lang.declarations import Instance, Spec
from model.lang.narration import Call, Narration
from model.lang.records import decode
from model.tours.saved import parse_step


@dataclass(frozen=True)
class StepResult:
    """The state after a step, and what its action said and called."""

    state: Any  # a State, not its codes: converting would take longer than the action
    narration: Narration


def follow(
    spec: Spec, steps: Sequence[str], calls: Sequence[list[Call]] | None = None
) -> Iterator[StepResult]:
    """Take the steps in turn, until one is disabled or makes other calls than those given."""
    result = None
    for position, step in enumerate(steps):
        if not (result := take(spec, result, step, None if calls is None else calls[position])):
            return
        yield result


def take(
    spec: Spec, before: StepResult | None, step: str, calls: list[Call] | None = None
) -> StepResult | None:
    """Take one step, or return None. With `calls`, take the outcome that makes those calls."""
    label, outcome = parse_step(step)
    if before is None:
        options = _starts(spec)
    elif action := _actions(spec).get(label):
        options = [StepResult(*each) for each in reference.successors(action, before.state)]
    else:
        return None
    candidates = options[outcome : outcome + 1]
    if calls is not None:
        candidates = [each for each in candidates + options if each.narration.calls == calls]
    return candidates[0] if candidates else None


@functools.lru_cache(maxsize=16)
def _starts(spec: Spec) -> list[StepResult]:
    listable_initial_states(spec)
    moves = reference.initial_moves(spec)
    return [StepResult(decode(spec.state, move.state), move.narration) for move in moves]


@functools.lru_cache(maxsize=16)
def _actions(spec: Spec) -> dict[str, Instance]:
    return {action.label: action for action in spec.actions}
