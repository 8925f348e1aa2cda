"""Follow-ups for what Offloading's settings promise, and for lookups and loads that are cut short.

They count on settings that other stores do not have, so gen/rig/follow_ups.py cannot send them.
"""

import contextlib
import functools
import importlib
from collections import ChainMap
from collections.abc import Callable, Iterator
from typing import Any

from gen.rig.adapters.offloading import options
from gen.rig.factory.source import vllm_has
from gen.rig.follow_ups import Client
from gen.rig.monitors import reuse
from gen.rig.vllm import frontend

_TAIL = 4  # tokens after a prompt's last whole chunk
_SHORT = 16  # tokens: enough for an image, and too few to be stored
_MOST_CHUNKS = 8  # of a tier that is worth filling
_TRIES = 3  # An earlier request's KV may be waiting for room, and evict a prompt.
_TAKES_HINTS = vllm_has("v1/kv_offload/cpu/hints.py", "cpu.invalidate")
# The prompts that must be loaded if they are sent now, each with the least tokens.
Promises = Iterator[tuple[list[int], int]]


def send(client: Client) -> None:
    if not (client.cluster.journal.has_fault or client.deployment.fault):
        _FollowUps(client, *client.cluster.copier.halves).send()


def _hint(action: str, **payload: str) -> contextlib.AbstractContextManager[Any]:
    """The requests that are made inside have this KV hint."""
    kinds = importlib.import_module("vllm.v1.kv_hints")
    actions = [kinds.KvHintAction("1", action, "1", payload)]
    envelope = kinds.KvHintsEnvelope("0.1", f"{action} {payload}", actions)
    return frontend.changing(lambda request: setattr(request, "kv_hints", envelope))


def _params(**params: int) -> contextlib.AbstractContextManager[Any]:
    """The requests that are made inside have these kv_transfer_params."""
    extra = {"kv_transfer_params": params}
    return frontend.changing(lambda request: setattr(request.sampling_params, "extra_args", extra))


