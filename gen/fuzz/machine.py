"""Makes random runs on one connector, steered towards the branches that have not run."""

import contextlib
import random
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from gen.fuzz import known, plans
from gen.fuzz.branches import Branches
from gen.fuzz.nixl_pull import NixlPull
from gen.fuzz.plans import Plan
from gen.fuzz.world import World
from gen.run.deployments import judging, replay
from gen.run.deployments.orderings import Ordering
from gen.run.deployments.sample import Case
from gen.run.deployments.subjects import Subject
from gen.run.record import Record
from gen.run.verdicts import Verdict
from model.lang.narration import Call

WORLDS: defaultdict[str, type[World]] = defaultdict(lambda: World, {"nixl-pull": NixlPull})
_REMEMBERED = 32  # of the plans that reached a new branch, the latest
_MOST_AVOIDED = 0.9
_MEASURED = 1 / 3  # of the runs, since counting branches makes their steps three times as slow


@dataclass(frozen=True)
class Run:
    case: Case  # with the steps that it took
    record: Record
    verdict: Verdict
    seen: set[str]  # the steps, choices, windows, events and known findings that it reached


class Campaign:
    """Raises RigError if the connector cannot start. Without `branches` nothing steers it."""

    def __init__(
        self, subject: Subject, without: Collection[str] = (), branches: Branches | None = None
    ) -> None:
        self.subject, self.new_cluster = subject, subject.load()
        self._without, self._branches = without, branches
        self._expected, self._findings = known.of(subject, without)
        self._strategy = plans.plans(subject)
        self._promising: list[Plan] = []
        # For each finding, the runs whose deployment has what it needs, and those that met it.
        self._allowed, self._met = Counter[str](), Counter[str]()

    def run(self, source: random.Random) -> Run:
        plan = self._draw(source)
        while source.random() < self._odds_of_a_finding(plan):
            plan = self._draw(source)
        ordering = Ordering("a random run", (plan.start,), self._expected)
        ordering = replace(ordering, skips_follow_ups=plan.skips_follow_ups)
        case = Case(self.subject, ordering, plan.deployment, self._findings)
        is_measured = source.random() < _MEASURED
        before = self._branches and self._branches.count
        seen = {f"{key}={value}" for key, value in _choices(plan).items()}

        def go_on(cluster: Any, record: Record) -> None:
            self._walk(plan, cluster, record, seen)
            measuring.close()  # Settling takes the most turns, and no plan chooses them.
            cluster.settle()

        with contextlib.ExitStack() as measuring:
            if self._branches and is_measured:
                measuring.enter_context(self._branches.measuring())
            record = replay.run(case, self.new_cluster, go_on)
        verdict = judging.judge(case, record)
        if self._branches and self._branches.count != before and not record.violations:
            self._promising.append(plan)  # One that fails would only fail again.
        self._allowed.update(self._findings_in(plan))
        self._met.update(verdict.findings)
        seen.update(record.windows, verdict.findings, ["a load"] * bool(record.loads))
        seen.update(["no fault, so that all properties are judged"] * (not record.faults))
        return Run(case.with_steps(record.steps), record, verdict, seen)

    def _draw(self, source: random.Random) -> Plan:
        plan = plans.draw(self._strategy, source)
        if self._promising and source.random() < 0.5:
            near = source.choice(self._promising[-_REMEMBERED:])
            return plans.cross(self.subject, near, plan, source)
        return plan

    def _findings_in(self, plan: Plan) -> list[str]:
        return [each.name for each in self.subject.findings if each.is_in(plan.deployment)]

    def _odds_of_a_finding(self, plan: Plan) -> float:
        """One hides the rest of its run, and some show whenever the deployment allows them."""
        odds = (self._met[name] / (self._allowed[name] + 1) for name in self._findings_in(plan))
        return min(max(odds, default=0), _MOST_AVOIDED)

    def _walk(self, plan: Plan, cluster: Any, record: Record, seen: set[str]) -> None:
        name = self.subject.connector
        world = WORLDS[name](name, cluster, record, plan.requests, self._without)
        world.warm_up(plan.warm)
        for kind, which in zip(plan.picks[::2], plan.picks[1::2], strict=True):
            options: dict[str, list[Call]] = defaultdict(list)
            for call in world.options():
                options[call.step].append(call)
            weighted = [step for step in options for _ in range(plan.weights[step])]
            if world.is_broken or not weighted:
                break
            calls = options[weighted[kind * len(weighted) // 256]]
            world.take(calls[which % len(calls)])
        seen.update(world.seen)


def _choices(plan: Plan) -> dict[str, Any]:
    """Those that are not the defaults."""
    changes = plan.deployment.changes
    if fault := changes.get("fault"):
        changes["fault"] = f"{fault[0]} {fault[2]}"
    return dict(changes.pop("options", {})) | changes
