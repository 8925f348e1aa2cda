"""What a worker of NIXL's pull connector reads, sends and hears.

A `peer` is a request of the engine that holds the blocks: [its engine's id, its request's id].
"""

from typing import Any

from gen.events import plain
from gen.events.hooks import Tap

_HEARTBEAT = "HB:"
_NEEDED = ("_read_blocks_for_req", "_get_new_notifs", "_reqs_to_send", "_recving_metadata")


def pull_worker(connector: Any) -> Any:
    """The connector's own, or its only child's that has one. None if it is not as we know it."""
    halves = [getattr(each, "connector_worker", None) for each in plain.with_children(connector)]
    found = [each for each in halves if all(hasattr(each, name) for name in _NEEDED)]
    return found[0] if len(found) == 1 else None


def watch_pulls(worker: Any, tap: Tap, rank: int) -> None:
    for each in (_Reader(worker, tap, rank), _Holder(worker, tap, rank)):
        each.begin()
        each.watch_agent(getattr(worker, "nixl_wrapper", None))
        tap.watch(worker, "_create_nixl_wrapper", after=each.watch_agent)  # after a checkpoint


class _Half:
    def __init__(self, worker: Any, tap: Tap, rank: int) -> None:
        self._worker, self._tap, self._rank = worker, tap, rank
        has_results = hasattr(worker, "get_transfer_results")
        self._poll = "get_transfer_results" if has_results else "get_finished"

    def _emit(self, kind: str, /, **fields: Any) -> None:
        self._tap.emit(kind, rank=self._rank, **fields)


class _Reader(_Half):
    """On D."""

    def begin(self) -> None:
        self._starting: tuple[str, Any] | None = None  # the read that is being posted
        self._has_posted = False
        self._reads: dict[str, dict[str, Any]] = {}  # by request, what its `read_end` will say
        self._queued: dict[str, list[tuple[str, list[str]]]] = {}  # by the awaited engine
        self._poll_began = self._last_poll = 0
        worker, watch = self._worker, self._tap.watch
        watch(worker, "_read_blocks_for_req", before=self._reading, after=self._has_read)
        watch(worker, "_background_nixl_handshake", before=self._queueing)
        watch(worker, "_nixl_handshake", after=self._met)
        watch(worker, "_is_remote_read_expired", after=self._checked_lease)
        watch(worker, "_log_failure", by_name=True, before=self._failing)
        watch(worker, self._poll, before=self._polling, after=self._polled)

    def watch_agent(self, agent: Any, *_: Any) -> None:
        self._tap.watch(agent, "transfer", before=self._posting)
        self._tap.watch(agent, "send_notif", before=self._sending)

    def _reading(self, request_id: str, meta: Any, *_: Any) -> None:
        self._starting, self._has_posted = (request_id, meta), False

    def _has_read(self, *_: Any) -> None:
        self._starting = None

    def _posting(self, *_: Any) -> None:
        if not self._starting:
            return
        request_id, meta = self._starting
        if not self._has_posted:
            self._has_posted, peer = True, _peer(request_id, meta)
            remote = getattr(meta, "remote", None)
            blocks = plain.block_ids(remote.block_ids if remote else meta.remote_block_ids)
            self._emit("read", request=request_id, peer=peer, blocks=blocks or [])
            self._reads[request_id] = {"peer": peer, "transfers": 0, "posted": self._tap.clock()}
        self._reads[request_id]["transfers"] += 1

    def _sending(self, _agent: Any, message: bytes, *_: Any) -> None:
        """Before the call, so that no peer can have heard it earlier than its time says."""
        heartbeats, release = _parse(message)
        if self._starting and release:
            self._emit("release", request=self._starting[0], peer=_peer(*self._starting))
        elif heartbeats:
            agents = self._worker._remote_agents
            for engine in [key for key, each in list(agents.items()) if _agent in each.values()]:
                self._emit("heartbeat", engine=plain.text(engine), requests=heartbeats)

    def _queueing(self, request_id: str, _engine: str, meta: Any, *_: Any) -> None:
        peer = _peer(request_id, meta)
        self._queued.setdefault(peer[0], []).append((request_id, peer))
        self._emit("handshake", request=request_id, peer=peer)

    def _met(self, _: Any, *args: Any) -> None:
        """On the handshake's thread."""
        for engine in (each for each in args if isinstance(each, str)):
            for request_id, peer in self._queued.pop(engine, ()):
                self._emit("ready", request=request_id, peer=peer)

    def _checked_lease(self, has_ended: bool, meta: Any, *_: Any) -> None:
        if has_ended:
            for request_id, each in list(self._worker._recving_metadata.items()):
                if each is meta:
                    self._emit("decline", request=request_id, peer=_peer(request_id, meta))

    def _failing(
        self, failure_type: str, req_id: str | None = None, *_: Any, meta: Any = None, **__: Any
    ) -> None:
        if req_id is None:
            return
        is_starting = self._starting and self._starting[0] == req_id
        meta = meta or self._worker._recving_metadata.get(req_id)
        if meta := meta or (self._starting and is_starting and self._starting[1]):
            peer = _peer(req_id, meta)
            if failure_type == "handshake_failed":
                self._queued.pop(peer[0], None)
            self._emit("fault", request=req_id, peer=peer, fault=plain.text(failure_type))

    def _polling(self, *_: Any) -> None:
        self._last_poll, self._poll_began = self._poll_began, self._tap.clock()

    def _polled(self, results: Any, *_: Any) -> None:
        for request_id in plain.results(results)["received"]:
            if read := self._reads.pop(request_id, None):
                was_polled = self._last_poll > read.pop("posted")
                running = self._last_poll if was_polled else None
                self._emit("read_end", request=request_id, **read, running_at=running)


