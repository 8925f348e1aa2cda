"""One review: runs what the diff can touch, and says how the head differs from the base."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from gen.review import blame, causes, confirming, sampled, sampled_neighbours, serving, touching
from gen.review.child import Stopped
from gen.review.closest import closest
from gen.review.differences import LOST, Comparison, Kind, Side
from gen.review.edits import Diff, Edits
from gen.review.evidence import Evidence, weigh
from gen.review.observations import Observation, Run, selected
from gen.review.runner import Runner
from gen.review.trees import Tree
from gen.rig.errors import OutOfDate
from gen.rig.factory import source
from gen.rig.vllm import originals
from gen.run import expectations, versions
from gen.run.deployments import subjects as all_subjects
from gen.run.deployments.subjects import Subject
from gen.run.expectations import GeneratedTest, StaleTests
from gen.run.releases import Connector, table
from gen.run.verdicts import Status
from model.lang.errors import UsageError

Releases = dict[str, list[str]]  # by distribution, those that fit best. The last is used.


@dataclass(frozen=True)
class Judged:
    tree: Tree
    releases: Releases

    def release_for(self, connector: Connector) -> str:
        return self.releases[connector.distribution][-1]

    @property
    def vllm_release(self) -> str:
        """If no test has shown it, its version says, or else it is the newest."""
        if "vllm" in self.releases:
            return self.releases["vllm"][-1]
        given, anchor = {"vllm": self.tree.version or ""}, table().connectors["nixl-pull"]
        return (versions.nearest_earlier(anchor, given) or table().releases[table().newest]).name


@dataclass(frozen=True)
class Review:
    base: Judged
    head: Judged
    changed: list[str]  # modules
    unimported: list[str]  # those of them that no test imports
    edit: str | None  # the function, if the rest of them differ in only one
    only: str  # what the tests' names must have
    tested: list[str]
    sampled: list[str]  # the subjects that ran under deployments
    untouched: list[str]
    untested: dict[str, str]  # connector: why
    unstarted: dict[str, str]  # those that the change keeps from starting, with the error
    needed: list[str]  # those of the untested that were asked for, or whose code has changed
    comparison: Comparison
    causes: list[causes.Cause]
    evidence: Evidence
    on_servers: serving.OnServers | None = None
    is_one_source: bool = False

    @property
    def status(self) -> Status:
        kinds = {cause.shown.kind for cause in self.causes}
        if Kind.BROKEN in kinds or self.unstarted:
            return Status.SHOWN_WRONG
        is_unsure = self.comparison.errors or self.needed or self.lost or kinds - {Kind.FIXED}
        is_lost_on_servers = self.on_servers and self.on_servers.lost
        is_shown = self.evidence.is_complete and not (is_unsure or is_lost_on_servers)
        return Status.SHOWN_RIGHT if is_shown else Status.NOT_SHOWN

    @property
    def lost(self) -> list[Observation]:
        """The tests that only the base could take to their end."""
        return self.comparison.left_out.get(LOST, [])


def review(runner: Runner, wanted: Sequence[str]) -> Review:
    """A change to what the rig stands in for may well put the rig out of date, and stop it."""
    diff = Diff(runner.selection.base, runner.selection.head)
    if not (runner.selection.changed_files or runner.afresh or runner.only):
        return _of_one_source(runner, diff, wanted)
    try:
        result = _on_the_rig(runner, diff, wanted)
    except Stopped as stop:
        if not stop.broken:
            serving.run(runner, diff, wanted)
        raise
    if result.status is Status.SHOWN_WRONG:
        return result
    return replace(result, on_servers=serving.run(runner, diff, wanted))


def _of_one_source(runner: Runner, diff: Diff, wanted: Sequence[str]) -> Review:
    """No test could tell the trees apart, so none runs."""
    able, untested = _connectors(runner, wanted)
    return Review(
        Judged(diff.base, {}),
        Judged(diff.head, {}),
        changed=[],
        unimported=[],
        edit=None,
        only="",
        tested=[],
        sampled=[],
        untouched=[each.name for each in able],
        untested=untested,
        unstarted={},
        needed=[*untested] if wanted else [],
        comparison=Comparison(),
        causes=[],
        evidence=Evidence(Edits([], [], [], [], {}), []),
        is_one_source=True,
    )


def _on_the_rig(runner: Runner, diff: Diff, wanted: Sequence[str]) -> Review:
    base, head, everything = diff.base, diff.head, runner.afresh
    changed, (able, untested) = diff.changed, _connectors(runner, wanted)
    if any(each.owns(module) for each in able for module in changed):
        runner.start_importing("head")  # It takes longer than all that comes before a test.
    tests = _tests(runner, able)
    chosen = [each for each in able if any(test.connector == each.name for test in tests)]
    if runner.interpreter.has_our_syntax and (faults := list(diff.syntax_errors())):
        raise Stopped("\n".join(faults), broken="the head does not compile")
    _check_rig_fits("head", head)
    _check_rig_fits("base", base)
    names = [each.name for each in chosen]
    if uncached := runner.uncached(names):  # A head that does not start need not wait for the base.
        runner.start_importing("head", "base")
        _check_starts(runner, diff, runner.starts("head", uncached), names)
    # A connector whose own code has changed is the likeliest to break.
    runner.runs("head", [each.name for each in chosen if any(map(each.owns, changed))])
    _check_starts(runner, diff, on_head := runner.runs("head", names), names)
    untested |= _bypassed(on_head, [name for name in changed if name in head.modules])
    on_head = {name: run for name, run in on_head.items() if name not in untested}
    started = [c for c in chosen if c.name in on_head and not on_head[c.name].failure]
    touched = [c for c in started if everything or runner.selection.touches(on_head[c.name])]
    on_base = {each.name: on_head[each.name] for each in started}
    on_base |= runner.runs("base", [each.name for each in touched])

    earlier, later = (_observations(runs, tests) for runs in (on_base, on_head))
    packages = runner.interpreter.packages
    before = Judged(base, _releases(earlier, packages, base.version, {}))
    # A version that only the head has may be left from an old build of it.
    version = base.version and head.version
    of_head = _releases(later, packages, version, before.releases)
    after = Judged(head, of_head if of_head or version else {"vllm": [before.vllm_release]})
    is_narrowed = not (everything or {*wanted} - {*table().connectors})
    with source.reading(head.folder / "vllm"):
        subjects = _subjects(before, after, wanted)
        if is_narrowed:
            subjects = touching.touched(subjects, head, runner.selection.changed_files)
        sample = sampled.run(runner, diff, subjects)
    if is_narrowed and not runner.only:
        sample = sample.only_touched(runner.selection)
    untested |= _asked_for_in_vain(wanted, subjects, sample.untested)
    if not (tests or sample.subjects or sample.failed):
        if not able and untested:
            raise Stopped("; ".join(f"{name} {why}" for name, why in untested.items()))
        raise UsageError(f"no test in {runner.tests} has {runner.only!r} in its name")
    runs = {"base": on_base | sample.runs["base"], "head": on_head | sample.runs["head"]}
    imported = {name for side in runs.values() for run in side.values() for name in run.loaded}
    ids = [test.id for test in tests] + [t.id for each in sample.tests.values() for t in each]
    reached = {side: _facts(runs[side], ids) for side in runs}
    edits = diff.edits(imported, lambda side, fact: fact in reached[side])
    renamed = blame.excusing_renames(edits)
    usual = {gap for run in runs["base"].values() for e in run.records.values() for gap in e.gaps}
    excused = functools.partial(blame.excused, renamed=renamed, usual=usual)
    comparison, counted = Comparison(), {side: list[str]() for side in runs}
    for name, seen in later.items():
        connector = table().connectors[seen.test.connector]
        seen = excused(seen, earlier.get(name, seen))
        side = Side(seen, after.release_for(connector))
        if connector not in started:
            comparison.add_unstarted(side)
            continue
        other = Side(earlier[name], before.release_for(connector))
        if connector in touched or seen.error:  # An untouched one can only have errors to report.
            comparison.add(other, side)
        if side.is_comparable:
            counted["head"].append(name)
            counted["base"] += [name] * other.is_comparable
    if touched and not (comparison.compared or comparison.errors):
        reasons = {seen.error or why for why, left in comparison.left_out.items() for seen in left}
        why = "; ".join(sorted(reasons)) or "none applies to these releases"
        raise Stopped(f"no test could be compared: {why}")
    for (where, _), stopped in comparison.errors.items():  # The machine may have been at fault.
        for name in {seen.test.connector for seen in stopped}:
            runner.discard(where, name)
    confirming.confirm(comparison, runner.search, excused)
    for where, own_ids in sample.compare(comparison, excused).items():
        counted[where] += own_ids
    sampled_neighbours.confirm(comparison, runner.search)
    unstarted = dict[str, str]()
    stopped_by_it = _newly_unstarted(diff, sample.runs["head"], lambda _: sample.runs["base"])
    for subject in sample.failed:
        run = sample.run_of("head", subject)
        if run.connector in stopped_by_it:
            unstarted[subject.name] = run.failure or ""
        else:
            unseen = Observation(test=sample.tests[run.connector][0], error=run.failure)
            comparison.add_error("head", Side(unseen, subject.release))
    facts = {side: _facts(runs[side], counted[side]) for side in runs}
    for name, own in runs.items():
        facts[name].update(*(run.facts.at_import for run in own.values()))
    evidence = weigh(edits, facts)
    edit = _only_edit(edits, imported)
    unshown = {need.module for need in evidence.unmet}
    needed = [n for n in untested if wanted or any(map(table().connectors[n].owns, unshown))]
    needed += [n for n, own in sample.needed.items() if n not in untested and {*own} & unshown]
    return Review(
        before,
        after,
        changed,
        unimported=[name for name in changed if name not in imported],
        edit=edit,
        only=runner.only,
        tested=[each.name for each in touched],
        sampled=[each.name for each in sample.subjects],
        untouched=[each.name for each in started if each not in touched],
        untested=sample.untested | untested,
        unstarted=unstarted,
        needed=needed,
        comparison=comparison,
        causes=causes.causes(comparison.differences, is_one_edit=bool(edit)),
        evidence=evidence,
    )


def _check_starts(runner: Runner, diff: Diff, on_head: Mapping[str, Run], names: list[str]) -> None:
    """Stops if the change keeps any of these from starting, or if none of all the `names` does."""
    if unstarted := _newly_unstarted(
        diff, on_head, lambda failed: runner.starts("base", [run.connector for run in failed])
    ):
        lines = (f"{name}: {why}" for name, why in unstarted.items())
        raise Stopped("\n".join(lines), broken="the head no longer starts")
    if names and [name for name, run in on_head.items() if run.failure] == names:
        failures = "; ".join(dict.fromkeys(run.failure or "" for run in on_head.values()))
        where = diff.head.folder
        raise Stopped(f"the rig cannot start a connector on the head, {where}: {failures}")


def _newly_unstarted(
    diff: Diff, on_head: Mapping[str, Run], runs_on_base: Callable[[list[Run]], Mapping[str, Run]]
) -> dict[str, str]:
    """The connectors that start on the base, and by the change's own fault not on the head."""
    failed = [run for run in on_head.values() if {*run.raised_in} & {*diff.changed}]
    if not failed:
        return {}
    modules = {name for run in failed for name in run.raised_in}
    edits = diff.edits(modules, lambda *_: True)  # What ran before the error is not known.
    suspects = [run for run in failed if blame.may_stop_it_starting(edits, run)]
    on_base = runs_on_base(suspects)
    return {
        run.connector: run.failure or ""
        for run in suspects
        if not (before := on_base[run.connector]).failure and {*run.gaps} <= {*before.gaps}
    }


