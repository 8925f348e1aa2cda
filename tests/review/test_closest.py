"""A tree is judged as the release that it behaves like."""

import pytest

from gen.review.closest import closest
from gen.rig.journal import Violation
from gen.run.releases import table
from tests.review.simulated import behave, predicted

NEWEST = table().newest
RELEASES = list(table().releases_of("nixl-pull"))


@pytest.mark.parametrize("release", ["0.11.0", "0.13.0", "0.29.0", "0.34.0", NEWEST])
def test_a_release_is_itself(release):
    assert closest(behave("nixl-pull", release), RELEASES)[-1] == release


def test_a_release_without_a_call_is_not_the_one_that_has_it():
    assert closest(behave("nixl-pull", "0.32.0"), RELEASES)[-1] == "0.32.0"


def test_old_bugs_and_a_leak_everywhere_do_not_make_an_old_release():
    seen = behave("nixl-pull", NEWEST)
    for each in seen:
        if each.test.finding in ("abort-before-allocation", "release-leaves-metadata"):
            each.violations = predicted(each.test, each.test.breaks)
        elif each.test.has_lockstep:
            each.violations = [Violation("CleanAtRest", "decode worker", None, "a leak")]
    assert closest(seen, RELEASES, likely=[NEWEST]) == [NEWEST]


def test_tests_that_were_timed_for_one_release_do_not_speak_for_it():
    timed = [s for s in behave("nixl-pull", NEWEST) if s.test.path.name == "test_lease_timing.py"]
    assert timed and closest(timed, RELEASES) == RELEASES


def test_a_tree_on_which_nothing_runs_keeps_its_bases_release():
    seen = behave("nixl-pull", "0.9.1")
    for each in seen:
        each.error, each.violations = "moved", []
    assert closest(seen, RELEASES, likely=["0.34.0"]) == ["0.34.0"]
