"""Follows the runs from outside their process: it counts them, keeps the time, and sees a hang."""

import functools
import re
import sys
import sysconfig
import time
from collections.abc import Collection
from pathlib import Path

from tqdm import tqdm

from gen.fuzz import failures
from gen.fuzz.hunt import Hunt
from gen.fuzz.messages import Began, Building, CannotStart, Ended, Failed, Taking
from gen.fuzz.tally import Tally
from gen.fuzz.worker import Worker
from gen.rig.deployment import Deployment
from gen.run.deployments.orderings import Ordering
from gen.run.deployments.sample import Case
from gen.run.deployments.subjects import Subject
from gen.run.verdicts import Outcome

# In timeouts. The contract's watchdog comes first, and says more of a call that it can interrupt.
_LONGEST_STEP, _LONGEST_START = 3, 15
_FOR_SHRINKING = 1 / 4  # of the time
_FRAMES = 6


class Watcher:
    def __init__(self, subjects: list[Subject], out: Path, timeout: float) -> None:
        self.tally = Tally(subjects)
        self._subjects = {each.name: each for each in subjects}
        self._out, self._timeout = out, timeout
        self._deployment, self._steps = Deployment(), list[str]()
        self._has_failed = self._awaits_failure = False

    def watch(self, seed: int, without: Collection[str], deadline: float) -> None:
        """The first seed is finished in any case. A connector that hangs gets no more runs."""
        self._first_seed, self._deadline = seed, deadline
        with tqdm(unit=" runs", leave=False, disable=None) as self._bar:
            self._hunt(seed, without)

    def _hunt(self, seed: int, without: Collection[str]) -> None:
        while self._subjects and not (seed > self._first_seed and self._seconds_left < 0):
            subjects = [*self._subjects.values()]
            self._run = Began(subjects[0].name, seed, 0)
            hunt = Hunt(subjects, without, self._timeout, self._seconds_left * _FOR_SHRINKING)
            with Worker(functools.partial(hunt.go, seed)) as worker:
                self._follow(worker)
            seed = self._run.seed + 1

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def _may_stop(self) -> bool:
        return self._run.seed > self._first_seed and not self._awaits_failure

    def _follow(self, worker: Worker) -> None:
        """A run that is silent at the deadline is waited for, so that a hang is never missed."""
        while self._subjects and not (self._may_stop and self._seconds_left < 0):
            has_started = len(self._steps) > 1
            limit = self._timeout * (_LONGEST_STEP if has_started else _LONGEST_START)
            may_leave = self._may_stop and not has_started and self._seconds_left < limit
            try:
                message = worker.receive(max(0, self._seconds_left) if may_leave else limit)
            except TimeoutError:
                if not may_leave:
                    self._lose(f"it hangs, with no progress for {limit:g} s", worker.stack())
                return
            except EOFError:
                self._lose(f"its process died: {worker.last_words()}", worker.stack())
                return
            self._handle(message)

    def _handle(self, message: object) -> None:
        self._awaits_failure = isinstance(message, Ended) and message.outcome.is_failure
        match message:
            case Began():
                self._run, self._steps, self._has_failed = message, [], False
            case Building(deployment):
                self._deployment, self._steps = deployment, []
            case Taking(str(step)):
                self._steps.append(step)
            case Ended():
                self.tally.add(self._run, message)
                left = tqdm.format_interval(max(0, self._seconds_left))
                self._bar.set_postfix_str(f"{left} left", refresh=False)
                self._bar.update()
            case Failed(text, deployment, steps):
                self._fail(text, deployment, steps)
            case CannotStart(why):
                tqdm.write(f"not shown: {why}", sys.stderr)
                del self._subjects[self._run.subject]

    def _lose(self, how: str, stack: list[str]) -> None:
        """It counts against the connector only if its code, or a library's, was running."""
        stack = [each for each in stack if not _is_pythons(each)]
        is_the_rigs = not stack or re.search(r"/gen/(rig|run|fuzz)/", stack[0])
        outcome = Outcome.ERROR if is_the_rigs or len(self._steps) < 2 else Outcome.DISAGREES
        text = "\n    ".join([*how.splitlines(), *stack[:_FRAMES]])
        if self._has_failed:  # while it was being shrunk, and its test is to stay
            self._run, self._has_failed = Began(self._run.subject, self._run.seed, -1), False
        self.tally.add(self._run, Ended(outcome, len(self._steps), set(), 0, 0))
        if self._steps:
            self._fail(f"at step {len(self._steps)} {text}", self._deployment, (*self._steps,))
        else:
            tqdm.write(f"not shown: {self._run.subject} cannot start: {text}", sys.stderr)
        del self._subjects[self._run.subject]
        self._steps = []

    def _fail(self, text: str, deployment: Deployment, steps: tuple[str, ...]) -> None:
        subject, run = self._subjects[self._run.subject], self._run
        name = f"seed {run.seed} {'shrinking' if run.number < 0 else f'run {run.number}'}"
        self._bar.clear()
        print("   " if self._has_failed else f"{name}: {subject.name}:", text, flush=True)
        case = Case(subject, Ordering(name, steps), deployment)
        path = failures.write_test(self._out, f"{subject.aliases[0]} {name}", case)
        if not self._has_failed:
            print(f"    wrote {path}", flush=True)
        self._has_failed = True


def _is_pythons(frame: str) -> bool:
    """Whether it is in the standard library, which only waits for its caller."""
    return sysconfig.get_path("stdlib") in frame and "site-packages" not in frame
