"""The fixed sample: which orderings one subject runs, under which deployments."""

import itertools
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from gen.rig.deployment import Deployment
from gen.run.deployments import cover, orderings
from gen.run.deployments.orderings import Ordering
from gen.run.deployments.space import OPTION, Row, Space
from gen.run.deployments.subjects import Subject
from gen.run.expectations import GeneratedTest
from gen.run.findings import DeploymentFinding
from gen.run.neighbours import goals
from gen.run.neighbours.goals import Finding

A = TypeVar("A")
B = TypeVar("B")

_MOST_ROWS = {"all": None, "few": 10, "fewest": 5}  # of the cover
_KINDS = ("fails", "aborts", "resets")
# Under these, requests compete for blocks or for room in a store, or children share a load.
_COMPETING: tuple[dict[str, Any], ...] = (
    {"small_pool": True},
    {"small_tier": True},
    {"small_tier": True, OPTION + "defer_async_loads": True},
    {OPTION + "load_policy": "range_aware"},
)


@dataclass(frozen=True)
class Case:
    subject: Subject
    ordering: Ordering
    deployment: Deployment
    findings: Sequence[Finding] = ()  # of its spec's traces
    must_load: bool = False  # It shows nothing unless it does.
    goes_on: bool = True  # after a known finding

    def with_steps(self, steps: Sequence[str]) -> "Case":
        """As a test would run that has only these steps and the deployment."""
        ordering = replace(
            self.ordering, steps=tuple(steps), is_paced=False, skips_follow_ups=False
        )
        return replace(self, ordering=ordering)

    @property
    def label(self) -> str:
        return f"{self.subject.name}-{self.deployment.label}"

    @property
    def id(self) -> str:
        return f"{self.ordering.id}[{self.label}]"


@dataclass(frozen=True)
class Sample:
    cases: list[Case]
    space: Space
    pairs: int  # that the subject supports


def of(subject: Subject, tests: Sequence[GeneratedTest], width: int = 1) -> Sample:
    """`tests` are all of their folder's. A width above 1 gives so many whole covers."""
    passing = orderings.passing(tests, subject.connector, subject.release)
    if not (usable := list(filter(subject.takes, passing))):
        return Sample([], subject.space, 0)
    findings = [
        each for spec in subject.specs for each in goals.findings_in(tests, spec, subject.release)
    ]
    chooser = _Chooser(subject, usable, findings)
    space = subject.space_for({each.is_pair for each in usable})
    is_stored = subject.has_a_store or not all(each.is_pair for each in usable)
    avoids_samples = _fails_with_samples(subject, tests)
    avoids_samples |= subject.is_outside and any(each.is_pair for each in usable)
    known = [each for each in subject.findings if not (each.steps or each.is_in(Deployment()))]

    def shows_much(deployment: Deployment) -> bool:
        """A store keeps only whole blocks, and a known finding hides the rest of its row."""
        if is_stored and deployment.prompt_tokens < max(deployment.block_size):
            return False
        is_known = any(each.is_in(deployment) for each in known)
        return not (is_known or (avoids_samples and deployment.n > 1))

    def allows(row: Row) -> bool:
        return not space.unsupported(space.at(row))

    def prefers(row: Row) -> bool:
        return shows_much(space.at(row))

    size = "all" if width > 1 else subject.rows
    is_whole, pairs = size == "all", set()
    for seed in range(width):
        rows = cover.pairwise(space.sizes, allows, prefers, seed)
        pairs |= {pair for row in rows for pair in cover.pairs_in(row)}
        chosen = [space.at(row) for row in rows[: _MOST_ROWS[size]]]
        loading = list(filter(shows_much, chosen)) or chosen
        if chosen:
            chooser.fill(chosen, loading, is_whole, seed)
            alone = (
                space.choices if subject.is_users else ["extra_key"] * (is_stored and size == "few")
            )
            chooser.add_each_alone(space, chosen[0], [] if seed or subject.served else alone)
        if chosen and is_stored and (is_whole or OPTION + "load_policy" in space.choices):
            chooser.add_competing_requests(space, chosen[0])
        if chosen and subject.served:
            chooser.add_the_other_orderings(loading)
    cases = list(chooser.cases.values())
    usual = [each.deployment for each in cases[:1]]
    cases.sort(key=lambda each: each.deployment not in usual)
    return Sample(cases, space, len(pairs))


