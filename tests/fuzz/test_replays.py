"""Random runs in which the rig itself once failed, cut down."""

import pytest

from gen.findings import installed
from gen.rig.deployment import Deployment
from gen.run.deployments import judging, replay, reproductions
from gen.run.deployments.saved import Reproduction

RUNS = {
    "a load on P is failed": Reproduction(
        "MultiConnector:multi-nixl",
        Deployment(),
        (
            "cluster.start(pair=True)",
            "cluster.warm_up('a')",
            "router.submit('a')",
            "cluster.catch_up(a='loading')",
            "transfers.fail('a')",
            "cluster.settle()",
        ),
    ),
    "a read is posted before D knows of a lost peer": Reproduction(
        "NixlConnector:nixl-pull",
        Deployment(fault=("check_remote_metadata", 2, "fails")),
        (
            "cluster.start(room=4, pair=True, loads='async')",
            "cluster.warm_up('a')",
            "router.submit('a')",
            "router.submit('b')",
            *["prefill.step()"] * 4,
            "router.hand_off('a')",
            "router.hand_off('b')",
            *["decode.step()"] * 4,
            "router.submit('c')",
            *["prefill.step()"] * 4,
            "router.hand_off('c')",
            *["decode.step()"] * 4,
            "cluster.settle()",
        ),
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_it_is_judged_and_breaks_nothing_new(name):
    subject = installed.by_name()[RUNS[name].subject]
    case = reproductions.as_case(RUNS[name], subject, "a-random-run")
    record = replay.run(case, subject.load())
    assert not record.error
    assert not judging.unexpected(case, record)
