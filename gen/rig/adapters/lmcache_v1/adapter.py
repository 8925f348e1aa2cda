"""Sizes LMCache's tier, and fails its loads. They are synchronous, so none is held."""

import os
from types import SimpleNamespace
from typing import Any
from unittest import mock

from lmcache.v1.storage_backend.storage_manager import StorageManager

from gen.rig.contract.built_in import BuiltIn
from gen.rig.engine import Engine
from gen.rig.factory.lmcache import AVOIDS_BUGS
from gen.rig.monitors.calls import watch
from gen.rig.vllm.engine_core import Worker

_TIER_GB, _SMALL_TIER_GB = 2**-5, 2**-10
_ROOM = 64  # blocks, of at most 320 KiB


class LMCacheAdapter(BuiltIn):
    def start(self) -> None:
        self._failing: set[str] = set()
        self._served: list[str] = []  # by the store or the load that is under way
        # Abstract names: under a folder, its sockets' would be too long.
        self.cluster.enter_context(mock.patch.dict(os.environ, VLLM_RPC_BASE_PATH="@kvspec"))
        get = StorageManager.batched_get

        def get_unless_failed(*arguments: Any, **keywords: Any) -> Any:
            is_failed = self._failing.intersection(self._served)
            return (_not_found if is_failed else get)(*arguments, **keywords)

        patch = mock.patch.object(StorageManager, "batched_get", get_unless_failed)
        self.cluster.enter_context(patch)
        for call, fails in (("batched_get", _not_found), ("allocate", lambda *_, **__: None)):
            self.faults.wrap(StorageManager, call, fails=fails, hurts=lambda *_, **__: self._served)

    def configure(self, config: dict[str, Any], loads: str) -> None:
        extra, deployment = self.extra(config), self.cluster.deployment
        is_small = deployment and deployment.small_tier
        self._is_roomy = not is_small and "lmcache.max_local_cpu_size" not in extra
        extra.setdefault("lmcache.max_local_cpu_size", _SMALL_TIER_GB if is_small else _TIER_GB)
        self._avoids_bugs = (extra | self.options).get(AVOIDS_BUGS)
        block_size = max(deployment.block_size) if deployment else Worker.block_size
        self._chunk_tokens = int(extra.setdefault("lmcache.chunk_size", block_size))

    def attach_ranks(self, scheduler_half: Any, worker_halves: list[Any]) -> None:
        for half in worker_halves:
            for method in ("store", "retrieve"):
                self._note_the_request(half._lmcache_engine.lmcache_engine, method)
        if self._avoids_bugs:
            watch(scheduler_half, "build_connector_meta", before=_supply_resumed_ids)
            for half in worker_halves:
                watch(half, "start_load_kv", before=_supply_attention_metadata)
            no_storage = SimpleNamespace(storage_manager=None)
            scheduler_half._lmcache_engine._manager._lmcache_engine = no_storage

    def room(self, engine: Engine) -> int:
        return _ROOM * self._is_roomy

    def chunk_tokens(self, engine: Engine) -> int:
        return self._chunk_tokens

    def fail_next_load(self, request_id: str) -> bool:
        self._failing.add(request_id)
        return True

    def _note_the_request(self, engine: Any, method: str) -> None:
        real = getattr(engine, method)

        def noted(*arguments: Any, **keywords: Any) -> Any:
            self._served = [keywords["req_id"]]
            return real(*arguments, **keywords)

        setattr(engine, method, noted)


def _not_found(manager: Any, keys: list[Any], **_: Any) -> list[None]:
    return [None] * len(keys)


def _supply_attention_metadata(context: Any, *_: Any) -> None:
    """LMCache only tests that there is some."""
    context.attn_metadata = context.attn_metadata or {}


def _supply_resumed_ids(scheduled: Any) -> None:
    """This vLLM sends a resumed request as a new one, so there are none."""
    vars(scheduled.scheduled_cached_reqs).setdefault("resumed_req_ids", set())
