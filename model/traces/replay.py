"""Replays an engine's counterexample in CPython, which must confirm it before it is shown."""

import functools
from typing import NoReturn

from model.lang import reference
from model.lang.declarations import Fairness, Instance, Spec, names
from model.lang.errors import SpecError
from model.lang.outcome import NO_DEADLOCK, Behaviour
from model.lang.records import Codes, decode
from model.lang.reference import Move
from model.traces.itf import Step, itf_value


class Disagreement(SpecError):
    def __init__(self, spec: Spec, what: str, place: str | None = None) -> None:
        super().__init__(
            f"CPython does not confirm {what} in {spec.name}. Either the spec depends on something "
            "other than its state and parameters, or this is a bug in kvspec",
            place,
        )


def confirm(spec: Spec, prop: str, behaviour: Behaviour) -> list[Step]:
    """The steps of a counterexample. Raises Disagreement unless CPython finds it one too."""
    moves = moves_of(spec, behaviour)
    steps, broken, reached = [], set[str](), set[str]()
    for move in moves:
        values = reference.evaluate_all(spec, spec.invariants + spec.witnesses, move.state)
        false = names([each for each in spec.invariants if not values[each]])
        true = names([each for each in spec.witnesses if values[each]])
        steps.append(
            Step(
                action=move.action.label if move.action else None,
                sentences=move.narration.sentences,
                calls=move.narration.calls,
                seconds=move.narration.seconds,
                breaks=[name for name in false if name not in broken],
                reaches=[name for name in true if name not in reached],
                state=vars(itf_value(decode(spec.state, move.state))),
            )
        )
        broken.update(false)
        reached.update(true)
    if behaviour.loop is not None:
        instances = (each for each in spec.liveness if each.name == prop)
        confirmed = any(_starves(spec, each, moves, behaviour.loop) for each in instances)
    else:
        confirmed = _is_stuck(spec, moves[-1].state) if prop == NO_DEADLOCK else prop in broken
    if not confirmed:
        raise Disagreement(spec, f"the counterexample to {prop}")
    return steps


def raise_fault(spec: Spec, behaviour: Behaviour) -> NoReturn:
    """Raise the error that an engine met in the last state, with CPython's message and line."""
    labels = [move.action.label for move in moves_of(spec, behaviour)[1:] if move.action]
    state = behaviour.states[-1]
    for each in spec.actions + spec.invariants + spec.liveness + spec.witnesses + spec.terminals:
        try:
            if each in spec.actions:
                list(reference.outcomes(spec, each, state))
            else:
                reference.evaluate(spec, each, state)
        except SpecError as error:
            earlier = ", ".join(["..."] * (len(labels) > 20) + labels[-20:])
            when = f"after {earlier}" if labels else "at the start"
            raise SpecError(f"{error.problem} (in {each.label}, {when})", error.place) from None
    raise Disagreement(spec, "an error")


def moves_of(spec: Spec, behaviour: Behaviour) -> list[Move]:
    """The action that leads to each state of a behaviour."""
    moves: list[Move] = []
    for position, state in enumerate(behaviour.states):
        if position == 0:
            move = next((m for m in reference.initial_moves(spec) if m.state == state), None)
        else:
            move = _move(spec, moves[-1].state, behaviour.actions.get(position), state)
        if move is None:
            raise Disagreement(spec, f"step {position} of a trace")
        moves.append(move)
    return moves


@functools.lru_cache(maxsize=256)  # The counterexamples of one check have most steps in common.
def _move(spec: Spec, before: Codes, action: int | None, after: Codes) -> Move | None:
    actions = spec.actions if action is None else [spec.actions[action]]
    options = (move for each in actions for move in reference.outcomes(spec, each, before))
    return next((move for move in options if move.state == after), None)


def _is_stuck(spec: Spec, state: Codes) -> bool:
    is_terminal = any(reference.evaluate(spec, each, state) for each in spec.terminals)
    return not is_terminal and not any(reference.moves(spec, state))


def waiting(spec: Spec, liveness: Instance, moves: list[Move]) -> list[bool]:
    """After each move, whether a trigger is still without its goal."""
    found: list[bool] = []
    for move in moves:
        trigger, goal = reference.evaluate(spec, liveness, move.state)
        found.append(not goal and (trigger or any(found[-1:])))
    return found


def _starves(spec: Spec, liveness: Instance, moves: list[Move], loop: int) -> bool:
    """Whether the loop closes, is fair, and leaves the trigger without its goal."""
    if moves[loop].state != moves[-1].state or not all(waiting(spec, liveness, moves)[loop:]):
        return False
    taken = {move.action for move in moves[loop + 1 :]}
    for action in spec.actions:
        if (fairness := liveness.counts_on(action)) and action not in taken:
            enabled = [
                any(
                    after.state != move.state
                    for after in reference.outcomes(spec, action, move.state)
                )
                for move in moves[loop:]
            ]
            if all(enabled) if fairness is Fairness.WEAK else any(enabled):
                return False
    return True
