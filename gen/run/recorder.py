"""Runs a test on a cluster and records what happens. gen/run/verdicts.py judges the record."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from gen.rig.errors import NotExercised, RigError, WindowMissed
from gen.rig.journal import PropertyViolation, Violation, is_the_rigs_own
from gen.rig.lockstep import observe
from gen.rig.monitors.calls import watch
from gen.run.expectations import Expectation
from gen.run.record import Record

_ROOT = Path(__file__).parents[2]  # In a review, the tree under test is here too.


class _Stop(BaseException):
    """Leaves the body of a test."""


class Recorder:
    """Give it an expectation to follow, and it stops a tour where the model or the agreement ends.

    Without one the test takes all its steps, so that two runs can be compared with each other.
    """

    def __init__(self, cluster: Any, follow: Expectation | None = None) -> None:
        self.record = Record(steps=cluster.journal.steps)
        self.raised: BaseException | None = None  # what ended the test's body
        self._cluster, self._follow = cluster, follow if follow and follow.steps else None
        cluster.journal.after_step.append(self._look)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Goes around the test's body. Whatever that raises is recorded, and goes no further."""
        __tracebackhide__ = True
        record = self.record
        try:
            try:
                yield
                if self._follow and len(record.views) < len(self._follow.steps):
                    raise RigError("the test has fewer steps than its tour: run `python -m gen`")
            except _Stop as stop:
                self.raised = stop
            if record.cut_at:
                self._cluster.settle()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.raised = error
            if isinstance(error, PropertyViolation):
                record.violations += error.violations
            elif isinstance(error, WindowMissed | NotExercised):
                record.missed = str(error).partition(" by: ")[0]
            else:
                record.error = explain(error)
        journal = self._cluster.journal
        record.violations += journal.violations.values()
        record.further = self._further(record.violations)
        record.faults = sorted(journal.excused)
        if self._has_deployment:
            self._count_what_was_exercised()
        if len(record.signals) < len(record.steps):  # The last step has raised.
            record.signals.append(sorted(journal.take_signals()))

    def so_far(self) -> Record:
        """With what has been broken until now, in a test that is still running."""
        first = list(self._cluster.journal.violations.values())
        return replace(self.record, violations=first, further=self._further(first))

    def _further(self, first: list[Violation]) -> list[Violation]:
        """Each other message once. A model says nothing of the rig's own requests."""
        broken, has_model = {each.property for each in first}, not self._has_deployment
        distinct: dict[tuple[str, str, str], Violation] = {}
        for each in (*first, *self._cluster.journal.reports):
            is_own = has_model and any(map(is_the_rigs_own, re.findall(r"\w+", each.detail)))
            if each.property in broken and not is_own:
                distinct.setdefault((each.property, each.component, each.detail), each)
        return [each for each in distinct.values() if each not in first]

    @property
    def _has_deployment(self) -> bool:
        return bool(getattr(self._cluster, "deployment", None))  # A user's own cluster may lack it.

    def _count_what_was_exercised(self) -> None:
        record, cluster = self.record, self._cluster
        requests = [calls for engine in cluster.engines for calls in engine.calls.values()]
        record.hits = sum(each.loads for each in requests)
        record.preemptions = sum(each.was_preempted for each in requests)
        record.has_struck = cluster.faults.has_fired
        if hasattr(cluster, "doubts"):  # Only the contract's rig must look to see a load land.
            record.doubts, record.loads = cluster.doubts, sum(each.landed for each in requests)
        else:
            record.loads = sum(min(each.async_loads, each.received) for each in requests)

    def _watch_settling(self) -> None:
        """A request that is slower than the model's takes its last steps as the cluster settles."""
        cluster, began_at = self._cluster, list[float]()

        def before_any_timeout() -> None:
            if self.record.steps[-1] == "cluster.settle()":
                began_at.append(cluster.clock.now)
                if began_at[-1] != began_at[0]:
                    return
            self._note_windows()

        watch(cluster.transport, "release_everything", before=before_any_timeout)

    def _note_windows(self) -> None:
        for name, window in getattr(self._cluster, "windows", {}).items():
            with contextlib.suppress(AttributeError, LookupError):  # It is another deployment's.
                if name not in self.record.windows and window(self._cluster):
                    self.record.windows.append(name)

    def _look(self) -> None:
        __tracebackhide__ = True
        record, journal = self.record, self._cluster.journal
        record.views.append(observe(self._cluster))
        record.signals.append(sorted(journal.take_signals()))
        if record.steps[-1] != "cluster.settle()":  # That lets every lease end.
            self._note_windows()
        number = len(record.views)
        if number == 1 and self._has_deployment:
            self._watch_settling()
        if not self._follow or number > len(steps := self._follow.steps):
            return
        wanted, taken = steps[number - 1].call, record.steps[-1]
        if wanted.split(".")[-1] != taken.partition("(")[0].split(".")[-1]:
            del record.views[-1], record.signals[-1]  # They say nothing about the model's step.
            raise RigError(f"expected {wanted}, not {taken}: run `python -m gen`")
        if not record.mismatch_at(number, steps):
            if number < self._follow.reach:
                return
            record.cut_at = number
        for monitor in journal.after_step[journal.after_step.index(self._look) + 1 :]:
            monitor()
        raise _Stop


def explain(error: BaseException) -> str:
    """The error on one line, with the last place in vLLM or in the rig that it passed through."""
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    places = [(Path(each.filename), each.lineno) for each in frames]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((Path(error.filename), error.lineno))
    known = [
        f" ({path.relative_to(_ROOT)}:{line})"
        for path, line in places
        if path.is_relative_to(_ROOT / "vllm") or path.is_relative_to(_ROOT / "gen" / "rig")
    ]
    text = str(error) if isinstance(error, RigError) else f"{type(error).__name__}: {error}"
    return " ".join(text.replace(f"{_ROOT}/", "").split()) + "".join(known[-1:])