class _FollowUps:
    def __init__(self, client: Client, scheduler_half: Any, worker_half: Any) -> None:
        self._client, self._engine, self._chunk = client, client.engine, client.chunk
        self._extra = worker_half.connector_worker.spec.extra_config
        blocks = options.capacity(scheduler_half, worker_half)
        self._room = blocks * self._engine.block_size // self._chunk  # in chunks
        self._sightings = max(1, self._extra.get("store_threshold", 0))
        self._is_dense = not any(map(self._engine.settings.model.has, ("sliding", "mamba")))
        # With EAGLE the last chunk of a hit is computed again.
        self._spare = int(client.deployment.speculative_method == "eagle")
        self._longest = min(self._room, (client.longest - _TAIL - 1) // self._chunk)  # in chunks
        self._prompts = 0
        self._peer = client.cluster.copier.peer

    def send(self) -> None:
        settings, extra = self._engine.settings, self._extra
        if self._longest <= self._spare or self._client.cluster.copier.busy_chunks:
            return
        if extra.get("store_trigger") == "on_preemption":
            if self._is_dense:
                self._judge(self._stored_as_it_is_preempted)
            return
        has_files, is_small = bool(extra.get("secondary_tiers")), self._room <= _MOST_CHUNKS
        self._cut_short(is_evicted=has_files and is_small)
        if settings.resets_connector and "cpu_bytes_to_use" in extra and not has_files:
            self._forgotten_at_a_reset()
        if settings.resets_connector or self._sightings > 1:
            self._judge(self._stored)
        self._kept_out()
        if has_files and is_small:
            self._judge(self._kept_in_files)
            if self._peer and self._is_dense and self._longest > 1 + self._spare:
                self._share_with_a_peer()
        elif is_small and self._is_dense and extra.get("eviction_policy", "lru") == "lru":
            if _TAKES_HINTS and self._sightings == 1 and self._room > 1 + 2 * self._spare:
                self._judge(self._kept_under_a_lease)
                self._dropped_by_a_hint()
            self._judge(self._kept_while_it_is_used)
            if self._longest > 1 and not self._spare:
                self._judge(self._evicted_from_its_end)
        has_partial_states = settings.prefix_match_unit and settings.model.has("mamba")
        if has_partial_states and self._chunk == self._engine.block_size:
            self._judge(self._stored_up_to_a_partial_block)
        if self._engine.is_busy:
            detail = "the engine keeps stepping, though every request and transfer has ended"
            self._report("CleanAtRest", detail)

    def _judge(self, promises: Callable[[], Promises]) -> None:
        for _ in range(_TRIES):
            sent = ((len(prompt), self._loaded(prompt), least) for prompt, least in promises())
            if not (short := next((each for each in sent if each[1] < each[2]), None)):
                return
        if short:
            reuse.report(self._engine, *short[:2])

    def _stored(self) -> Promises:
        yield self._promise(self._store())

    def _kept_in_files(self) -> Promises:
        """Then a longer one has its first chunks in the CPU tier, and its last in a file."""
        prompt = self._store(min(self._longest, 2 + self._spare))
        self._evict()
        yield self._promise(prompt)
        if self._is_dense and self._longest > 1 + self._spare:
            self._evict()
            yield self._promise(prompt[: -self._chunk])
            yield self._promise(prompt)

    def _kept_while_it_is_used(self) -> Promises:
        """The tier holds all that it has room for, and evicts what was used least recently."""
        count = self._room // (1 + self._spare)
        if count > 1:
            oldest, *_ = [self._store() for _ in range(count)]
            yield self._promise(oldest)
            self._store()
            yield self._promise(oldest)

    def _evicted_from_its_end(self) -> Promises:
        """A lookup stops at a miss, so a prompt's last chunk is worth least."""
        prompt = self._store(2)
        for _ in range(self._room - 1):
            self._store()
        yield prompt, self._chunk

    def _kept_out(self) -> None:
        """What the settings or a request's own kv_transfer_params keep from moving."""
        client, chunk = self._client, self._chunk
        if self._sightings > 1:
            client.serve(prompt := self._new((1 + self._spare) * chunk + _TAIL), "a new prompt")
            self._expect_at_most(0, self._loaded(prompt), "store_threshold")
        if client.deployment.external_hit != "partial" or self._longest < 2:
            return
        limit = chunk + chunk // 2
        with _params(max_offload_tokens=limit):
            prompt = self._store(2)
        self._expect_at_most(limit, self._loaded(prompt), "max_offload_tokens")
        with _params(max_load_tokens=limit):
            self._expect_at_most(limit, self._loaded(prompt), "max_load_tokens")

    def _expect_at_most(self, most: int, loaded: int, setting: str) -> None:
        if loaded > most:
            self._report("WithinLimits", f"a prompt loads {loaded} tokens, despite {setting}")

    def _share_with_a_peer(self) -> None:
        peer = self._peer
        peer.policy = "REQUEST_LEVEL"
        prompt, chunks = self._give_whole_requests()
        early, peer.policy = list(peer.given), "CHUNK_LEVEL"
        self._evict()
        peer.policy = None
        self._serve_a_peer(chunks, fits=True)
        self._serve_a_peer(dict(ChainMap(*peer.given.values())), fits=False)
        peer.chunks = dict(chunks)
        self._judge(functools.partial(self._loaded_from_a_peer, prompt))
        peer.chunks.clear()
        self._press_back()
        for each in filter(peer.open.__contains__, early):
            self._report("CleanAtRest", f"a tier is never told that {each} has ended")

    def _serve_a_peer(self, chunks: dict[bytes, bytes], *, fits: bool) -> None:
        """What does not fit in the CPU tier may be refused. Nobody has the last key."""
        peer = self._peer
        peer.ask([*chunks, *(key[:4][::-1] + key[4:] for key in list(chunks)[:1])])
        self._client.serve(self._new(_SHORT), "a request that wakes the engine")
        if not peer.served.items() <= chunks.items():
            self._report("RightKV", "a peer gets other KV than was stored under its key")
        elif fits and peer.served != chunks:
            detail = f"a peer asks for {len(chunks)} stored chunks, and gets {len(peer.served)}"
            self._report("LoadedAgain", detail)

    def _give_whole_requests(self) -> tuple[list[int], dict[bytes, bytes]]:
        """Each gets all its chunks: new, on their way to the CPU tier for another, or there."""
        client, engine, given = self._client, self._engine, self._peer.given
        prompt = self._new(2 * self._chunk + _TAIL)
        names = [client.submit(prompt, "a prompt that a peer wants whole") for _ in range(2)]
        client.rest()
        names.append(client.serve(prompt, "a stored prompt that a peer wants whole"))
        ids = [engine.request_id(name) for name in names if name]
        for each in ids:
            if len(given[each]) != 2:
                detail = f"a tier that wants all 2 chunks of {each} gets {len(given[each])}"
                self._report("LoadedAgain", detail)
        return prompt, given[ids[0]]

    def _loaded_from_a_peer(self, prompt: list[int]) -> Promises:
        """One client leaves before its promotion begins. Another's fails, and writes on."""
        client, engine = self._client, self._engine
        self._evict()
        name = client.submit(prompt, "a prompt that is aborted before its promotion")
        engine.step()
        if name and engine.request_id(name) in engine.live:
            engine.abort(name)
        engine.step()
        client.rest()
        yield self._promise(prompt)
        self._evict()
        self._peer.fails_next_load = True
        client.serve(prompt, "a prompt whose promotion fails")
        later = self._store(self._longest)
        self._peer.end_writes()
        client.serve(later, "a prompt that was stored while a failed promotion wrote")
        self._peer.fails_next_load = False

    def _press_back(self) -> None:
        """The tier itself reports a store that it gets under pressure."""
        peer = self._peer
        for peer.policy, how in ("CHUNK_LEVEL", "slow"), ("REQUEST_LEVEL", "fails"):
            peer.next_store = how
            prompt = self._store()
            if not peer.bp_detector.is_on:
                self._report("WithinLimits", f"back pressure never hears of a store that is {how}")
            self._client.serve(prompt + self._new(self._chunk), "a prompt under back pressure")
            peer.bp_detector.reset()
        peer.policy = None

    def _report(self, prop: str, detail: str) -> None:
        self._engine.journal.report(prop, f"{self._engine.name} scheduler", detail)

    def _kept_under_a_lease(self) -> Promises:
        with _hint("cpu.retain", lease_id="kept"):
            prompt = self._store()
        for _ in range(self._room):
            self._store()
        with _hint("cpu.release", lease_id="kept"):
            self._client.serve(self._new(_SHORT), "a request that releases a lease")
        yield self._promise(prompt)

    def _stored_up_to_a_partial_block(self) -> Promises:
        """A Mamba state is kept for a prompt's last multiple of prefix_match_unit."""
        client = self._client
        end = self._chunk + (self._engine.settings.prefix_match_unit or 0)
        if self._longest > 2 and not client.deployment.speculative_method:
            prompt = self._store(tokens=end + _TAIL)
            yield prompt, end
            yield prompt[:end] + self._new(self._chunk + _TAIL), end

    def _stored_as_it_is_preempted(self) -> Promises:
        """One request fills the pool, but for the other's prompt, which then outgrows it."""
        client, engine, size = self._client, self._engine, self._engine.block_size
        prompt = self._new((1 + self._spare) * self._chunk + size - 6)
        others = engine.settings.blocks - -(-len(prompt) // size)
        if others < 1:
            return
        for _ in range(self._sightings):
            client.forget()
            client.submit(self._new((others - 1) * size + 1), "a long prompt", decode_tokens=24)
            name = client.submit(prompt, "a prompt that outgrows the pool", decode_tokens=12)
            client.rest()
            if not (name and engine.calls[engine.request_id(name)].was_preempted):
                return
        yield self._promise(prompt)

    def _forgotten_at_a_reset(self) -> None:
        """An operator resets the cache because the weights have changed."""
        prompt = self._store()
        self._engine.preempt()
        self._client.rest()
        self._expect_miss(prompt, "that was stored before the cache was reset")

    def _dropped_by_a_hint(self) -> None:
        """One request asks that of its own KV, and others of a lease's, in a load of it or not."""
        client = self._client
        with _hint("cpu.invalidate", scope="request"):
            prompt = self._store()
        self._expect_miss(prompt, "that its client has invalidated")
        with _hint("cpu.retain", lease_id="dropped"):
            prompt = self._store()
        client.forget()
        client.submit(prompt, "a prompt that is invalidated as it loads")
        self._engine.step()
        with _hint("cpu.invalidate", lease_id="dropped"):
            client.submit(self._new(_SHORT), "a request that invalidates a lease")
        client.rest()
        self._expect_miss(prompt, "that its client has invalidated")
        with _hint("cpu.retain", lease_id="idle"):
            prompt = self._store()
        with _hint("cpu.invalidate", lease_id="idle"):
            client.serve(self._new(_SHORT), "a request that invalidates a lease")
        self._expect_miss(prompt, "that its client has invalidated")

    def _expect_miss(self, prompt: list[int], why: str) -> None:
        if self._loaded(prompt):
            self._report("RightKV", f"a prompt loads KV {why}")

    def _cut_short(self, *, is_evicted: bool) -> None:
        """Requests at each stage of a hit are aborted or reset. One that shares a hit goes on."""
        client, engine = self._client, self._engine
        is_reset = engine.settings.resets_connector
        prompts = [self._store() for _ in range(3)]
        if is_evicted:
            self._evict()
        client.forget()
        names = []
        if not is_reset:  # vLLM refuses one while a load has blocks.
            names.append(client.submit(prompts[0], "a prompt that is aborted as it loads"))
            if is_evicted:
                engine.step()
                engine.step()
                client.cluster.transport.release_everything()
        names.append(client.submit(self._new(self._chunk + _TAIL), "a new prompt", decode_tokens=4))
        for prompt in prompts[1:] if is_evicted or not is_reset else ():
            names.append(client.submit(prompt, "a prompt whose hit is cut short"))
            engine.step()
        if is_evicted:
            client.submit(prompts[1], "a prompt whose hit another request has given up")
        engine.step()
        if is_reset:
            engine.preempt()
        else:
            for name in filter(None, names):
                if engine.request_id(name) in engine.live:
                    client.cluster.router.abort(name)
        client.rest()
        client.serve(prompts[1], "a prompt whose hit was cut short, sent again")

    def _store(self, chunks: int = 0, tokens: int = 0) -> list[int]:
        """A new prompt, served as often as the tier must see it. By default it has one hit."""
        prompt = self._new(tokens or (chunks or 1 + self._spare) * self._chunk + _TAIL)
        for _ in range(self._sightings):
            self._client.serve(prompt, "a prompt that is to be stored")
        return prompt

    def _evict(self) -> None:
        for _ in range(-(-self._room // self._longest)):
            self._store(self._longest)

    def _promise(self, prompt: list[int]) -> tuple[list[int], int]:
        return prompt, (len(prompt) // self._chunk - self._spare) * self._chunk

    def _loaded(self, prompt: list[int]) -> int:
        self._client.forget(len(prompt))
        name = self._client.serve(prompt, "a stored prompt, sent again")
        calls = self._engine.calls
        return (calls[self._engine.request_id(name)].computed_from or 0) if name else len(prompt)

    def _new(self, tokens: int) -> list[int]:
        self._prompts += 1
        return self._client.new(f"Offloading's prompt {self._prompts}", tokens)
