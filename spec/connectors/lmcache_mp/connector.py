"""lmcache_mp_connector.py and vllm_multi_process_adapter.py: both halves of the connector."""

from model import say
from spec.connectors.lmcache_mp import server
from spec.connectors.lmcache_mp.components import CONNECTOR, SCHEDULER_HALF, WORKER_HALF
from spec.connectors.lmcache_mp.settings import (
    BLOCKING_LOOKUP,
    BLOCKING_TRANSFERS,
    FINISH_DROPS_LOOKUP,
    FINISH_FREES_LOCKS,
    LOAD_REPLACES_SENT,
    READS_RESUMED_REQ_IDS,
    REPORTS_FAILED_LOADS,
    SENT_IDS,
)
from spec.connectors.lmcache_mp.state import Future, Kind, Lookup, Stage, State, Tracker
from spec.frame.failure_policy import RECOMPUTES
from spec.frame.reports import report_received, report_sent
from spec.frame.sizes import IDS, MAX_TOKENS, NAMES
from spec.vllm.engine import Connector, Engine, Match, Role, Status

NAME = "engine"


class LMCacheMPConnector(Connector):
    supports_transfer_polling = False

    # The scheduler half

    def get_num_new_matched_tokens(self, s: State, r: int) -> Match:
        tracker = s.trackers[r]
        tracker.stage = Stage.PREFETCHING
        if tracker.lookup is Lookup.NONE:
            _submit_lookup(s, r)
        if tracker.answer is not Lookup.HIT and tracker.lookup is Lookup.HIT:
            is_full = not s.engine.pool.has_free_block
            say(
                NAME,
                f"learns of {NAMES[r]}'s hit" + ", but has no free block" * is_full,
                at=SCHEDULER_HALF.check_lookup_result,
            )
        tracker.answer = tracker.lookup
        if tracker.answer is Lookup.PENDING:
            return Match.ASK_AGAIN
        return Match.ASYNC_HIT if tracker.answer is Lookup.HIT else Match.MISS

    def update_state_after_alloc(self, s: State, r: int) -> None:
        """A hit is loaded whole, so there are no locks to free here."""
        tracker = s.trackers[r]
        tracker.stage = Stage.WAITING_FOR_LOAD if tracker.answer is Lookup.HIT else Stage.READY
        tracker.lookup = Lookup.NONE

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        tracker = s.trackers[r]
        if _frees_locks(tracker):
            server.send(s.from_scheduler, Kind.FREE_LOOKUP_LOCKS, r)
        drops_lookup = FINISH_DROPS_LOOKUP or FINISH_FREES_LOCKS != "never"
        s.trackers[r] = Tracker(lookup=Lookup.NONE if drops_lookup else tracker.lookup)
        server.send(s.from_scheduler, Kind.END_SESSION, r)
        if LOAD_REPLACES_SENT and s.engine.requests[r].awaits_recving:
            return False
        s.transfers[r].is_finished = True
        return True

    def update_connector_output(self, s: State, r: int) -> None:
        """Stands for BYPASS_LMCACHE: a request that is recomputed stores its KV like a miss."""
        if s.engine.requests[r].failed_recving:
            s.trackers[r].answer = Lookup.MISS

    def build_connector_meta(self, s: State, place: int) -> None:
        for r, request in enumerate(s.engine.requests):
            if READS_RESUMED_REQ_IDS and request.is_live and request.num_output_tokens:
                say(
                    NAME,
                    f"raises in {NAMES[r]}'s second step: vLLM has no resumed_req_ids",
                    at=CONNECTOR._process_cached_requests,
                )
                s.history.crashed = True

    # The worker half

    def start_load_kv(self, s: State) -> None:
        for r in IDS:
            if s.trackers[r].stage is Stage.WAITING_FOR_LOAD:
                say(
                    NAME,
                    f"starts to load {NAMES[r]}",
                    at=WORKER_HALF.batched_submit_retrieve_requests,
                    to="server",
                )
                s.trackers[r].stage, s.transfers[r].retrieve = Stage.READY, Future.PENDING
                _submit_transfer(s, Kind.RETRIEVE, r)

    def wait_for_save(self, s: State) -> None:
        """It submits the stores, and does not wait."""
        for r, request in enumerate(s.engine.requests):
            is_prefilling = request.status is Status.RUNNING and not request.num_output_tokens
            if is_prefilling and s.trackers[r].answer is Lookup.MISS:
                s.transfers[r].store = Future.PENDING
                _submit_transfer(s, Kind.STORE, r)

    def get_transfer_results(self, s: State) -> None:
        """A finished request is "sent" once it has no store under way, whatever its load does."""
        for r, transfers in enumerate(s.transfers):
            if transfers.retrieve in (Future.DONE, Future.FAILED):
                has_failed = REPORTS_FAILED_LOADS and transfers.retrieve is Future.FAILED
                report_received(NAME, s.engine, r, has_failed, WORKER_HALF.get_finished)
                transfers.retrieve = Future.NONE
            if transfers.is_finished and transfers.store is not Future.PENDING:
                report_sent(NAME, s.engine, r, WORKER_HALF.get_finished)
                transfers.was_sent = SENT_IDS
                transfers.is_finished, transfers.store = False, Future.NONE


def _submit_lookup(s: State, r: int) -> None:
    say(NAME, f"looks {NAMES[r]} up", at=SCHEDULER_HALF.maybe_submit_lookup_request, to="server")
    if BLOCKING_LOOKUP:
        # It waits behind at most a FREE_LOOKUP_LOCKS and an END_SESSION of each other request.
        for _ in range(2 * (len(IDS) - 1)):
            server.handle_scheduler_message(s)
        server.lookup(s, r)
        s.trackers[r].lookup = server.query_prefetch_status(s, r)
    else:
        s.trackers[r].lookup = Lookup.PENDING
        server.send(s.from_scheduler, Kind.LOOKUP, r)


def _submit_transfer(s: State, kind: Kind, r: int) -> None:
    s.transfers[r].block = s.engine.requests[r].block
    if not BLOCKING_TRANSFERS:
        server.send(s.from_worker, kind, r)
    elif kind is Kind.RETRIEVE:
        server.retrieve(s, r)
    else:
        server.store(s, r)


def _frees_locks(tracker: Tracker) -> bool:
    is_prefetching, is_hit = tracker.stage is Stage.PREFETCHING, tracker.answer is Lookup.HIT
    if FINISH_FREES_LOCKS == "known-hit":
        return is_prefetching and is_hit
    if FINISH_FREES_LOCKS == "whole-prompt":
        return is_prefetching
    return FINISH_FREES_LOCKS == "any-state" and is_hit


def _engine(s: State) -> Engine:
    return s.engine


ENGINE = Role(NAME, NAME, _engine, IDS, LMCacheMPConnector(), RECOMPUTES, MAX_TOKENS)
