"""Writes the IR as bytes, and reads it back into the interned expressions of this process."""

import pickle
from collections.abc import Iterable

from model.compiler import ir
from model.lang.declarations import Instance, Spec
from model.lang.records import slots

_Row = tuple[str, tuple[int, ...], int, int, int]  # an Expr, with the numbers of its arguments


class _Table:
    """Numbers expressions, arguments first, so that reading them needs no recursion."""

    def __init__(self) -> None:
        self.numbers: dict[ir.Expr, int] = {ir.FALSE: 0, ir.TRUE: 1}
        self.rows: list[_Row] = []

    def number(self, root: ir.Expr) -> int:
        numbers = self.numbers
        for node in () if root in numbers else ir.postorder(root, numbers):
            arguments = tuple(map(numbers.__getitem__, node.args))
            self.rows.append((node.op, arguments, node.low, node.high, node.slot))
            numbers[node] = len(numbers)
        return numbers[root]


def describe(expressions: Iterable[ir.Expr]) -> str:
    """A text that is the same for the same expressions, in any process."""
    table = _Table()
    return repr((list(map(table.number, expressions)), table.rows))


def dumps(program: ir.Program) -> bytes:
    table = _Table()
    number = table.number
    transitions = [
        (
            each.action,
            [(number(stops), is_fault) for stops, is_fault in each.checks],
            {slot: number(value) for slot, value in each.updates.items()},
            {goal: number(where) for goal, where in each.marks.items()},
        )
        for each in program.transitions
    ]
    triggers, goals = ([pair[side] for pair in program.liveness] for side in (0, 1))
    sections = program.invariants, program.lemmas, program.witnesses, program.terminals
    predicates = [
        [(number(each.value), number(each.fault)) for each in section]
        for section in (*sections, triggers, goals)
    ]
    rest = program.goals, program.open_arms, program.narration
    return pickle.dumps((table.rows, transitions, predicates, rest))


def loads(data: bytes, spec: Spec) -> ir.Program:
    """`spec` must be a load of the same source, with the same settings."""
    rows, transitions, numbered, (goals, open_arms, narration) = pickle.loads(data)
    nodes = [ir.FALSE, ir.TRUE]
    node, add = nodes.__getitem__, nodes.append
    for op, arguments, low, high, slot in rows:
        add(ir.interned(op, tuple(map(node, arguments)), low, high, slot))

    def predicates(instances: list[Instance], pairs: list[tuple[int, int]]) -> list[ir.Predicate]:
        sourced = zip(instances, pairs, strict=True) if pairs else ()  # Lemmas may be left out.
        return [
            ir.Predicate(source, node(value), node(fault)) for source, (value, fault) in sourced
        ]

    sections = spec.invariants, spec.lemmas, spec.witnesses, spec.terminals, *[spec.liveness] * 2
    invariants, lemmas, witnesses, terminals, *sides = map(predicates, sections, numbered)
    return ir.Program(
        spec,
        slots(spec.state),
        [
            ir.Transition(
                action,
                tuple(ir.Check(node(stops), is_fault) for stops, is_fault in checks),
                {slot: node(value) for slot, value in updates.items()},
                {goal: node(where) for goal, where in marks.items()},
            )
            for action, checks, updates, marks in transitions
        ],
        invariants,
        lemmas,
        witnesses,
        terminals,
        list(zip(*sides, strict=True)),
        goals,
        open_arms,
        narration,
    )
