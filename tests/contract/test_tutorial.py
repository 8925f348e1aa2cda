"""Orders of events that the contract's model lacks, on the tutorial's connector."""

from gen.rig import loading
from gen.rig.contract import target
from gen.rig.deployment import Deployment

TUTORIAL = target.Target(target.TUTORIAL, target.TUTORIAL_ADAPTER)


def test_a_request_is_reset_and_looked_up_before_its_load_has_run():
    with loading.load("contract", TUTORIAL)() as cluster:
        cluster.deployment = Deployment(enable_prefix_caching=False)
        cluster.start(room=4, loads="sync")
        cluster.warm_up("a")
        cluster.router.submit("a")
        cluster.engine.begin_step()
        cluster.engine.preempt()
        cluster.engine.step()
        cluster.settle()
        assert cluster.engine.calls[cluster.engine.request_id("a")].was_preempted
