"""On the installed vLLM, what is observed without a model is what the plugin would judge."""

import pytest

from gen.review import observer
from gen.review.expected import Expectations
from gen.rig.plugin import vllm_is_loaded
from tests.review.simulated import TESTS

__all__ = ["vllm_is_loaded"]


@pytest.fixture(scope="module")
def tests():
    return list(observer.collect(TESTS, "nixl-pull"))


def test_a_known_finding_shows(tests, vllm_is_loaded):
    test, function = next(each for each in tests if each[0].finding == "second-reader")
    assert observer.observe(test, function, vllm_is_loaded).shows_finding


def test_a_tour_agrees_with_its_own_release_until_a_signal_is_lost(tests, vllm_is_loaded):
    test, function = next(each for each in tests if each[0].file.endswith("_aborts.py"))
    seen, expectations = observer.observe(test, function, vllm_is_loaded), Expectations(TESTS)
    assert (seen.error, seen.violations, expectations.parting(seen, "0.35.0")) == (None, [], None)
    step = seen.signals.index(["prefill runs a"])
    seen.signals[step] = []
    (row,) = expectations.parting(seen, "0.35.0").rows
    assert (row.key, row.model, row.code) == ("prefill runs a", "happens", "-")


def test_a_missed_window_is_not_an_error_and_a_moved_call_is(tests, vllm_is_loaded):
    def miss(cluster):
        cluster.start()
        cluster.assert_window("AnswerDropped")

    seen = observer.observe(tests[0][0], miss, vllm_is_loaded)
    assert (seen.missed, seen.error) == ("AnswerDropped was not reached", None)
    seen = observer.observe(tests[0][0], lambda cluster: cluster.gone(), vllm_is_loaded)
    assert seen.error.startswith("AttributeError") and "gone" in seen.error