def _facts(runs: Mapping[str, Run], tests: Sequence[str]) -> set[int]:
    return {fact for run in runs.values() for fact in run.facts.of_tests(tests)}


def _only_edit(edits: Edits, imported: set[str]) -> str | None:
    """The one changed function that the tests import: whatever differs then has one cause."""
    scopes = [each for each in edits.scopes if each.partition(":")[0] in imported]
    return scopes[0].rstrip(":") if len(scopes) == 1 else None


def _check_rig_fits(side: str, tree: Tree) -> None:
    """The rig reads these files without importing them, so no cached run would notice a change."""
    try:
        originals.check(tree.folder / "vllm")
    except OutOfDate as error:
        raise Stopped(f"the {side}, {tree.folder}, cannot be tested, as {error}") from None
    except (SyntaxError, ValueError) as error:
        raise Stopped(f"the rig cannot read the {side}, {tree.folder}: {error}") from None


def _bypassed(runs: dict[str, Run], changed: list[str]) -> dict[str, str]:
    """The connectors that start although a changed module of theirs will not import, and why.

    They then run some other class, such as LMCache's own, which says nothing about the diff.
    """
    return {
        name: f"cannot import {module} with the packages that are installed"
        for name, run in runs.items()
        for module in run.unloaded
        if not run.failure and module in changed and table().connectors[name].owns(module)
    }


