"""Fixes that no release has, as subclasses of the installed connector. Tests combine them."""

import sys
import types
from typing import Any

from gen.rig.adapters.lmcache_mp import installed

Shipped: Any = installed.connector_class()


def combined(*fixes: type) -> type:
    """Make a class with these fixes, outside the rig's modules, which the leak check skips."""
    module = sys.modules.setdefault("lmcache_mp_fixed", types.ModuleType("lmcache_mp_fixed"))
    name = "And".join(fix.__name__ for fix in fixes) + "Connector"
    connector = type(name, fixes, {"__module__": module.__name__})
    setattr(module, name, connector)
    return connector


class FreesKnownHit(Shipped):
    """As proposed in vLLM issue 44100: a request that never got its blocks unlocks its hit."""

    def tokens_to_unlock(self, tracker: Any) -> int:
        return installed.hit_tokens(self, tracker) if tracker.state.name == "PREFETCHING" else 0

    def request_finished(self, request: Any, block_ids: Any) -> Any:
        tracker = self.request_trackers.get(request.request_id)
        self.scheduler_adapter.cleanup_lookup_result(request.request_id)
        if tracker and (tokens := self.tokens_to_unlock(tracker)):
            installed.free_lookup_locks(self, tracker, tokens)
        return super().request_finished(request, block_ids)


class FreesInAnyState(FreesKnownHit):
    """Wrong: it unlocks the hit even of a request that has had its blocks."""

    def tokens_to_unlock(self, tracker: Any) -> int:
        return installed.hit_tokens(self, tracker)


class FreesWholePrompt(FreesKnownHit):
    """It needs a server that collects the job, and unlocks only what the lookup found."""

    def tokens_to_unlock(self, tracker: Any) -> int:
        return len(tracker.all_token_ids) if tracker.state.name == "PREFETCHING" else 0


class LoadReplacesSent(Shipped):
    """A request that finishes before its load is reported keeps its blocks until that report."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._loading: set[str] = set()
        self._not_to_send: set[str] = set()

    def update_state_after_alloc(self, request: Any, blocks: Any, external_tokens: int) -> None:
        super().update_state_after_alloc(request, blocks, external_tokens)
        if external_tokens:
            self._loading.add(request.request_id)

    def request_finished(self, request: Any, block_ids: Any) -> Any:
        holds_blocks, params = super().request_finished(request, block_ids)
        if request.request_id in self._loading:
            self._not_to_send.add(request.request_id)
            return False, params
        return holds_blocks, params

    def update_connector_output(self, output: Any) -> None:
        super().update_connector_output(output)
        self._loading -= output.finished_recving or set()
        sent = output.finished_sending or set()
        output.finished_sending = sent - self._not_to_send
        self._not_to_send -= sent


class ClearsSentIds(Shipped):
    """The scheduler passes an id as finished only once, so the worker need not remember it."""

    def get_finished(self, finished_req_ids: set[str]) -> Any:
        finished = super().get_finished(finished_req_ids)
        self.worker_adapter._returned_finished.clear()
        return finished


class SuppliesResumedIds(Shipped):
    """A vLLM without resumed_req_ids sends a resumed request as a new one, so there are none."""

    def build_connector_meta(self, scheduler_output: Any) -> Any:
        vars(scheduler_output.scheduled_cached_reqs).setdefault("resumed_req_ids", set())
        return super().build_connector_meta(scheduler_output)
