"""Under pytest-xdist a run ends as it does in one process."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from gen.rig import environment, isolation, servers
from gen.run import loopback
from gen.run.hooks import workers

HERE = Path(__file__).parent
GENERATED = HERE.parent / "generated"
PLAIN = "def test_a(): pass\ndef test_b(): pass\n"
# Each worker would take seconds to import it.
WITHOUT_VLLM = """
import pytest
from gen.rig.plugin import *
from gen.run.record import Record

@pytest.fixture
def vllm_is_loaded(monkeypatch):
    monkeypatch.setattr("gen.run.deployments.replay.run", lambda *_: Record())
"""
BY_HAND = """
import pytest
from gen.rig.contract.verdicts import NOTE

@pytest.mark.connector("ascend-mooncake")
def test_left_out_by_hand(): pass

@pytest.mark.parametrize("hits", range(4))
def test_notes_by_hand(record_property, hits):
    record_property(NOTE, ["count", "hits", hits])
"""
OUTSIDE = json.dumps({"kv_connector": "Unused", "kv_role": "kv_both"})


@pytest.fixture
def run(pytester, monkeypatch):
    pytester.makeconftest("from gen.rig.plugin import *")
    monkeypatch.setattr("gen.rig.contract.stragglers.give_up_at_exit", lambda *_: None)
    # Other plugins would take each worker time to import.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return lambda *options: pytester.runpytest_inprocess("-p", "xdist", "-q", "-rN", *options)


def socket_server(port):
    command = [sys.executable, "-m", "execnet.script.socketserver", f"127.0.0.1:{port}"]
    return servers.process(command, port)


def test_the_verdict_summary_and_results_are_the_same(pytester, run):
    for path in GENERATED.glob("test_tours_offloading_reset.*"):
        shutil.copy(path, pytester.path)
    pytester.makeconftest(WITHOUT_VLLM)
    pytester.makepyfile(BY_HAND)
    chosen = "by_hand or defaults or mamba"

    def ending(*options):
        results = pytester.path / f"{len(options)}.jsonl"
        asked = ["--kv-strict", "--kv-require=hold-expires", f"--kv-results={results}"]
        result = run("-k", chosen, "--disable-warnings", *asked, *options)
        summary = re.search(r"(?ms)^kvspec: .*(?=^\d+ passed)", result.stdout.str())[0]
        *rows, last = results.read_text().splitlines()
        return result.ret, summary, sorted(rows), last

    status, summary, rows, _ = alone = ending()
    assert ending("-n2") == alone
    # As on other machines: over TCP, with the same files.
    ports = environment.free_port(), environment.free_port()
    with socket_server(ports[0]), socket_server(ports[1]):
        others = [f"--tx=socket=127.0.0.1:{port}//chdir={pytester.path}" for port in ports]
        assert ending("--dist=load", *others) == alone
    assert status == 3 and len(rows) > 5
    for text in ("not installed", "required and not exercised", "= deployments =", "hits: "):
        assert text in summary


def test_stopping_at_the_first_failure_shows_it_wrong(pytester, run):
    pytester.makepyfile(PLAIN.replace("pass", "assert False"))
    result = run("-n1", "-x")
    assert result.ret == 1 and "kvspec: shown wrong" in result.stdout.str()


@pytest.mark.parametrize(("seconds", "status"), [(0, 3), (None, 1)])
def test_a_thread_that_outlives_a_workers_tests_fails_the_run(pytester, run, seconds, status):
    pytester.makepyfile(
        "import threading\n"
        f"def test_a(): threading.Thread(target=threading.Event().wait, args=[{seconds}]).start()"
    )
    timeout = [] if seconds == 0 else ["--kv-timeout=0.2"]
    assert run("-n1", f"--kv-transfer-config={OUTSIDE}", *timeout).ret == status


def test_a_worker_that_dies_after_its_last_test_is_no_pass(pytester, run):
    pytester.makepyfile(PLAIN)
    pytester.makeconftest(
        "import os\nfrom gen.rig.plugin import *\n"
        "def pytest_sessionfinish(session):\n"
        "    if hasattr(session.config, 'workerinput'): os._exit(1)"
    )
    result = run("-n1", "--max-worker-restart=0")
    assert result.ret == 3 and "a worker of pytest-xdist died" in result.stdout.str()


def test_a_controller_without_the_plugin_says_so(pytester, run):
    pytester.path.joinpath("conftest.py").rename(pytester.mkdir("kv") / "conftest.py")
    pytester.makepyfile(**{"kv/test_a": PLAIN})
    result = run("-n1")
    assert result.ret == 4 and "kvspec gives no verdict" in result.stderr.str()


def test_a_worker_that_is_killed_in_a_test_shows_nothing_wrong(pytester, run):
    pytester.makepyfile("import os\ndef test_a(): os.kill(os.getpid(), 9)")
    result = run("-n1", "--max-worker-restart=0")
    assert result.ret == 3 and "1 test could not be run to the end" in result.stdout.str()


@pytest.mark.parametrize(
    ("arguments", "enters"),
    [
        ([GENERATED], True),
        ([GENERATED / "test_contract.py"], True),
        ([GENERATED / "test_nixl_pull.py"], False),
        ([GENERATED, "--kv-connector=nixl-pull"], False),
        ([GENERATED, HERE / "test_ports.py"], False),
        ([GENERATED, HERE / "test_ports.py", "-m", "connector"], True),
        ([GENERATED, "--tx=2*popen//dont_write_bytecode"], True),
        ([GENERATED, "--tx=popen", "--tx=ssh=elsewhere"], False),
    ],
)
def test_the_controller_enters_the_namespace_for_its_workers(
    pytester, monkeypatch, arguments, enters
):
    interfaces, arguments = ["eth0"], list(map(str, arguments))
    monkeypatch.setattr(isolation, "other_interfaces", lambda: interfaces)
    monkeypatch.setattr(loopback, "enter", interfaces.clear)
    monkeypatch.setattr(workers, "is_controller", lambda _: True)
    monkeypatch.setattr(sys, "argv", ["pytest", *arguments])

    class StopsBeforeCollecting:
        def pytest_collection(self):
            return True

    pytest.main(arguments, [StopsBeforeCollecting()])
    assert interfaces == ([] if enters else ["eth0"])
