"""Gets each connector's run on a tree: from the cache, from the base's run, or from an observer."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from gen.review.cache import Cache
from gen.review.child import Child, Observer
from gen.review.interpreter import Interpreter
from gen.review.observations import Message, Request, Run
from gen.review.selection import Selection
from gen.review.trees import Tree
from gen.rig.journal import Violation
from gen.run import harm
from gen.run.neighbours.search import Result, Search
from gen.run.processes import Processes
from gen.run.record import Record

# Of a test's violations, those that no known finding may explain.
Suspects = Callable[[str, Record], Sequence[Violation]]
_Watch = Callable[[str, Record], None]  # gets each test's record as it comes
_IN_NO_TEST = "no test"


def _all_violations(_: str, record: Record) -> Sequence[Violation]:
    return record.all_violations


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Runner:
    """A name is a connector's, or a subject's as `cases.key` has it."""

    processes: Processes
    interpreter: Interpreter
    cache: Cache
    tests: Path
    scratch: Path
    jobs: int
    timeout: int  # for one test
    selection: Selection  # has the trees
    stack: contextlib.ExitStack  # ends the observers
    only: str = ""
    afresh: bool = False
    _observers: dict[str, Observer] = field(default_factory=dict)  # by side
    _known: dict[tuple[str, str], Run] = field(default_factory=dict)  # by side and name
    _announced: set[tuple[str, str]] = field(default_factory=set)  # property, component

    def runs(
        self, side: str, names: Iterable[str], suspects: Suspects = _all_violations
    ) -> dict[str, Run]:
        return {name: self._found(side, name) or self._run(side, name, suspects) for name in names}

    def starts(self, side: str, names: Iterable[str]) -> dict[str, Run]:
        """Runs that only show whether each one starts."""
        return replace(self, only=_IN_NO_TEST).runs(side, names)

    def unknown(self, names: Iterable[str]) -> list[str]:
        """Those of which all the base's tests would have to run. Both trees start to import."""
        found = [n for n in names if not (self._found("head", n) or self._cached_reference(n))]
        for side in ("head", "base") if found else ():
            self._observer(side)
        return found

    def search(self, side: str, searches: Sequence[Search]) -> list[list[list[Result]]]:
        title = f"{side}: searching neighbouring schedules"
        return self._ask(side, Request(searches=[*searches]), title).searched

    def discard(self, side: str, name: str) -> None:
        self.cache.discard(self._tree(side), name)

    def child(self, side: str) -> Child:
        return Child(side, self._tree(side), self.processes, self.interpreter, self.scratch)

    def _tree(self, side: str) -> Tree:
        return self.selection.head if side == "head" else self.selection.base

    def _found(self, side: str, name: str) -> Run | None:
        is_wanted = (side, name) not in self._known and not self.afresh
        if is_wanted and (run := self.cache.find(self._tree(side), name)):
            self._known[side, name] = run
        return self._known.get((side, name))

    def _cached_reference(self, name: str) -> Run | None:
        """An earlier head's run may hold for the base, but it does not say what ran only once."""
        run = self._found("base", name)
        return run if run and (run.failure or run.facts.once is not None) else None

    def _run(self, side: str, name: str, suspects: Suspects = _all_violations) -> Run:
        if side == "head" and not (self.only or self.afresh):
            run = self._since(self._cached_reference(name) or self._run("base", name), suspects)
        else:
            request = Request(name=name, only=self.only, repeats=not self.only and side == "base")
            doing = "starting" if self.only == _IN_NO_TEST else "testing"
            run = self._observe(side, request, f"{side}: {doing} {name}")
        if run.failure or self.only != _IN_NO_TEST:
            self._known[side, name] = run
        if not (self.only or run.failure):
            self.cache.keep(self._tree(side), run)
        return run

    def _since(self, base: Run, suspects: Suspects) -> Run:
        """The head's run. Only the tests that reach the change are run for it."""
        name, selection = base.connector, self.selection
        if base.failure:
            return self._observe("head", Request(name=name), f"head: testing {name}")
        if not selection.touches(base):
            return base
        first = selection.reaching(base)
        left_out = sorted(base.records.keys() - first)
        if not (first or selection.reaches_all(base)):
            return selection.completed(base, None, left_out)

        def watch(test: str, record: Record) -> None:
            if (before := base.records.get(test)) and before.is_complete:
                is_fair = {*record.gaps} <= {*before.gaps}
                new = harm.beyond(record.all_violations, before.all_violations) if is_fair else []
                self._announce(test, [e for e in new if e in suspects(test, record)])

        request = Request(name=name, first=first, left_out=left_out)
        title = f"head: testing {name}, {len(first)} of {len(base.records)} tests"
        run = self._observe("head", request, title, watch)
        return run if run.failure else selection.completed(base, run, left_out)

    def _announce(self, test: str, violations: Sequence[Violation]) -> None:
        for each in violations:
            if (each.property, each.component) not in self._announced:
                self._announced.add((each.property, each.component))
                tqdm.write(" ".join(f"head: seems broken in {test}: {each}".split()), sys.stderr)

    def _observe(self, side: str, request: Request, title: str, watch: _Watch = _ignore) -> Run:
        run = self._ask(side, request, title, watch).run
        assert run
        return run

    def _ask(self, side: str, request: Request, title: str, watch: _Watch = _ignore) -> Message:
        print(title, file=sys.stderr, flush=True)
        with tqdm(unit=" runs", leave=False, disable=None, dynamic_ncols=True) as bar:
            for message in self._observer(side).ask(request):
                if message.left is not None:
                    bar.total = bar.n + 1 + message.left
                    bar.update()
                for test, record in message.records.items():
                    watch(test, record)
        return message

    def _observer(self, side: str) -> Observer:
        if side not in self._observers:
            self._observers[side] = observer = Observer(
                side, self._tree(side), self.processes, self.interpreter, self.scratch
            )
            options = [f"--tests={self.tests}", f"--jobs={self.jobs}", f"--timeout={self.timeout}"]
            observer.start(self.stack, options)
        return self._observers[side]
