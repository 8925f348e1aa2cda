"""vllm/v1/kv_offload/cpu/manager.py. A tier that evicts has one chunk, so no policy matters."""

from spec.connectors.offloading.settings import TIER_CHUNKS
from spec.connectors.offloading.state import Chunk, Job, Offloading, Presence


def make_room(state: Offloading) -> bool:
    used = state.quarantined + sum(chunk.presence is not Presence.ABSENT for chunk in state.tier)
    if used < TIER_CHUNKS:
        return True
    for prompt, chunk in enumerate(state.tier):
        if chunk.presence is Presence.READY and not chunk.is_busy:
            state.tier[prompt] = Chunk()
            return True
    return False


def complete(state: Offloading, prompt: int, job: Job) -> None:
    """complete_store, quarantine_store or complete_load."""
    chunk = state.tier[prompt]
    if job.is_store:
        chunk.presence = Presence.ABSENT if job.has_failed else Presence.READY
        state.quarantined += int(job.is_fatal)
    else:
        chunk.readers -= 1
