"""What uses up the sender tasks of a P with Mooncake's default settings."""

import pytest

pytestmark = pytest.mark.connector("mooncake")
SENDER_TASKS = 20


def load_and_leave(cluster, count, stream=False):
    """Each client leaves once its KV is on D."""
    for name in (f"left{number}" for number in range(count)):
        cluster.router.submit(name)
        cluster.prefill.step()
        cluster.prefill.step()
        cluster.router.hand_off(name, stream=stream)
        cluster.decode.step()
        cluster.network.deliver_pulls()
        cluster.network.move_bytes(name)
        cluster.router.abort(name)
        if not stream:
            cluster.router.reject(name)
        cluster.decode.step()
        cluster.network.deliver_pulls()
        cluster.prefill.step()


def outcome(cluster, name):
    """How the request ends on D, and after how many sixths of the timeout."""
    for sixths in range(8):
        cluster.run_to_rest()
        if answer := cluster.decode.answers_by_name.get(name):
            cluster.journal.violations.clear()
            return str(answer.finish_reason), sixths
        cluster.wait(lease_sixths=1)
    cluster.journal.violations.clear()
    return None


@pytest.mark.parametrize(
    ("count", "stream", "sixths"),
    [(SENDER_TASKS - 1, False, 0), (SENDER_TASKS, False, 6), (SENDER_TASKS, True, 0)],
)
def test_disconnects_stall_the_next_request(cluster, count, stream, sixths):
    cluster.start()
    load_and_leave(cluster, count, stream)
    cluster.router.submit("a")
    assert outcome(cluster, "a") == ("length", sixths)


@pytest.mark.parametrize("count", [SENDER_TASKS - 1, SENDER_TASKS])
def test_disconnects_fail_a_request_whose_hold_is_older(cluster, kv_release, count):
    cluster.start(prefill_blocks=2)
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.prefill.step()
    cluster.wait(lease_sixths=1)
    load_and_leave(cluster, count)
    if count < SENDER_TASKS:
        assert outcome(cluster, "a") == ("length", 0)
    elif kv_release in ("0.29.0", "0.30.0", "0.31.0", "0.32.0", "0.33.0"):  # They never refuse it.
        assert outcome(cluster, "a") == (None if kv_release == "0.29.0" else ("error", 7))
    else:
        assert outcome(cluster, "a") == ("error", 6)


@pytest.mark.connector("mooncake", releases=["0.36.0"])
def test_remembering_a_sent_transfer_frees_the_tasks(cluster):
    """The model's REMEMBERS_SENT, put into the real worker."""
    cluster.start()
    worker = cluster.prefill.worker.connector.connector_worker
    worker._on_transfer_dropped = lambda id_: worker._expired_transfer_ids.update(
        {id_: cluster.clock.now}
    )
    load_and_leave(cluster, SENDER_TASKS)
    cluster.router.submit("a")
    cluster.settle()


@pytest.mark.parametrize("count", [SENDER_TASKS - 1, SENDER_TASKS])
def test_early_pulls_block_the_one_that_would_make_room(cluster, count):
    cluster.start(decode_blocks=SENDER_TASKS + 1)
    cluster.router.submit("a")
    cluster.prefill.step()
    for name in (f"early{number}" for number in range(count)):
        cluster.router.submit(name)
        cluster.router.hand_off(name)
        cluster.decode.step()
    cluster.run_to_rest()
    assert len(cluster.decode.answers) == (count + 1 if count < SENDER_TASKS else 0)
