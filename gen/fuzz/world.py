"""One run on a cluster. A connector's subclass says what the outside world may do next."""

import abc
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from model.lang.declarations import Value
from model.lang.narration import Call

Settings = dict[str, Value]


@dataclass(frozen=True)
class Odds:
    """How often a step is taken, against the others that are possible."""

    weight: int
    is_optional: bool = False  # Some runs go without it.
    is_fault: bool = False  # Half the runs have none, since two properties hold only without.


class World(abc.ABC):
    spec: ClassVar[str]
    assumptions: ClassVar[tuple[str, ...]]  # by the spec's names
    choices: ClassVar[Mapping[str, Sequence[Value]]]  # for each setting, the simplest first
    odds: ClassVar[Mapping[str, Odds]]  # by step

    def __init__(self, cluster: Any, settings: Settings, without: frozenset[str]) -> None:
        self.cluster, self.settings, self._without = cluster, settings, without
        self.chosen: list[Call] = []
        self.calls: list[Call] = []  # the same, with those that begin the run or keep assumptions
        self.seen: set[str] = set()  # the steps, settings, windows and events that it reached
        self.view: dict[str, Any] = {}

    @abc.abstractmethod
    def start(self) -> None:
        """Make the calls that build the cluster."""

    @abc.abstractmethod
    def options(self) -> Iterator[Call]:
        """The steps that have something to act on, and that the assumptions allow."""

    @abc.abstractmethod
    def prepare(self, call: Call) -> None:
        """Make any calls that the assumptions need before this one."""

    @abc.abstractmethod
    def observe(self, call: Call, before: dict[str, Any], signals: set[str]) -> None:
        """Note what a call did."""

    def assumes(self, name: str) -> bool:
        assert name in self.assumptions
        return name not in self._without

    @property
    def is_broken(self) -> bool:
        return bool(self.cluster.journal.violations)

    def take(self, call: Call) -> None:
        self.chosen.append(call)
        self.prepare(call)
        self.do(call)

    def do(self, call: Call) -> None:
        self.calls.append(call)
        operator.attrgetter(call.step)(self.cluster)(*call.arguments, **call.keywords)
        before, self.view = self.view, self.cluster.view()
        self.observe(call, before, self.cluster.journal.take_signals())
        self.seen.add(call.step)
        self.seen.update(
            name for name, is_hit in self.cluster.windows.items() if is_hit(self.cluster)
        )
