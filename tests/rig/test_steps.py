"""The steps that are read from the rig's source are those that its objects have."""

import inspect
import operator
import subprocess
import sys

import pytest

from gen.rig import loading, steps
from gen.run.releases import table


@pytest.mark.parametrize(
    ("connector", "step", "arguments", "keywords", "problem"),
    [
        ("nixl-pull", "prefil.step", (), {}, "no step 'prefil.step'; did you mean 'prefill.step'?"),
        ("nixl-pull", "network.run_writer", ("decode",), {}, "no step 'network.run_writer'"),
        ("nixl-pull", "engine.step", (), {}, "no step 'engine.step'"),
        ("nixl-pull", "prefill.close", (), {}, "no step 'prefill.close'"),
        ("offloading", "prefill.step", (), {}, "no step 'prefill.step'"),
        ("nixl-push", "start", (), {"decode_block": 1}, "did you mean 'decode_blocks'?"),
        ("multi", "start", (), {"decode_ranks": 2}, "start takes no keyword 'decode_ranks'"),
        ("contract", "warm_up", (), {}, "warm_up(name): missing a required argument: 'name'"),
        ("mooncake", "wait", (1,), {}, "wait(*, lease_sixths): too many positional arguments"),
    ],
)
def test_a_call_that_the_rig_lacks_is_named(connector, step, arguments, keywords, problem):
    assert problem in steps.check(connector, step, arguments, keywords)


@pytest.mark.parametrize(
    ("connector", "step", "arguments", "keywords"),
    [
        ("nixl-pull", "start", (), {"kv_lease_duration": 6, "token_budget": 8}),
        ("nixl-push", "network.move_half", ("a",), {"rank": 0}),
        ("lmcache-mp", "server.handle", ("LOOKUP", "a"), {}),
        ("contract", "catch_up", (), {"any_request": "loading"}),
    ],
)
def test_inherited_steps_and_keywords_count(connector, step, arguments, keywords):
    assert steps.check(connector, step, arguments, keywords) is None


def test_it_needs_nothing_that_comes_with_vllm():
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["vllm", "torch", "numpy", "greenlet"]))
from gen.rig import steps
assert all("router.submit" in steps.signatures(name) for name in {list(table().connectors)})
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("connector", ["nixl-pull", "nixl-push", "offloading", "multi", "contract"])
def test_the_source_and_a_running_cluster_agree(connector):
    def steps_of(owner):
        functions = inspect.getmembers(type(owner), inspect.isfunction)
        return {name for name, each in functions if each.__code__.co_name == "numbered"}

    with loading.load(connector)() as cluster:
        cluster.start()
        parts = vars(cluster) | vars(cluster.transport)
        del parts["cluster"], parts["transport"]
        real = steps_of(cluster) | steps_of(cluster.transport) | {"assert_window"}
        real |= {f"{name}.{step}" for name, part in parts.items() for step in steps_of(part)}
        read = steps.signatures(connector)
        assert real == {step for step in read if step.partition(".")[0] in parts or "." not in step}
        for step in real - {"start", "catch_up"}:
            signature = inspect.signature(operator.attrgetter(step)(cluster))
            assert list(signature.parameters) == list(read[step].parameters)
