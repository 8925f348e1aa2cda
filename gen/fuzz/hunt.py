"""Makes runs for ever, seed after seed, and tells what comes of each."""

import itertools
import math
import random
import time
from collections.abc import Collection

from gen.fuzz import failures, progress
from gen.fuzz.branches import Branches
from gen.fuzz.machine import Campaign, Run
from gen.fuzz.messages import Began, CannotStart, Ended, Failed
from gen.fuzz.worker import Send
from gen.rig.errors import RigError
from gen.run.deployments import probing, shrink
from gen.run.deployments.subjects import Subject

RUNS = 5  # for each seed
_SHARES = {"all": 4, "few": 2, "fewest": 1}  # of the seeds, by a connector's rows in the sample
_USUAL_GAIN = 25  # in branches, so that one which finds none keeps a fair share


class Hunt:
    """Gives each seed to one connector, and more of them to one that still finds new branches."""

    def __init__(
        self, subjects: list[Subject], without: Collection[str], timeout: float, shrinking: float
    ) -> None:
        """`shrinking` is how many seconds all of that may take."""
        self._subjects = {each.name: each for each in subjects}
        self._without, self._timeout, self._shrinking = without, timeout, shrinking
        self._branches = Branches()
        self._campaigns: dict[str, Campaign] = {}
        self._gains: dict[str, int] = {}  # in its latest seed
        self._kinds: set[tuple[str, ...]] = set()
        self._shrunk: set[tuple[str, ...]] = set()

    def go(self, first_seed: int, send: Send) -> None:
        for seed in itertools.count(first_seed):
            source, before = random.Random(seed), self._branches.count
            name = self._choose(source)
            for number in range(RUNS):
                send(Began(name, seed, number))
                if not (name in self._campaigns or self._start(name, send)):
                    break
                self._run(self._campaigns[name], source, send)
            self._gains[name] = self._branches.count - before
            if not self._subjects:
                return

    def _choose(self, source: random.Random) -> str:
        names = [each for each in self._subjects if each not in self._gains] or [*self._subjects]
        weights = [
            _SHARES[self._subjects[each].rows] * math.sqrt(self._gains.get(each, 0) + _USUAL_GAIN)
            for each in names
        ]
        return source.choices(names, weights)[0]

    def _start(self, name: str, send: Send) -> bool:
        subject = self._subjects[name]
        try:
            subject = probing.probed(subject) if subject.is_users else subject
            campaign = self._campaigns[name] = Campaign(subject, self._without, self._branches)
        except RigError as error:
            del self._subjects[name]
            send(CannotStart(str(error)))
            return False
        campaign.new_cluster = progress.reported(campaign.new_cluster, send, self._timeout)
        return True

    def _run(self, campaign: Campaign, source: random.Random, send: Send) -> None:
        began, before = time.process_time(), self._branches.count
        run = campaign.run(source)
        gain, seconds = self._branches.count - before, time.process_time() - began
        send(Ended(run.verdict.outcome, len(run.record.steps), run.seen, gain, seconds))
        if run.verdict.outcome.is_failure:
            self._report(campaign, run, send)

    def _report(self, campaign: Campaign, run: Run, send: Send) -> None:
        kind = (campaign.subject.name, *failures.kind_of(run))
        if kind in self._kinds:
            return
        self._kinds.add(kind)
        text = str([*run.verdict.unexpected, run.verdict.detail][0])
        send(Failed(text, run.case.deployment, run.case.ordering.steps))
        if not run.verdict.unexpected or kind[:3] in self._shrunk:
            return
        began = time.monotonic()
        if case := failures.shrunk(campaign, run, min(self._shrinking, shrink.MOST_SECONDS)):
            self._shrunk.add(kind[:3])
            text = f"it fails again in {len(case.ordering.steps)} steps under {case.deployment!r}"
            send(Failed(text, case.deployment, case.ordering.steps))
        else:
            text = "the same steps did not fail like this again, so its test may pass"
            send(Failed(text, run.case.deployment, run.case.ordering.steps))
        self._shrinking -= time.monotonic() - began