class _Chooser:
    """Takes each kind's orderings in turn, so that as many as possible get a deployment."""

    def __init__(self, subject: Subject, usable: list[Ordering], findings: list[Finding]) -> None:
        self.cases: dict[str, Case] = {}
        self._subject, self._findings, self._uses = subject, findings, Counter[str]()
        self._usable = sorted(usable, key=lambda each: zlib.crc32(each.id.encode()))
        self._followed: set[tuple[str, bool]] = set()
        self._layouts = sorted({each.is_pair for each in usable})

    def fill(
        self, rows: list[Deployment], loading: list[Deployment], is_whole: bool, seed: int
    ) -> None:
        """`loading` are those of the rows that can show most."""
        for row, is_pair in itertools.product(rows, self._layouts):
            self.add(row, "loads", is_pair=is_pair)
        for kind in (*_KINDS, "any") * (2 if is_whole else 1):
            self.add(rows[0], kind)
        by_model = [[r for r in loading if r.model == m] for m in _once(r.model for r in loading)]
        for own in by_model:
            # A request that has only one token to decode is seldom there to be preempted.
            self._add_each_kind(sorted(own, key=lambda each: each.max_tokens > 1), is_whole)
        for own in by_model if is_whole else by_model[:1]:
            self.add(self._outgrowing(own[-1] if is_whole else rows[0]), "outgrows")
        self._add_faults(by_model, is_whole, seed)
        if is_whole and True not in self._layouts:
            self._add_faults_in_prefill(rows[0])

    def add_each_alone(self, space: Space, usual: Deployment, names: Iterable[str]) -> None:
        """In a row of the cover, one choice may keep a store from showing another's mistake."""
        values = space.values_of(usual)
        for name in names:
            for choice in (each for each in space.choices[name] if each != values[name]):
                self.add(space.build(values | {name: choice}), "loads", is_pair=self._layouts[0])

    def add_competing_requests(self, space: Space, usual: Deployment) -> None:
        """They need a hit, which most rows of the cover have some choice to prevent."""
        for choices in _COMPETING:
            if all(value in space.choices.get(name, ()) for name, value in choices.items()):
                deployment = space.build(space.values_of(usual) | choices)
                self.add(deployment, "loads", is_pair=self._layouts[0])

    def add_the_other_orderings(self, rows: list[Deployment]) -> None:
        unused = [each for each in self._usable if not self._uses[each.id]]
        for row, _ in zip(itertools.cycle(rows), unused):
            self.add(row, "any")

    def _add_each_kind(self, rows: list[Deployment], is_whole: bool) -> None:
        """The rows are of one model. In a whole sample each gets a second ordering."""
        for index, kind in enumerate(_KINDS if is_whole else _KINDS[:2]):
            self.add(rows[-1] if kind == "resets" else rows[index % len(rows)], kind)
        for row in rows[2:-1] if is_whole else ():
            self.add(row, "any")

    def _outgrowing(self, row: Deployment) -> Deployment:
        """Two requests then fit the pool until they decode."""
        choices = self._subject.space.choices
        tokens = max(n for n in choices["prompt_tokens"] if n % max(row.block_size) == 0)
        longest = max(choices["max_tokens"])
        return replace(row, small_pool=True, prompt_tokens=tokens, max_tokens=longest)

    def add(self, deployment: Deployment, *kinds: str, is_pair: bool | None = None) -> bool:
        """Returns whether any ordering is of all those kinds."""
        fitting = [
            each
            for each in self._usable
            if each.kinds >= {*kinds} and is_pair in (None, each.is_pair)
            if not (each.is_pair and deployment.n > 1 and self._subject.is_outside)
        ]
        if fitting and not self._subject.space.unsupported(deployment):
            ordering = min(fitting, key=lambda each: self._uses[each.id])
            self._uses[ordering.id] += 1
            must_load = "loads" in kinds and "saves" not in self._subject.suits
            row = replace(deployment, fault=None).label
            skips_follow_ups = (row, ordering.is_pair) in self._followed or "outgrows" in kinds
            self._followed.add((row, ordering.is_pair))
            ordering = replace(ordering, skips_follow_ups=skips_follow_ups)
            case = Case(self._subject, ordering, deployment, self._findings, must_load)
            self.cases.setdefault(case.id, case)
            met = self._findings_met_by(case)
            if (
                met
                and all(each.steps for each in met)
                and not (skips_follow_ups or deployment.fault)
            ):
                others = (replace(case, ordering=each) for each in fitting)
                if clean := next(itertools.filterfalse(self._findings_met_by, others), None):
                    self.cases.setdefault(clean.id, clean)
        return bool(fitting)

    def _findings_met_by(self, case: Case) -> list[DeploymentFinding]:
        """If they all need certain steps, another ordering may show more of the same row."""
        known = (each for each in self._subject.findings if each.needs or each.steps)
        return [e for e in known if e.is_in(case.deployment) and e.is_met_by(case.ordering.steps)]

    def _add_faults_in_prefill(self, usual: Deployment) -> None:
        """Each chunk is then a store of its own, and a preempted request has no local hit."""
        space = self._subject.space
        values = space.values_of(usual)
        values |= {"max_num_batched_tokens": min(space.choices["max_num_batched_tokens"])}
        values |= {"async_scheduling": min(space.choices["async_scheduling"])}
        for call, (how, *_) in space.faults.items():
            self.add(replace(space.build(values), fault=(call, 1, how)), "loads")

    def _add_faults(self, by_model: list[list[Deployment]], is_whole: bool, seed: int) -> None:
        """Each model meets each fault, or in a small sample some of them."""
        space = self._subject.space
        faults = [(call, how) for call, ways in space.faults.items() for how in ways]
        models = range(len(by_model))
        meetings = list(itertools.product(faults, models))
        if not is_whole or (self._subject.shares_calls and not seed):
            meetings = list(_in_turn(max(len(faults), len(models)), faults, models))
        if not is_whole and self._subject.rows == "fewest":
            meetings = meetings[:: len(meetings) // len(models) | 1]
        for turn, ((call, how), model) in enumerate(meetings, seed):
            number = 1 + (turn + turn // len(models)) % (2 + seed)
            own = by_model[model]
            start = turn // len(models) % len(own)
            rows = (replace(each, fault=(call, number, how)) for each in own[start:] + own[:start])
            if row := next((each for each in rows if not space.unsupported(each)), None):
                self.add(row, "loads")


def _in_turn(count: int, first: Sequence[A], second: Sequence[B]) -> Iterator[tuple[A, B]]:
    return itertools.islice(zip(itertools.cycle(first), itertools.cycle(second)), count)


def _once(names: Iterator[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _fails_with_samples(subject: Subject, tests: Sequence[GeneratedTest]) -> bool:
    """Whether the spec has a finding about n > 1 on this release."""
    known = (t for t in tests if t.connector == subject.connector and t.on(subject.release).finding)
    return any("sibling=" in step for test in known for step in orderings.steps_of(test))
