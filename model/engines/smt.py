"""The IR as z3 terms, over bit-vectors just wide enough that nothing wraps."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import z3

from model import ir, reference
from model.records import Codes

Term = Any
_OPERATIONS: dict[str, Callable[..., Term]] = {
    "not": z3.Not,
    "and": z3.And,
    "or": z3.Or,
    "ite": z3.If,
    "eq": operator.eq,
    "lt": operator.lt,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": z3.UDiv,
    "mod": z3.URem,
}

z3.set_param("ctrl_c", False)  # Else z3 swallows Ctrl-C, and answers "unknown".


class Undecided(Exception):
    """z3 could not answer, which must never pass for "no counterexample"."""


def solver() -> Any:
    return z3.SolverFor("QF_FD")


def is_satisfiable(solver: Any, *assumptions: Term) -> bool:
    answer = solver.check(*assumptions)
    if answer == z3.unknown:
        raise Undecided(f"z3 gave up: {solver.reason_unknown()}")
    return bool(answer == z3.sat)


class Encoding:
    """Terms about one state, `now`, and its successor, `then`. `at` moves them to other states."""

    def __init__(self, program: ir.Program) -> None:
        self.program = program
        self.now, self.then = self.state("now"), self.state("then")
        self._known: dict[ir.Expr, Term] = {}
        steps, faults = [], [predicate.fault for predicate in program.invariants]
        for transition in program.transitions:
            enabled = ir.TRUE
            for check in transition.checks:
                if check.is_fault:
                    faults.append(ir.and_(enabled, check.stops))
                enabled = ir.and_(enabled, ir.not_(check.stops))
            results = (
                new == _resize(self.term(transition.updates[slot]), new.size())
                if slot in transition.updates
                else new == old
                for slot, (old, new) in enumerate(zip(self.now, self.then, strict=True))
            )
            steps.append(z3.And(self.term(enabled), *results))
        self.step = z3.Or(steps)
        self.fault = self.term(ir.any_of(faults))
        self.initial = z3.Or([self.is_state(s) for s in reference.initial_states(program.spec)])

    def state(self, name: str) -> list[Term]:
        widths = (max(1, slot.max_code.bit_length()) for slot in self.program.slots)
        return [z3.BitVec(f"{name}.{i}", width) for i, width in enumerate(widths)]

    def is_state(self, codes: Codes) -> Term:
        return z3.And([variable == code for variable, code in zip(self.now, codes, strict=True)])

    def is_well_typed(self) -> Term:
        pairs = zip(self.now, self.program.slots, strict=True)
        return z3.And([z3.ULE(variable, slot.max_code) for variable, slot in pairs])

    def holds(self, predicates: Iterable[ir.Predicate]) -> Term:
        return self.term(ir.all_of(ir.and_(ir.not_(p.fault), p.value) for p in predicates))

    def at(self, term: Term, now: list[Term], then: list[Term] | None = None) -> Term:
        return z3.substitute(
            term, *zip(self.now + self.then, now + (then or self.then), strict=True)
        )

    def term(self, root: ir.Expr) -> Term:
        for node in ir.postorder(root, self._known):
            self._known[node] = self._build(node)
        return self._known[root]

    def _build(self, node: ir.Expr) -> Term:
        if node.op == "bool":
            return z3.BoolVal(node is ir.TRUE)
        if node.op == "const":
            return z3.BitVecVal(node.low, _width(node))
        if node.op == "var":
            return z3.ZeroExt(1, self.now[node.slot])
        width = max(map(_width, (node, *node.args)))
        terms = [self._known[arg] for arg in node.args]
        result = _OPERATIONS[node.op](*(t if z3.is_bool(t) else _resize(t, width) for t in terms))
        return result if node.op in ir.BOOLEAN_OPS else _resize(result, _width(node))


def read_state(model: Any, variables: list[Term]) -> Codes:
    return tuple(model.eval(variable, model_completion=True).as_long() for variable in variables)


def _width(node: ir.Expr) -> int:
    return max(node.high, -node.low - 1, 0).bit_length() + 1


def _resize(term: Term, width: int) -> Term:
    extra = width - term.size()
    if extra < 0:
        return z3.Extract(width - 1, 0, term)
    return z3.SignExt(extra, term) if extra else term
