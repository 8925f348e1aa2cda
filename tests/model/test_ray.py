"""`--ray`. The tests that need a cluster run if the ray extra is installed."""

import importlib.util
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from types import SimpleNamespace

import psutil
import pytest

from model.run import ray_cluster as cluster
from tests.model import ray_head
from tests.model.examples import COUNTER, ROOT
from tests.model.test_tours import SHOP

DEADLINE = 600  # seconds; only a hang gets near it
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")

DIES_ON_A_WORKER = """
import os, signal
if not RETURNS and "RAY_RAYLET_PID" in os.environ:
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope="module")
def head():
    # pytest's own folders have names too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", ray_head.__name__, folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=ROOT, env=os.environ | TOKEN, **pipes) as process:
            process.address = process.stdout.readline().strip()
            assert process.address.startswith("127.0.0.1:")
            yield process
            children = psutil.Process(process.pid).children(recursive=True)
        for survivor in psutil.wait_procs(children, timeout=10)[1]:
            survivor.kill()


def checked(*arguments):
    command = [sys.executable, "-m", "model.check", "--json", *map(str, arguments)]
    environment = os.environ | ray_head.ENVIRONMENT | TOKEN
    return subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=DEADLINE
    )


def timeless(ran):
    document = json.loads(ran.stdout)
    return document | {"results": [row | {"seconds": 0} for row in document["results"]]}


def test_a_missing_extra_is_named(check, write_spec, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "kvspec[ray]" in check(write_spec(COUNTER), "--ray", "127.0.0.1:1").refusal()


@pytest.mark.parametrize("address", ["local", "", "127.0.0.1", "127.0.0.1:65536"])
def test_an_address_has_a_host_and_a_port(check, write_spec, monkeypatch, address):
    monkeypatch.setitem(sys.modules, "ray", type(sys)("ray"))
    assert "HOST:PORT" in check(write_spec(COUNTER), "--ray", address).refusal()


@pytest.mark.parametrize(
    ("server", "cause"), [("none", "refused"), ("silent", "timed out"), ("web", "not the port")]
)
def test_an_address_without_a_cluster_is_one_message(check, write_spec, monkeypatch, server, cause):
    def answer():
        with other.accept()[0] as line:
            line.recv(100)
            line.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    monkeypatch.setitem(
        sys.modules, "ray", SimpleNamespace(exceptions=SimpleNamespace(RayError=OSError))
    )
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.1 if server == "silent" else DEADLINE)
    with socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        if server != "none":
            other.listen()
        if server == "web":
            threading.Thread(target=answer, daemon=True).start()
        address = f"127.0.0.1:{other.getsockname()[1]}"
        message = check(write_spec(COUNTER), "--ray", address).refusal()
    assert f"cannot join a Ray cluster at {address}: " in message and cause in message


@needs_ray
@pytest.mark.parametrize("spec", ["own", "multi"])
def test_results_traces_and_tours_are_those_of_a_run_here(head, write_spec, tmp_path, spec):
    if spec == "own":
        write_spec(SHOP).rename(tmp_path / "shop.py")
        spec = write_spec("from shop import *", 'scenario("fragile", "", FRAGILE=True)')
    seen = []
    for out, options in [(tmp_path / "here", []), (tmp_path / "there", ["--ray", head.address])]:
        ran = checked(spec, "--out", out, "--tours", out, *options)
        assert ran.stderr == ""
        files = {path.name: path.read_text() for path in out.iterdir()}
        seen.append((ran.returncode, timeless(ran), files))
    assert seen[0] == seen[1] and len(files) > 2


@needs_ray
def test_a_killed_worker_costs_only_its_own_check(head, write_spec):
    ran = checked(write_spec(SHOP, DIES_ON_A_WORKER), "--ray", head.address, "--jobs", 1)
    rows = [row for row in timeless(ran)["results"] if row["property"] == "Whole"]
    assert [(row["scenario"], row["verdict"], row["reason"]) for row in rows] == [
        ("plain", "inconclusive", "Ray lost its worker (WorkerCrashedError)"),
        ("returns", "holds", None),
    ]
    assert ran.returncode == 3


@needs_ray
def test_a_mistake_is_placed_in_the_file_here(head, write_spec):
    path = write_spec(SHOP.replace("min(s.day + 1, 5)", "s.day + 1"))
    here, there = checked(path), checked(path, "--ray", head.address)
    assert (there.returncode, there.stderr) == (2, here.stderr) and str(path) in here.stderr


@needs_ray
def test_the_cluster_is_on_loopback_only(head):
    processes = psutil.Process(head.pid).children(recursive=True)
    sockets = [each for process in processes for each in process.net_connections()]
    hosts = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
    assert hosts and hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
