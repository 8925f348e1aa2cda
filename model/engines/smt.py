"""The IR as z3 terms, over bit-vectors just wide enough that nothing wraps."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import z3

from model.compiler import ir
from model.engines.limits import Undecided, initial_states_of, seconds_left
from model.lang.records import Codes

Term = Any
_NO_TIMEOUT = 2**32 - 1
_CONTEXT = z3.main_ctx()
# z3's C functions: its Python operators spend ten times as long on checking their arguments.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "not": z3.Z3_mk_not,
    "and": lambda context, *args: z3.Z3_mk_and(context, len(args), (z3.Ast * len(args))(*args)),
    "or": lambda context, *args: z3.Z3_mk_or(context, len(args), (z3.Ast * len(args))(*args)),
    "ite": z3.Z3_mk_ite,
    "eq": z3.Z3_mk_eq,
    "lt": z3.Z3_mk_bvslt,
    "add": z3.Z3_mk_bvadd,
    "sub": z3.Z3_mk_bvsub,
    "mul": z3.Z3_mk_bvmul,
    "div": z3.Z3_mk_bvudiv,
    "mod": z3.Z3_mk_bvurem,
}

z3.set_param("ctrl_c", False)  # Else z3 swallows Ctrl-C, and answers "unknown".
z3.set_param("model.compact", False)  # It takes as long as finding the model.


@contextlib.contextmanager
def within(memory: int) -> Iterator[None]:
    """Limit z3 to this many bytes."""
    z3.set_param("memory_max_size", max(1, memory // 2**20))
    try:
        yield
    except z3.Z3Exception as error:
        if "memory" not in str(error):
            raise
        raise Undecided(f"z3 gave up: {error.value.decode()}") from None
    finally:
        z3.set_param("memory_max_size", 0)


def solver() -> Any:
    return z3.SolverFor("QF_FD")


def is_satisfiable(solver: Any, *assumptions: Term) -> bool:
    solver.set("timeout", int(min(1000 * seconds_left() + 1, _NO_TIMEOUT)))
    answer = solver.check(*assumptions)
    if answer == z3.unknown:
        seconds_left()
        raise Undecided(f"z3 gave up: {solver.reason_unknown()}")
    return bool(answer == z3.sat)


def apply(op: str, *terms: Term) -> Term:
    """One of the IR's operations. `and` and `or` take one term or more."""
    kind = z3.BoolRef if op in ir.BOOLEAN_OPS else z3.BitVecRef
    return kind(_OPERATIONS[op](_CONTEXT.ref(), *(term.ast for term in terms)), _CONTEXT)


def guards(transition: ir.Transition) -> tuple[ir.Expr, ir.Expr]:
    """The conditions under which a transition is enabled, and under which it is an error."""
    enabled, fault = ir.TRUE, ir.FALSE
    for check in transition.checks:
        if check.is_fault:
            fault = ir.or_(fault, ir.and_(enabled, check.stops))
        enabled = ir.and_(enabled, ir.not_(check.stops))
    return enabled, fault


class Encoding:
    """Terms about one state, `now`, and its successor, `then`. `at` moves them to other states."""

    def __init__(self, program: ir.Program) -> None:
        self.program = program
        self.now, self.then = self.state("now"), self.state("then")
        self._widths = [variable.size() for variable in self.now]
        self._known: tuple[dict[ir.Expr, Term], ...] = ({}, {})
        self._slots: dict[ir.Expr, frozenset[int]] = {}

    @cached_property
    def initial(self) -> Term:
        return z3.Or([self.is_state(s) for s in initial_states_of(self.program)])

    @cached_property
    def step(self) -> Term:
        transitions = self.program.transitions
        return z3.Or([z3.And(self.term(guards(t)[0]), self.effect(t)) for t in transitions])

    @cached_property
    def fault(self) -> Term:
        faults = [predicate.fault for predicate in self.program.invariants]
        return self.term(ir.any_of(faults + [guards(t)[1] for t in self.program.transitions]))

    def effect(self, transition: ir.Transition) -> Term:
        """`then` is what the transition makes of `now`, enabled or not."""
        results = list(self.now)
        for slot, update in transition.updates.items():
            results[slot] = _resize(self.term(update), _width(update), self._widths[slot])
        equations = (apply("eq", *pair) for pair in zip(self.then, results, strict=True))
        return apply("and", self.term(ir.TRUE), *equations)

    def state(self, name: str) -> list[Term]:
        widths = (max(1, slot.max_code.bit_length()) for slot in self.program.slots)
        return [z3.BitVec(f"{name}.{i}", width) for i, width in enumerate(widths)]

    def is_state(self, codes: Codes) -> Term:
        seconds_left()  # There may be millions of initial states.
        return z3.And([variable == code for variable, code in zip(self.now, codes, strict=True)])

    @cached_property
    def is_well_typed(self) -> Term:
        pairs = zip(self.now, self.program.slots, strict=True)
        return z3.And([z3.ULE(variable, slot.max_code) for variable, slot in pairs])

    def holds(self, predicates: Iterable[ir.Predicate]) -> Term:
        return self.term(ir.all_of(ir.and_(ir.not_(p.fault), p.value) for p in predicates))

    def at(self, term: Term, now: list[Term], then: list[Term] | None = None) -> Term:
        return z3.substitute(
            term, *zip(self.now + self.then, now + (then or self.then), strict=True)
        )

    def slots_of(self, root: ir.Expr) -> frozenset[int]:
        for node in ir.postorder(root, self._slots):
            own = frozenset([node.slot] if node.op == "var" else [])
            self._slots[node] = own.union(*(self._slots[arg] for arg in node.args))
        return self._slots[root]

    def term(self, root: ir.Expr, then: bool = False) -> Term:
        known = self._known[then]
        for node in ir.postorder(root, known):
            known[node] = self._build(node, then)
        return known[root]

    def _build(self, node: ir.Expr, then: bool) -> Term:
        if node.op == "bool":
            return z3.BoolVal(node is ir.TRUE)
        if node.op == "const":
            return z3.BitVecVal(node.low, _width(node))
        if node.op == "var":
            return z3.ZeroExt(1, (self.then if then else self.now)[node.slot])
        known, width = self._known[then], max(map(_width, (node, *node.args)))
        terms = (
            known[arg] if arg.op in ir.BOOLEAN_OPS else _resize(known[arg], _width(arg), width)
            for arg in node.args
        )
        result = apply(node.op, *terms)
        return result if node.op in ir.BOOLEAN_OPS else _resize(result, width, _width(node))


def read_state(model: Any, variables: list[Term]) -> Codes:
    context = _CONTEXT.ref()
    values = (
        z3.Z3_model_get_const_interp(context, model.model, z3.Z3_get_app_decl(context, each.ast))
        for each in variables
    )
    # A variable that the model leaves out may have any value.
    return tuple(int(z3.Z3_get_numeral_string(context, each)) if each else 0 for each in values)


def _width(node: ir.Expr) -> int:
    return max(node.high, -node.low - 1, 0).bit_length() + 1


def _resize(term: Term, old: int, new: int) -> Term:
    if new < old:
        return z3.BitVecRef(z3.Z3_mk_extract(_CONTEXT.ref(), new - 1, 0, term.ast), _CONTEXT)
    if new > old:
        return z3.BitVecRef(z3.Z3_mk_sign_ext(_CONTEXT.ref(), new - old, term.ast), _CONTEXT)
    return term
