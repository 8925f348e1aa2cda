"""The judge, on what real schedulers and connectors did in the rig.

`recordings.check` holds each verdict against the rig's, with skewed clocks and damaged files too.
"""

import contextlib
import importlib
import json
import re
from pathlib import Path

import pytest

from gen.judge import known
from gen.judge.results import BEYOND, NEVER_RIGHT, NOT_SHOWN, PROPERTIES, RIGHT, WRONG
from gen.rig.journal import PropertyViolation
from model.lang import loader
from model.run.catalogue import read_findings
from tests.generated import test_nixl_pull as generated
from tests.judge import recordings, traffic
from tests.judge.recordings import Recording, check, findings
from tests.rig.driving import load, started
from tests.rig.sabotage import rewrite

GENERATED = Path(generated.__file__).parent


@pytest.fixture
def record(vllm_is_loaded):
    def run(test):
        with recordings.watching_pulls(), vllm_is_loaded() as cluster:
            with contextlib.suppress(PropertyViolation):
                test(cluster)
            return Recording.of(cluster)

    return run


def serve_one(cluster, **settings):
    started(cluster, **settings)
    load(cluster, "a")
    cluster.settle()


@pytest.mark.parametrize("settings", [{}, {"prefill_ranks": 2, "decode_ranks": 2}], ids=str)
def test_a_healthy_pair_is_shown_right(record, settings):
    for results in check(record(lambda cluster: serve_one(cluster, **settings))).values():
        assert {each for each in PROPERTIES if results.verdict_on(each) != RIGHT} == {*NEVER_RIGHT}
        assert results.verdict == RIGHT


def test_the_made_up_traffic_is_as_the_real(record):
    def shapes(events):
        return [(each["event"], *sorted(each)) for each in events if each["event"] != "end"]

    def second_request(cluster):
        started(cluster)
        for engine in cluster.engines:
            engine.events[:] = [each for each in engine.events if each["event"] == "start"]
        load(cluster, "a")
        cluster.run_to_rest()

    real = [events for engine in record(second_request).engines for events in engine]
    made_up = traffic.timed(traffic.served("p", "d", [1]))
    for theirs, ours in zip(real, made_up.values(), strict=True):
        # D sends one heartbeat at once, and then one every few seconds.
        theirs = [e for e in theirs if e["event"] != "heartbeat" and e.get("releases") != []]
        assert shapes(ours) == shapes(theirs)


@pytest.mark.parametrize(
    ("test", "prop", "is_certain"),
    [
        ("second_reader", "NoUseAfterFree", False),
        ("lease_expires_with_heartbeats_unread", "NoUseAfterFree", False),
        ("prompts_share_a_hand_off", "RightKV", True),
        ("samples_share_a_hand_off_no_failure_without_fault", "NoFailureWithoutFault", True),
        ("abort_after_drain", "FreedWithoutTimeout", True),
        ("rejections_share_an_id", "FreedWithoutTimeout", True),
        ("release_unsent_when_idle", "FreedWithoutTimeout", True),
    ],
)
def test_a_known_bug_is_named(record, test, prop, is_certain):
    """Where P frees a block under a posted read, only the rig knows when the bytes moved."""
    test = getattr(generated, f"test_{test}")
    recording = record(test)
    assert prop in recording.broken
    for results in check(recording).values():
        first = next(each for each in results.kinds if each.incident.property == prop)
        assert test.pytestmark[0].args[0] in {each.name for each in first.match.seen}
        assert first.incident.is_certain == is_certain


def test_a_second_reader_that_comes_after_the_free_is_certain(record):
    def retry_late(cluster):
        started(cluster)
        load(cluster, "a")
        cluster.run_to_rest()
        cluster.router.retry("a", "a2")
        cluster.settle()

    for results in check(record(retry_late)).values():
        assert results.verdict_on("NoUseAfterFree") == WRONG
        assert findings(results) == {"second-reader"}


def test_a_new_bug_is_no_known_finding(record, monkeypatch):
    def report_twice(cluster):
        started(cluster)
        load(cluster, "a")
        poll = "connector_worker.get_transfer_results"
        rewrite(monkeypatch, poll, "self._expired_send_reqs.clear()", "pass")
        softened = "if req_id not in self.requests: continue"
        handler = "scheduler._update_from_kv_xfer_finished"
        rewrite(monkeypatch, handler, "assert req_id in self.requests", softened)
        cluster.network.fail_transfer("a")
        cluster.wait(lease_sixths=7)
        cluster.prefill.submit_other_traffic()
        cluster.settle()

    for results in check(record(report_twice)).values():
        assert results.verdict_on("ReportedOnce") == WRONG
        assert not findings(results)


def test_a_crash_is_told_without_its_message(record, monkeypatch):
    def crash(cluster):
        started(cluster)
        load(cluster, "a")
        rewrite(monkeypatch, "connector_scheduler.request_finished", "params.get(", "params.got(")
        cluster.settle()

    recording = record(crash)
    assert "got" not in json.dumps(recording.engines)
    for results in check(recording).values():
        assert results.verdict == WRONG
        assert results.kinds[0].incident.rule.startswith("AttributeError is raised in request_fin")


def test_a_crash_that_no_hook_sees_is_not_shown(record, monkeypatch):
    def crash(cluster):
        started(cluster)
        load(cluster, "a")
        monkeypatch.setattr(
            cluster.decode.core.model_executor, "execute_model", lambda *_, **__: 1 / 0
        )
        cluster.settle()

    recording = record(crash)
    assert "NoCrash" in recording.broken
    for results in check(recording).values():
        assert results.verdict_on("NoCrash") == NOT_SHOWN


def last_tours():
    """One of each scenario. The plugin in recordings.py takes all."""
    for name in ("nixl-pull", "nixl-push", "offloading", "multi"):
        for path in sorted(GENERATED.glob(f"test_tours_{name.replace('-', '_')}_*.py")):
            tour = re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE)[-1]
            yield pytest.param(path.stem, tour, marks=pytest.mark.connector(name), id=path.stem)


@pytest.mark.parametrize(("module", "tour"), list(last_tours()))
def test_a_tour_gives_no_alarm(record, module, tour):
    recording = record(getattr(importlib.import_module(f"tests.generated.{module}"), tour))
    assert not recording.broken
    for results in check(recording, times=1, seed=tour).values():
        assert results.verdict != WRONG
        if "nixl_pull" not in module:
            assert results.verdict_on("FreedWithoutTimeout") != RIGHT
        assert (results.verdict_on("ReportedOnce") == BEYOND) == ("multi" in module)


def test_each_window_is_that_of_a_finding():
    sources = [each for each in loader.bundled() if each.name in ("nixl-pull", "multi")]
    assert {finding.window for each in sources for finding in read_findings(each)} >= known.WINDOWS
