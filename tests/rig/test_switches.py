"""The generated tests, on real code with a fix put in or taken out, as the model's switches say."""

from pathlib import Path

import pytest

from gen.rig.journal import PropertyViolation
from gen.run import expectations
from tests.generated import test_nixl_pull as generated
from tests.rig.sabotage import rewrite

FIXES_UNDONE = {
    "test_abort_after_finish": ("scheduler.finish_requests", " or request.is_finished()", ""),
    "test_abort_in_final_step": ("core.step", "self._process_aborts_queue()", "pass"),
    "test_abort_leaks_tracked_id": (
        "connector_scheduler.request_finished",
        "self._reqs_not_processed.add(request.request_id)",
        "pass",
    ),
}


@pytest.fixture
def notifs_before_expiry(vllm_is_loaded, monkeypatch):
    guard = "if not self._reqs_to_send:"
    read = f"done_sending.update(self._get_new_notifs())\n    {guard}"
    rewrite(monkeypatch, "connector_worker._reap_expired_send_leases", guard, read)


@pytest.mark.parametrize("name", FIXES_UNDONE)
def test_a_regression_test_fails_as_predicted_without_its_fix(cluster, monkeypatch, name):
    rewrite(monkeypatch, *FIXES_UNDONE[name])
    test = getattr(generated, name)
    with pytest.raises(PropertyViolation) as raised:
        test(cluster)
    broken = {each.property: (each.component, each.step) for each in raised.value.violations}
    predicted = expectations.read(Path(generated.__file__))[name].breaks
    assert broken == {prop: tuple(where) for prop, where in predicted.items()}


def test_reading_notifications_first_cures_the_unread_heartbeat(cluster, notifs_before_expiry):
    generated.test_lease_expires_with_heartbeats_unread(cluster)
    assert str(cluster.decode.answers[cluster.decode.request_id("a")].finish_reason) == "length"


def test_reading_notifications_first_does_not_cure_a_late_one(cluster, notifs_before_expiry):
    with pytest.raises(PropertyViolation, match="RightKV"):
        generated.test_late_heartbeat(cluster)
