"""The observer in real `vllm serve` processes, which load it by its entry point."""

import contextlib
import json
import re
import time

import psutil
import pytest

from gen.judge.__main__ import main
from gen.rig import loading
from gen.rig.journal import PropertyViolation
from tests.generated import test_nixl_pull as generated


@pytest.fixture(scope="module")
def fleet():
    loading.import_vllm()
    from gen.rig.serve.fleet import Fleet

    with Fleet(None) as made:
        yield made


@pytest.fixture
def observing(tmp_path):
    return {
        "KVSPEC_OBSERVE": str(tmp_path),
        "VLLM_PLUGINS": "kvspec_observer",  # The rig allows none.
        "VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS": "60",
    }


@pytest.fixture
def judged(tmp_path, capsys):
    def run():
        capsys.readouterr()
        status = main([str(tmp_path), "--json"])
        return json.loads(capsys.readouterr().out) | {"status": status}

    return run


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_at_rest(result):
    return not any(each["reason"].startswith("is still there") for each in result["unjudged"])


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_the_second_readers_test_is_named(fleet, observing, judged):
    """Its read is posted before P's free, and only the test knows when the bytes moved."""
    from gen.rig.serve.cluster import ServedCluster
    from gen.rig.serve.nixl import ServedPull

    class Observed(ServedPull):
        def variables(self, name):
            return observing

    with ServedCluster(Observed, fleet) as cluster:
        with pytest.raises(PropertyViolation, match="RightKV"):
            generated.test_second_reader(cluster)
        until(lambda: judged()["incidents"] and is_at_rest(judged()))
    result = judged()  # The servers have been killed.
    (incident,) = result["incidents"]
    assert (incident["property"], incident["may_also_break"]) == ("NoUseAfterFree", "RightKV")
    assert (incident["findings"], result["status"]) == (["second-reader"], 3)
    assert incident["requests"] == [cluster.decode.request_id("a2")]


def test_servers_that_nothing_holds(fleet, observing, judged, tmp_path):
    """Two requests go well, and then a router retries one that D has answered."""
    from gen.rig.serve.completions import Completion
    from gen.rig.vllm.engine_core import EngineSettings

    def start(role):
        settings = EngineSettings({"kv_connector": "NixlConnector", "kv_role": role}, blocks=8)
        return fleet.start(role, settings, observing, ["tests.serve.ungated:use_real_time"])

    def ask(server, prompt, params):
        fields = {"kv_transfer_params": params | {"own": "secret"}, "cache_salt": "secret"}
        answer = Completion(server, [prompt], max_tokens=1, **fields).read()
        assert not answer.error
        return answer.params

    prefill, decode = servers = start("kv_producer"), start("kv_consumer")
    for server in servers:
        server.wait_until_up()
    for token in (201, 202):
        params = ask(prefill, prompt := [token] * 40, {"do_remote_decode": True})
        ask(decode, prompt, params)
    until(lambda: sum(e["requests"] for e in judged()["engines"]) == 4 and is_at_rest(judged()))
    running = judged()
    assert (running["status"], running["incidents"]) == (3, [])
    ask(decode, prompt, params)
    families = [server._family() for server in servers]
    for family in families:
        family[0].terminate()
    until(lambda: not any(is_running(each) for family in families for each in family))
    result = judged()
    assert (result["status"], result["lacks"]) == (1, [])
    assert [each["findings"] for each in result["incidents"]] == [["second-reader"]]
    assert {result["properties"][each] for each in ("NoCrash", "BlocksFreed")} == {"shown right"}
    text = "".join(each.read_text() for each in tmp_path.iterdir())
    assert not re.search(r"secret|[:,\[]20[12][],}]", text)