def _tests(runner: Runner, connectors: Sequence[Connector]) -> list[GeneratedTest]:
    try:
        found = selected(expectations.read_folder(runner.tests), runner.only)
    except StaleTests as error:
        raise UsageError(str(error)) from None
    return [test for c in connectors for test in found if test.connector == c.name]


def _subjects(before: Judged, after: Judged, wanted: Sequence[str]) -> list[Subject]:
    """Both trees run the sample of the head's release."""
    if not all(all_subjects.has_deployments(each.vllm_release) for each in (before, after)):
        return []
    found = all_subjects.built_in(after.vllm_release)
    return [each for each in found if not wanted or {*wanted} & {*each.aliases}]


def _asked_for_in_vain(
    wanted: Sequence[str], subjects: Sequence[Subject], lacking: Mapping[str, str]
) -> dict[str, str]:
    """The factory's connectors that the command line names and that cannot run, each with why."""
    found: dict[str, str] = {}
    for name in (each for each in wanted if each not in table().connectors):
        own = [each.name for each in subjects if name in each.aliases]
        found |= {each: lacking[each] for each in own if each in lacking}
        found |= {} if own else {name: "has no config that the rig can run on these trees"}
    return found


def _observations(runs: dict[str, Run], tests: list[GeneratedTest]) -> dict[str, Observation]:
    return {seen.test.id: seen for run in runs.values() for seen in run.observations(tests)}


