"""Any connector that obeys the rules. Each `BREAKS[...]` is what one that drops a rule does."""

from model import Component, say
from spec.connectors.contract import transfers
from spec.connectors.contract.settings import BREAKS, LOADS, PAIR, SYNC_LOADS_FAIL
from spec.connectors.contract.state import Answer, Copy, Hold, State, Task
from spec.frame import router
from spec.frame.failure_policy import RECOMPUTES
from spec.frame.reports import report_sent
from spec.frame.sizes import IDS, MAX_TOKENS, NAMES
from spec.vllm.components import CONNECTORS, ITS_SCHEDULER, ITS_WORKER, SCHEDULER
from spec.vllm.engine import Connector, Engine, Match, Role
from spec.vllm.switches import WORKER_PROCESSES

NAME = "D" if PAIR else "engine"
SCHEDULER_HALF = Component(f"{CONNECTORS}.base:KVConnectorBase_V1", by=ITS_SCHEDULER)
WORKER_HALF = Component(f"{CONNECTORS}.base:KVConnectorBase_V1", by=ITS_WORKER)


class Consumer(Connector):
    """The connector of the engine that has the cache, or of D."""

    supports_transfer_polling = WORKER_PROCESSES

    def get_num_new_matched_tokens(self, s: State, r: int) -> Match:
        task, entry = s.tasks[r], s.entries[r]
        if BREAKS["lookup-is-answered"] or (task.answer is Answer.NONE and s.traits.answers_late):
            say(
                NAME,
                f"looks {NAMES[r]} up, and is told to ask again",
                at=SCHEDULER_HALF.get_num_new_matched_tokens,
            )
            task.answer = Answer.ASK_AGAIN
            return Match.ASK_AGAIN
        if not (PAIR or entry.is_stored or BREAKS["hit-is-loadable"]):
            task.answer = Answer.MISS
            if BREAKS["async-needs-tokens"]:
                say(
                    NAME,
                    f"asserts: {NAMES[r]} is to wait for a load of no tokens",
                    at=SCHEDULER.schedule,
                )
                s.history.crashed = True
            return Match.MISS
        say(
            NAME,
            f"looks {NAMES[r]} up" + (" again" if task.answer is Answer.HIT else ": a hit"),
            at=SCHEDULER_HALF.get_num_new_matched_tokens,
        )
        if not PAIR and (task.answer is not Answer.HIT or BREAKS["lookup-is-repeatable"]):
            entry.locks = min(entry.locks + 1, 2)
        task.answer = Answer.HIT
        return Match.SYNC_HIT if LOADS == "sync" else Match.ASYNC_HIT

    def update_state_after_alloc(self, s: State, r: int) -> None:
        task, has_external_tokens = s.tasks[r], s.engines[0].requests[r].computed_chunks > 0
        task.plans_load, task.plans_save = has_external_tokens, task.answer is Answer.MISS
        if SYNC_LOADS_FAIL and task.answer is Answer.HIT and not has_external_tokens:
            say(NAME, f"allocates for {NAMES[r]} without its hit", at=SCHEDULER.schedule)
            if not BREAKS["unused-hit-is-released"]:
                transfers.release(s, r)
        if not (BREAKS["resume-uses-new-blocks"] and task.is_allocated):
            task.target = s.engines[0].requests[r].block
        task.answer, task.is_allocated = Answer.NONE, True

    def update_state_after_load(self, s: State, r: int) -> None:
        s.tasks[r].plans_load |= BREAKS["zero-tokens-load-nothing"]

    def on_preempted(self, s: State, r: int) -> None:
        s.tasks[r].was_preempted = True

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        task = s.tasks[r]
        if PAIR:
            router.end_on_decode(s, r, normally)
        is_known = task.is_allocated or task.answer is not Answer.NONE
        if BREAKS["finish-needs-no-lookup"] and not is_known:
            say(
                NAME,
                f"raises in request_finished: the connector has never seen {NAMES[r]}",
                at=SCHEDULER_HALF.request_finished,
            )
            s.history.crashed = True
        if PAIR and not task.is_allocated and not BREAKS["abort-releases-peer"]:
            transfers.release(s, r)
        if not PAIR and task.answer is Answer.HIT and not BREAKS["finish-forgets-request"]:
            transfers.release(s, r)
        task.answer, task.is_allocated, task.plans_load = Answer.NONE, False, False
        holds = task.source is not None and not BREAKS["save-keeps-blocks"]
        if task.owes_received:
            holds |= BREAKS["aborted-load-is-received"] or BREAKS["one-completion-frees"]
            task.owes_received = not (
                BREAKS["aborted-load-is-received"] or BREAKS["aborted-load-is-reported"]
            )
        task.is_aborted_load = s.engines[0].requests[r].awaits_recving
        if holds:
            say(
                NAME,
                f"holds {NAMES[r]}'s block for the connector",
                at=SCHEDULER_HALF.request_finished,
            )
        task.owes_sent = BREAKS["sent-only-if-held"] or (
            holds and not BREAKS["held-blocks-are-reported"]
        )
        _clear_target(task)
        return holds

    def update_connector_output(self, s: State, r: int) -> None:
        s.tasks[r].is_aborted_load = False

    def pre_forward(self, s: State) -> None:
        for r, task in enumerate(s.tasks):
            if MAX_TOKENS > 1 or SYNC_LOADS_FAIL:
                ends_saves = task.was_preempted and not BREAKS["preemption-ends-saves"]
                if ends_saves and task.source is not None:
                    transfers.save(s, r)
                task.was_preempted = False
            if LOADS == "sync" and task.plans_load:
                task.plans_load, task.load = False, Copy.UNDER_WAY
                if SYNC_LOADS_FAIL and s.failing_load == r:
                    transfers.fail(s, r)
                    s.engines[0].output[r].failed_sync_load = not BREAKS["bad-blocks-are-named"]
                    s.failing_load = None
                elif not BREAKS["layer-waits-for-load"]:
                    transfers.load(s, r)
            if BREAKS["save-follows-layer"] and task.plans_save:
                task.plans_save, task.source = False, s.engines[0].requests[r].block
                transfers.save(s, r)

    def start_load_kv(self, s: State) -> None:
        """Start the planned loads, and also the saves, which is wait_for_save's job."""
        for r, task in enumerate(s.tasks):
            if LOADS == "async" and task.plans_load and task.load is Copy.NONE:
                say(NAME, f"starts to load {NAMES[r]}", at=WORKER_HALF.start_load_kv, to="transfer")
                task.load, task.owes_received = Copy.UNDER_WAY, True
                task.plans_load = BREAKS["metadata-is-sent-once"]
            if not PAIR and task.plans_save:
                task.plans_save, task.source = False, s.engines[0].requests[r].block
                if s.traits.saves_in_background:
                    say(
                        NAME,
                        f"starts to save {NAMES[r]}",
                        at=WORKER_HALF.wait_for_save,
                        to="transfer",
                    )
                else:
                    transfers.save(s, r)

    def get_transfer_results(self, s: State) -> None:
        for r, task in enumerate(s.tasks):
            report, has_failed = s.engines[0].output[r], task.load is Copy.FAILED
            has_ended = task.load is not Copy.UNDER_WAY
            if BREAKS["failed-load-is-reported"] and has_failed:
                task.owes_received = False
            if task.owes_received and (has_ended or BREAKS["report-follows-io"]):
                report.finished_recving = True
                report.failed_recving = has_failed and not BREAKS["failure-is-flagged"]
                outcome = "failed" if report.failed_recving else "received"
                say(
                    NAME,
                    f"reports {NAMES[r]} as {outcome}",
                    at=WORKER_HALF.get_transfer_results,
                    to=ITS_SCHEDULER,
                )
                task.owes_received = BREAKS["load-is-reported-once"]
            if has_ended:
                task.load = Copy.NONE
            if task.owes_sent and has_ended and task.source is None:
                report_sent(NAME, s.engines[0], r, WORKER_HALF.get_transfer_results)
                task.owes_sent = False
            _clear_target(task)

    def has_news(self, s: State) -> bool:
        return any(
            task.load in (Copy.DONE, Copy.FAILED) or (task.owes_sent and task.source is None)
            for task in s.tasks
        )


