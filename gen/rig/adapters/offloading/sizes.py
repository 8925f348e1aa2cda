"""How large an offloading connector's tier is under a deployment."""

from gen.rig.deployment import Deployment

ROOMY_BLOCKS = 128  # more than a test stores


def tier_bytes(
    deployment: Deployment | None, side: int, chunk: int = 1, spare: int = 0, is_tight: bool = False
) -> int:
    """A small tier has room for one prompt, and a tight one for two. `chunk` is in blocks."""
    chosen = deployment or Deployment()
    prompt = max(2, chosen.prompt_tokens // chosen.block_size[side] + chosen.local_hit)
    blocks = prompt if chosen.small_tier else 2 * prompt if is_tight else ROOMY_BLOCKS
    block_bytes = chosen.model_of(side).block_bytes(chosen.tensor_parallel_size[side])
    return (blocks + -blocks % chunk + spare) * block_bytes
