"""Takes a tour's steps in CPython, on any release's model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from model import reference
from model.declarations import Spec
from model.narration import Call, Narration
from model.records import decode
from model.tours.saved import parse_step


@dataclass(frozen=True)
class Stop:
    state: Any  # a State, not its codes: converting would take longer than the action
    narration: Narration


def follow(
    spec: Spec, steps: Sequence[str], calls: Sequence[list[Call]] | None = None
) -> Iterator[Stop]:
    """It ends early at a step that this model cannot take, or not with these calls of the rig."""
    actions = {action.label: action for action in spec.actions}
    state = None
    for position, (label, outcome) in enumerate(map(parse_step, steps)):
        if state is None:
            starts = reference.initial_moves(spec)
            options = [Stop(decode(spec.state, move.state), move.narration) for move in starts]
        elif label in actions:
            options = [Stop(*each) for each in reference.successors(actions[label], state)]
        else:
            return
        candidates = options[outcome : outcome + 1]
        if calls is not None:
            candidates = [o for o in candidates + options if o.narration.calls == calls[position]]
        if not candidates:
            return
        yield candidates[0]
        state = candidates[0].state
