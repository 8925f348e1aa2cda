"""What the judge has found, in memory that does not grow with the requests that went well."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from gen.judge import known
from gen.judge.engines import Engine
from gen.judge.marks import Mark

RIGHT, WRONG, NOT_SHOWN, BEYOND = "shown right", "shown wrong", "not shown", "beyond a log"
STATUSES = {RIGHT: 0, WRONG: 1, NOT_SHOWN: 3}
_OF_ANY = ("ReportedOnce", "NoCrash", "NoFailureWithoutFault", "BlocksFreed", "RequestEnds")
_OF_PULLS = ("NoUseAfterFree", "FreedWithoutTimeout")
# Why no log shows these to be right.
NEVER_RIGHT = {
    "RightKV": "it has no KV",
    "CleanAtRest": "it has no connector's tables",
    "LoadedAgain": "it has no prompts",
    "NoHitAcrossSalts": "it has no prompts or salts",
    "WithinLimits": "it has no step's budget",
    "ServedInOrder": "it has no queues or priorities",
}
PROPERTIES = (*_OF_PULLS, *_OF_ANY, *NEVER_RIGHT)
_MOST_ASKED_FOR = 20


@dataclass(frozen=True)
class Incident:
    """A property that a request broke, or may have."""

    property: str
    is_certain: bool
    rule: str  # the same for all incidents of one kind; {} is the request
    at: Mark  # where it shows
    story: Callable[[], Iterable[Mark]]
    seen: frozenset[str] = frozenset()  # the windows that it has passed through
    possible: frozenset[str] = frozenset()
    also: str | None = None  # another property that it may have broken
    culprit: int | None = None  # a stream of the engine whose findings count, if not `at`'s


@dataclass
class Kind:
    """Incidents that differ only in their requests. The first stands for all."""

    incident: Incident
    engine: Engine
    match: known.Match
    story: list[Mark]
    requests: list[str] = field(default_factory=list)


class Results:
    def __init__(self, engine_of: list[Engine], asked_for: str | None = None) -> None:
        self.engine_of = engine_of  # by stream
        self.engines = list(dict.fromkeys(engine_of))
        self.lacks: list[str] = []  # what the logs lack
        self.unjudged: Counter[tuple[str, str]] = Counter()  # by property and reason
        self.examples: dict[tuple[str, str], str] = {}  # a request for each of those
        self.asked_for = asked_for
        self._kinds: dict[object, Kind] = {}
        self._asked: list[Kind] = []

    def add(self, incident: Incident) -> None:
        engine, request = self.engine_of[incident.at.stream], incident.at.request
        engine = engine if incident.culprit is None else self.engine_of[incident.culprit]
        match = known.match(engine, incident.property, incident.seen, incident.possible)
        key = (incident.property, incident.is_certain, incident.rule, incident.also, match)
        if not (kind := self._kinds.get(key)):
            kind = self._kinds[key] = Kind(incident, engine, match, list(incident.story()))
        kind.requests.append(request)
        if self.asked_for and self.asked_for in request and len(self._asked) < _MOST_ASKED_FOR:
            self._asked.append(Kind(incident, engine, match, list(incident.story()), [request]))

    def cannot_judge(self, prop: str, reason: str, request: str = "") -> None:
        self.unjudged[prop, reason] += 1
        self.examples.setdefault((prop, reason), request)

    @property
    def kinds(self) -> list[Kind]:
        """The certain ones first, and of those the ones that may have given a wrong answer."""
        return _sorted(self._kinds.values())

    @property
    def to_show(self) -> list[Kind]:
        return _sorted(self._asked) if self.asked_for else self.kinds

    def count(self, prop: str, *, is_certain: bool) -> int:
        """Of the requests that broke it, or else of the others that may have."""
        sure: set[str] = set()
        maybe: set[str] = set()
        for kind in self._kinds.values():
            if prop == kind.incident.property and kind.incident.is_certain:
                sure.update(kind.requests)
            elif prop in (kind.incident.property, kind.incident.also):
                maybe.update(kind.requests)
        return len(sure if is_certain else maybe - sure)

    def why_never_right(self, prop: str) -> str | None:
        if prop in _OF_PULLS and not all(each.only_pulls for each in self.engines):
            return "it has the transfers and timeouts of NIXL's pull connector alone"
        if prop == "NoUseAfterFree" and any(each.reads_turns for each in self.engines):
            return "it has no steps in flight, which may still write a turn that P reads back"
        if prop == "ReportedOnce" and any(each.start.children for each in self.engines):
            return "it has no reports of a MultiConnector's children"
        return NEVER_RIGHT.get(prop)

    def verdict_on(self, prop: str) -> str:
        incidents = [each.incident for each in self._kinds.values()]
        if any(each.property == prop and each.is_certain for each in incidents):
            return WRONG
        if any(prop in (each.property, each.also) for each in incidents):
            return NOT_SHOWN
        if self.why_never_right(prop):
            return BEYOND
        has_crashed = any(each.property == "NoCrash" for each in incidents)
        is_open = self.lacks or has_crashed or any(prop == each for each, _ in self.unjudged)
        return NOT_SHOWN if is_open else RIGHT

    @property
    def verdict(self) -> str:
        verdicts = set(map(self.verdict_on, PROPERTIES))
        return next(each for each in (WRONG, NOT_SHOWN, RIGHT) if each in verdicts)


def _sorted(kinds: Iterable[Kind]) -> list[Kind]:
    order = ["RightKV", *PROPERTIES]
    return sorted(
        kinds,
        key=lambda k: (
            not k.incident.is_certain,
            order.index(k.incident.property),
            k.incident.rule,
        ),
    )
