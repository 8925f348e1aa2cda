"""vllm/v1/kv_offload/cpu/manager.py. A tier that evicts has one chunk, so no policy matters."""

from spec.connectors.offloading.settings import TIER_CHUNKS
from spec.connectors.offloading.state import Chunk, Job, Presence


def make_room(tier: list[Chunk]) -> bool:
    if sum(chunk.presence is not Presence.ABSENT for chunk in tier) < TIER_CHUNKS:
        return True
    for prompt, chunk in enumerate(tier):
        if chunk.presence is Presence.READY and not chunk.is_busy:
            tier[prompt] = Chunk()
            return True
    return False


def complete(chunk: Chunk, job: Job) -> None:
    """complete_store or complete_load."""
    if job.is_store:
        chunk.presence = Presence.ABSENT if job.has_failed else Presence.READY
    else:
        chunk.readers -= 1
