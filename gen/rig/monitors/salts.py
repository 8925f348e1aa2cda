"""NoHitAcrossSalts, from how far each hit reaches. No byte tells, as KV has no salt in it.

A hit is another salt's if it goes beyond all that requests with its own salt have had in common
with it, on any engine, and a request with another salt has had more.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

from gen.rig.journal import Journal
from gen.rig.model import SAMPLED_TOKEN
from gen.rig.monitors.calls import watch
from gen.rig.prompts import common_prefix

if TYPE_CHECKING:
    from gen.rig.engine import Engine


class SaltMonitor:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        # By salt: each request that has had blocks, as its prompt and its longest answer.
        self._seen: dict[str | None, set[tuple[int, ...]]] = defaultdict(set)

    def watch(self, engine: Engine) -> None:
        local_hits: dict[str, int] = {}

        def looking_up(request: Any, computed: int, *_: Any) -> None:
            local_hits[request.request_id] = computed

        def allocating(request: Any, _: Any, external: int, *__: Any) -> None:
            hit = local_hits.pop(request.request_id, 0) + external
            self._judge(engine, request, hit)

        connector = engine.core.scheduler.connector
        watch(connector, "get_num_new_matched_tokens", before=looking_up)
        watch(connector, "update_state_after_alloc", before=allocating)

    def _judge(self, engine: Engine, request: Any, hit: int) -> None:
        request_id, salt = request.request_id, request.cache_salt
        tokens = (*engine.prompts[request_id], *[SAMPLED_TOKEN] * request.max_tokens)
        # D may be told of a hit before P has the request.
        is_handed_off = (engine.params[request_id] or {}).get("do_remote_prefill")
        if hit and not is_handed_off and self._seen.keys() - {salt}:
            shared = {
                key: max(common_prefix(tokens, other) for other in others)
                for key, others in self._seen.items()
            }
            own = shared.pop(salt, 0)
            if own < min(hit, max(shared.values())):
                detail = (
                    f"{request_id} hits {hit} tokens, and only {own} of them have been computed "
                    f"under its cache_salt"
                )
                self._journal.report("NoHitAcrossSalts", f"{engine.name} scheduler", detail)
        self._seen[salt].add(tokens)
