"""Which requests a delay excuses, where they share a message or P's sender tasks."""

import pytest

pytestmark = pytest.mark.connector("mooncake")


def hold(cluster, name):
    cluster.router.submit(name)
    cluster.prefill.step()
    cluster.prefill.step()


def pull(cluster, *names):
    """In one message."""
    for name in names:
        cluster.router.hand_off(name)
    cluster.decode.step()
    cluster.network.deliver_pulls()


@pytest.mark.parametrize(("early", "excused"), [("a", {"a"}), ("ab", {"a", "b", "c"})])
def test_early_pulls_delay_another_only_if_they_take_every_task(cluster, early, excused):
    cluster.start(prefill_blocks=3, decode_blocks=3, num_workers=1)
    for name in early:
        pull(cluster, name)
    hold(cluster, "c")
    pull(cluster, "c")
    cluster.network.move_bytes("c")
    cluster.wait(lease_sixths=3)
    assert cluster.journal.excused == excused
    cluster.settle()


def test_a_slow_write_delays_the_rest_of_its_message(cluster):
    cluster.start(prefill_blocks=2, decode_blocks=2)
    hold(cluster, "a")
    pull(cluster, "a", "b")
    hold(cluster, "b")
    assert cluster.network.writes == ["a"]
    cluster.wait(lease_sixths=3)
    assert cluster.journal.excused == {"a", "b"}
    cluster.settle()
