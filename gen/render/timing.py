"""The runs that `python -m kvspec.timing --out` saves, and the tests that are written from them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import pydantic

from gen.render.script import Statement, arrange
from gen.render.tests import Test, render_files
from model.lang import loader
from model.lang.naming import identifier
from model.lang.narration import Call
from model.run.catalogue import Finding, read_findings
from model.run.files import parsing, read_text

SUFFIX = ".timing.json"
GRID = 64  # Times are whole 64ths of a second, which the rig's clock adds up without rounding.
_SPEC = "nixl-pull"
_UNREAD, _LATE = "lease-expires-with-heartbeats-unread", "late-heartbeat"


class _Part(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")


class Moment(_Part):
    at: int = pydantic.Field(ge=0)
    was_idle: bool
    sends: bool
    arrives: bool
    turns: bool


class Run(_Part):
    longest_step: int
    moments: list[Moment] = pydantic.Field(min_length=1)


class Timing(_Part):
    format_version: Literal[1] = 1
    release: str
    kv_lease_duration: int
    summary: str
    within: Run | None  # the closest call just inside the bound
    beyond: Run | None  # a counterexample just outside it


def saved_in(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"*{SUFFIX}"))


def render_timing(folder: Path) -> dict[str, str]:
    findings = {each.name: each for each in read_findings(loader.find(_SPEC))}
    saved = {path.name.removesuffix(SUFFIX): _read(path) for path in saved_in(folder)}
    # The bounds are those of this finding, so they hold on each release that has it.
    releases = list(findings[_UNREAD].releases)
    tests = [t for name, each in saved.items() for t in _tests(name, each, findings, releases)]
    if not tests:
        return {}
    origin = "`python -m gen` from the solver's runs"
    return render_files("test_lease_timing", _SPEC, releases, tests, origin)


def _read(path: Path) -> Timing:
    with parsing(path):
        return Timing.model_validate_json(read_text(path))


def _tests(
    name: str, timing: Timing, findings: dict[str, Finding], releases: list[str]
) -> Iterator[Test]:
    for side, run in (("within", timing.within), ("beyond", timing.beyond)):
        if run is None:
            continue
        title = f"test_{identifier(name)}_{side}_the_bound"
        summary = f"{timing.summary} Here the longest takes {_seconds(run.longest_step)} s."
        steps = [*_until_the_read(timing.kv_lease_duration, run), *_read_and_decode()]
        if side == "within":
            yield Test(title, summary, arrange(steps))
            continue
        finding = findings[_UNREAD if _is_delivered_in_time(run) else _LATE]
        body = arrange(steps)
        last = body.steps[-1].numbers[0]
        breaks = {prop: (component, last) for prop, component in finding.breaks.items()}
        expected = {"breaks": breaks, "shows_on": {each: [*breaks] for each in releases}}
        yield Test(title, summary, body, finding, expected)


def _is_delivered_in_time(run: Run) -> bool:
    """Whether a heartbeat has waited for P's step to end, and not in the network."""
    last_turn = max((n for n, each in enumerate(run.moments[:-1]) if each.turns), default=-1)
    during = run.moments[last_turn + 1 :]
    return not during[-1].was_idle and any(each.arrives for each in during)


def _seconds(grid_points: int) -> str:
    return f"{grid_points / GRID:.12g}"


def _step(name: str, *arguments: str, says: str = "", **keywords: Any) -> Statement:
    return Statement(Call(name, arguments, keywords), [says] if says else [])


def _until_the_read(lease: int, run: Run) -> Iterator[Statement]:
    yield _step("start", prefill_blocks=2, kv_lease_duration=lease)
    yield _step("warm_up")
    yield _step("router.submit", "a")
    yield _step("prefill.step", says="pins a's block at 0 s")
    now, is_at_decode = 0, False
    yield from _begin_step(run.moments)
    for position, moment in enumerate(run.moments, 1):
        if moment.at > now:
            call = Call("advance", (), {"sixty_fourths": moment.at - now})
            yield Statement(call, seconds=(moment.at - now) / GRID)
            now = moment.at
        if moment.sends and not is_at_decode:
            is_at_decode = True
            yield _step("router.hand_off", "a")
        if moment.sends:
            yield _step("decode.step", says="sends a heartbeat")
        if moment.arrives:
            yield _step("network.deliver_notifications")
        if moment.turns and not moment.was_idle:
            yield _step("prefill.end_step")
        if moment.turns:
            yield from _begin_step(run.moments[position:])


def _begin_step(rest: list[Moment]) -> Iterator[Statement]:
    if next((each.was_idle for each in rest if each.turns), True):
        yield _step("prefill.step")
    else:
        yield _step("prefill.submit_other_traffic")
        yield _step("prefill.begin_step")


def _read_and_decode() -> Iterator[Statement]:
    yield _step("prefill.submit_other_traffic")
    yield _step("prefill.begin_step", says="overwrites every block that is free")
    yield _step("network.move_bytes", "a")
    yield _step("decode.step", says="trusts the lease, and reports a as received")
    yield _step("decode.begin_step", says="decodes a")
