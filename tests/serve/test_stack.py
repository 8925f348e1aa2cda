"""`pytest --kv-stack serve` as a command. Each test starts servers: `make test` leaves them out."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.model.test_terminal import heed_ctrl_c

ROOT = Path(__file__).parents[2]
ONE = "tests/generated/test_nixl_pull.py::test_second_reader"
AT_SETTLE = """
import os, signal, sys, time
from gen.rig import loading

def pytest_runtest_call(item):
    cluster = item.funcargs["cluster"]
    settle = cluster.settle
    def act():
        {}
        settle()
    cluster.settle = act
"""


def start(folder, *arguments, plugin=""):
    (folder / "meddler.py").write_text(plugin)
    command = [sys.executable, "-m", "pytest", "--kv-stack=serve", "-p", "meddler", *arguments]
    variables = os.environ | {"PYTHONPATH": str(folder)}
    return psutil.Popen(
        command,
        cwd=ROOT,
        env=variables,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=heed_ctrl_c,
    )


def run(folder, *arguments, plugin=""):
    process = start(folder, *arguments, plugin=plugin)
    output = process.communicate()[0]
    return process.returncode, output


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def listening(process):
    """In its network namespace, as the kernel writes them."""
    tables = (Path(f"/proc/{process.pid}/net", name) for name in ("tcp", "tcp6"))
    rows = [
        row.split() for each in tables if each.exists() for row in each.read_text().splitlines()
    ]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A"}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_an_interrupted_run_leaves_no_process(tmp_path, how):
    pause = "print('held', file=sys.__stdout__, flush=True); time.sleep(600)"
    process = start(tmp_path, ONE, "-s", plugin=AT_SETTLE.format(pause))
    assert any("held" in line for line in process.stdout)
    family, addresses = process.children(recursive=True), listening(process)
    process.send_signal(how)
    process.communicate()
    assert process.returncode == (pytest.ExitCode.INTERRUPTED if how == signal.SIGINT else -how)
    _, left = psutil.wait_procs(family, timeout=20)
    assert len(family) > 9  # P, D and the reference each have three.
    assert not list(filter(is_running, left))
    assert addresses == {"0100007F"}  # Without a namespace they would listen there too.


def test_a_server_that_dies_gives_its_log(tmp_path):
    die = "cluster.decode.server._processes['worker 0'].call(os.abort)"
    status, output = run(tmp_path, ONE, plugin=AT_SETTLE.format(die))
    assert status == 3
    assert "the server of decode has lost its worker 0 process" in output
    assert "log of decode" in output and "Initializing KVConnectorBase_V1" in output


def test_a_rig_that_drifts_from_the_servers_is_reported(tmp_path):
    plugin = """
def pytest_runtest_call():
    from gen.rig.engine import Engine
    abort = Engine._send_abort
    Engine._send_abort = lambda engine, request_id: engine.step() or abort(engine, request_id)
"""
    status, output = run(tmp_path, ONE, plugin=plugin)
    assert status == 3
    assert "the stacks differ in event" in output


THEIRS = """
from vllm.distributed.kv_transfer.kv_connector.v1.example_connector import ExampleConnector

class Forgetful(ExampleConnector):
    def start_load_kv(self, *args, **keywords):
        pass

class Pins(ExampleConnector):
    def bind_kv_cache_manager(self, manager):
        self.pool = manager.block_pool

    def request_finished(self, request, block_ids):
        if request.status.name == "FINISHED_ABORTED" and block_ids:
            self.pool.touch([self.pool.blocks[block_ids[0]]])
        return False, None
"""


@pytest.mark.parametrize(
    ("name", "status", "said"),
    [
        ("ExampleConnector", 0, "shown right: 2 tests passed"),
        ("Forgetful", 1, "attends to KV that is not its own: a log probability"),
        ("Pins", 3, "not shown: blocks stay held"),
    ],
)
def test_a_users_connector(tmp_path, name, status, said):
    (tmp_path / "theirs.py").write_text(THEIRS)
    config = {
        "kv_connector": name,
        "kv_connector_module_path": "theirs",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"shared_storage_path": str(tmp_path / "kv")},
    }
    tests = [
        f"tests/generated/test_contract.py::test_layer_waits_for_load[{name}]",
        f"tests/generated/test_tours_contract_sync_loads.py::test_sync_loads_abort_computing[{name}]",
    ]
    ended, output = run(tmp_path, *tests, "--kv-transfer-config", json.dumps(config))
    assert (ended, said in output) == (status, True), output
