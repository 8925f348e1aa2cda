"""Compares z3's terms with CPython, on the states of random walks and on those of a proof."""

import collections
import itertools
from collections.abc import Collection, Iterator

import z3

from model.compiler import ir
from model.engines import smt
from model.engines.crosscheck import CrossCheck, Successors
from model.engines.induction import obligations
from model.lang import reference
from model.lang.records import Codes

WORK = 50_000  # for the walks, and again for a proof's states
MIN_STATES, MAX_STATES = 8, 48
WALK = 40  # steps, unless bmc's depth is less
MAX_STARTS = 64


class Terms:
    """All of a program's terms as one bit-vector, so that z3 evaluates them in one call."""

    def __init__(self, program: ir.Program) -> None:
        self._check, self._program = CrossCheck(program), program
        self._encoding = encoding = smt.Encoding(program)
        self._count = min(MAX_STATES, max(MIN_STATES, WORK // self._check.cost_of_state))
        self._guards = [smt.guards(each) for each in program.transitions]
        terminals = program.terminals
        self._terminal = (
            ir.any_of(p.value for p in terminals),
            ir.any_of(p.fault for p in terminals),
        )
        conditions = [*self._terminal, *itertools.chain(*self._guards)]
        conditions += [part for p, _ in self._check.predicates for part in (p.value, p.fault)]
        one, zero = z3.BitVecVal(1, 1), z3.BitVecVal(0, 1)
        terms = {each: smt.apply("ite", encoding.term(each), one, zero) for each in conditions}
        terms |= {e: encoding.term(e) for t in program.transitions for e in t.updates.values()}
        ends = itertools.accumulate((term.size() for term in terms.values()), initial=1)
        self._places = dict(
            zip(terms, itertools.starmap(slice, itertools.pairwise(ends)), strict=True)
        )
        parts = [one, *terms.values()]  # The leading bit keeps the zeros that follow it.
        while len(parts) > 1:
            parts = [
                z3.Concat(*parts[i : i + 2]) if parts[i + 1 :] else parts[i]
                for i in range(0, len(parts), 2)
            ]
        (self._all,) = parts

    def compare_walks(self, depth: int = WALK) -> None:
        """Each step is by the enabled action that has been taken least."""
        spec, random = self._program.spec, self._check.random
        starts = [
            move.state for move in itertools.islice(reference.initial_moves(spec), MAX_STARTS)
        ]
        taken, steps = collections.Counter[int](), dict[Codes, dict[int, Successors]]()
        for _ in range(MAX_STATES):
            state = random.choice(starts)
            for _ in range(min(depth, WALK) + 1):
                if state not in steps:
                    if len(steps) == MAX_STATES:
                        return
                    # Past its share of the work, a walk compares only the steps that are enabled.
                    is_whole = len(steps) * self._count % MAX_STATES < self._count
                    steps[state] = self._compare(state, is_reachable=True, is_whole=is_whole)
                moves = [(a, to) for a, each in steps[state].items() for to in sorted(each or ())]
                if not (moves := [move for move in moves if move[1] != state]):
                    break
                action, state = min(
                    moves, key=lambda m: (m[1] in steps, taken[m[0]], random.random())
                )
                taken[action] += 1

    def compare_proof(self, encoding: obligations.Encoding, claims: Collection[ir.Expr]) -> None:
        """A proof speaks of every state that has its claims, reachable or not."""
        for number, state in enumerate(self._having(encoding, claims)):
            is_whole = number * self._count % MAX_STATES < self._count
            self._compare(state, is_reachable=False, is_whole=is_whole)

    def _having(
        self, encoding: obligations.Encoding, claims: Collection[ir.Expr]
    ) -> Iterator[Codes]:
        """For each transition in turn, a state that enables it and is random in some slots."""
        solver, random, slots = smt.solver(), self._check.random, self._program.slots
        solver.add(encoding.background, *map(encoding.term, claims))
        guards = [ir.TRUE, *(enabled for enabled, _ in self._guards)]
        guards = random.sample(guards, len(guards))
        for guard in itertools.islice(itertools.cycle(guards), MAX_STATES // 2):
            chosen = random.sample(range(len(slots)), min(len(slots), 4))
            wishes = [guard, *(
                ir.eq(ir.var(i, slots[i].max_code), ir.const(random.randint(0, slots[i].max_code)))
                for i in chosen
            )]  # fmt: skip
            named = [z3.FreshBool() for _ in wishes]
            solver.add(*map(z3.Implies, named, map(encoding.term, wishes)))
            while named and not smt.is_satisfiable(solver, *named):
                named.pop()
            if named:
                yield smt.read_state(solver.model(), encoding.now)

    def _compare(self, state: Codes, is_reachable: bool, is_whole: bool) -> dict[int, Successors]:
        check, model = self._check, z3.Model()
        for variable, code in zip(self._encoding.now, state, strict=True):
            model.update_value(variable, z3.BitVecVal(code, variable.size()))
        digits = model.eval(self._all).as_binary_string()

        def value(node: ir.Expr) -> int:
            return int(digits[self._places[node]], 2)

        def truth(holds: ir.Expr, fault: ir.Expr) -> bool | None:
            return None if value(fault) else bool(value(holds))

        found = {i: truth(each.value, each.fault) for i, (each, _) in enumerate(check.predicates)}
        check.truths(state, found, is_reachable)
        check.terminal(state, truth(*self._terminal), is_reachable)
        steps: dict[int, Successors] = {i: set() for i in range(len(check.spec.actions))}
        for transition, (enabled, fault) in zip(
            self._program.transitions, self._guards, strict=True
        ):
            if value(fault):
                steps[transition.action] = None
            elif value(enabled) and (successors := steps[transition.action]) is not None:
                updates = transition.updates
                successors.add(
                    tuple(value(updates[i]) if i in updates else c for i, c in enumerate(state))
                )
        for action, each in steps.items():
            if is_whole or each != set():
                check.step(state, action, each, is_reachable)
        return steps