class _Holder(_Half):
    """On P."""

    def begin(self) -> None:
        self._expired: dict[str, int] = {}  # since the notifications were last read, and when
        self._released: set[str] = set()  # in this poll
        self._reaped: set[str] = set()
        self._last_poll: int | None = None
        worker, watch = self._worker, self._tap.watch
        if hasattr(worker, "_reap_expired_send_leases"):
            watch(worker, "_reap_expired_send_leases", before=self._reaping, after=self._has_reaped)
        elif not getattr(worker, "pcp_rank", 0):  # Such a rank reports at once, unasked.
            watch(worker, "_get_new_notifs", after=self._counted_releases)
            watch(worker, self._poll, after=self._polled)

    def watch_agent(self, agent: Any, *_: Any) -> None:
        self._tap.watch(agent, "get_new_notifs", after=self._heard)

    def _reaping(self, done: set[str], *_: Any) -> None:
        self._reaped = set(done)

    def _has_reaped(self, _: None, done: set[str], *__: Any) -> None:
        if len(done) > len(self._reaped):
            self._expired |= dict.fromkeys(sorted(done - self._reaped), self._tap.clock())
            if not hasattr(self._worker, "_expired_send_reqs"):  # It has just read them.
                self._emit_expired([])

    def _counted_releases(self, released: set[str], *_: Any) -> None:
        self._released = set(released)

    def _polled(self, results: Any, *_: Any) -> None:
        for request_id in plain.results(results)["sent"]:
            if request_id not in self._released:
                self._expired[request_id] = self._tap.clock()
        self._emit_expired([])

    def _heard(self, notifications: dict[str, list[bytes]], *_: Any) -> None:
        if notifications or self._expired:
            parsed = [_parse(each) for messages in notifications.values() for each in messages]
            heartbeats = [each for listed, _ in parsed for each in listed]
            releases = [release for _, release in parsed if release]
            self._emit_expired(heartbeats)
            leased, batched = self._worker._reqs_to_send, self._worker._reqs_to_process
            late = {e for e in (*heartbeats, *releases) if e not in leased and e not in batched}
            if heartbeats or releases:
                self._emit("hear", heartbeats=heartbeats, releases=releases, late=sorted(late))
        self._last_poll = self._tap.clock()

    def _emit_expired(self, heartbeats: list[str]) -> None:
        expired, self._expired = self._expired, {}
        for request_id, at in expired.items():
            unread = request_id in heartbeats
            self._emit(
                "expire", request=request_id, at=at, polled_at=self._last_poll, unread=unread
            )


def _peer(request_id: str, meta: Any) -> list[str]:
    if remote := getattr(meta, "remote", None):
        return [plain.text(remote.engine_id), plain.text(remote.request_id)]
    # In older releases P and D know a request by one id.
    remote_id = getattr(meta, "remote_request_id", request_id)
    return [plain.text(meta.remote_engine_id), plain.text(remote_id)]


def _parse(message: bytes) -> tuple[list[str], str | None]:
    """The requests whose leases it renews, and the one that it releases."""
    text = bytes(message).decode(errors="replace")
    if text.startswith(_HEARTBEAT):
        return sorted(map(plain.text, text.removeprefix(_HEARTBEAT).split(","))), None
    request_id, _, readers = text.rpartition(":")
    return [], plain.text(request_id) if readers.isdigit() else None
