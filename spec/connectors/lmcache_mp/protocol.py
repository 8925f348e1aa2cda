"""LMCache MP's handlers for the frame."""

from spec.connectors.lmcache_mp.connector import ENGINE
from spec.connectors.lmcache_mp.state import Future, Kind, Lookup, State, Tracker, Transfers
from spec.frame.protocol import Protocol, View
from spec.frame.sizes import NAMES, prompt_of
from spec.vllm import engine_core
from spec.vllm.engine import Role, Status


class LMCacheMP(Protocol):
    roles = (ENGINE,)
    skips_idle_steps = False
    keeps_kv = True

    def peers_are_idle(self, s: State) -> bool:
        return s.from_scheduler[0].kind is Kind.NONE and s.from_worker[0].kind is Kind.NONE

    def is_clean(self, s: State) -> bool:
        """A session is neither a lock nor a job: it pins nothing, and the server sweeps old ones.

        A retrieve that has ended is exempt: the next step, whenever it comes, reports it.
        """
        return (
            all(tracker == Tracker() for tracker in s.trackers)
            and all(each == Transfers(retrieve=each.retrieve) for each in s.transfers)
            and all(job is Lookup.NONE for job in s.server.jobs)
            and not any(chunk.readers for chunk in s.server.chunks)
        )

    def has_wasted_kv(self, s: State) -> bool:
        return s.has_wasted_kv

    def begin_step(self, s: State, role: Role) -> None:
        """A request that runs with no load is no hit, and its chunk is stored or on its way."""
        was_waiting = [
            each.status is Status.WAITING and not (each.has_failed_kv_load or each.finished_recving)
            for each in s.engine.requests
        ]
        was_hit = [each.lookup is Lookup.HIT for each in s.trackers]
        engine_core.begin_step(s, role)
        for r, request in enumerate(s.engine.requests):
            is_stored = s.server.chunks[prompt_of(r)].is_stored
            is_kept = is_stored or s.transfers[r].store is Future.PENDING
            if was_waiting[r] and request.status is Status.RUNNING and not s.history.crashed:
                s.has_wasted_kv |= was_hit[r] or not is_kept

    def view(self, s: State) -> View:
        messages = [m for m in [*s.from_scheduler, *s.from_worker] if m.kind is not Kind.NONE]
        return super().view(s) | {
            "network.in_flight": sorted(f"{m.kind.name} {NAMES[m.request]}" for m in messages),
            "server.chunks": sum(chunk.is_stored for chunk in s.server.chunks),
            "server.locked_chunks": sum(chunk.readers > 0 for chunk in s.server.chunks),
            "server.prefetch_jobs": sum(job is not Lookup.NONE for job in s.server.jobs),
            "server.sessions": sum(session is not Lookup.NONE for session in s.server.sessions),
        }


PROTOCOL = LMCacheMP()
