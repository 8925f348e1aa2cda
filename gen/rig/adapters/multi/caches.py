"""Children that hold a finished request's blocks and load ranges. None of vLLM's does both."""

from typing import Any, ClassVar

from gen.rig.contract.built_in import BuiltIn
from gen.tutorial.adapter import TutorialAdapter
from gen.tutorial.cache import CacheConnector


class RangeCache(CacheConnector):
    """The tutorial's cache, which can load a part of its hit that begins at an even block."""

    supports_load_range = True
    pulls: ClassVar[dict[str, Any]] = {}  # The tutorial's adapter looks for a hand-off's here.

    @property
    def load_range_alignment(self) -> int:
        return 2 * self.block_size

    def update_state_after_alloc_for_range(self, request: Any, blocks: Any, tokens: Any) -> None:
        if tokens.start_token % self.load_range_alignment:
            raise ValueError(f"the range {tokens} does not have its load_range_alignment")
        size = self.block_size
        self.hits[request.request_id] = range(tokens.start_token // size, tokens.end_token // size)
        self.update_state_after_alloc(request, blocks, tokens.num_tokens)


class ShortCache(RangeCache):
    """It leaves the last of several blocks for another child."""

    def get_num_new_matched_tokens(self, request: Any, computed: int) -> tuple[int | None, bool]:
        tokens, is_async = super().get_num_new_matched_tokens(request, computed)
        if not tokens:
            return tokens, is_async
        hit = self.hits[request.request_id]
        hit = self.hits[request.request_id] = hit[:-1] or hit
        return len(hit) * self.block_size, is_async


class CacheAdapter(TutorialAdapter, BuiltIn):
    holds_everything = True

    def __init__(self, cluster: Any) -> None:
        TutorialAdapter.__init__(self)
        BuiltIn.__init__(self, cluster)

    def overrides(self, method: str) -> bool:
        return method != "pass_timeouts" and super().overrides(method)  # A cache has no clock.
