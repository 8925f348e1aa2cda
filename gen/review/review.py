"""One review: runs what the diff can touch, and says how the head differs from the base."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gen.review import causes, confirming, edits
from gen.review.closest import closest
from gen.review.differences import Comparison, Kind, Side
from gen.review.observations import Observation, Run, selected
from gen.review.runner import Runner
from gen.review.trees import Tree
from gen.rig.errors import OutOfDate
from gen.rig.vllm import originals
from gen.run import expectations, versions
from gen.run.expectations import GeneratedTest, StaleTests
from gen.run.releases import Connector, table
from model.lang.errors import UsageError

Releases = dict[str, list[str]]  # by distribution, those that fit best. The last is used.


@dataclass(frozen=True)
class Judged:
    tree: Tree
    releases: Releases

    def release_for(self, connector: Connector) -> str:
        return self.releases[connector.distribution][-1]


@dataclass(frozen=True)
class Review:
    base: Judged
    head: Judged
    changed: list[str]  # modules
    unimported: list[str]  # those of them that no test imports
    edit: str | None  # the function, if the rest of them differ in only one
    only: str  # what the tests' names must have
    tested: list[str]
    untouched: list[str]
    untested: dict[str, str]  # connector: why
    needed: list[str]  # those of the untested whose own modules have changed
    comparison: Comparison
    causes: list[causes.Cause]

    @property
    def exit_status(self) -> int:
        if self.comparison.errors or self.needed:
            return 2
        return int(any(cause.shown.kind is Kind.BROKEN for cause in self.causes))


def review(
    runner: Runner, base: Tree, head: Tree, wanted: Sequence[str], everything: bool
) -> Review:
    changed = head.changes_from(base)
    able, untested = _connectors(runner, wanted)
    tests = _tests(runner, able)
    chosen = [each for each in able if any(test.connector == each.name for test in tests)]
    _check_rig_fits("head", head)
    _check_rig_fits("base", base)
    # The head first, since it is the one that may not start.
    on_head = runner.runs("head", head, chosen, afresh=everything)
    if all(run.failure for run in on_head.values()):
        failures = "; ".join(dict.fromkeys(run.failure or "" for run in on_head.values()))
        raise UsageError(f"the rig cannot start a connector on the head, {head.folder}: {failures}")
    untested |= _bypassed(on_head, [name for name in changed if name in head.modules])
    on_head = {name: run for name, run in on_head.items() if name not in untested}
    started = [c for c in chosen if c.name in on_head and not on_head[c.name].failure]
    touched = [c for c in started if everything or {*changed} & {*on_head[c.name].imported}]
    on_base = {each.name: on_head[each.name] for each in started}
    on_base |= runner.runs("base", base, touched, afresh=everything)

    earlier, later = (_observations(runs, tests) for runs in (on_base, on_head))
    packages = runner.interpreter.packages
    before = Judged(base, _releases(earlier, packages, base.version, {}))
    # A version that only the head has may be left from an old build of it.
    version = base.version and head.version
    after = Judged(head, _releases(later, packages, version, before.releases))
    comparison = Comparison()
    for name, seen in later.items():
        connector = table().connectors[seen.test.connector]
        side = Side(seen, after.release_for(connector))
        if connector not in started:
            comparison.add_unstarted(side)
        elif connector in touched or seen.error:  # An untouched one can only have errors to report.
            comparison.add(Side(earlier[name], before.release_for(connector)), side)
    if touched and not (comparison.compared or comparison.errors):
        reasons = {seen.error or why for why, left in comparison.left_out.items() for seen in left}
        why = "; ".join(sorted(reasons)) or "none applies to these releases"
        raise UsageError(f"no test could be compared: {why}")
    for (where, _), stopped in comparison.errors.items():  # The machine may have been at fault.
        for name in {seen.test.connector for seen in stopped}:
            runner.cache.discard(head if where == "head" else base, name)
    trees = {"base": base, "head": head}
    confirming.confirm(comparison, lambda side, asked: runner.search(side, trees[side], asked))
    imported = {name for c in started for r in (on_base, on_head) for name in r[c.name].loaded}
    edit = edits.only_edit(base, head, [name for name in changed if name in imported])
    return Review(
        before,
        after,
        changed,
        unimported=[name for name in changed if name not in imported],
        edit=edit,
        only=runner.only,
        tested=[each.name for each in touched],
        untouched=[each.name for each in started if each not in touched],
        untested=untested,
        needed=[name for name in untested if any(map(table().connectors[name].owns, changed))],
        comparison=comparison,
        causes=causes.causes(comparison.differences, is_one_edit=bool(edit)),
    )


def _check_rig_fits(side: str, tree: Tree) -> None:
    """The rig reads these files without importing them, so no cached run would notice a change."""
    try:
        originals.check(tree.folder / "vllm")
    except OutOfDate as error:
        raise UsageError(f"the {side}, {tree.folder}, cannot be tested, as {error}") from None
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"the rig cannot read the {side}, {tree.folder}: {error}") from None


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
    if not (tests := [test for c in connectors for test in found if test.connector == c.name]):
        raise UsageError(f"no test in {runner.tests} has {runner.only!r} in its name")
    return tests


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
        elif wanted:
            raise UsageError(f"{name} {why}")
        else:
            untested[name] = why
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
