"""The meaning of a spec: its own functions, run by CPython."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from model.declarations import Instance, Spec
from model.errors import SpecError
from model.language import Choices, Disabled
from model.loader import located
from model.narration import Narration, narrating
from model.records import Codes, decode, encode


@dataclass(frozen=True)
class Move:
    """One action taken, and the state after it. An initial state may have no action."""

    action: Instance | None
    state: Codes
    narration: Narration


def initial_moves(spec: Spec) -> list[Move]:
    blank = encode(spec.state, spec.state.kind())
    if not spec.initials:
        return [Move(None, blank, Narration())]
    found = [move for start in spec.initials for move in outcomes(spec, start, blank)]
    if not found:
        raise SpecError(f"{spec.name} has no initial state: every `require` in @initial fails")
    return found


def initial_states(spec: Spec) -> list[Codes]:
    return list(dict.fromkeys(move.state for move in initial_moves(spec)))


def outcomes(spec: Spec, action: Instance, state: Codes) -> Iterator[Move]:
    def attempt() -> Move | None:
        s, narration = decode(spec.state, state), Narration()
        token = narrating.set(narration)
        try:
            with located(action.place):
                if action.function(s, **action.arguments) is not None:
                    raise SpecError(f"{action.name} must change `s` and return nothing")
        except Disabled:
            return None
        finally:
            narrating.reset(token)
        return Move(action, encode(spec.state, s), narration)

    return (move for move in Choices(attempt) if move)


def moves(spec: Spec, state: Codes) -> Iterator[Move]:
    return (move for action in spec.actions for move in outcomes(spec, action, state))


def evaluate(spec: Spec, predicate: Instance, state: Codes) -> Any:
    with located(predicate.place):
        return predicate.function(decode(spec.state, state), **predicate.arguments)