def _clear_target(task: Task) -> None:
    if not task.is_allocated and task.load is not Copy.UNDER_WAY:
        task.target = None


class Producer(Connector):
    """P's connector. One that copies the KV out of the blocks releases them sooner."""

    supports_transfer_polling = WORKER_PROCESSES

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        if not normally:
            return False
        s.routes[r].receive_params(s.engines[-1].requests[r].block)
        if BREAKS["hand-off-keeps-blocks"]:
            say(
                "P",
                f"answers {NAMES[r]}, and frees its block",
                at=SCHEDULER_HALF.request_finished,
                to="router",
            )
            return False
        say(
            "P",
            f"answers {NAMES[r]}, and holds its block",
            at=SCHEDULER_HALF.request_finished,
            to="router",
        )
        s.holds[r] = Hold.HELD
        return True

    def get_transfer_results(self, s: State) -> None:
        for r in IDS:
            if s.holds[r] is Hold.RELEASED:
                report_sent("P", s.engines[-1], r, WORKER_HALF.get_transfer_results)
                s.holds[r] = Hold.NONE

    def has_news(self, s: State) -> bool:
        return any(hold is Hold.RELEASED for hold in s.holds)


def _first(s: State) -> Engine:
    return s.engines[0]


def _last(s: State) -> Engine:
    return s.engines[-1]


CONSUMER = Role(
    NAME, "decode" if PAIR else "engine", _first, IDS, Consumer(), RECOMPUTES, MAX_TOKENS
)
PRODUCER = Role("P", "prefill", _last, IDS, Producer())
ROLES = (PRODUCER, CONSUMER) if PAIR else (CONSUMER,)
