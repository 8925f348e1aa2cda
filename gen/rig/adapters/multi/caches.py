"""Children that hold a finished request's blocks and load ranges. None of vLLM's does both."""

from typing import Any, ClassVar

from gen.rig.contract.built_in import BuiltIn
from gen.tutorial.adapter import TutorialAdapter
from gen.tutorial.cache import CacheConnector


class RangeCache(CacheConnector):
    """The tutorial's cache, which can load any of the blocks that it has offered."""

    supports_load_range = True
    pulls: ClassVar[dict[str, Any]] = {}  # The tutorial's adapter looks for a hand-off's here.

    def update_state_after_alloc_for_range(self, request: Any, blocks: Any, tokens: Any) -> None:
        size = self.block_size
        self.hits[request.request_id] = range(tokens.start_token // size, tokens.end_token // size)
        self.update_state_after_alloc(request, blocks, tokens.num_tokens)


class FirstBlockCache(RangeCache):
    """It offers only a prompt's first block, and so leaves a range for another child."""

    def get_num_new_matched_tokens(self, request: Any, computed: int) -> tuple[int | None, bool]:
        tokens, is_async = super().get_num_new_matched_tokens(request, computed)
        if not tokens:
            return tokens, is_async
        self.hits[request.request_id] = self.hits[request.request_id][:1]
        return self.block_size, is_async


class CacheAdapter(TutorialAdapter, BuiltIn):
    def __init__(self, cluster: Any) -> None:
        TutorialAdapter.__init__(self)
        BuiltIn.__init__(self, cluster)

    def overrides(self, method: str) -> bool:
        return method != "pass_timeouts" and super().overrides(method)  # A cache has no clock.
