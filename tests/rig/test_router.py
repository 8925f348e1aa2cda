"""What the rig's router and API server send an engine."""

import pytest


def _rejections(cluster):
    return [name for name in cluster.decode.names.values() if name.endswith("-rejected")]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("ending", ["answer", "abort", "error"])
def test_a_rejection_follows_a_bad_end_unless_it_is_streamed(cluster, ending, stream):
    cluster.start()
    cluster.warm_up()
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.router.hand_off("a", stream=stream)
    cluster.decode.step()
    if ending == "abort":
        cluster.router.abort("a")
    elif ending == "error":
        cluster.network.fail_transfer("a")
    cluster.run_to_rest()
    assert _rejections(cluster) == ["a-rejected"] * (ending != "answer" and not stream)
