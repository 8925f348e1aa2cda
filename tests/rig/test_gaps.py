"""Code that asks for what the rig lacks stops the test. Code that is at fault breaks NoCrash."""

import pytest

from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation
from tests.rig.sabotage import rewrite


def step_with(cluster, monkeypatch, statement):
    line = "scheduler_output = self.scheduler.schedule("
    rewrite(monkeypatch, "core.step", line, f"{statement}; {line}")
    cluster.start()
    cluster.router.submit("a")
    cluster.settle()


@pytest.mark.parametrize(
    ("statement", "lacking"),
    [
        ("self.model_executor.rpc_broadcast_mq", "what the code asks of a stand-in"),
        ("self.model_executor.check_health(timeout=1)", "a stand-in that takes this call"),
        ("from vllm.distributed import get_ep_group; get_ep_group()", "a process group"),
        ("import a_new_dependency", "a package"),
        ("import torch; torch.zeros(1, device='cuda')", "a GPU"),
    ],
)
def test_a_gap_of_the_rig_is_no_crash(cluster, monkeypatch, statement, lacking):
    with pytest.raises(RigError, match=f"the rig lacks {lacking}"):
        step_with(cluster, monkeypatch, statement)


@pytest.mark.parametrize(
    "statement",
    ["self.scheduler.misspelt", "self.scheduler.has_requests(1)", "import vllm.misspelt"],
)
def test_the_same_mistakes_in_vllms_own_objects_are(cluster, monkeypatch, statement):
    with pytest.raises(PropertyViolation, match="NoCrash"):
        step_with(cluster, monkeypatch, statement)


def test_so_is_an_exit(cluster, monkeypatch):
    with pytest.raises(PropertyViolation, match="NoCrash"):
        step_with(cluster, monkeypatch, "import sys; sys.exit(0)")
