"""The catalogue's fixes for NIXL, as subclasses, under the tests generated from their findings."""

import importlib

import pytest

from gen.rig.journal import PropertyViolation
from model.run.catalogue import bundled_findings
from spec.frame.releases import Releases, releases_of
from tests.generated import test_nixl_pull, test_nixl_push
from tests.releases.replaying import replay

GENERATED = {"nixl-pull": test_nixl_pull, "nixl-push": test_nixl_push}
PULL, PUSH = (
    pytest.mark.connector(spec, releases=Releases(releases_of(spec)).since("0.35.0"))
    for spec in GENERATED
)
WRONG = {"WATCHDOG=fails", "ABORT_RELEASES_HANDLE", "CANCEL_RELEASES_HANDLE"}
OPEN = [
    finding
    for finding in bundled_findings()
    if finding.spec in GENERATED and finding.status == "open"
]


def fixes_of(spec):
    """Not at the top of the file: the rig must import vLLM first."""
    return importlib.import_module(f"gen.rig.adapters.{spec.replace('-', '_')}.fixes")


def apply(cluster, spec, *switches):
    cluster.connector_class = fixes_of(spec).connector_with(*switches)


def broken(test, cluster):
    with pytest.raises(PropertyViolation) as caught:
        test(cluster)
    return {each.property for each in caught.value.violations}


def cases(findings):
    return [
        pytest.param(finding, test, id=name, marks=PULL if finding.spec == "nixl-pull" else PUSH)
        for finding in findings
        for name, test in vars(GENERATED[finding.spec]).items()
        if name.startswith("test_") and test.pytestmark[0].args == (finding.name,)
    ]


@pytest.mark.parametrize(("finding", "test"), cases(each for each in OPEN if each.fix))
def test_the_generated_test_passes_with_its_fix(cluster, finding, test):
    switches = [name if on is True else f"{name}={on}" for name, on in finding.fix.items() if on]
    apply(cluster, finding.spec, *switches)
    test(cluster)


@PULL
def test_no_fix_cures_a_late_heartbeat(cluster):
    apply(cluster, "nixl-pull", *fixes_of("nixl-pull").FIXES.keys() - WRONG)
    assert broken(test_nixl_pull.test_late_heartbeat, cluster) == {"RightKV", "NoUseAfterFree"}


@PULL
def test_a_second_reader_is_answered(cluster):
    apply(cluster, "nixl-pull", "PARAMS_SERVE_ONCE")
    test_nixl_pull.test_second_reader(cluster)
    assert str(cluster.decode.answers_by_name["a2"].finish_reason) == "length"


@PULL
@pytest.mark.parametrize("ending", ["complete_handshakes", "fail_handshakes"])
def test_d_goes_idle_once_no_rank_has_a_release_queued(cluster, ending):
    apply(cluster, "nixl-pull", "STEPS_UNTIL_RELEASED")
    cluster.start(decode_ranks=2)
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.router.reject("a")
    cluster.decode.step()
    for rank in (0, 1):
        assert cluster.decode.is_busy
        getattr(cluster.network, ending)(rank=rank)
        cluster.decode.step()
    assert not cluster.decode.is_busy
    cluster.settle()


@PUSH
@pytest.mark.parametrize("suffix", ["", "_blocks_freed"])
def test_a_second_handshake_saves_the_request(cluster, suffix):
    apply(cluster, "nixl-push", "RETRIES_HANDSHAKE")
    getattr(test_nixl_push, f"test_failed_handshake_strands_request{suffix}")(cluster)
    assert str(cluster.decode.answers_by_name["a"].finish_reason) == "length"


@PUSH
def test_two_requests_with_one_client_id_are_told_apart(cluster):
    """On a release that pairs by transfer id, the switch changes nothing."""
    apply(cluster, "nixl-push", "PAIRS_BY_PREFILL_ID")
    test_nixl_push.test_registration_matches_another_request(cluster)
    assert cluster.decode.answers_by_name.keys() >= {"a", "b"}


@PUSH
def test_a_cancel_from_a_concurrent_router_ends_the_lease(cluster):
    """D does not know P's own id, and P's writer has no registration to pair the cancel with."""
    apply(cluster, "nixl-push", *fixes_of("nixl-push").FIXES.keys() - WRONG)
    cluster.start(routing="concurrent")
    cluster.warm_up()
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.router.hand_off("a")
    cluster.router.abort("a")
    cluster.run_to_rest()
    assert cluster.prefill.free_blocks == 1
    cluster.settle()


@PUSH
def test_a_cancel_ends_crossed_orders_but_only_in_an_error(cluster):
    apply(cluster, "nixl-push", "WATCHDOG=cancels")
    test = test_nixl_push.test_crossed_orders_wait_for_each_other_freed_without_timeout
    assert broken(test, cluster) == {"FreedWithoutTimeout", "NoFailureWithoutFault"}


@PULL
@pytest.mark.parametrize("is_reused", [False, True])
def test_a_retry_on_another_decoder_still_reads_freed_blocks(cluster, is_reused):
    """What remains of second-reader. The spec has one D, so it has no trace of this."""
    apply(cluster, "nixl-pull", "PARAMS_SERVE_ONCE")
    cluster.start()
    first, second = (
        cluster.decode,
        cluster.add_engine("second", cluster.setup.engines["decode"]),
    )
    cluster.router.submit("a")
    cluster.run_to_rest()
    cluster.router.hand_off("a")
    cluster.run_to_rest()
    assert "a" in first.answers_by_name
    cluster.prefill.submit_other_traffic(count=int(is_reused))
    cluster.decode = second
    second.add("a", cluster.router.routes["a"].prompt, cluster.router.params_of("a"))
    cluster.run_to_rest()
    assert "a" in second.answers_by_name
    assert ("RightKV" in cluster.journal.violations) == is_reused
    cluster.journal.violations.clear()


@PUSH
def test_a_write_lands_in_freed_blocks_if_d_just_gives_up(cluster):
    apply(cluster, "nixl-push", "WATCHDOG=fails")
    trace = "failed-handshake-strands-request.watchdog-fails-request"
    assert "NoUseAfterFree" in broken(lambda running: replay(running, trace), cluster)


@PULL
@pytest.mark.parametrize("moves_half_first", [False, True])
def test_a_read_whose_handle_was_released_overwrites_the_next_request(cluster, moves_half_first):
    apply(cluster, "nixl-pull", "ABORT_RELEASES_HANDLE")
    cluster.start(prefill_blocks=2)
    cluster.warm_up()
    for name in "ab":
        cluster.router.submit(name)
        cluster.prefill.step()
        cluster.router.hand_off(name)
    cluster.decode.step()
    if moves_half_first:
        cluster.network.move_half("a")
    cluster.router.abort("a")
    cluster.decode.step()
    cluster.decode.step()
    assert cluster.view()["network.reads"] == ["a", "b"]
    cluster.network.move_bytes("b")
    cluster.network.move_bytes("a")
    assert "decode sends release a" not in cluster.journal.take_signals()
    found = broken(lambda running: running.settle(), cluster)
    assert found == {"RightKV", "NoUseAfterFree", "FreedWithoutTimeout"}


@PUSH
def test_a_write_whose_handle_was_released_lands_in_freed_blocks(cluster):
    apply(cluster, "nixl-push", "ABORT_CANCELS", "CANCEL_RELEASES_HANDLE")
    trace = "aborted-prefill-strands-blocks.release-the-handle"
    assert broken(lambda running: replay(running, trace), cluster) == {"NoUseAfterFree"}
