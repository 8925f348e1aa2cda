"""A compiled spec as a TLA+ module and its config."""

import inspect
from collections.abc import Collection, Iterable

from model.compiler import ir
from model.engines.limits import listable_initial_states
from model.export.actions import conjunction, indented, let
from model.export.expressions import HELPER_NAMES, Expressions
from model.export.terms import Printed, Rank
from model.export.text import Names, comment, wrapped
from model.export.variables import Variables
from model.lang.declarations import Fairness, Instance, format_value, names
from model.lang.outcome import NO_DEADLOCK

HEADER = "\\* Exported by kvspec."
_OWN_NAMES = ("None", "vars", "TypeOK", "Init", "Next", "Terminated", "Fairness", "Spec")
_FAIRNESS = {Fairness.WEAK: "WF_vars", Fairness.STRONG: "SF_vars"}


class Module:
    def __init__(self, program: ir.Program, name: str, title: str) -> None:
        self._program, self._spec = program, program.spec
        self._name, self._title = name, title
        self._names = Names(*_OWN_NAMES, *HELPER_NAMES)
        # Properties choose their names first: TLC reports by them.
        self._properties = {each: self._names.new(each) for each in self._spec.properties}
        self._variables = Variables(self._spec.state, self._names)
        self._expressions = Expressions(program.slots, self._variables, self._names)
        self._transitions: dict[Instance, list[ir.Transition]] = {}
        for each in program.transitions:
            self._transitions.setdefault(self._spec.actions[each.action], []).append(each)
        self._actions = {each: self._names.new(each.label) for each in self._transitions}
        self._blocks: list[list[str]] = []
        self.text = self._write()

    def config(self, checked: Collection[str]) -> str:
        """TLC's config. `checked` holds names of properties, and NO_DEADLOCK if that is wanted."""

        def section(keyword: str, instances: list[Instance]) -> list[str]:
            return [f"{keyword} {self._properties[n]}" for n in names(instances) if n in checked]

        lines = [HEADER, "CONSTANT None = None", "SPECIFICATION Spec", "INVARIANT TypeOK"]
        lines += section("INVARIANT", self._spec.invariants)
        lines += section("PROPERTY", self._spec.liveness)
        lines.append(f"CHECK_DEADLOCK {str(NO_DEADLOCK in checked).upper()}")
        return "\n".join(lines) + "\n"

    def _write(self) -> str:
        types = self._variables.types()
        self._define("vars", [f"<<{', '.join(types)}>>"])
        self._define("TypeOK", [f"/\\ {name} \\in {values}" for name, values in types.items()])
        self._define("Init", self._initial())
        self._write_actions()
        self._write_properties()
        body = [line for block in self._blocks for line in ["", *block]]
        settings = ", ".join(
            f"{name}={format_value(value)}" for name, value in self._spec.values.items()
        )
        lines = [
            f"---- MODULE {self._name} ----",
            "EXTENDS Integers, TLC",
            "CONSTANT None",
            f"VARIABLES {', '.join(types)}",
            *(
                line
                for each in self._expressions.definitions(" ".join(body))
                for line in ("", each)
            ),
            *body,
            "====",
        ]
        head = [HEADER, *comment(f"{self._title}{settings and ', with '}{settings}")]
        return "\n".join([*head, *(part for line in lines for part in wrapped(line))]) + "\n"

    def _define(self, name: str, body: list[str], meaning: str = "") -> str:
        self._blocks.append([*comment(meaning), f"{name} ==", *indented("  ", body)])
        return name

    def _initial(self) -> list[str]:
        states = [
            [f"/\\ {name} = {value}" for name, value in self._variables.values(state).items()]
            for state in listable_initial_states(self._spec)
        ]
        shared = [line for line in states[0] if all(line in state for state in states)]
        if len(states) == 1:
            return shared
        rest = [[line for line in state if line not in shared] for state in states]
        return [*shared, *indented("/\\ ", _any(rest))]

    def _write_actions(self) -> None:
        parts = self._program.slots, self._variables, self._expressions
        for action, name in self._actions.items():
            ways = [conjunction(each, name, *parts) for each in self._transitions[action]]
            self._define(name, _any(ways), _meaning(action))
        terminals = [self._predicate(each, each.source.label) for each in self._program.terminals]
        steps = list(self._actions.values())
        if terminals or not steps:
            is_over = " \\/ ".join(terminals) or "FALSE"
            body = [f"/\\ {is_over}", "/\\ UNCHANGED vars"]
            steps.append(self._define("Terminated", body, "To stop here is no deadlock."))
        self._define("Next", [f"\\/ {step}" for step in steps])

    def _write_properties(self) -> None:
        program, spec = self._program, self._spec
        fair = [action for action in self._actions if action.fairness]
        shared = [each for each in fair if all(p.counts_on(each) for p in spec.liveness)]
        meaning = "" if shared == fair else "A property that counts on more says so itself."
        self._define("Fairness", self._fairness(shared) or ["TRUE"], meaning)
        self._define("Spec", ["Init /\\ [][Next]_vars" + " /\\ Fairness" * bool(shared)])
        for name in names(spec.invariants):
            instances = [each for each in program.invariants if each.source.name == name]
            if instances[0].source.arguments:
                body = [f"/\\ {self._predicate(each, each.source.label)}" for each in instances]
            else:
                body = self._formula(instances[0], self._properties[name])
            self._define(self._properties[name], body, _meaning(instances[0].source))
        for name in names(spec.liveness):
            pairs = [pair for pair in program.liveness if pair[0].source.name == name]
            body, source = [self._leads_to(*pair) for pair in pairs], pairs[0][0].source
            if more := [each for each in fair if source.counts_on(each) and each not in shared]:
                body = [*indented("( ", self._fairness(more)), ") =>", *indented("  ", body)]
            self._define(self._properties[name], body, _meaning(source))
        for each in program.witnesses:
            self._predicate(each, each.source.label, "A witness: it should be true in some state.")

    def _leads_to(self, trigger: ir.Predicate, goal: ir.Predicate) -> str:
        label = trigger.source.label.removesuffix(")")
        sides = self._predicate(trigger, f"{label} trigger"), self._predicate(goal, f"{label} goal")
        return f"/\\ {' ~> '.join(sides)}"

    def _fairness(self, actions: Iterable[Instance]) -> list[str]:
        return [f"/\\ {_FAIRNESS[a.fairness]}({self._actions[a]})" for a in actions if a.fairness]

    def _predicate(self, predicate: ir.Predicate, label: str, meaning: str = "") -> str:
        name = self._names.new(label)
        return self._define(name, self._formula(predicate, name), meaning)

    def _formula(self, predicate: ir.Predicate, name: str) -> list[str]:
        terms = [self._expressions.plain(predicate.value)]
        if predicate.fault is not ir.FALSE:
            terms.insert(0, self._expressions.assertion(predicate.fault, name))
        printed = Printed(terms)
        parts = [printed.at_least(Rank.JUNCTION, term) for term in terms]
        if predicate.value.op == "bool":
            parts.append("vars = vars")  # TLC refuses a property that mentions no variable.
        return let(printed, parts if len(parts) == 1 else [f"/\\ {part}" for part in parts])


def _any(options: list[list[str]]) -> list[str]:
    if len(options) == 1:
        return options[0]
    return [line for option in options for line in indented("\\/ ", option)]


def _meaning(instance: Instance) -> str:
    return (inspect.getdoc(instance.function) or "").partition("\n\n")[0]
