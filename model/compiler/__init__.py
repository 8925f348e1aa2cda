"""Reads a spec's Python source into the IR, by partial evaluation.

Whatever does not depend on the state is computed now: parameters, loops, calls of helpers. A branch
on the state runs both ways, and the two results are merged.
"""

import functools
import itertools
from collections.abc import Callable

from model.compiler import ir
from model.compiler.effects import Effects, Harm
from model.compiler.expressions import Shared
from model.compiler.marks import Marks
from model.compiler.statements import Interpreter
from model.compiler.syntax import place_of
from model.compiler.values import Ref, is_bool, usable
from model.compiler.world import Unreachable
from model.lang.declarations import Instance, Spec
from model.lang.errors import SpecError
from model.lang.language import Choices
from model.lang.records import slots
from model.tours.goals import Arm, Goal, Kind

MAX_CHOICES = 10_000  # for one action; a `choose` in a loop soon has more than could be compiled


def compile_spec(spec: Spec, with_goals: bool = False, with_lemmas: bool = True) -> ir.Program:
    """Translate a loaded spec to the IR, with the tours' goals and the lemmas if asked."""
    return _with_large_frame(lambda: _compile(spec, with_goals, with_lemmas))


def _with_large_frame(work: Callable[[], ir.Program]) -> ir.Program:
    """Call `work` under a frame of 1 MiB, whose unused half its callees' frames fill.

    Otherwise deep recursion has CPython map and unmap blocks of 16 KiB all the time.
    """
    return work()


_with_large_frame.__code__ = _with_large_frame.__code__.replace(co_stacksize=2**16)


def _compile(spec: Spec, with_goals: bool, with_lemmas: bool) -> ir.Program:
    compiler = _Compiler(spec, with_goals)

    def predicates(instances: list[Instance]) -> list[ir.Predicate]:
        return [compiler.predicates(instance, 1)[0] for instance in instances]

    pairs = [compiler.predicates(instance, 2) for instance in spec.liveness]
    program = ir.Program(
        spec,
        compiler.slots,
        transitions=[
            each for index in range(len(spec.actions)) for each in compiler.transitions(index)
        ],
        invariants=predicates(spec.invariants),
        lemmas=predicates(spec.lemmas if with_lemmas else []),
        witnesses=predicates(spec.witnesses),
        terminals=predicates(spec.terminals),
        liveness=[(trigger, goal) for trigger, goal in pairs],
        goals=list(compiler.goals),
        open_arms=frozenset(compiler.open_arms),
        narration=compiler.narration(),
    )
    _refuse_memory(spec.initials, compiler.shared)
    return program


def _refuse_memory(initials: list[Instance], shared: Shared) -> None:
    """CPython runs an @initial once for each way of choosing, and again for each trace."""
    effects = Effects(Harm.REMEMBERS)
    for each in initials:
        if found := effects.of_values([each.function, *each.arguments.values()]):
            problem = f"{each.name} may give other states each time: it {found.what}"
            raise SpecError(problem, found.place or each.place)
    read = {id(value) for each in shared.functions.values() for value in each.outer.values()}
    for value, node in effects.changed:
        if id(value) in read:
            problem = "an @initial changes this, and other functions read it; put it in the State"
            raise SpecError(problem, place_of(node))


class _Compiler:
    def __init__(self, spec: Spec, with_goals: bool) -> None:
        self.spec, self.with_goals = spec, with_goals
        self.goals: dict[Goal, int] = {}
        self.open_arms: set[Arm] = set()
        self.slots = slots(spec.state)
        self.shared = Shared()
        self.variables = {i: ir.var(i, slot.max_code) for i, slot in enumerate(self.slots)}
        self.state = Ref(spec.state, ((ir.TRUE, 0),))

    def narration(self) -> frozenset[str]:
        return frozenset(
            f"{place.rpartition(':')[0]}:{line}"
            for call in self.shared.narration
            if (place := place_of(call))
            for line in range(call.lineno, (call.end_lineno or call.lineno) + 1)
        )

    def _start(self, is_action: bool) -> tuple[Interpreter, Ref]:
        return Interpreter(self.variables, is_action, self.shared), self.state

    def transitions(self, index: int) -> list[ir.Transition]:
        ways = Choices(functools.partial(self._transition, index))
        found = list(itertools.islice(ways, MAX_CHOICES + 1))
        if len(found) > MAX_CHOICES:
            action = self.spec.actions[index]
            problem = f"{action.name} can choose in over {MAX_CHOICES:,} ways; split it into steps"
            raise SpecError(problem, action.place)
        return [each for each in found if each]

    def _transition(self, index: int) -> ir.Transition | None:
        action = self.spec.actions[index]
        interpreter, state = self._start(is_action=True)
        marks = Marks(action.family, {Goal(Kind.ACTION, action.family): ir.TRUE})
        interpreter.marks = marks if self.with_goals else None
        try:
            with interpreter.placing_errors(action.place):
                if interpreter.call(action.function, [state], dict(action.arguments)) is not None:
                    raise SpecError(f"{action.name} must return nothing; guard it with require()")
        except Unreachable:
            if not any(check.is_fault for check in interpreter.checks):
                return None
            return ir.Transition(index, (*interpreter.checks, ir.Check(ir.TRUE, False)), {})
        store = interpreter.world.store
        written = sorted(store.keys() & self.variables.keys())
        updates = {i: store[i] for i in written if store[i] is not self.variables[i]}
        self.open_arms |= marks.open_arms
        reached = marks.conditions.items() if self.with_goals else ()
        bits = {self.goals.setdefault(goal, len(self.goals)): where for goal, where in reached}
        return ir.Transition(index, tuple(interpreter.checks), updates, bits)

    def predicates(self, instance: Instance, count: int) -> list[ir.Predicate]:
        interpreter, state = self._start(is_action=False)
        interpreter.has_leads_to = count > 1
        try:
            with interpreter.placing_errors(instance.place):
                result = interpreter.call(instance.function, [state], dict(instance.arguments))
                parts = result if isinstance(result, tuple) and count > 1 else (result,)
                # A list or a generator that lacks its all() would be true for ever.
                if len(parts) != count or not all(is_bool(usable(part)) for part in parts):
                    wanted = "a bool" if count == 1 else "leads_to(trigger, goal), of two bools"
                    raise SpecError(f"{instance.name} must return {wanted}")
                values = [interpreter.truth(part) for part in parts]
        except Unreachable:
            values = [ir.FALSE] * count
        fault = ir.any_of(check.stops for check in interpreter.checks)
        return [ir.Predicate(instance, value, fault) for value in values]
