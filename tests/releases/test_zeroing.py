"""Where a release's runner zeroes new blocks, among its calls to the connector."""

import pytest

from gen.rig.journal import PropertyViolation


@pytest.mark.connector("offloading", releases=["0.35.0"])
def test_zeroing_before_handle_preemptions_ruins_a_store(cluster):
    """b gets a's block, whose store has yet to run. Later releases flush that store first."""
    cluster.start(zeroes_blocks=True)
    cluster.router.submit("a")
    cluster.router.submit("b")
    with pytest.raises(PropertyViolation, match="stored under its key"):
        cluster.settle()
