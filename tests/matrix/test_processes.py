"""Nothing outlives a run, and a run can be kept on loopback."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gen.run.errors import RunError
from gen.run.loopback import isolated
from gen.run.processes import Processes


@pytest.fixture
def run(tmp_path):
    """Runs a script beside a server that ignores SIGINT, and then waits for both to be gone."""
    reader, writer = os.pipe()

    def run_script(processes, script):
        command = ["sh", "-c", f"(trap '' INT; sleep 600 &); {script}"]
        return processes.run("the script", command, tmp_path / "log", inherit=[writer])

    yield run_script
    os.close(writer)
    assert select.select([reader], [], [], 60)[0], "a process still has the pipe open"
    os.close(reader)


def test_what_a_command_leaves_running_is_ended(run):
    assert run(Processes(timeout=60), "exit 7") == 7


def test_a_hang_is_an_error(run, monkeypatch):
    monkeypatch.setattr("gen.run.processes.GRACE_SECONDS", 0)
    with pytest.raises(RunError, match=r"the script did not end within 0\.1 s"):
        run(Processes(timeout=0.1), "sleep 600")


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_a_signal_lets_the_command_clean_up(run, tmp_path, name):
    processes, before = Processes(timeout=60), signal.getsignal(signal.SIGINT)
    script = f"trap 'echo cleaned; exit' INT; kill -{name} $PPID; while :; do sleep 0.1; done"
    with pytest.raises(KeyboardInterrupt), processes.stopped_by_signals():
        run(processes, script)
    assert "cleaned" in (tmp_path / "log").read_text()
    assert signal.getsignal(signal.SIGINT) is before


def test_only_others_than_root_get_a_user_namespace(monkeypatch):
    for user in (0, 1000):
        monkeypatch.setattr(os, "geteuid", lambda user=user: user)
        assert ("--map-root-user" in isolated(Path(sys.executable), [])) == bool(user)


def test_a_process_can_enter_by_itself_and_has_its_loopback():
    program = (
        "import socket; from gen.run import loopback; from gen.rig import isolation;"
        "loopback.enter(); isolation.require_only_loopback();"
        "socket.create_connection((s := socket.create_server(('127.0.0.1', 0))).getsockname())"
    )
    can = not subprocess.run(isolated(Path(sys.executable), ["/bin/true"])).returncode
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert not done.returncode if can else "would listen on" in done.stderr