def _connectors(runner: Runner, wanted: Sequence[str]) -> tuple[list[Connector], dict[str, str]]:
    """The connectors that can be tested here, and why each other one cannot."""
    able, untested = [], {}
    for name, connector in table().connectors.items():
        if wanted and name not in wanted:
            continue
        if not (why := runner.interpreter.lacks(connector)):
            able.append(connector)
        else:
            untested[name] = why
    if untested and not able:
        raise Stopped("; ".join(f"{name} {why}" for name, why in untested.items()))
    return able, untested


def _releases(
    observations: dict[str, Observation],
    packages: Mapping[str, str],
    vllm_version: str | None,
    of_base: Releases,
) -> Releases:
    """A connector that is not in vLLM's tree has releases of its own.

    Among releases that fit equally well, the tree's version chooses, or else the base's release.
    """
    groups: dict[str, list[Observation]] = {}
    for seen in observations.values():
        groups.setdefault(table().connectors[seen.test.connector].distribution, []).append(seen)
    found = {}
    for package, group in sorted(groups.items(), key=lambda each: each[0] != "vllm"):
        connectors = [table().connectors[name] for name in {seen.test.connector for seen in group}]
        known = [
            r.name for r in table().releases.values() if any(c in r.connectors for c in connectors)
        ]
        likely = []
        if vllm_version:
            installed = {**packages, "vllm": vllm_version}
            likely = [r.name for c in connectors if (r := versions.nearest_earlier(c, installed))]
        found[package] = closest(group, known, likely + of_base.get(package, [])[-1:])
    return found
