"""Puts a counterexample to induction into words. CPython takes the step again."""

import enum
from collections.abc import Iterator

import z3

from model.compiler import ir
from model.engines import smt
from model.engines.induction import obligations
from model.engines.induction.causes import Circuit, Effect, given, slots_in
from model.engines.induction.inference import Failure
from model.lang import reference
from model.lang.errors import SpecError
from model.lang.outcome import FailedStep
from model.lang.records import ArrayShape, Codes, RecordShape, Shape
from model.traces.replay import Disagreement


def explain_break(encoding: obligations.Encoding, claim: ir.Expr, failure: Failure) -> FailedStep:
    program, state = encoding.program, failure.state
    for transition in program.transitions:
        enabled, fault = smt.guards(transition)
        after, enabling = Effect(transition, enabled, fault).after(state)
        holds, cause = Circuit([claim]).evaluate(after)[0]
        if holds or not _is_true(enabled, state):
            continue
        action, result = program.spec.actions[transition.action], tuple(code for code, _ in after)
        breaks = z3.And(encoding.term(enabled), z3.Not(encoding.term(claim, then=True)))
        before = _needed(encoding, state, cause | enabling, encoding.effect(transition), breaks)
        changed = [s for s in sorted(encoding.slots_of(claim)) if state[s] != result[s]]
        try:
            moves = [
                m for m in reference.outcomes(program.spec, action, state) if m.state == result
            ]
            sentences = (
                [f"{r.actor} {r.text}" for r in moves[0].narration.sentences] if moves else None
            )
        except SpecError:  # In another of the action's choices, or in what it says of an odd state.
            sentences = []
        if sentences is not None:
            fields = _fields(program, state, before), _fields(program, result, changed)
            return FailedStep(action.label, sentences, *fields, failure.is_reachable)
    raise Disagreement(program.spec, "the counterexample to induction")


def explain_fault(encoding: obligations.Encoding, failure: Failure) -> FailedStep:
    program, spec, state = encoding.program, encoding.program.spec, failure.state
    for transition in obligations.transitions(program):
        enabled, fault = smt.guards(transition)
        if not _is_true(fault, state):
            continue
        cause = Effect(transition, enabled, fault).cause_of_fault(state)
        slots = _needed(encoding, state, cause, z3.BoolVal(True), encoding.term(fault))
        is_action = transition.action >= 0
        for each in [spec.actions[transition.action]] if is_action else spec.invariants:
            try:
                if is_action:
                    list(reference.outcomes(spec, each, state))
                else:
                    reference.evaluate(spec, each, state)
            except SpecError as error:
                before = _fields(program, state, slots)
                return FailedStep(each.label, [str(error)], before, [], failure.is_reachable)
    raise Disagreement(spec, "the error that z3 found")


def _is_true(condition: ir.Expr, state: Codes) -> bool:
    return bool(Circuit([condition]).evaluate(given(state))[0][0])


def _needed(
    encoding: obligations.Encoding, state: Codes, cause: int, step: smt.Term, outcome: smt.Term
) -> list[int]:
    """Slots whose values make the outcome certain, with none to spare."""
    solver = smt.solver()
    solver.add(encoding.background, step, z3.Not(outcome))
    kept = {slot: z3.FreshBool() for slot in slots_in(cause)}
    solver.add([z3.Implies(name, encoding.now[s] == state[s]) for s, name in kept.items()])
    for slot in list(kept):
        if not smt.is_satisfiable(solver, *(name for s, name in kept.items() if s != slot)):
            del kept[slot]
    return list(kept)


def _fields(program: ir.Program, state: Codes, slots: list[int]) -> list[str]:
    paths = list(_paths(program.spec.state, "s"))
    values = {slot: program.slots[slot].decode(state[slot]) for slot in slots}
    return [f"{paths[s]} = {v.name if isinstance(v, enum.Enum) else v}" for s, v in values.items()]


def _paths(shape: Shape, path: str) -> Iterator[str]:
    if isinstance(shape, RecordShape):
        for name, field in shape.fields.items():
            yield from _paths(field, f"{path}.{name}")
    elif isinstance(shape, ArrayShape):
        for index in range(shape.length):
            yield from _paths(shape.item, f"{path}[{index}]")
    else:
        yield path
