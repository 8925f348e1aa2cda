"""What a test runs on: the engines, the requests that clients send, and how those are routed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from gen.rig.deployment import Deployment
from gen.rig.model import PROMPT_TOKENS, prompt_for
from gen.rig.vllm.engine_core import EngineSettings, Worker

_SPARE_PROMPTS = 3


@dataclass(frozen=True)
class Shape:
    """The lengths of a request's prompt and output."""

    shared_blocks: int = 0  # of a prefix that all prompts have in common
    own_tokens: int = PROMPT_TOKENS
    decode_tokens: int = 1
    adds_first_token: bool = False  # whether D's prompt ends in the token that P sampled
    seed: str = ""  # Prompts differ with it.

    def prompt(self, name: str) -> list[int]:
        """The tokens of the request with this name."""
        shared = prompt_for(f"{self.seed}the shared prefix", self.shared_blocks * Worker.block_size)
        return shared + prompt_for(self.seed + name, self.own_tokens)


@dataclass(frozen=True)
class Routing:
    """How the router sends a request on to D. By default it waits for P's kv_transfer_params."""

    # A router with this does not wait. Given the client's id, it returns where D can find P.
    prefill_address: Callable[[str], dict[str, Any]] | None = None
    aborts_on_both: bool = False  # Else an abort reaches only D, once D has the request.
    needs_params: bool = True  # Engines that share a store do not.
    transfer_ids: str = "unique"  # or "client" to make them from the client's id, or "none"


@dataclass(frozen=True)
class Setup:
    engines: dict[str, EngineSettings]  # by name: one engine, or P and then D
    shape: Shape = field(default_factory=Shape)
    routing: Routing = field(default_factory=Routing)

    def under(self, deployment: Deployment) -> "Setup":
        """The same engines and router, with the deployment's settings and requests."""
        shape = Shape(0, deployment.prompt_tokens, deployment.max_tokens, seed=self.shape.seed)
        engines = {
            name: _engine_under(deployment, settings, side, self.shape)
            for side, (name, settings) in enumerate(self.engines.items())
        }
        return replace(self, engines=engines, shape=shape)


def _engine_under(
    deployment: Deployment, settings: EngineSettings, side: int, modelled: Shape
) -> EngineSettings:
    def blocks(tokens: int) -> int:
        return -(-tokens // Worker.block_size)

    drafts = 1 if deployment.speculative_method else 0
    prompts = -(-settings.blocks // blocks(len(modelled.prompt(""))))
    each = blocks(deployment.prompt_tokens + deployment.max_tokens + drafts)
    return replace(
        settings.with_config(kv_load_failure_policy=deployment.kv_load_failure_policy),
        blocks=each * (prompts if deployment.small_pool else prompts + _SPARE_PROMPTS),
        chunks=1,
        max_batched_tokens=deployment.max_num_batched_tokens,
        ranks=deployment.tensor_parallel_size[side],
        is_async=deployment.async_scheduling,
        defers_loads=settings.defers_loads and deployment.async_scheduling,
        caches_prefixes=deployment.enable_prefix_caching,
        draft_tokens=drafts,
    )


def one_engine(blocks: int, failure_policy: str, decode_tokens: int = 1) -> Setup:
    """An engine that stores and loads. A prompt is one whole block, which is what a cache keeps."""
    config = {"kv_role": "kv_both", "kv_load_failure_policy": failure_policy}
    shape = Shape(own_tokens=Worker.block_size, decode_tokens=decode_tokens)
    return Setup({"engine": EngineSettings(config, blocks)}, shape)
