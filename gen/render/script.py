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
    seconds: float = 0  # that pass in it
    numbers: list[int] = field(default_factory=list)  # in the rig's journal; in a loop, each turn's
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
    settle: Statement
    steps: list[Statement]  # as the rig takes them, with one turn of the loop

    @property
    def broken_at(self) -> dict[str, int]:
        """For each property that the model breaks, the number of that step."""
        return {prop: each.numbers[0] for each in self.steps for prop in each.breaks}


def script(trace: Trace, window: str | None) -> Script:
    return script_of(f"trace {trace.id}", trace.steps, trace.loop, window)


def script_of(
    what: str, actions: Sequence[Step], loop_start: int | None = None, window: str | None = None
) -> Script:
    cut = len(actions) if loop_start is None else loop_start + 1
    stem, loop = (_flat(what, part, window) for part in (actions[:cut], actions[cut:]))
    if not stem:
        raise UsageError(f"{what} has no rig steps: its spec's actions must call drive()")
    return arrange(stem, loop)


def arrange(stem: Sequence[Statement], loop: Sequence[Statement] = ()) -> Script:
    """Joins, numbers and nests statements that each have one call."""
    stem, loop, settle = _merge(stem), _merge(loop), Statement(Call("settle"))
    once, repeated = ([each for each in part if each.is_step] for part in (stem, loop))
    for number, each in enumerate([*once, *repeated * LOOP_TURNS, settle], 1):
        each.numbers.append(number)
    clock = 0.0
    for each in (each for each in once + repeated if each.seconds):
        is_later = clock and len(each.numbers) == 1
        clock += each.seconds
        in_all = f", {clock:.12g} s in all" if is_later else ""
        each.comments.insert(0, f"{each.seconds:.12g} s go by{in_all}")
    return Script(_nest(stem), _nest(loop), settle, once + repeated)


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
            last.seconds += step.seconds
            if not last.call.step.startswith(("router.", "network.")):
                last.comments += [
                    sentence.text for sentence in step.sentences if sentence.actor != "router"
                ]
        if window in step.reaches:
            statements.append(Statement(Call("assert_window", (window,))))
    return statements


def _merge(statements: Sequence[Statement]) -> list[Statement]:
    merged: list[Statement] = []
    for each in statements:
        if merged and (call := _both(merged[-1].call, each.call)):
            last = merged.pop()
            comments, breaks = last.comments + each.comments, last.breaks + each.breaks
            each = Statement(call, comments, breaks, each.upto, last.seconds + each.seconds)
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
