"""One review: runs what the diff can touch, and says how the head differs from the base."""

from collections.abc import Sequence
from dataclasses import dataclass

from gen.review import causes, edits
from gen.review.closest import closest
from gen.review.differences import Comparison, Kind, Side
from gen.review.expected import Expectations
from gen.review.observations import Run, selected
from gen.review.runner import Runner
from gen.review.trees import Tree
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
    # The head first, since it is the one that may not import.
    on_head = runner.runs("head", head, able, afresh=everything)
    on_head = {name: run for name, run in on_head.items() if run.observations}
    ids = selected((seen.test for r in on_head.values() for seen in r.observations), runner.only)
    chosen = [
        each
        for each in able
        if each.name in on_head and any(s.test.id in ids for s in on_head[each.name].observations)
    ]
    if not chosen:
        raise UsageError(f"no test in {runner.tests} has {runner.only!r} in its name")
    touched = [c for c in chosen if everything or {*changed} & {*on_head[c.name].imported}]
    on_base = on_head | runner.runs("base", base, touched, afresh=everything)

    expectations = Expectations(runner.tests)
    before = Judged(base, _releases(on_base, expectations, {}))
    after = Judged(head, _releases(on_head, expectations, before.releases))
    comparison = Comparison(expectations)
    for connector in chosen:
        earlier = {seen.test.id: seen for seen in on_base[connector.name].observations}
        for seen in on_head[connector.name].observations:
            # An untouched connector has nothing to tell, unless the rig can drive it on neither.
            if seen.test.id in ids and (connector in touched or seen.error):
                comparison.add(
                    Side(earlier[seen.test.id], before.release_for(connector)),
                    Side(seen, after.release_for(connector)),
                )
    if touched and not (comparison.compared or comparison.errors):
        reasons = {seen.error or why for why, left in comparison.left_out.items() for seen in left}
        why = "; ".join(sorted(reasons)) or "none applies to these releases"
        raise UsageError(f"no test could be compared: {why}")
    for (side, _), stopped in comparison.errors.items():  # The machine may have been at fault.
        for name in {seen.test.connector for seen in stopped}:
            runner.cache.forget(head if side == "head" else base, name)
    imported = {name for runs in (on_base, on_head) for r in runs.values() for name in r.imported}
    edit = edits.only_edit(base, head, [name for name in changed if name in imported])
    return Review(
        before,
        after,
        changed,
        unimported=[name for name in changed if name not in imported],
        edit=edit,
        only=runner.only,
        tested=[each.name for each in touched],
        untouched=[each.name for each in chosen if each not in touched],
        untested=untested,
        needed=[name for name in untested if any(map(table().connectors[name].owns, changed))],
        comparison=comparison,
        causes=causes.causes(comparison.differences, is_one_edit=bool(edit)),
    )


def _connectors(runner: Runner, wanted: Sequence[str]) -> tuple[list[Connector], dict[str, str]]:
    """Those that can be tested here, and why each other one cannot."""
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


def _releases(runs: dict[str, Run], expectations: Expectations, usual: Releases) -> Releases:
    """A connector that is not in vLLM's tree has releases of its own."""
    groups: dict[str, list[str]] = {}
    for name in runs:
        groups.setdefault(table().connectors[name].distribution, []).append(name)
    found = {}
    for distribution, names in groups.items():
        known = [r for r in table().releases if any(r in table().releases_of(n) for n in names)]
        observations = [seen for name in names for seen in runs[name].observations]
        found[distribution] = closest(
            observations, known, expectations, usual.get(distribution, [])[-1:]
        )
    return found
