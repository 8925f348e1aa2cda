"""SimpleCPUOffloadConnector under the contract, with its own threads and files."""

import contextlib
import errno
import functools
import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest import mock

from gen.rig import environment
from gen.rig.adapters.offloading import sizes
from gen.rig.adapters.offloading.repeats import Repeats
from gen.rig.contract import clocks
from gen.rig.contract.built_in import BuiltIn
from gen.rig.engine import Engine
from gen.rig.monitors.calls import watch
from gen.rig.vllm import host_copy

_PACKAGE = "vllm.v1.simple_kv_offload"
_COPY_SECONDS = 1.0  # after which the rig goes on without waiting for a thread
_MOST_STORES = 3  # of one block, which lazy stores may evict from a full tier and store again


def stand_ins(stack: contextlib.ExitStack, config: dict[str, Any]) -> dict[str, Any]:
    extra = dict(config.get("kv_connector_extra_config") or {})
    extra.setdefault("cpu_bytes_to_use", 2**24)  # By default each engine would fill 8 GiB.
    if environment.device() == "cpu":
        copy = host_copy.memcpy_batch, 0
        stack.enter_context(mock.patch(f"{_PACKAGE}.cuda_mem_ops._batch_memcpy", copy))
        if extra.get("kv_offload_backend") == "disk":
            stack.enter_context(mock.patch(f"{_PACKAGE}.disk_backend.pin_tensor"))
    return config | {"kv_connector_extra_config": extra}


@dataclass(frozen=True)
class _Copy:
    request_ids: list[str]  # A lazy store has none.
    launch: Callable[[], None]


class _HeldBackend:
    """One rank's copies wait in front of its threads, in order within each direction."""

    def __init__(self, manager: Any, worker: Any) -> None:
        self._manager, self._backend = manager, worker._backend
        self._launch, self._backend.launch_copy = self._backend.launch_copy, self._hold
        self._queues: dict[bool, deque[_Copy]] = {True: deque(), False: deque()}

    def release(self, request_id: str) -> bool:
        """Returns whether it let any copy go."""
        has_copied = False
        for queue in self._queues.values():
            while queue and any(request_id in (each.request_ids or [request_id]) for each in queue):
                queue.popleft().launch()
                has_copied = True
        return has_copied

    def _hold(self, *blocks: list[int], is_store: bool, event_idx: int, **rest: Any) -> None:
        manager = self._manager
        owners = manager._store_event_to_reqs if is_store else manager._load_event_to_reqs
        launch = functools.partial(self._copy, blocks, is_store, event_idx, **rest)
        self._queues[is_store].append(_Copy(list(owners.get(event_idx, ())), launch))

    def _copy(self, blocks: Any, is_store: bool, event_idx: int, **rest: Any) -> None:
        backend, events = self._backend, rest["events_list"]
        name = "_store_thread" if is_store else "_load_thread"
        thread = getattr(backend, name, None) or backend._thread
        before, deadline = len(events), clocks.monotonic() + _COPY_SECONDS
        self._launch(*blocks, is_store=is_store, event_idx=event_idx, **rest)
        while len(events) == before and thread.is_alive() and clocks.monotonic() < deadline:
            clocks.sleep(0.0001)


class _Stores:
    """Follows one engine's stores, whose blocks are out of the pool while they last."""

    def __init__(self, engine: Engine, manager: Any) -> None:
        self.count = 0
        self._engine, self._tier = engine, manager.cpu_block_pool
        self._repeats = Repeats[int](engine, _MOST_STORES)
        self._is_endless = False
        watch(manager, "build_connector_meta", after=self._observe)

    def judge(self) -> None:
        """Endless stores are then left nothing to store, so that the engine can come to rest."""
        if self._is_endless:
            engine, self._is_endless = self._engine, False
            detail = "blocks are stored again and again with no forward pass, and never stay free"
            if len(self._repeats.counts) > self._tier.get_num_free_blocks():
                detail += ": they evict each other from the tier"
            engine.journal.report("FreedWithoutTimeout", f"{engine.name} scheduler", detail)
            engine.evict_prefix_cache()

    def _observe(self, metadata: Any, *_: Any) -> None:
        self.count += bool(metadata.store_gpu_blocks)
        self._is_endless |= self._repeats.is_endless(metadata.store_gpu_blocks)


class SimpleAdapter(BuiltIn):
    holds_everything = True

    def start(self) -> None:
        self._ranks: list[list[_HeldBackend]] = []  # of each engine
        self._managers: dict[Engine, Any] = {}
        self._stores: list[_Stores] = []
        self._has_files = False

    def configure(self, config: dict[str, Any], loads: str) -> None:
        extra, deployment = self.extra(config), self.cluster.deployment
        extra |= {
            k: v for k, v in self.options.items() if k in ("lazy_offload", "kv_offload_backend")
        }
        side = min(1, len(self.cluster.engines))
        most = sizes.tier_bytes(deployment, side, spare=1)  # Its pool keeps a null block.
        size = "cpu_bytes_to_use"
        if extra.get("kv_offload_backend") == "disk":
            size = "disk_capacity_bytes"
            extra.setdefault("disk_path", str(self.folder / f"kv-{len(self._ranks)}"))
            extra.setdefault("use_page_cache", True)  # Not every file system takes O_DIRECT.
            self._let_files_fail()
        extra[size] = min(int(extra.get(size, most)), most)

    def attach_ranks(self, scheduler_half: Any, worker_halves: list[Any]) -> None:
        engine = self.cluster.engines[-1]
        if manager := scheduler_half.scheduler_manager:  # It is off without prefix caching.
            self._managers[engine] = manager
            self._stores.append(_Stores(engine, manager))
            handlers = [each.worker_handler for each in worker_halves]
            self._ranks.append([_HeldBackend(manager, each) for each in handlers])

    def release(self, request_id: str) -> None:
        """One rank at a time, so that the scheduler has to add their reports up."""
        for ranks in self._ranks:
            any(each.release(request_id) for each in ranks)
        for stores in self._stores:
            stores.judge()

    def progress(self) -> int:
        return sum(each.count for each in self._stores)

    def count_locks(self) -> int:
        pools = [each.cpu_block_pool for each in self._managers.values()]
        return sum(b.ref_cnt != 0 and not b.is_null for pool in pools for b in pool.blocks)

    def stores_answers(self, engine: Engine) -> bool:
        return True

    def room(self, engine: Engine) -> int:
        manager = self._managers.get(engine)
        if not manager or manager._lazy_mode or engine.settings.resets_connector:
            return 0
        return int((manager.num_cpu_blocks - 1) // len(manager.group_block_sizes))

    def _let_files_fail(self) -> None:
        if self._has_files:
            return
        self._has_files, its_os = True, SimpleNamespace(**vars(os))
        self.cluster.enter_context(mock.patch(f"{_PACKAGE}.disk_backend.os", its_os))
        for call, code in ("pwritev", errno.ENOSPC), ("preadv", errno.EIO):
            error = functools.partial(OSError, code, os.strerror(code))
            self.faults.wrap(its_os, call, raises=error)
