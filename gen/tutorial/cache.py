"""A cache of whole prompts in files, which a background thread saves and loads. One rank only."""

import contextlib
import uuid
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
    KVConnectorTransferResults,
)

from gen.tutorial.store import Store, key_of


@dataclass(frozen=True)
class Load:
    request_id: str
    file: str
    blocks: dict[int, int]  # from the file's to the pool's
    is_async: bool


@dataclass(frozen=True)
class Save:
    request_id: str
    file: str
    blocks: list[int]


@dataclass
class Plan(KVConnectorMetadata):
    """All that the scheduler half tells the worker half in one step."""

    loads: list[Load] = field(default_factory=list)
    saves: list[Save] = field(default_factory=list)
    preempted: set[str] = field(default_factory=set)
    held: set[str] = field(default_factory=set)  # to be reported as sent


class CacheConnector(KVConnectorBase_V1):
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        if vllm_config.parallel_config.world_size > 1:
            raise ValueError(f"{type(self).__name__} supports only one rank")
        options = vllm_config.kv_transfer_config.kv_connector_extra_config
        self.store = Store(options["folder"])
        self.is_async: bool = options.get("async_loads", True)
        self.block_size: int = vllm_config.cache_config.block_size
        # The scheduler half
        self.plan = Plan()
        self.cacheable: dict[str, tuple[str, int]] = {}
        self.hits: dict[str, range] = {}  # the blocks that a lookup offered
        self.saving: set[str] = set()
        # The worker half
        self.thread: Executor = ThreadPoolExecutor(1)
        self.loads: dict[str, Future[None]] = {}
        self.sync_loads: list[tuple[Load, Future[None]]] = []
        self.failed_loads: list[Load] = []
        self.saves: dict[str, Future[None]] = {}
        self.held: set[str] = set()

    @classmethod
    def requires_piecewise_for_cudagraph(cls, extra_config: dict[str, Any]) -> bool:
        return not extra_config.get("async_loads", True)  # layer-waits-for-load

    # The scheduler half

    def on_new_request(self, request: Any) -> None:
        self.cacheable[request.request_id] = self.cached_part(request)

    def cached_part(self, request: Any) -> tuple[str, int]:
        """Its file and its number of blocks. The last token is left for the engine to compute."""
        blocks = (request.num_prompt_tokens - 1) // self.block_size
        lookahead = self._vllm_config.num_hash_lookahead_tokens  # EAGLE's KV depends on them.
        tokens = request.prompt_token_ids[: blocks * self.block_size + lookahead]
        lora = request.lora_request and (request.lora_request.name, request.lora_request.path)
        images = [(each.identifier, each.mm_position.offset) for each in request.mm_features]
        return f"{key_of(tokens, self.block_size, request.cache_salt, lora, images)}.kv", blocks

    def pin_of(self, request_id: str) -> str:
        return f"{key_of(self._kv_transfer_config.engine_id, request_id)}.pin"

    def get_num_new_matched_tokens(self, request: Any, computed: int) -> tuple[int | None, bool]:
        self.release_hit(request.request_id)  # lookup-is-repeatable
        file, blocks = self.cacheable[request.request_id]
        wanted = range(computed // self.block_size, blocks)
        pin = self.pin_of(request.request_id)
        if not (wanted and self.store.pin(file, pin)):  # hit-is-loadable
            return 0, False  # async-needs-tokens
        self.hits[request.request_id] = wanted
        return len(wanted) * self.block_size, self.is_async

    def release_hit(self, request_id: str) -> None:
        if self.hits.pop(request_id, None):  # finish-needs-no-lookup
            self.store.remove(self.pin_of(request_id))

    def update_state_after_alloc(self, request: Any, blocks: Any, tokens: int) -> None:
        request_id = request.request_id
        if not tokens:  # zero-tokens-load-nothing
            self.release_hit(request_id)  # unused-hit-is-released
            return
        table = blocks.get_block_ids()[0]  # resume-uses-new-blocks
        places = {index: table[index] for index in self.hits.pop(request_id)}
        # The load gets a pin of its own: after a reset, the next lookup can come before it runs.
        pin = f"{uuid.uuid4().hex}.pin"
        self.store.pin(self.pin_of(request_id), pin)
        self.store.remove(self.pin_of(request_id))
        self.plan.loads.append(Load(request_id, pin, places, self.is_async))

    def build_connector_meta(self, scheduler_output: Any) -> Plan:
        self.plan.preempted = set(scheduler_output.preempted_req_ids or ())
        self.saving -= self.plan.preempted  # One of them may resume in this very step.
        for new in scheduler_output.scheduled_new_reqs:
            end = new.num_computed_tokens + scheduler_output.num_scheduled_tokens[new.req_id]
            file, blocks = self.cacheable[new.req_id]
            if 0 < blocks * self.block_size <= end and not self.store.has(file):
                self.plan.saves.append(Save(new.req_id, file, new.block_ids[0][:blocks]))
                self.saving.add(new.req_id)
        plan, self.plan = self.plan, type(self.plan)()  # metadata-is-sent-once
        return plan

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, Any]:
        """A request that is loading is not saving, so it gets one report: one-completion-frees."""
        self.release_hit(request.request_id)  # finish-forgets-request
        self.cacheable.pop(request.request_id, None)
        if request.request_id not in self.saving:
            return False, None
        self.saving.remove(request.request_id)
        self.plan.held.add(request.request_id)
        return True, None  # save-keeps-blocks

    # The worker half

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        shape = self._kv_cache_config.num_blocks, -1  # A kernel's blocks may be smaller.
        self.layers = [layer.unflatten(0, shape) for layer in kv_caches.values()]

    def load(self, load: Load) -> None:
        try:
            self.store.read(load.file, self.layers, load.blocks)
        finally:
            self.store.remove(load.file)

    def save(self, save: Save) -> None:
        with contextlib.suppress(OSError):  # That is a later miss, and no reason to stop.
            self.store.write(save.file, self.layers, save.blocks)

    def handle_preemptions(self, plan: Plan) -> None:
        for request_id in plan.preempted & self.saves.keys():
            self.saves.pop(request_id).result()  # preemption-ends-saves

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        for load in self._get_connector_metadata().loads:
            job = self.thread.submit(self.load, load)
            if load.is_async:
                self.loads[load.request_id] = job
            else:
                self.sync_loads.append((load, job))

    def wait_for_layer_load(self, layer_name: str) -> None:
        while self.sync_loads:
            load, job = self.sync_loads.pop()
            try:
                job.result()  # layer-waits-for-load
            except OSError:
                self.failed_loads.append(load)

    def save_kv_layer(self, layer_name: str, kv_layer: Any, attn_metadata: Any, **_: Any) -> None:
        """All layers are saved together, after the last one: save-follows-layer."""

    def wait_for_save(self) -> None:
        plan = self._get_connector_metadata()
        failed = {block for load in self.failed_loads for block in load.blocks.values()}
        for save in plan.saves:
            if failed.isdisjoint(save.blocks):  # The prefix cache shares them among requests.
                self.saves[save.request_id] = self.thread.submit(self.save, save)
        self.held |= plan.held

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        """A load is reported however it ends, and whatever has become of its request."""
        results = KVConnectorTransferResults()
        for request_id, job in list(self.loads.items()):
            if job.done():  # report-follows-io
                del self.loads[request_id]  # load-is-reported-once
                results.finished_recving.add(request_id)
                if job.exception():  # failure-is-flagged
                    results.failed_recving.add(request_id)
        self.saves = {request_id: job for request_id, job in self.saves.items() if not job.done()}
        results.finished_sending = self.held - self.saves.keys()  # sent-only-if-held
        self.held -= results.finished_sending
        return results

    def get_block_ids_with_load_errors(self) -> set[int]:
        loads, self.failed_loads = self.failed_loads, []
        return {block for load in loads for block in load.blocks.values()}  # bad-blocks-are-named

    def shutdown(self) -> None:
        self.thread.shutdown(cancel_futures=True)
