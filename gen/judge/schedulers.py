"""Judges what one scheduler's stream shows by itself, and leaves marks for its hand-offs."""

import itertools
from collections import OrderedDict
from collections.abc import Callable

from gen.events.hooks import Event
from gen.events.plain import UNKNOWN
from gen.judge.lives import Life
from gen.judge.marks import Mark, Marks
from gen.judge.results import Incident, Results
from gen.judge.schema import Peer
from gen.judge.streams import Stream
from gen.rig.monitors.reports import ReportMonitor

_RECENT = 2048  # requests that are remembered after they have gone
_MOST_PEERS = 1000
_NEVER = itertools.repeat(-1)
NO_FAULT_SEEN = "; a fault would excuse that, and the log does not show every fault"


class SchedulerJudge:
    def __init__(self, stream: Stream, marks: Marks, results: Results) -> None:
        self._stream, self._marks, self._results = stream, marks, results
        self._index, self._engine = stream.index, results.engine_of[stream.index]
        self._pulls = self._engine.pulls
        self.peers: set[str] = set()  # the engines whose blocks it was sent to read
        self._event: Event = {}
        self._handlers: dict[str, Callable[[Event], None]] = {
            "add": self._add,
            "abort": self._abort,
            "take": self._take,
            "alloc": self._alloc,
            "run": self._run,
            "preempt": self._preempt,
            "finish": self._finish,
            "answer": self._answer,
            "free": self._free,
            "report": self._report,
            "lookup": self._lookup,
            "crash": lambda event: self._results.add(crash(self._index, event)),
            "end": self._end,
        }
        self._begin()

    def judge(self) -> None:
        handlers = self._handlers
        for event in self._stream.read():
            if event is None:
                self._break_off("is cut by a gap in the log")
            elif handler := handlers.get(event["event"]):
                self._event = event
                if event["event"] == "report" and not _has_every_state(event):
                    self._results.lacks.append(f"event {event['n']} of a scheduler is damaged")
                    self._break_off("is cut by a gap in the log")
                else:
                    self._monitor.replay(event)
                    handler(event)
        ending = "the engine shuts down" if self._stream.has_ended else "the log stops"
        self._break_off(f"is still there when {ending}")

    def _begin(self) -> None:
        """Nothing that was known before a gap can be trusted after it."""
        self._monitor = ReportMonitor(self._violated)
        self._monitor.observe({"event": "start", **self._stream.start.model_dump()})
        self._lives: dict[str, Life] = {}
        self._prefills: set[str] = set()
        self._recent: OrderedDict[str, Life] = OrderedDict()
        self._taken: dict[int, int] = {}  # by block, the number of its latest `take`
        self._kept: dict[str, tuple[int, list[int]]] = {}  # since which event a request needs them
        self._offered: dict[int, list[Peer]] = {}  # freed blocks. A request's share one list.

    def _break_off(self, how: str) -> None:
        for life in self._lives.values():
            # An engine also shuts down after an error that no hook has seen.
            unfinished = ("RequestEnds", "NoCrash") * (life.finished is None)
            for each in (*unfinished, "BlocksFreed", "FreedWithoutTimeout"):
                self._results.cannot_judge(each, how, life.request)
            self._close(life)
        self._begin()

    def _life(self, request_id: str) -> Life:
        if not (life := self._lives.get(request_id)):
            life = self._lives[request_id] = Life(self._index, request_id)
        return life

    def _add(self, event: Event) -> None:
        request_id, t, params = event["request"], event["t"], event["params"]
        life = self._life(request_id)
        if event["state"]:  # It has another with this id, or this continues a streamed prompt.
            life.note(t, "add_again")
            self._kept.pop(request_id, None)
            life.is_id_reused = True
            if event["state"] == "finished":
                rule = "a request comes with the id of {}, whose blocks are still held"
                self._incident("NoUseAfterFree", rule, life, is_certain=False)
            return
        self._engine.requests += 1
        life.added = t
        if params and params.get("do_remote_prefill"):
            self._engine.readers += 1
        elif params and params.get("do_remote_decode"):
            self._prefills.add(request_id)
        if params and "remote_engine_id" in params:
            # In older releases P and D know a request by one id.
            life.peer = params["remote_engine_id"], params.get("remote_request_id", request_id)
            life.peer_blocks = hash(params.get("remote_block_ids", ()))
            life.differs_from = event["differs_from"]
            self._engine.reads_turns |= params.get("do_remote_decode", False)
            if len(self.peers) < _MOST_PEERS:
                self.peers.add(life.peer[0])
        life.note(t, "add", life.peer)
        earlier = self._recent.pop(request_id, None)
        if earlier and earlier.peer and earlier.aborted_as == "waiting" and self._pulls:
            self._marks.add(earlier.peer, self._index, t, "same_id", request_id, None, None)

    def _abort(self, event: Event) -> None:
        life = self._life(event["request"])
        life.note(event["t"], "abort")
        if life.aborted is None:
            life.aborted, life.aborted_as = event["t"], event["state"]

    def _lookup(self, event: Event) -> None:
        self._life(event["request"])
        del self._monitor.calls[event["request"]].answers[:-1]  # It may be asked in every step.

    def _take(self, event: Event) -> None:
        blocks = event["blocks"]
        self._taken.update(dict.fromkeys(blocks, event["n"]))
        for offer in filter(None, map(self._offered.get, blocks)):
            peer = offer.pop()
            self._marks.add(peer, self._index, event["t"], "retake", peer[1], None, None)

    def _alloc(self, event: Event) -> None:
        life, tokens = self._life(event["request"]), event["external"]
        if tokens:
            life.note(event["t"], "load", tokens)
            if "received" in self._monitor.calls[life.request].awaited:
                life.loaded, life.is_loading = life.loaded or tokens, True
                self._kept[life.request] = event["n"], event["blocks"]

    def _run(self, event: Event) -> None:
        life = self._life(event["request"])
        is_loaded = life.loaded and not (life.is_loading or life.has_load_failed)
        if is_loaded and event["computed"] and life.used is None:
            life.used = event["t"]
        life.note(event["t"], "use" if life.used == event["t"] else "run", event["computed"])

    def _preempt(self, event: Event) -> None:
        if life := self._lives.get(event["request"]):  # It may have been aborted since.
            life.note(event["t"], "preempt")

    def _finish(self, event: Event) -> None:
        life = self._life(event["request"])
        if life.finished is None:
            life.finished = event["t"]
            life.note(event["t"], "finish", event["reason"])
            if event["reason"] == "aborted" and life.aborted is None:  # It may have been stuck.
                how = "is ended by a shutdown or a pause"
                self._results.cannot_judge("RequestEnds", how, life.request)

    def _answer(self, event: Event) -> None:
        life, params = self._life(event["request"]), event["params"]
        if life.answered is not None:
            return
        life.answered = event["t"]
        if params and "remote_engine_id" in params:
            life.offer = params["remote_engine_id"], params.get("remote_request_id", life.request)
            life.offered_blocks = hash(params.get("remote_block_ids", ()))
            life.is_for_next_turn = params.get("do_remote_decode", False)
        if event["holds"]:
            life.note(event["t"], "hold")
            self._kept.setdefault(life.request, (event["n"], []))

    def _free(self, event: Event) -> None:
        request_id, t, blocks = event["request"], event["t"], event["blocks"]
        life = self._life(request_id)
        if blocks:
            life.note(t, "free", len(blocks))
        if kept := self._kept.pop(request_id, None):
            self._check_kept(life, kept[0], kept[1] or blocks)
        if life.is_loading and blocks:
            rule = "the blocks of {} are freed before its load is reported, and it may still land"
            self._incident("NoUseAfterFree", rule, life, is_certain=False)
        if event["state"] != "finished":
            return
        life.freed = t
        self._engine.handed_off += request_id in self._prefills and life.sent is not None
        self._prefills.discard(request_id)
        if life.offer and self._pulls:
            offer = [life.offer]
            self._offered.update(dict.fromkeys(blocks, offer))
        self._close(self._lives.pop(request_id))
        self._monitor.forget(request_id)
        self._recent[request_id] = life
        if len(self._recent) > _RECENT:
            self._recent.popitem(last=False)

    def _report(self, event: Event) -> None:
        t = event["t"]
        failed = {*event["failed"], *event["invalid"]}
        if event["other_invalid"]:
            how, engine = "has blocks whose load failed", f"engine {self._engine.id}"
            self._results.cannot_judge("NoFailureWithoutFault", how, engine)
        for request_id, state in event["states"].items():
            if state is None:
                self._monitor.forget(request_id)
                continue
            life = self._life(request_id)
            if request_id in failed:
                life.has_load_failed = True
        for request_id in event["received"]:
            if known_life := self._lives.get(request_id):
                known_life.note(t, "failed" if request_id in failed else "received")
                if known_life.is_loading and (kept := self._kept.pop(request_id, None)):
                    self._check_kept(known_life, *kept)
                known_life.is_loading = False
        for request_id in event["sent"]:
            if known_life := self._lives.get(request_id):
                known_life.sent = t
                known_life.note(t, "sent")

    def _end(self, event: Event) -> None:
        if event["blocks_in_use"] and not self._lives:
            reason = "has blocks in use that no request holds when the engine shuts down"
            for prop in ("BlocksFreed", "FreedWithoutTimeout"):
                self._results.cannot_judge(prop, reason, f"engine {self._engine.id}")

    def _check_kept(self, life: Life, since: int, blocks: list[int]) -> None:
        # With several pools, one number may be two blocks.
        latest = max(map(self._taken.get, blocks, _NEVER), default=-1)
        if latest > since and self._stream.start.has_one_pool and life.added is not None:
            rule = "the pool gives out a block that {} still has for a transfer"
            self._incident("NoUseAfterFree", rule, life, is_certain=True)

    def _violated(self, prop: str, half: str, request_id: str, detail: str) -> None:
        """What the rig's monitor reports."""
        event, life = self._event, self._lives.get(request_id)
        if prop == "NoFailureWithoutFault":
            life = self._life(request_id)
            life.failure = life.failure or (event["t"], _as_rule(detail, request_id))
        elif prop == "NoCrash":
            rule = "the lookup of {} offers more tokens than it can use"
            self._incident(prop, rule, self._life(request_id), is_certain=True)
        # What a request awaits is known only if its whole life is in the log.
        elif (life and life.added is not None) or not event["states"][request_id]:
            life = life or self._recent.get(request_id) or Life(self._index, request_id)
            self._incident(prop, _as_rule(detail, request_id), life, is_certain=True)

    def _incident(self, prop: str, rule: str, life: Life, *, is_certain: bool) -> None:
        at = life.at(self._event["t"], "incident")
        self._results.add(Incident(prop, is_certain, rule, at, life.story, life.windows))

    def _close(self, life: Life) -> None:
        peer, offer = (life.peer, life.offer) if self._pulls else (None, None)
        if life.failure and (not peer or UNKNOWN in peer):
            self._results.add(failure(life, life.story))
        if not (peer or offer):
            return
        packed = life.packed()
        for key, t, kind in (peer, life.added, "reader"), (offer, life.answered, "holder"):
            if key and UNKNOWN in key:
                for prop in ("NoUseAfterFree", "FreedWithoutTimeout"):
                    self._results.cannot_judge(prop, "has an id that is too long", life.request)
            elif key:
                self._marks.add(key, self._index, t, kind, life.request, *packed)


def crash(stream: int, event: Event) -> Incident:
    rule = f"{event['error']} is raised in {event['place']}".replace("{}", "{ }")
    return Incident("NoCrash", True, rule, Mark(stream, event["t"], "incident"), list)


def failure(
    life: Life, story: Callable[[], list[Mark]], possible: frozenset[str] = frozenset()
) -> Incident:
    assert life.failure
    t, rule = life.failure
    at = life.at(t, "incident")
    return Incident(
        "NoFailureWithoutFault", False, rule + NO_FAULT_SEEN, at, story, possible=possible
    )


def _has_every_state(report: Event) -> bool:
    named = (each for kind in ("received", "sent", "failed", "invalid") for each in report[kind])
    return all(each in report["states"] for each in named)


def _as_rule(detail: str, request_id: str) -> str:
    """The monitor's sentences have the id first, or after "the load of"."""
    head = "the load of " * detail.startswith(f"the load of {request_id} was")
    return f"{head}{{}}{detail.removeprefix(head + request_id)}"
