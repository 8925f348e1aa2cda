"""Cuts a failing case down to a short test that fails in the same way."""

import contextlib
import json
import logging
import shlex
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gen.run.deployments import replay
from gen.run.deployments.sample import Case
from gen.run.neighbours import schedules
from gen.run.record import Record
from gen.run.shrinking import cut_down

MOST_RUNS, MOST_SECONDS = 80, 30
_SETTLE = "cluster.settle()"


class _Spent(Exception):
    """The runs or the time are used up."""


def shrink(
    case: Case,
    new_cluster: Callable[[], Any],
    still_fails: Callable[[Case, Record], object],
    seconds: float = MOST_SECONDS,
) -> Case:
    """First the deployment goes towards the defaults, and then steps are left out.

    The result has all the turns that it needs among its steps. If the case does not fail again,
    it is returned itself.
    """
    space, deadline = case.subject.space, time.monotonic() + seconds
    fault, values = case.deployment.fault, space.values_of(case.deployment)
    usual = {name: choices[0] for name, choices in space.choices.items()}
    changed = [name for name in values if values[name] != usual[name]] + ["fault"] * bool(fault)
    runs_left, taken, ending = MOST_RUNS, list[str](), [_SETTLE]

    def attempt(other: Case) -> bool:
        nonlocal case, runs_left
        if (runs_left := runs_left - 1) < 0 or (taken and time.monotonic() > deadline):
            raise _Spent
        record = replay.run(other, new_cluster)
        if fails := record.is_complete and bool(still_fails(other, record)):
            case, taken[:] = other, record.steps
        return fails

    def with_only(names: list[str]) -> None:
        deployment = space.build(usual | {name: values[name] for name in names if name in values})
        other = replace(
            case, deployment=replace(deployment, fault=fault if "fault" in names else None)
        )
        if not space.unsupported(other.deployment) and attempt(other):
            changed[:] = names

    def with_steps(steps: list[str], skips_follow_ups: bool = False) -> bool:
        skips_follow_ups |= case.ordering.skips_follow_ups and not fault
        other = case.with_steps([taken[0], *steps, *ending])
        ordering = replace(other.ordering, skips_follow_ups=skips_follow_ups)
        return attempt(replace(other, ordering=ordering))

    def settle_less() -> None:
        """Settling takes most of the time of an attempt that passes."""
        ending.clear()
        if case.ordering.is_paced or not with_steps(steps()):
            ending.append(_SETTLE)
            if not (fault or case.ordering.is_paced or case.ordering.skips_follow_ups):
                with_steps(steps(), skips_follow_ups=True)

    def steps() -> list[str]:
        return [each for each in taken[1:] if each != _SETTLE]

    def without_turns() -> list[str]:
        return [each for each in steps() if not schedules.parse(each).is_progress]

    disabled = logging.root.manager.disable
    logging.disable()  # A report would have what every engine has logged.
    try:
        with contextlib.suppress(_Spent):
            if attempt(case):
                # Settling takes the turns that are left out here, and most failures need no others.
                if not case.ordering.is_paced:
                    with_steps(without_turns())
                settle_less()
                cut_down(changed.copy, with_only)
                with_steps(without_turns())
                cut_down(steps, with_steps)
                cut_down(changed.copy, with_only)
    finally:
        logging.disable(disabled)
    return case.with_steps([taken[0], *steps(), _SETTLE]) if taken else case


def as_test(case: Case) -> list[str]:
    """The lines of a test that takes exactly the case's steps."""
    subject, mark, lines = case.subject, case.subject.name, []
    if subject.is_users and (target := subject.target):
        words = ["pytest", "--kv-transfer-config", json.dumps(target.config)]
        words += ["--kv-adapter", target.adapter] if target.adapter else []
        mark, lines = subject.connector, [f"# {shlex.join(words)}"]
    return lines + schedules.as_test(mark, case.ordering.steps, case.deployment)
