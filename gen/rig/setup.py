"""What a test runs on: the engines, the requests that clients send, and how those are routed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from gen.rig.deployment import Deployment
from gen.rig.model import PROMPT_TOKENS, prompt_for
from gen.rig.prompts import NO_KEYS, ExtraKeys
from gen.rig.vllm.engine_core import EngineSettings, Worker

_SPARE_PROMPTS = 3
_DRAFTS = 2


@dataclass(frozen=True)
class Shape:
    """The lengths of a request's prompt and output."""

    shared_blocks: int = 0  # of a prefix that all prompts have in common
    own_tokens: int = PROMPT_TOKENS
    decode_tokens: int = 1
    adds_first_token: bool = False  # whether D's prompt ends in the token that P sampled
    seed: str = ""  # Prompts differ with it.
    keys: ExtraKeys = NO_KEYS
    distinct_tokens: int | None = None  # After so many of their own, all prompts are alike.
    stored_tokens: int | None = None  # of its own that an earlier client sent, if not all

    def prompt(self, name: str) -> list[int]:
        """The tokens of the request with this name."""
        shared = prompt_for(f"{self.seed}the shared prefix", self.shared_blocks * Worker.block_size)
        own = prompt_for(self.seed + name, self.own_tokens)[: self.distinct_tokens]
        return shared + own + prompt_for(self.seed, self.own_tokens)[len(own) :]

    def under(self, deployment: Deployment) -> "Shape":
        """A local hit is on a block in front of `prompt_tokens`, which all prompts share."""
        size, tokens = max(deployment.block_size), deployment.prompt_tokens
        kind, all_but_a_block = deployment.extra_key, max(1, tokens // size - 1) * size + 1
        return Shape(
            shared_blocks=deployment.local_hit * -(-size // Worker.block_size),
            own_tokens=tokens,
            decode_tokens=deployment.max_tokens,
            seed=self.seed,
            keys=ExtraKeys(**{kind: f"the usual {kind}"}) if kind else NO_KEYS,
            distinct_tokens=size if deployment.equal_blocks else None,
            stored_tokens=min(
                tokens, all_but_a_block if deployment.external_hit == "partial" else tokens
            ),
        )


@dataclass(frozen=True)
class Routing:
    """How the router sends a request on to D. By default it waits for P's kv_transfer_params."""

    # A router with this does not wait. Given the client's id, it returns where D can find P.
    prefill_address: Callable[[str], dict[str, Any]] | None = None
    waits: Callable[[], bool] = lambda: False  # for P's answer, though it has that address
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
        shape = self.shape.under(deployment)
        engines = {
            name: _engine_under(deployment, settings, side, self.shape)
            for side, (name, settings) in enumerate(self.engines.items())
        }
        return replace(self, engines=engines, shape=shape)


def _engine_under(
    deployment: Deployment, settings: EngineSettings, side: int, modelled: Shape
) -> EngineSettings:
    model = deployment.model_of(side)
    drafts = _DRAFTS if deployment.speculative_method else 0
    prompts = -(-settings.blocks // -(-len(modelled.prompt("")) // Worker.block_size))
    shape = modelled.under(deployment)
    prompt = len(shape.prompt(""))
    # A load reserves one more for its drafts.
    each = -(-(prompt + deployment.max_tokens + drafts) // model.block_size) + bool(drafts)
    at_once = prompts * (deployment.n + deployment.other_requests)
    requests = prompts if deployment.small_pool else at_once + _SPARE_PROMPTS
    blocks = each * requests
    if deployment.small_pool:  # The prompts fit together, but only one at a time with its answer.
        shared = (prompt - shape.own_tokens) * deployment.enable_prefix_caching // model.block_size
        blocks = max(
            each, prompts * (-(-prompt // model.block_size) - shared) + shared + bool(drafts)
        )
    config: dict[str, Any] = {"kv_load_failure_policy": deployment.kv_load_failure_policy}
    if deployment.enable_kv_checksum:
        config |= {"enable_kv_checksum": True}
    return replace(
        settings.with_config(**config),
        model=model,
        blocks=blocks,
        requests=requests,
        chunks=1,
        max_batched_tokens=deployment.max_num_batched_tokens,
        ranks=deployment.tensor_parallel_size[side],
        is_async=deployment.async_scheduling,
        defers_loads=deployment.async_scheduling
        and deployment.options.get("defer_async_loads", settings.defers_loads),
        prefix_match_unit=deployment.options.get("prefix_match_unit"),
        retention_interval=deployment.options.get("prefix_cache_retention_interval", 0),
        publishes_kv_events=bool(deployment.options.get("kv_events")),
        resets_connector=deployment.options.get("reset_connector", False),
        caches_prefixes=deployment.enable_prefix_caching,
        draft_tokens=drafts,
        max_loras=2 * (deployment.extra_key == "lora"),
    )


def one_engine(blocks: int, failure_policy: str, decode_tokens: int = 1) -> Setup:
    """An engine that stores and loads. A prompt is one whole block, which is what a cache keeps."""
    config = {"kv_role": "kv_both", "kv_load_failure_policy": failure_policy}
    shape = Shape(own_tokens=Worker.block_size, decode_tokens=decode_tokens)
    return Setup({"engine": EngineSettings(config, blocks)}, shape)
