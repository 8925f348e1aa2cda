"""The spec as the checker loads it: its state, releases and scenarios."""

from model import release, scenario, touring
from spec.connectors.lmcache_mp import lemmas, outside, properties
from spec.connectors.lmcache_mp.state import State
from spec.frame import safety
from spec.vllm.switches import VLLM

__all__ = ["State", "lemmas", "outside", "properties", "safety"]

# Neither class opts in to polling, and vLLM 0.33.0's scheduler is 0.35.0's in all else.
_VLLM = VLLM["0.35.0"] | {"POLLS_AFTER_FORWARD": False}

release(
    "0.35.0",  # vLLM's built-in class, with lmcache 0.4.6
    **_VLLM,
    BLOCKING_LOOKUP=True,
    BLOCKING_TRANSFERS=True,
    FINISH_DROPS_LOOKUP=False,
    REPORTS_FAILED_LOADS=False,
    FREE_FOLLOWS_SESSION=False,
)
release("lmcache-0.5.7.post1", **_VLLM)  # LMCache's own class, with vLLM 0.33.0

scenario("one-block", "two requests compete for one block")
scenario("shared-prompt", "three requests have two blocks, and two one prompt", RETRIES=1, BLOCKS=2)
# The built-in class blocks on the server, so it can follow little of the other class's tours.
scenario("built-in-class", "three requests have one block", ["0.35.0"], RETRIES=1)

touring(steps=100, at_least=2)  # Each test starts a server, so they are few and long.
