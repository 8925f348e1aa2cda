"""WithinLimits and ServedInOrder, from each step's requests before and after it is scheduled.

It holds no second scheduler. Where a request may have to wait, it claims nothing.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from unittest import mock

from gen.rig.monitors.calls import watch

if TYPE_CHECKING:
    from gen.rig.engine import Engine

_RUNNING, _LOADING, _IDLE_SESSION = "RUNNING", "WAITING_FOR_REMOTE_KVS", "WAITING_FOR_STREAMING_REQ"


@dataclass(frozen=True)
class Limits:
    """An operator's settings, by vLLM's names."""

    max_num_scheduled_tokens: int
    max_num_seqs: int
    encoder_compute_budget: int
    encoder_cache_size: int
    long_prefill_token_threshold: int = 0
    enable_chunked_prefill: bool = True
    policy: str = "fcfs"
    max_num_inflight_kv_loads: int | None = None
    max_async_kv_loads_per_step: int | None = None


@dataclass(frozen=True)
class _Before:
    """A request as a step begins."""

    request: Any
    status: str
    tokens: int  # that it could compute now
    blocks: int  # that it has
    is_ready: bool  # It waits for no load, no input of its session and no output.
    has_enough_in_flight: bool  # to reach max_tokens

    @property
    def is_running(self) -> bool:
        return self.status == _RUNNING


class SchedulingMonitor:
    def __init__(self, engine: Engine, limits: Limits) -> None:
        self._engine, self._limits, self._scheduler = engine, limits, engine.core.scheduler
        self.pause = "UNPAUSED"
        self.answers: dict[str, list[int]] = defaultdict(list)  # their lengths; a session has more
        self._delivered: Counter[str] = Counter()
        self._encoded: dict[str, int] = {}  # the workers' encoder cache: each image's tokens
        self._admitted: dict[str, int] = {}
        self._earlier_loads: Counter[str] = Counter()  # The connector hears of a deferred one late.
        self._serial = itertools.count()
        model = engine.settings.model
        self._is_dense = not (model.has("sliding") or model.has("mamba"))
        # A chunk then ends where a state is to be cached, and a hit may have to wait for a step.
        self._aligns = model.has("mamba") and engine.settings.caches_prefixes

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        scheduler = self._scheduler
        with contextlib.ExitStack() as stack:
            for owner, name, before, after in (
                (scheduler.connector, "update_state_after_alloc", self._judge_reservations, None),
                (scheduler, "schedule", self._look, self._judge),
                (scheduler, "update_from_output", None, self._count),
            ):
                stack.enter_context(mock.patch.object(owner, name, getattr(owner, name)))
                watch(owner, name, before=before, after=after)
            yield

    def _look(self, *_: Any) -> None:
        scheduler, tables = self._scheduler, self._engine.block_tables
        sampling = Counter(work.request_id for work in self._engine.batch if work.samples)
        self._free, self._before = self._engine.free_blocks, {}
        for key, each in scheduler.requests.items():
            if each.is_finished():
                continue
            status, is_stale = each.status.name, bool(each.num_stale_output_tokens)
            calls = self._engine.calls[key]
            is_loading = status == _LOADING and (
                calls.is_loading or calls.received == self._earlier_loads[key]
            )
            known = each.num_tokens_with_spec + each.num_output_placeholders
            self._before[key] = _Before(
                each,
                status,
                known - each.num_computed_tokens,
                len(tables.get(key, ())),
                not (is_loading or is_stale or status == _IDLE_SESSION),
                not is_stale and each.num_output_tokens + sampling[key] >= each.max_tokens,
            )

    def _count(self, sent: Any, *_: Any) -> None:
        for output in (each for batch in sent.values() for each in batch.outputs):
            self._delivered[output.request_id] += len(output.new_token_ids)
            if output.finish_reason is not None:
                self.answers[output.request_id].append(self._delivered.pop(output.request_id))

    def _judge(self, step: Any, *_: Any) -> None:
        before, counts = self._before, step.num_scheduled_tokens
        self._now = now = {key: each.request.status.name for key, each in before.items()}
        self._victims = [k for k, each in before.items() if each.is_running and now[k] != _RUNNING]
        self._started = [k for k in counts if not before[k].is_running]
        self._loads = [
            key
            for key, each in before.items()
            if now[key] == _LOADING and each.status != _LOADING
        ]  # fmt: skip
        for key in self._loads:
            self._earlier_loads[key] = self._engine.calls[key].received
        self._admitted |= {key: next(self._serial) for key in self._started}
        for prop, details in {
            "RightKV": self._missing_images(step),
            "WithinLimits": self._excesses(step),
            "ServedInOrder": itertools.chain(
                self._wrong_victims(), self._overtaken(), self._kept_waiting(step)
            ),
        }.items():
            for detail in details:
                self._report(prop, detail)

    def _missing_images(self, step: Any) -> Iterator[str]:
        """A runner drops what it is told to, encodes, and then looks up each image of the pass."""
        for identifier in step.free_encoder_mm_hashes:
            self._encoded.pop(identifier, None)
        for image in self._to_encode(step):
            self._encoded[image.identifier] = image.mm_position.length
        for key, count in step.num_scheduled_tokens.items():
            request = self._before[key].request
            end = request.num_computed_tokens
            for image in request.mm_features:
                place = image.mm_position
                is_in_pass = end - count < place.offset + place.length and place.offset < end
                if is_in_pass and image.identifier not in self._encoded:
                    yield f"{key} is computed from an image that the workers have not encoded"

    def _to_encode(self, step: Any) -> list[Any]:
        inputs = step.scheduled_encoder_inputs.items()
        return [
            self._before[key].request.mm_features[n] for key, numbers in inputs for n in numbers
        ]

    def _excesses(self, step: Any) -> Iterator[str]:
        limits, counts, statuses = self._limits, step.num_scheduled_tokens, [*self._now.values()]
        used = {
            "max_num_scheduled_tokens": sum(counts.values()),
            "max_num_seqs": self._seqs * bool(self._started),
            "encoder_compute_budget": sum(e.mm_position.length for e in self._to_encode(step)),
            "encoder_cache_size": sum(self._encoded.values()),
            "long_prefill_token_threshold": max(counts.values(), default=0) * (len(statuses) > 1),
            "max_num_inflight_kv_loads": statuses.count(_LOADING),
            "max_async_kv_loads_per_step": len(self._loads),
        }
        for name, amount in used.items():
            if (limit := getattr(limits, name)) and amount > limit:
                yield f"a step takes {amount}, and {name} is {limit}"
        if (loras := len(self._loras)) > (most := self._engine.settings.max_loras):
            yield f"the running requests have {loras} adapters, and max_loras is {most}"
        for key in [*counts, *self._loads]:
            if self._is_paused(self._before[key]):
                yield f"{key} is scheduled while the engine is paused"
        for key in counts:
            request = self._before[key].request
            if request.num_computed_tokens >= self._engine.longest_request:
                yield f"{key} is computed up to max_model_len, where no token can follow"
            if self._before[key].has_enough_in_flight:
                yield f"{key} gets another pass, though those in flight reach max_tokens"
            is_split = request.num_computed_tokens < request.num_tokens
            if is_split and not limits.enable_chunked_prefill:
                yield f"the prompt of {key} is split, though chunked prefill is off"

    def _wrong_victims(self) -> Iterator[str]:
        before, by_priority = self._before, self._limits.policy == "priority"
        running = [key for key, each in before.items() if each.is_running]
        ranks = {
            k: before[k].request.priority if by_priority else self._admitted[k] for k in running
        }
        for victim, other in itertools.product(self._victims, running):
            if other not in self._victims and ranks[other] > ranks[victim]:
                yield f"{victim} is preempted before {other}"
        if self._victims and self._free >= sum(self._need(before[key]) for key in running):
            yield f"{self._victims[0]} is preempted, though the pool has room"
        if self._victims and (admitted := self._started + self._loads):
            yield f"{admitted[0]} is admitted in a step that preempts {self._victims[0]}"

    def _overtaken(self) -> Iterator[str]:
        """Those that have blocks go first. Under a limit on loads there are two queues."""
        before, arrivals = self._before, list(self._before)
        admitted = [key for key in self._started + self._loads if not before[key].blocks]
        for key, other in itertools.product(admitted, self._queued):
            ours, theirs = before[key], before[other]
            if theirs.blocks or self._limits.max_num_inflight_kv_loads:
                is_ahead = bool(theirs.blocks) and key in self._started
            elif self._limits.policy == "priority":
                is_ahead = theirs.request.priority < ours.request.priority
            else:
                is_earlier = (
                    theirs.status == "PREEMPTED" or other in arrivals[: arrivals.index(key)]
                )
                is_ahead = is_earlier and ours.status != "PREEMPTED"
            if is_ahead:
                yield f"{key} overtakes {other}"

    def _kept_waiting(self, step: Any) -> Iterator[str]:
        """It claims something only if the blocks and the budget that are left would do for all."""
        limits, before, counts = self._limits, self._before, step.num_scheduled_tokens
        calls, drafts = self._engine.calls, self._engine.settings.draft_tokens
        if not step.has_pending_kv_transfers:
            for key in self._scheduler.requests:
                if calls[key].awaited:
                    yield f"the workers are not told to poll for the transfer of {key}"
        for key in counts if step.skip_drafts else ():
            request = before[key].request
            # Two passes are in flight at most, and may have all their drafts accepted.
            to_come = request.max_tokens - request.num_output_tokens - 2 * (1 + drafts)
            if request.num_computed_tokens >= request.num_tokens and to_come > 0:
                yield f"the drafter is skipped, though {key} would use its drafts"
        left = limits.max_num_scheduled_tokens - sum(counts.values())
        needs = [self._need(each) for key, each in before.items() if key not in counts]
        needs += [self._need(before[key]) for key in counts if before[key].request.is_prefill_chunk]
        if self._victims or self._aligns or left <= drafts or self._engine.free_blocks < sum(needs):
            return
        threshold = limits.long_prefill_token_threshold * (len(before) > 1) or left
        for key, each in before.items():
            is_due = each.is_running and each.is_ready and not each.has_enough_in_flight
            is_at_end = each.request.num_computed_tokens + 1 >= self._engine.longest_request
            may_wait = is_at_end or self._is_paused(each) or self._lacks_encoder(each)
            if (
                is_due
                and not may_wait
                and (got := counts.get(key, 0)) < min(each.tokens, threshold)
            ):
                yield f"{key} gets {got} of {each.tokens} tokens, with {left} to spare"
        longest = max((e.request.num_tokens for e in before.values()), default=0)
        if self._seqs < limits.max_num_seqs and (limits.enable_chunked_prefill or left >= longest):
            for key in self._queued:
                if not self._may_wait_for_loads(before[key]):
                    yield f"{key} waits, though the step has tokens, a slot and blocks for it"

    def _judge_reservations(self, request: Any, _: Any, tokens: int, *__: Any) -> None:
        """A load cannot be preempted, so it must leave the other prefills what they still need."""
        engine = self._engine
        is_async = tokens and engine.calls[request.request_id].answers[-1][1]
        if not (is_async and self._is_dense) or engine.settings.defers_loads:
            return
        tables = engine.block_tables
        owed = sum(
            max(0, -(-each.num_prompt_tokens // engine.block_size) - len(tables[key]))
            for key, each in self._scheduler.requests.items()
            if each is not request
            and tables.get(key)
            and not (each.is_finished() or each.resumable)
        )
        if engine.free_blocks < owed:
            detail = f"the load of {request.request_id} takes blocks that other prefills still need"
            self._report("WithinLimits", detail)

    @property
    def _seqs(self) -> int:
        """A session keeps its slot in the model runner while it waits for input."""
        return sum(status in (_RUNNING, _IDLE_SESSION) for status in self._now.values())

    @property
    def _loras(self) -> set[str]:
        running = (e.request for key, e in self._before.items() if self._now[key] == _RUNNING)
        return {each.lora_request.lora_name for each in running if each.lora_request}

    @property
    def _queued(self) -> list[str]:
        """Those that were not admitted, and that the scheduler has no reason to skip."""
        loras, calls = self._loras, self._engine.calls

        def is_skipped(key: str, each: _Before) -> bool:
            lora, answers = each.request.lora_request, calls[key].answers
            is_full = len(loras) >= self._engine.settings.max_loras
            return bool(
                (lora and is_full and lora.lora_name not in loras)
                or (answers and answers[-1][0] is None)
                or self._aligns
                or self._lacks_encoder(each)
                or self._is_paused(each)
            )

        return [
            key
            for key, each in self._before.items()
            if each.is_ready and not each.is_running and key not in self._started + self._loads
            if not is_skipped(key, each)
        ]

    def _is_paused(self, each: _Before) -> bool:
        is_new = not (each.is_running or each.blocks or each.status == _LOADING)
        return self.pause == "PAUSED_ALL" or (self.pause == "PAUSED_NEW" and is_new)

    def _lacks_encoder(self, each: _Before) -> bool:
        images = (image for other in self._before.values() for image in other.request.mm_features)
        room = min(self._limits.encoder_compute_budget, self._limits.encoder_cache_size)
        return bool(each.request.mm_features) and sum(i.mm_position.length for i in images) > room

    def _may_wait_for_loads(self, each: _Before) -> bool:
        """A load counts until its request runs. Only those that come from a P queue apart."""
        if not self._limits.max_num_inflight_kv_loads or each.blocks:
            return False
        others = [e for e in self._scheduler.requests.values() if e.status.name != _RUNNING]
        if not any(other.num_computed_tokens for other in others):
            return False
        is_apart = any(other.kv_transfer_params for other in others)
        return not is_apart or bool(each.request.kv_transfer_params)

    def _need(self, each: _Before) -> int:
        """No fewer blocks than it may take or have reserved before it computes all that it has."""
        engine, request = self._engine, each.request
        drafts = engine.settings.draft_tokens
        tokens = request.num_tokens + engine.settings.is_async + 4 * drafts
        blocks = int(-(-tokens // engine.block_size)) + bool(drafts)
        if self._is_dense:
            return max(0, blocks - each.blocks)
        return (blocks + 2 + drafts) * len(self._scheduler.kv_cache_config.kv_cache_groups)

    def _report(self, prop: str, detail: str) -> None:
        self._engine.journal.report(prop, f"{self._engine.name} scheduler", detail)
