"""The settings and steps that every transport between one P and one D has."""

from dataclasses import replace

from gen.rig.errors import RigError, check_choice
from gen.rig.journal import step
from gen.rig.model import PROMPT_TOKENS
from gen.rig.setup import Setup, Shape
from gen.rig.transport import Transport
from gen.rig.vllm.engine_core import EngineSettings, Worker


def require_one_rank(setup: Setup, connector: str) -> None:
    if any(engine.ranks > 1 for engine in setup.engines.values()):
        raise RigError(f"the rig drives {connector} with one rank on each side")


class PrefillDecode(Transport):
    engine_names = ("prefill", "decode")

    def deploy(
        self,
        *,
        prefill_blocks: int = 1,
        decode_blocks: int = 1,
        chunks: int = 1,
        failure_policy: str = "fail",
        prefill_ranks: int = 1,
        decode_ranks: int = 1,
        async_scheduling: str = "none",
        defer_loads: bool = False,
        prefix_hit: str = "none",
        decode_tokens: int = 1,
        prefix_caching: bool = False,
        token_budget: int = EngineSettings.max_batched_tokens,
        zeroes_blocks: bool = False,
        draft_tokens: int = 0,
    ) -> Setup:
        check_choice("prefill_ranks", prefill_ranks, 1, 2)
        check_choice("decode_ranks", decode_ranks, 1, 2)
        check_choice("async_scheduling", async_scheduling, "none", "prefill", "decode", "both")
        check_choice("prefix_hit", prefix_hit, "none", "partial", "full")
        check_choice("decode_tokens", decode_tokens, 1, 2)
        if defer_loads and async_scheduling not in ("decode", "both"):
            raise RigError("defer_loads needs async scheduling on D")
        prefill_blocks *= 2 if prefix_hit == "partial" else 1
        decode_blocks += prefix_hit != "none"
        if chunks > 1 and max(prefill_blocks, decode_blocks, decode_tokens) > 1:
            raise RigError("chunks come from the token budget, so they need pools of one block")
        config = {"kv_load_failure_policy": failure_policy}
        common = EngineSettings(config, prefill_blocks, chunks, max_batched_tokens=token_budget)
        common = replace(common, zeroes_blocks=zeroes_blocks, draft_tokens=draft_tokens)
        prefill = replace(
            common.with_config(kv_role="kv_producer"),
            ranks=prefill_ranks,
            is_async=async_scheduling in ("prefill", "both"),
            caches_prefixes=prefix_caching,
        )
        decode = replace(
            common.with_config(kv_role="kv_consumer"),
            blocks=decode_blocks,
            ranks=decode_ranks,
            is_async=async_scheduling in ("decode", "both"),
            defers_loads=defer_loads,
            caches_prefixes=prefix_caching or prefix_hit != "none",
        )
        own_tokens = Worker.block_size if decode_tokens > 1 else PROMPT_TOKENS
        is_full = prefix_hit == "full"
        shape = Shape(
            int(prefix_hit != "none"), 0 if is_full else own_tokens, decode_tokens, is_full
        )
        return Setup({"prefill": prefill, "decode": decode}, shape)

    @step
    def warm_up(self) -> None:
        """Serve one request, long ago, so that D has met P and has cached any shared prefix."""
        self.cluster.submit_another_request()
        self.cluster.run_to_rest()
        self.cluster.settler.wait_out_leases(1)
