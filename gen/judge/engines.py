"""Puts the streams together into engines, and says what their logs lack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gen.judge.schema import Start
from gen.judge.streams import Stream

_PULL = {"NixlConnector", "NixlPullConnector"}


@dataclass(eq=False)
class Engine:
    """With a fixed engine_id, a restart adds its streams to the same one."""

    id: str
    schedulers: list[Stream] = field(default_factory=list)
    workers: list[Stream] = field(default_factory=list)
    requests: int = 0
    readers: int = 0  # of its requests, those that came to load from a P
    handed_off: int = 0  # and those that it prefilled for a D, and reported as sent
    reads_turns: bool = False  # as P, from the D that answered the last one

    @property
    def start(self) -> Start:
        return (self.schedulers or self.workers)[0].start

    @property
    def host(self) -> str:
        return (self.schedulers or self.workers)[0].header.host

    @property
    def classes(self) -> list[str]:
        return [self.start.connector, *self.start.children]

    @property
    def pulls(self) -> bool:
        """Whether it has NIXL's pull connector, whose transfers and leases the observer sees."""
        return any(each.start.nixl for each in self.workers) or bool(_PULL & {*self.classes})

    @property
    def only_pulls(self) -> bool:
        return self.pulls and not self.start.children

    @property
    def expected_workers(self) -> int:
        return sum(each.start.workers for each in self.schedulers)

    @property
    def shows_all_pulls(self) -> bool:
        return sum(bool(each.start.nixl) for each in self.workers) == self.expected_workers

    @property
    def is_whole(self) -> bool:
        return not any(self.lacks())

    def lacks(self) -> Iterator[str]:
        if not self.schedulers:
            yield "its scheduler's log is missing"
        elif len(self.workers) != self.expected_workers:
            yield f"there are logs of {len(self.workers)} workers, not {self.expected_workers}"
        elif self.pulls and not self.shows_all_pulls:
            yield "the observer does not know the NIXL worker of this version"
        for stream in (*self.schedulers, *self.workers):
            is_worker = stream.start.half == "worker"
            whose = f"worker {stream.start.rank}'s log" if is_worker else "its scheduler's log"
            damage = f" ({stream.first_damage})" if stream.first_damage else ""
            if stream.missing:
                yield f"{whose} lacks {stream.missing:,} of its events{damage}"
            if not stream.has_ended:
                yield f"{whose} stops before a shutdown{damage * (not stream.missing)}"
            if damage and stream.is_whole:
                yield f"{whose} is damaged{damage}"


def of_streams(streams: Sequence[Stream]) -> list[Engine]:
    """The engine of each stream."""
    engines: dict[str, Engine] = {}
    for stream in streams:
        engine = engines.setdefault(stream.start.engine, Engine(stream.start.engine))
        (engine.workers if stream.start.half == "worker" else engine.schedulers).append(stream)
    return [engines[stream.start.engine] for stream in streams]
