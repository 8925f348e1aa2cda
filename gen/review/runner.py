"""Gets each connector's run on a tree: from the cache, from the base's run, or from an observer."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from gen.review.cache import Cache
from gen.review.child import Child, Observer
from gen.review.early import EarlyBreaks
from gen.review.interpreter import Interpreter
from gen.review.observations import Message, Request, Run
from gen.review.selection import Selection
from gen.review.trees import Tree
from gen.run.neighbours.search import Result, Search
from gen.run.processes import Processes
from gen.run.record import Record

_Watch = Callable[[str, Record], None]  # gets each test's record as it comes
_IN_NO_TEST = "no test"


def _ignore(*_: object) -> None:
    pass


@dataclass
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
    early: EarlyBreaks = field(default_factory=EarlyBreaks)
    _observers: dict[str, Observer] = field(default_factory=dict)  # by side
    _known: dict[tuple[str, str], Run] = field(default_factory=dict)  # by side and name

    def runs(self, side: str, names: Iterable[str]) -> dict[str, Run]:
        return {name: self._run(side, name) for name in names}

    def starts(self, side: str, names: Iterable[str]) -> dict[str, Run]:
        """Runs that may only show whether each one starts."""
        return {name: self._found(side, name) or self._start(side, name) for name in names}

    def uncached(self, names: Iterable[str]) -> list[str]:
        return [n for n in names if not (self._found("base", n) or self._found("head", n))]

    def start_importing(self, *sides: str) -> None:
        """It returns at once."""
        for side in sides:
            self._observer(side)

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
        if (side, name) not in self._known and not self.afresh:
            run = self.cache.find(self._tree(side), name)
            if run and run.can_be_a_base:
                self._known[side, name] = run
        return self._known.get((side, name))

    def _start(self, side: str, name: str) -> Run:
        run = self._observe(side, Request(name=name, only=_IN_NO_TEST), f"{side}: starting {name}")
        if run.failure:
            self._known[side, name] = run
        return run

    def _run(self, side: str, name: str) -> Run:
        if run := self._found(side, name):
            return run
        is_selected = side == "head" and not (self.only or self.afresh)
        if is_selected and not (base := self._run("base", name)).failure:
            run = self._since(base)
        else:
            request = Request(name=name, only=self.only, repeats=side == "base" and not self.only)
            run = self._observe(side, request, f"{side}: testing {name}")
            self._keep(side, run)
        self._known[side, name] = run
        return run

    def _since(self, base: Run) -> Run:
        """The head's run. Only the tests that reach the change are run for it, and cached."""
        name, selection = base.connector, self.selection
        if not selection.touches(base):
            return base
        first, reaches_all = selection.reaching(base), selection.reaches_all(base)
        if not (first or reaches_all):
            return selection.completed(base, None)
        own = self.cache.find(selection.head, name)
        if not (own and own.records.keys() >= {*first}):
            request = Request(name=name, first=first, left_out=sorted(base.records.keys() - first))
            title = f"head: testing {name}, {len(first)} of {len(base.records)} tests"
            own = self._observe("head", request, title, functools.partial(self.early.compare, base))
            self._keep("head", own)
        return own if own.failure or reaches_all else selection.completed(base, own)

    def _keep(self, side: str, run: Run) -> None:
        if not (self.only or run.failure):
            self.cache.keep(self._tree(side), run)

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
            options = [f"--tests={self.tests}", f"--jobs={self.jobs}", f"--timeout={self.timeout}"]
            self._observers[side] = Observer(self.child(side), options, self.stack)
        return self._observers[side]
