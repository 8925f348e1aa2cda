"""Turns a trace or a tour into the statements of a test."""

import keyword
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from model.lang.errors import UsageError
from model.lang.narration import Call
from model.traces.itf import Step, Trace

LOOP_TURNS = 3
_BEGIN, _END = ".begin_step", ".end_step"


@dataclass
class Statement:
    call: Call
    comments: list[str] = field(default_factory=list)
    breaks: list[str] = field(default_factory=list)
    upto: int | None = None  # the last action that is complete after it, unless one is under way
    # For `with engine.forward_pass():`, what happens inside it and the step that ends it.
    body: list["Statement"] = field(default_factory=list)
    end: "Statement | None" = None

    @property
    def is_step(self) -> bool:
        return self.call.step != "assert_window"


@dataclass(frozen=True)
class Script:
    statements: list[Statement]
    loop: list[Statement]
    broken_at: dict[str, int]  # the number that the rig gives the step
    steps: list[Statement]  # as the rig takes them


def script(trace: Trace, window: str | None) -> Script:
    return script_of(f"trace {trace.id}", trace.steps, trace.loop, window)


def script_of(
    what: str, actions: Sequence[Step], loop_start: int | None = None, window: str | None = None
) -> Script:
    cut = len(actions) if loop_start is None else loop_start + 1
    stem, loop = (_merge(_flat(what, part, window)) for part in (actions[:cut], actions[cut:]))
    if not stem:
        raise UsageError(f"{what} has no rig steps: its spec's actions must call drive()")
    steps = [statement for statement in stem + loop if statement.is_step]
    broken_at = {prop: number for number, each in enumerate(steps, 1) for prop in each.breaks}
    return Script(_nest(stem), _nest(loop), broken_at, steps)


def _flat(what: str, actions: Sequence[Step], window: str | None) -> list[Statement]:
    statements: list[Statement] = []
    for position, step in enumerate(actions):
        for call in step.calls:
            for name in [*call.step.split("."), *call.keywords]:
                if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
                    raise UsageError(f"{what}: {name!r} cannot name a step or an argument")
            statements.append(Statement(call))
        # An action with no call of its own is internal to the one before.
        if last := next((each for each in reversed(statements) if each.is_step), None):
            last.breaks += step.breaks
            last.upto = position
            if not last.call.step.startswith(("router.", "network.")):
                last.comments += [
                    sentence.text for sentence in step.sentences if sentence.actor != "router"
                ]
        if window in step.reaches:
            statements.append(Statement(Call("assert_window", (window,))))
    return statements


def _merge(statements: list[Statement]) -> list[Statement]:
    merged: list[Statement] = []
    for each in statements:
        if merged and (call := _both(merged[-1].call, each.call)):
            last = merged.pop()
            comments, breaks = last.comments + each.comments, last.breaks + each.breaks
            each = Statement(call, comments, breaks, each.upto)
        merged.append(each)
    return merged


def _both(first: Call, second: Call) -> Call | None:
    """One call that does what the two do, if there is one."""
    if first.arguments or second.arguments or first.keywords.keys() != second.keywords.keys():
        return None
    if not all(type(n) is int for n in (*first.keywords.values(), *second.keywords.values())):
        return None
    if (
        not first.keywords
        and first.step.endswith(_BEGIN)
        and second.step == first.step.replace(_BEGIN, _END)
    ):
        return Call(first.step.replace(_BEGIN, ".step"))
    if first.step == second.step == "wait" and first.keywords:
        total = {unit: int(n) + int(second.keywords[unit]) for unit, n in first.keywords.items()}
        return replace(first, keywords=dict(total))
    return None


def _nest(statements: list[Statement]) -> list[Statement]:
    """A step that begins and ends around other statements becomes a `with` block."""
    nested, rest = [], list(statements)
    while rest:
        first = rest.pop(0)
        later = [each.call.step for each in rest]
        if (
            first.call.step.endswith(_BEGIN)
            and (end := first.call.step.replace(_BEGIN, _END)) in later
        ):
            inside = later.index(end)
            call = Call(first.call.step.replace(_BEGIN, ".forward_pass"))
            first = replace(first, call=call, body=_nest(rest[:inside]), end=rest[inside])
            del rest[: inside + 1]
        nested.append(first)
    return nested
