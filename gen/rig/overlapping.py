"""Follow-ups that overlap: they compete for blocks or for room in a store, or are preempted."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gen.rig import factory

if TYPE_CHECKING:
    from gen.rig.follow_ups import Client

_TAIL = 4  # tokens after a prompt's last whole chunk
_CHUNKS = 4  # of a prefill that is preempted: one stored, one that fails, and more under way
_DECODED = 8
_MOST_STEPS = 40


def send(client: Client) -> None:
    """The client's requests go to one engine."""
    deployment = client.deployment
    if deployment.small_pool:
        _load_two_beginnings(client)
    if deployment.small_tier:
        for head_start in (1, 2):
            _hit_while_another_stores(client, head_start)
    if deployment.max_num_batched_tokens < _CHUNKS * client.chunk:
        _preempt_under_stores(client)
    if deployment.external_hit == "partial":
        for entry in factory.entries_of(client.engine.settings.kv_transfer_config):
            _send_with_params(client, entry.request_params)


def _send_with_params(client: Client, choices: Sequence[dict[str, Any]]) -> None:
    """Each limits what is stored or loaded, to less than the prompt and not at a block's end."""
    length = min(3 * client.chunk + client.chunk // 2 + _TAIL, client.longest - 1)
    prompt = client.new("a prompt with kv_transfer_params", length)
    keys = client.cluster.setup.shape.keys
    for params in choices:
        client.engine.add(
            client.cluster.router.unused_name(), prompt, copy.deepcopy(params), keys=keys
        )
        client.rest()
        client.serve(prompt, "a prompt that came with kv_transfer_params")
        client.forget(length)


def _load_two_beginnings(client: Client) -> None:
    """Both loads fit in the pool, and the rest of the first prompt only without the second."""
    chunk = client.chunk
    lengths = client.longest - 1, max(chunk + _TAIL, client.longest - chunk - 1)
    prompts = [client.new(f"a prompt of {length}", length) for length in lengths]
    for prompt in prompts:
        client.serve(prompt[: chunk + 1], "the beginning of a long prompt", keeps_cache=True)
    client.forget(2 * chunk)
    for prompt in prompts:
        client.submit(prompt, "a long prompt whose beginning is stored")
    client.rest()


def _hit_while_another_stores(client: Client, head_start: int) -> None:
    """The store is full, so the other request's KV may evict what the lookup has found."""
    length = max(1, min(client.room, 3, client.longest // client.chunk // 2 - 1)) * client.chunk
    stored, other = (client.new(f"{name} {head_start}", length + _TAIL) for name in "xy")
    client.serve(stored, "a prompt that fills the store", keeps_cache=True)
    client.forget(length)
    client.submit(other, "a prompt that needs room in the store", decode_tokens=3)
    for _ in range(head_start):
        client.engine.step()
    client.submit(stored, "a prompt that is about to be evicted")
    client.rest()
    client.serve(other, "the prompt that needed room, sent again")


def _preempt_under_stores(client: Client) -> None:
    """Its first store ends. A deployment's fault strikes the second. The others are held back."""
    engine, cluster, chunk = client.engine, client.cluster, client.chunk
    chunks = min(_CHUNKS, (client.longest - _TAIL - _DECODED) // chunk)
    prompt = client.new("a preempted prompt", max(1, chunks) * chunk + _TAIL)
    if not (name := client.submit(prompt, "a prompt that is preempted", decode_tokens=_DECODED)):
        return
    request = engine.core.scheduler.requests.get(engine.request_id(name))
    lets_go: Callable[[], bool] = lambda: request.num_computed_tokens <= 2 * chunk  # noqa: E731
    if client.deployment.fault:
        lets_go = cluster.faults.repeat(after=len(engine.workers))
    for _ in range(_MOST_STEPS):
        if not request or request.is_finished() or request.num_output_tokens > _DECODED // 4:
            break
        engine.step()
        if lets_go() or not request.num_computed_tokens:
            cluster.transport.release_everything()
    engine.preempt()
    engine.step()
    client.rest()
    client.serve(prompt, "a prompt that was preempted, sent again")
