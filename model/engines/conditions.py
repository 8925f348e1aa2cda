"""Conditions on a state that no spec declares, built from a program's IR."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from model.compiler import ir
from model.lang import reference
from model.lang.declarations import Instance

_BUILDERS: dict[str, Callable[..., ir.Expr]] = {
    "not": ir.not_,
    "and": ir.and_,
    "or": ir.or_,
    "eq": ir.eq,
    "lt": ir.lt,
    "ite": ir.ite,
    "add": ir.add,
    "sub": ir.sub,
    "mul": ir.mul,
    "div": lambda a, b: ir.divide(a, b.low)[0],
    "mod": lambda a, b: ir.divide(a, b.low)[1],
}


def inside(program: ir.Program, windows: Collection[str | None]) -> ir.Expr:
    """Where one of these witnesses holds."""
    return ir.any_of(each.value for each in program.witnesses if each.source.name in windows)


def enabled(transition: ir.Transition) -> ir.Expr:
    return ir.all_of(ir.not_(check.stops) for check in transition.checks)


def stuck(program: ir.Program) -> ir.Expr:
    """Where there is a deadlock."""
    terminal = ir.any_of(each.value for each in program.terminals)
    return ir.not_(ir.or_(terminal, ir.any_of(map(enabled, program.transitions))))


def with_deadlock_as_invariant(program: ir.Program) -> ir.Program:
    """For the engines that check only invariants."""
    spec = copy.copy(program.spec)

    def NoDeadlock(s: Any) -> bool:
        return any(each.function(s, **each.arguments) for each in spec.terminals) or any(
            any(reference.successors(action, s)) for action in spec.actions
        )

    source = Instance(NoDeadlock)
    spec.invariants = [*spec.invariants, source]
    fault = ir.any_of(each.fault for each in program.terminals)
    predicate = ir.Predicate(source, ir.not_(stuck(program)), fault)
    return replace(program, spec=spec, invariants=[*program.invariants, predicate])


def unmatched_steps(
    program: ir.Program, other: ir.Program, unless_into: ir.Expr = ir.FALSE
) -> dict[str, ir.Expr]:
    """For each action that differs, where it takes a step that it cannot take in `other`.

    The programs must have the same slots. A step that ends where `unless_into` holds is left out.
    """
    theirs = _by_label(other)
    found: dict[str, ir.Expr] = {}
    for label, transitions in _by_label(program).items():
        others = theirs.get(label, [])
        shared = set(map(_key, others))
        for each in (t for t in transitions if _key(t) not in shared):
            is_matched = ir.any_of(
                ir.and_(enabled(alike), _same_effect(program, each, alike))
                for alike in [t for t in others if t.updates == each.updates] or others
            )
            is_excused = ir.or_(is_matched, _after(each.updates, unless_into))
            is_unmatched = ir.and_(enabled(each), ir.not_(is_excused))
            found[label] = ir.or_(found.get(label, ir.FALSE), is_unmatched)
    return found


def _by_label(program: ir.Program) -> dict[str, list[ir.Transition]]:
    labels = [action.label for action in program.spec.actions]
    found: dict[str, list[ir.Transition]] = {}
    for each in program.transitions:
        found.setdefault(labels[each.action], []).append(each)
    return found


def _key(transition: ir.Transition) -> object:
    return transition.checks, tuple(transition.updates.items())


def _same_effect(program: ir.Program, first: ir.Transition, second: ir.Transition) -> ir.Expr:
    def results(slot: int) -> Iterable[ir.Expr]:
        before = ir.var(slot, program.slots[slot].max_code)
        return (each.updates.get(slot, before) for each in (first, second))

    return ir.all_of(ir.eq(*results(slot)) for slot in first.updates | second.updates)


def _after(updates: Mapping[int, ir.Expr], condition: ir.Expr) -> ir.Expr:
    """Where the condition holds once the updates are made."""
    known: dict[ir.Expr, ir.Expr] = {}
    for node in ir.postorder(condition, known):
        args = tuple(known[arg] for arg in node.args)
        known[node] = (
            updates.get(node.slot, node) if args == node.args else _BUILDERS[node.op](*args)
        )
    return known[condition]
