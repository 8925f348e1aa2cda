"""Compares two trees under deployments, where no model says what either should do."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gen.review import cases, touching
from gen.review.cases import SampledTest
from gen.review.confirming import Excused
from gen.review.differences import LOST, Comparison, Difference, Kind, Side
from gen.review.edits import Diff
from gen.review.observations import Observation, Run
from gen.review.runner import Runner
from gen.review.selection import Selection
from gen.rig.journal import Violation
from gen.run import expectations, harm
from gen.run.deployments import judging
from gen.run.deployments.subjects import Subject


@dataclass(frozen=True)
class _Seen:
    """One case on one tree."""

    test: SampledTest
    side: Side

    @property
    def record(self) -> Observation:
        return self.side.seen

    @property
    def is_comparable(self) -> bool:
        return self.record.is_complete and not self.record.doubts

    @property
    def has_unknown_crash(self) -> bool:
        return any(each.property == "NoCrash" for each in self.by_finding().get(None, ()))

    def by_finding(self) -> dict[str | None, list[Violation]]:
        """Those that no finding explains are under None."""
        found: dict[str | None, list[Violation]] = {}
        for each in self.record.all_violations:
            name = judging.finding_behind(each, self.test.case, self.record)
            found.setdefault(name, []).append(each)
        return found


@dataclass(frozen=True)
class Sampled:
    subjects: list[Subject]  # that started on the head
    tests: Mapping[str, list[SampledTest]]  # by cases.key
    runs: Mapping[str, dict[str, Run]]  # by side, and then the same
    untested: dict[str, str]  # the subjects that cannot run here, each with why
    needed: dict[str, list[str]]  # for each of those, the changed modules that are its own
    failed: list[Subject]  # that did not start on the head

    def run_of(self, side: str, subject: Subject) -> Run:
        return self.runs[side][cases.key(subject)]

    def only_touched(self, selection: Selection) -> "Sampled":
        """A process that dies does not say what it had imported, so either side counts."""

        def may_be(subject: Subject) -> bool:
            runs = (self.run_of(side, subject) for side in self.runs)
            return any(selection.touches(each) or not each.imported for each in runs)

        started, failed = ([*filter(may_be, each)] for each in (self.subjects, self.failed))
        return replace(self, subjects=started, failed=failed)

    def compare(self, comparison: Comparison, excused: Excused) -> dict[str, list[str]]:
        """Adds to the comparison. Returns the ids of the tests that count as evidence, by side."""
        pairs = [pair for each in self.subjects for pair in self._pairs(each, excused)]
        on_base, on_head = (_findings([pair[n] for pair in pairs]) for n in (0, 1))
        tried = {base.test.reproduces for base, _ in pairs}
        has_loaded = {head.test.connector for _, head in pairs if head.record.loads}
        counted: dict[str, list[str]] = {"base": [], "head": []}
        for base, head in pairs:
            found = [*_broken(base, head, {*on_base, *comparison.known}, tried)]
            if base.is_comparable and head.is_comparable and not found:
                found += _gone(base, head, on_head)
            comparison.differences += found
            if None in head.by_finding() and not found:
                comparison.failed_before.append(head.test.id)
            case = head.test.case
            stops_loading = (base.record.loads and not head.record.loads) and (
                (case.must_load and not case.deployment.fault)
                or head.test.connector not in has_loaded
            )
            if head.record.error and not found:
                comparison.add_error("head", head.side)
            elif base.is_comparable and not found and (stops_loading or not head.is_comparable):
                comparison.left_out.setdefault(LOST, []).append(head.record)
            elif head.is_comparable:
                comparison.compared += 1
                # A crash that the base has too hides what the changed code would have led to.
                is_blind = head.has_unknown_crash and not found
                counted["head"] += [head.test.id] * (not is_blind)
                counted["base"] += [head.test.id] * (base.is_comparable and not is_blind)
        comparison.known |= dict.fromkeys(name for name in on_base if name in on_head)
        return counted

    def _pairs(self, subject: Subject, excused: Excused) -> Iterator[tuple[_Seen, _Seen]]:
        for test in self.tests[cases.key(subject)]:
            base, head = (_observed(self.run_of(side, subject), test) for side in ("base", "head"))
            head = excused(head, base)
            yield _Seen(test, Side(base, subject.release)), _Seen(test, Side(head, subject.release))


def run(runner: Runner, diff: Diff, subjects: Sequence[Subject]) -> Sampled:
    generated = expectations.read_folder(runner.tests) if subjects else []
    lacking = {
        each.name: why
        for each in subjects
        if (why := next(filter(None, map(runner.interpreter.lacks, each.parts)), None))
    }
    able = [each for each in subjects if each.name not in lacking]
    tests = {cases.key(each): cases.tests_of(each, generated, runner.only) for each in able}
    chosen = [each for each in able if tests[cases.key(each)]]
    # Threads vary, so a finding may show in another case than on the base.
    runner.early.unexplained |= {
        test.id: functools.partial(judging.unexpected, test.case)
        for own in tests.values()
        for test in own
    }
    on_head = runner.runs("head", map(cases.key, chosen))
    lacking |= {e.name: why for e in chosen if (why := on_head[cases.key(e)].lacks)}
    chosen = [each for each in chosen if each.name not in lacking]
    failed = [each for each in chosen if on_head[cases.key(each)].failure]
    started = [each for each in chosen if not on_head[cases.key(each)].failure]
    on_base = runner.runs("base", map(cases.key, started))
    on_base |= runner.starts("base", map(cases.key, failed))
    runs = {"base": on_base, "head": on_head}
    for side, own in runs.items():
        for key, its in own.items():
            if any(each.error for each in its.records.values()):  # It may be the machine's fault.
                runner.discard(side, key)
    needed = {
        each.name: [name for name in diff.changed if touching.owns(each, name)]
        for each in subjects
        if each.name in lacking
    }
    return Sampled(started, tests, runs, lacking, needed, failed)


def _observed(run: Run, test: SampledTest) -> Observation:
    if run.failure:
        return Observation(test=test, error=run.failure)
    if test.id not in run.records:  # An older tree may lack one of the connector's options.
        return Observation(test=test, error="this tree's sample does not have it")
    return Observation(test=test, **vars(run.records[test.id]))


def _findings(seen: Sequence[_Seen]) -> dict[str, _Seen]:
    """Each that shows, with one case that shows it."""
    return {name: each for each in seen for name in each.by_finding() if name}


def _broken(
    base: _Seen, head: _Seen, known: set[str], tried: set[str | None]
) -> Iterator[Difference]:
    """A finding that the base has in any case is no news in another, since threads vary.

    Nor is one that the head reaches only as it outlives the base's run, unless the base has `tried`
    that finding's reproduction.
    """
    goes_further = base.record.is_cut_short and not base.record.breaches <= head.record.breaches
    for name, violations in head.by_finding().items():
        is_known = name in known or (name and goes_further and name not in tried)
        if not is_known and (new := harm.beyond(violations, base.record.all_violations)):
            yield _difference(Kind.BROKEN, head, new, base, name)


def _gone(base: _Seen, head: _Seen, on_head: Mapping[str, _Seen]) -> Iterator[Difference]:
    """Only its reproduction, which is tried several times, can show that a finding has gone."""
    before, after = base.by_finding(), head.by_finding()
    if None in before and not head.record.violations:
        yield _difference(Kind.FIXED, base, before[None], head, None)
    if (name := head.test.reproduces) and name in before and name not in after:
        if still := on_head.get(name):
            yield _difference(Kind.STILL_BROKEN, still, still.by_finding()[name], base, name)
        else:
            yield _difference(Kind.FIXED, base, before[name], head, name)


def _difference(
    kind: Kind, seen: _Seen, violations: list[Violation], other: _Seen, finding: str | None
) -> Difference:
    first = {each.property: each for each in reversed(violations)}
    shown = [each for each in violations if first[each.property] is each]
    return Difference(kind, seen.side, shown, other=other.side, named=[finding] if finding else [])
