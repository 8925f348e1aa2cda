"""On the installed vLLM, a record that was made without a model gets pytest's verdict."""

import runpy

from gen.rig.plugin import vllm_is_loaded
from gen.run.recorder import Recorder
from gen.run.releases import table
from gen.run.verdicts import Outcome, judge
from tests.review.simulated import described

__all__ = ["vllm_is_loaded"]


def recorded(new_cluster, function):
    with new_cluster() as cluster:
        recorder = Recorder(cluster)
        with recorder.running():
            function(cluster)
    return recorder.record


def body(test):
    return runpy.run_path(str(test.path))[test.name]


def test_a_known_finding_shows_and_is_a_disagreement_where_it_is_not_known(vllm_is_loaded):
    test = next(each for each in described("nixl-pull") if each.finding == "second-reader")
    record = recorded(vllm_is_loaded, body(test))
    assert judge(record, test.on(table().newest)).findings == ["second-reader"]
    other = next(each for each in described("nixl-pull") if each.finding == "abort-after-finish")
    assert judge(record, other.on(table().newest)).unexpected == record.violations


def test_a_tour_agrees_with_its_own_release_until_a_signal_is_lost(vllm_is_loaded):
    test = next(each for each in described("nixl-pull") if each.path.stem.endswith("_aborts"))
    record, expected = recorded(vllm_is_loaded, body(test)), test.on(table().newest)
    assert judge(record, expected).outcome is Outcome.PASSES
    record.signals[record.signals.index(["prefill runs a"])] = []
    (row,) = judge(record, expected).mismatch.rows
    assert (row.key, row.model, row.code) == ("prefill runs a", "happens", "-")


def test_a_missed_window_is_not_an_error_and_a_moved_call_is(vllm_is_loaded):
    def miss(cluster):
        cluster.start()
        cluster.assert_window("AnswerDropped")

    record = recorded(vllm_is_loaded, miss)
    assert (record.missed, record.error) == ("AnswerDropped was not reached", None)
    record = recorded(vllm_is_loaded, lambda cluster: cluster.gone())
    assert record.error.startswith("AttributeError") and "gone" in record.error
