"""One transition of the IR as a TLA+ conjunction."""

from collections.abc import Iterator

from model.compiler import ir
from model.export.expressions import Expressions
from model.export.terms import Printed, Rank, Term
from model.export.variables import Variables
from model.lang.records import Scalar


def indented(first: str, lines: list[str]) -> list[str]:
    return [(" " * len(first) if number else first) + line for number, line in enumerate(lines)]


def let(printed: Printed, body: list[str]) -> list[str]:
    if not printed.definitions:
        return body
    return ["LET", *indented("  ", printed.definitions), "IN", *indented("  ", body)]


def conjunction(
    transition: ir.Transition,
    name: str,
    slots: list[Scalar],
    variables: Variables,
    expressions: Expressions,
) -> list[str]:
    guards = list(dict.fromkeys(_guards(transition, name, expressions)))
    updates = {
        slot: expressions.value(code, slots[slot])
        for slot, code in sorted(transition.updates.items())
    }
    printed = Printed([*guards, *updates.values()])
    changes: dict[str, dict[str, str]] = {}
    for slot, term in updates.items():
        variable, path = variables.places[slot]
        changes.setdefault(variable, {})[path] = printed.at_least(Rank.ARITHMETIC, term)
    after = {variable: _changed(variable, paths) for variable, paths in changes.items()}

    lines = []
    while guards and guards[0] not in printed.need_definitions:
        guard = guards.pop(0)
        text = printed.at_least(Rank.RELATION, guard)
        # TLC would take each true arm of a bare disjunction for a step of its own.
        lines.append(f"/\\ {text}" if guard.rank >= Rank.RELATION else f"/\\ {text} = TRUE")
    if printed.definitions:
        # TLC remembers the value of a LET's name inside an expression, but not inside an action.
        fields = [indented(f"{variable} |-> ", value) for variable, value in after.items()]
        body = _enclosed("{[", fields, "]}") if fields else ["{TRUE}"]
        if guards:
            rest = [f"/\\ {printed.at_least(Rank.RELATION, guard)}" for guard in guards]
            body = [*indented("IF ", rest), *indented("THEN ", body), "ELSE {}"]
        lines += ["/\\ \\E _new \\in", *indented("     ", let(printed, body))]
        lines += indented("   : ", [f"/\\ {each}' = _new.{each}" for each in after] or ["TRUE"])
    else:
        for variable, value in after.items():
            lines += indented(f"/\\ {variable}' = ", value)
    if same := [each for each in variables.shapes if each not in after]:
        lines.append(f"/\\ UNCHANGED <<{', '.join(same)}>>")
    return lines


def _guards(transition: ir.Transition, name: str, expressions: Expressions) -> Iterator[Term]:
    for check in transition.checks:
        if check.is_fault:
            yield expressions.assertion(check.stops, name)
        else:
            yield from map(expressions.plain, ir.conjuncts(ir.not_(check.stops)))


def _changed(variable: str, paths: dict[str, str]) -> list[str]:
    if "" in paths:
        return [paths[""]]
    return _enclosed(f"[{variable} EXCEPT ", [[f"!{p} = {v}"] for p, v in paths.items()], "]")


def _enclosed(opening: str, items: list[list[str]], closing: str) -> list[str]:
    endings = [","] * (len(items) - 1) + [closing]
    lines = [
        line
        for item, ending in zip(items, endings, strict=True)
        for line in (*item[:-1], item[-1] + ending)
    ]
    return indented(opening, lines)
