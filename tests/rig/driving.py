"""Short cuts for the rig's own tests."""


def started(cluster, **settings):
    cluster.start(**settings)
    cluster.warm_up()


def prefill(cluster, name):
    cluster.router.submit(name)
    for _ in range(4):
        if name not in cluster.router.in_hand:
            cluster.prefill.step()
    cluster.prefill.step()  # The workers hear of the lease.


def load(cluster, name):
    """Up to where D's workers have started the load."""
    prefill(cluster, name)
    cluster.router.hand_off(name)
    cluster.decode.step()
    cluster.decode.launch()


def reason(cluster, name):
    return str(cluster.decode.answers_by_name[name].finish_reason)
