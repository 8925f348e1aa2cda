"""MooncakeStoreConnector's adapter. A job waits in front of its thread until it is released."""

import contextlib
import functools
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

from gen.rig.adapters.mooncake import master
from gen.rig.adapters.mooncake.loops import PATIENCE_SECONDS
from gen.rig.adapters.mooncake.stand_ins import threads_of
from gen.rig.contract.built_in import BuiltIn
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.monitors.crashes import injected

TRANSFER_FAIL, RPC_FAIL = -800, -900  # Mooncake's ErrorCode
_ROOM = 256  # in blocks, of which the segment has many more
# What each option sets in kv_connector_extra_config, given its value.
_EXTRA: dict[str, Callable[[Any], dict[str, Any]]] = {
    "save_decode_cache": lambda _: {"save_decode_cache": True},
    "store_tp_size": lambda size: {"store_tp_size": size},
    "store_pp_size": lambda size: {"store_pp_size": size, "enable_group_semantics": True},
    "lookup": lambda how: {
        "lookup_async": how != "sync",
        "lookup_prefetch_limit": 2 * (how == "prefetch"),
    },
}


@dataclass(frozen=True, eq=False)
class _Job:
    request: Any  # the connector's ReqMeta
    queue: Any
    is_load: bool


class StoreAdapter(BuiltIn):
    def start(self) -> None:
        self._real, settings = master.connect()
        self._held: list[_Job] = []
        self._failing: set[str] = set()
        self._running: _Job | None = None
        self._stored: list[str] = []  # the keys, oldest first
        self._kept = self._most_new = 0  # counts of keys, for a small tier
        settings = settings | {"enable_offload": self.options.get("enable_offload", False)}
        (path := self.folder / "mooncake.json").write_text(json.dumps(settings), "utf-8")
        enter = self.cluster.enter_context
        enter(mock.patch.dict(os.environ, MOONCAKE_CONFIG_PATH=str(path)))
        enter(mock.patch("mooncake.store.MooncakeDistributedStore", self._new_client))
        self.cluster.callback(self._real.remove_all, force=True)
        self.faults.on_return.append(self._come_back_empty)

    def configure(self, config: dict[str, Any], loads: str) -> None:
        extra = self.extra(config)
        extra.setdefault("lookup_timeout_s", PATIENCE_SECONDS)  # One second is soon over when busy.
        for option in self.options.keys() & _EXTRA.keys():
            extra |= _EXTRA[option](self.options[option])

    def attach(self, scheduler_half: Any, worker_half: Any) -> None:
        worker = worker_half.connector_worker
        for thread in threads_of(worker):
            jobs, is_load = thread.request_queue, thread is not worker.kv_send_thread
            jobs.put = functools.partial(self._hold, jobs, is_load)
            jobs.join = functools.partial(self._run_all, jobs)

    def release(self, request_id: str) -> None:
        """A rank stores in order, so the stores ahead of the request's go too."""
        for job in [each for each in self._held if each.request.req_id == request_id]:
            ahead = [] if job.is_load else self._held[: self._held.index(job)]
            for each in [*(each for each in ahead if each.queue is job.queue), job]:
                self._run(each)
        if self.cluster.deployment and self.cluster.deployment.small_tier:
            self._evict()

    def fail(self, request_id: str) -> bool:
        if is_held := any(e.is_load and e.request.req_id == request_id for e in self._held):
            self._failing.add(request_id)
            self.release(request_id)
            self._failing.clear()
        return is_held

    def room(self, engine: Engine) -> int:
        is_small = self.cluster.deployment and self.cluster.deployment.small_tier
        return 0 if is_small else _ROOM

    def stores_answers(self, engine: Engine) -> bool:
        return bool(self.options.get("save_decode_cache"))

    def _hold(self, jobs: Any, is_load: bool, request: Any) -> None:
        self._held.append(_Job(request, jobs, is_load))

    def _run_all(self, jobs: Any) -> None:
        for job in [each for each in self._held if each.queue is jobs]:
            self._run(job)

    def _run(self, job: _Job) -> None:
        self._held.remove(job)
        self._running, jobs = job, job.queue
        with jobs.all_tasks_done:
            before = jobs.unfinished_tasks
        type(jobs).put(jobs, job.request)
        with jobs.all_tasks_done:
            if not jobs.all_tasks_done.wait_for(
                lambda: jobs.unfinished_tasks <= before, PATIENCE_SECONDS
            ):
                raise RigError(f"a job of Mooncake's store did not end in {PATIENCE_SECONDS} s")
        self._running = None

    def _evict(self) -> None:
        """Drop the oldest keys, as a full master does. It spares those that a lookup has leased."""
        if len(self._stored) > self._kept and not any(each.live for each in self.cluster.engines):
            self._most_new = max(self._most_new, len(self._stored) - self._kept)
            while len(self._stored) > 2 * self._most_new + 1:
                self._real.remove(self._stored.pop(0), True)
            self._kept = len(self._stored)

    def _come_back_empty(self) -> None:
        """What has been looked up can no longer be loaded."""
        self._real.remove_all(force=True)
        self._stored, self._kept = [], 0
        engines = self.cluster.engines
        self.cluster.journal.record_fault([e.names[each] for e in engines for each in [*e.live]])

    def _new_client(self) -> "_Client":
        # An engine joins the cluster only once it is built.
        reset = functools.partial(self._reset, len(self.cluster.engines))
        return _Client(self._real, self._call, reset)

    def _reset(self, side: int, force: bool) -> Any:
        """A reset empties the store, so vLLM wants no lookup or load under way on any engine.

        The engine that resets sees to its own. What waits on the other may have been looked up.
        """
        for index, engine in enumerate(self.cluster.engines):
            waiting = {engine.names[each] for each in engine.live} - engine.with_status("running")
            if waiting and index != side:
                self.cluster.journal.record_fault(waiting)
        return self._real.remove_all(force=force)

    def _call(self, name: str, keys: list[str], *args: Any) -> list[int]:
        """A call that fails does so for one key in the middle, and does the rest."""
        job = self._running if name.startswith("batch_get") else None
        served = [job.request.req_id] if job else []
        how = self.faults.strike(name, lambda: served, needs_peer=True)
        if how == "raises":
            raise injected(RuntimeError("Mooncake's client raised"))
        if how == "down":
            return [RPC_FAIL] * len(keys)
        real, middle = getattr(self._real, name), len(keys) // 2
        if not (how or self._failing.intersection(served)):
            results = real(keys, *args)
        else:
            rest: list[Any] = [keys, *args]
            rest = [e[:middle] + e[middle + 1 :] if type(e) is list else e for e in rest]
            if group_ids := getattr(rest[-1], "group_ids", None):
                rest[-1].group_ids = group_ids[:middle] + group_ids[middle + 1 :]
            results = real(*rest) if rest[0] else []
            results.insert(middle, TRANSFER_FAIL if args else RPC_FAIL)
        if name.startswith("batch_put"):
            self._stored += [key for key, each in zip(keys, results, strict=True) if each >= 0]
        return list(results)


class _Client:
    """One rank's MooncakeDistributedStore."""

    def __init__(
        self, real: Any, call: Callable[..., list[int]], reset: Callable[..., Any]
    ) -> None:
        self._real, self._registered, self.remove_all = real, contextlib.ExitStack(), reset
        self.batch_is_exist = functools.partial(call, "batch_is_exist")
        self.batch_put_from_multi_buffers = functools.partial(call, "batch_put_from_multi_buffers")
        self.batch_get_into_multi_buffers = functools.partial(call, "batch_get_into_multi_buffers")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def setup(self, *_: Any, **__: Any) -> int:
        return 0

    def register_buffer(self, address: int, size: int) -> Any:
        self._registered.callback(self._real.unregister_buffer, address)
        return self._real.register_buffer(address, size)

    def close(self) -> None:
        self._registered.close()
