"""Cites a difference by what the code did: the rig's steps, each with what was seen to happen."""

import ast
import shlex
from collections.abc import Iterator, Sequence

from gen.review.cases import SampledTest
from gen.review.causes import Cause
from gen.review.differences import Kind
from gen.rig.journal import Violation
from gen.run.deployments import shrink
from gen.run.expectations import GeneratedTest
from gen.run.neighbours import schedules
from gen.run.record import Record
from model.traces.citation.escaping import code, fenced, prose

_IMPLIED = (".blocks", ".owners", ".in_step")  # by the rest of a view, or by the step


def trace(cause: Cause, again: str) -> str:
    """In Markdown. `again` is the command of this review."""
    shown, seen = cause.shown, cause.shown.side.seen
    if isinstance(seen.test, SampledTest):
        return _under_a_deployment(cause, seen.test, again)
    test, parts = seen.test, [_searched(cause)]
    if shown.kind is not Kind.STILL_BROKEN:
        side = "base" if shown.kind.is_gone else "head"
        about = f"What the {side} did in {'a neighbour of ' * bool(shown.of_fix)}{code(test.id)}"
        summary = "" if test.has_lockstep else prose(_summary(test))  # A tour's is of the model.
        parts += [f"{about}. {summary}".rstrip(), _told(seen, shown.violations, shown.step)]
    if (near := shown.neighbour) and shown.kind is Kind.SLID:
        parts += ["This fails on the base:", _as_test(test, near.record)]
    elif near:
        last = near.violations[0].step or len(near.record.steps)
        parts.append(f"What the head did in a neighbour of {code(test.id)}.")
        parts += [_told(near.record, near.violations, last), _as_test(test, near.record)]
    elif shown.of_fix:
        parts.append(_as_test(test, seen))
    command = f"{again} --connector {test.connector} --only {shlex.quote(test.id)}"
    return "\n\n".join(filter(None, [*parts, fenced("sh", [command])]))


def _under_a_deployment(cause: Cause, test: SampledTest, again: str) -> str:
    shown, seen, case = cause.shown, cause.shown.side.seen, test.case
    near = shown.neighbour
    side = "base" if shown.kind is Kind.FIXED or (near and shown.kind.is_gone) else "head"
    note = {
        Kind.STILL_BROKEN: "On the head its test no longer shows this, but another run does.",
        Kind.UNCONFIRMED: _searched(cause),
    }
    command = f"{again} --connector {case.subject.aliases[0]} --only {shlex.quote(test.id)}"
    parts = [
        _searched(cause) if cause.tried else note.get(shown.kind) if cause.findings else "",
        f"What the {side} did in {code(test.connector)}, under {code(repr(case.deployment))}.",
        _told(seen, shown.violations, shown.step),
        f"This fails on the {'head' if side == 'base' else 'base'}:" if near else "",
        fenced("python", shrink.as_test(case.with_steps((near.record if near else seen).steps))),
        fenced("sh", [command]),
    ]
    return "\n\n".join(filter(None, parts))


def _searched(cause: Cause) -> str:
    tried = f"{cause.tried} neighbouring schedule{'s' * (cause.tried != 1)}"
    return {
        Kind.BROKEN: f"The base does not do the same in any of {tried}." if cause.tried else "",
        Kind.STILL_BROKEN: "On the head its test no longer shows this, but a neighbour does.",
        Kind.SLID: "At the head's pace the base breaks the same, in the same way.",
        Kind.UNCONFIRMED: "On the head its test no longer shows this, and no neighbour could run.",
        Kind.FIXED: f"On the head, neither its test nor {tried} show this.",
    }.get(cause.shown.kind, "")


def _as_test(test: GeneratedTest, record: Record) -> str:
    return fenced("python", schedules.as_test(test.connector, record.steps))


def _told(record: Record, violations: Sequence[Violation], last: int) -> str:
    lines = []
    for number, step in enumerate(record.steps[:last], 1):
        broken = (v.property for v in violations if (v.step or len(record.steps)) == number)
        names = " and ".join(map(code, dict.fromkeys(broken)))
        events = "; ".join(_events(record, number))
        lines.append(
            f"{number}. {code(step)}{events and f': {events}'}{names and f' **Breaks {names}.**'}"
        )
    return "\n".join(lines)


def _events(record: Record, number: int) -> Iterator[str]:
    """The step's signals, and what it changed in the view."""
    for signals in record.signals[number - 1 : number]:
        yield from map(prose, signals)
    if 1 < number <= len(record.views):
        before, after = record.views[number - 2 : number]
        for key in sorted({*before, *after}):
            if before.get(key) != after.get(key) and not key.endswith(_IMPLIED):
                yield f"{code(key)} is {prose(_shown(after.get(key, type(before.get(key))())))}"


def _shown(value: object) -> str:
    """A view leaves out what is falsy, such as the status of a request that has gone."""
    return (
        (", ".join(value) or "empty") if isinstance(value, list) else str(value).lower() or "gone"
    )


def _summary(test: GeneratedTest) -> str:
    """The test's docstring, on one line."""
    functions = (
        n for n in ast.parse(test.path.read_bytes()).body if isinstance(n, ast.FunctionDef)
    )
    text = next(ast.get_docstring(each) for each in functions if each.name == test.name)
    return " ".join((text or "").split())
