"""Mistakes of the scheduler that only a crowd of requests shows."""

import contextlib

import pytest

from gen.rig import loading
from gen.rig.deployment import Deployment
from tests.rig import sabotage

# A line of a method, what replaces it, and what the report says.
MISTAKES = [
    ("schedule", "num_running >= self.max_num_active_reqs", "num_running > 0", "waits, though"),
    ("schedule", "0 < long_prefill_token_threshold < num_new_tokens", "False", "long_prefill"),
    ("schedule", "self._pause_state == PauseState.UNPAUSED", "True", "is paused"),
    ("schedule", "scheduled_encoder_inputs[request_id] =", "_ =", "have not encoded"),
    ("schedule", "encoder_compute_budget = new_encoder_compute_budget", "pass", "encoder_compute"),
    ("schedule", "(r.priority, r.arrival_time)", "-r.priority", "is preempted before"),
    ("schedule", "self._inflight_prefill_reserved_blocks()", "0", "other prefills still need"),
    ("_preempt_request", "prepend_request", "add_request", "overtakes"),
    ("_needs_no_more_steps", "placeholders > 0", "placeholders < 0", "reach max_tokens"),
    ("_admits_inflight_kv_load", "< limit", "<= limit", "max_num_inflight_kv_loads"),
    ("add_request", "existing.streaming_queue.append(update)", "pass", "the answers of"),
]
# Few crowds show these. Each had such a seed, which is tried first to save time.
LIKELY_SEEDS = {
    "is paused": 38,
    "encoder_compute": 23,
    "other prefills still need": 17,
    "overtakes": 5,
    "max_num_inflight_kv_loads": 23,
    "the answers of": 12,
}


def reports(seeds):
    """Each `max_tokens` draws another crowd."""
    from gen.rig import crowd, follow_ups  # They import vLLM, which `loading` has prepared for.

    for seed in seeds:
        with loading.load_once("offloading")() as cluster:
            deployment = Deployment(small_pool=True, prompt_tokens=150, max_tokens=1 + seed)
            cluster.deployment = deployment
            cluster.start()
            with contextlib.suppress(follow_ups._Over):
                crowd.send(follow_ups.Client(cluster, deployment, cluster.router))
        yield from (each.detail for each in cluster.journal.reports)


@pytest.mark.parametrize(
    ("method", "old", "new", "report"), MISTAKES, ids=[m[-1] for m in MISTAKES]
)
def test_a_mistake_shows(method, old, new, report, monkeypatch):
    loading.load_once("offloading")
    sabotage.rewrite(monkeypatch, f"scheduler.{method}", old, new)
    assert any(report in each for each in reports([LIKELY_SEEDS.get(report, 0), *range(40)]))
