"""What lockstep compares: the view and the signals."""


def test_the_view_and_the_signals_follow_a_request(cluster):
    cluster.start()
    cluster.warm_up()
    idle = {"prefill.free_blocks": 1, "decode.free_blocks": 1}
    assert (cluster.view(), cluster.journal.take_signals()) == (idle, set())
    cluster.router.submit("a")
    assert cluster.view() == idle | {"prefill.a": "waiting"}
    with cluster.prefill.forward_pass():
        assert cluster.view()["prefill.in_step"]
        assert cluster.journal.take_signals() == {"prefill runs a"}
    cluster.router.hand_off("a")
    cluster.decode.step()
    assert cluster.view() == {
        "prefill.a": "finished",
        "prefill.a.blocks": 1,
        "decode.a": "loading",
        "decode.a.blocks": 1,
        "network.reads": ["a"],
    }
    assert cluster.journal.take_signals() == {"prefill answers a", "decode sends heartbeat a"}
    cluster.settle()
    assert cluster.view() == idle
    assert cluster.journal.take_signals() == {
        "decode sends release a",
        "prefill hears a sent",
        "decode hears a received",
        "decode runs a",
        "decode answers a",
    }
