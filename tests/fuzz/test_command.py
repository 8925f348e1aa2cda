"""`python -m gen.fuzz` ends when it should, and says what it has shown, whatever a run does."""

import ctypes
import json
import logging
import os
import select
import signal
import subprocess
import sys
import time

import pytest

from gen.fuzz import hunt
from gen.fuzz.__main__ import main
from gen.fuzz.machine import Campaign, Run
from gen.fuzz.messages import Building, Ended, Taking
from gen.fuzz.watching import Watcher
from gen.fuzz.worker import Worker
from gen.rig.deployment import Deployment
from gen.rig.errors import OutOfDate
from gen.rig.journal import Violation
from gen.run.deployments.orderings import Ordering
from gen.run.deployments.sample import Case
from gen.run.deployments.subjects import Subject
from gen.run.processes import CHECKOUT
from gen.run.record import Record
from gen.run.verdicts import Outcome, Verdict
from model.lang.errors import UsageError

STEPS = ("cluster.start()", "router.submit('a')", "engine.step()")
PASSES = Verdict(Outcome.PASSES)
BROKEN = Verdict(Outcome.DISAGREES, "", [], [Violation("RightKV", "worker", 3, "wrong")])


@pytest.fixture
def fuzz(monkeypatch, tmp_path):
    """Makes one seed's runs."""
    monkeypatch.setattr("gen.run.loopback.enter", lambda: None)
    yield lambda *arguments: main(["--minutes", "1e-9", "--out", str(tmp_path), *arguments])
    logging.disable(logging.NOTSET)


@pytest.fixture
def each_run(monkeypatch):
    """In place of engines, a run announces its steps and calls this function for a verdict."""

    def replace_with(function, seen=("a load",)):
        def run(campaign, _):
            for message in Building(Deployment(n=2)), *map(Taking, STEPS):
                campaign.new_cluster(message)
            case = Case(campaign.subject, Ordering("", STEPS), Deployment(n=2))
            return Run(case, Record(), function(), {*seen})

        monkeypatch.setattr(Campaign, "run", run)
        monkeypatch.setattr(Subject, "load", lambda _: None)
        monkeypatch.setattr("gen.fuzz.progress.reported", lambda _, send, __: send)

    return replace_with


def written(folder):
    (path,) = folder.glob("test_*.py")
    return path.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--without", "ONE_RAEDER"], "ONE_READER"),
        (["ofloading"], "offloading"),
        (["--minutes", "nan"], "positive"),
        (["--kv-transfer-config", "{"], "not valid JSON"),
        (["example", "--kv-adapter", "a:B"], "name no other"),
    ],
)
def test_bad_input(fuzz, arguments, message):
    with pytest.raises(UsageError, match=message):
        fuzz(*arguments)


def test_a_rig_that_cannot_start_shows_nothing(fuzz, monkeypatch, capsys):
    def load(_):
        raise OutOfDate("a hook has moved")

    monkeypatch.setattr(Subject, "load", load)
    assert fuzz("nixl-push") == 3 and "a hook has moved" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("names", "seen", "status"),
    [(["example"], ["a load"], 0), (["example"], [], 3), (["example", "hf3fs"], ["a load"], 3)],
)
def test_runs_that_pass_must_have_run_and_loaded(
    fuzz, each_run, names, seen, status, monkeypatch, capsys
):
    each_run(lambda: PASSES, seen)
    monkeypatch.setattr(Subject, "what_is_missing", lambda each: "hf3fs" in each.aliases)
    assert fuzz(*names) == status
    assert f": {hunt.RUNS} runs" in capsys.readouterr().out


def test_only_a_terminal_shows_progress(fuzz, each_run, capsys, as_on_a_terminal):
    each_run(lambda: time.sleep(0.05) or PASSES)
    assert fuzz("example") == 0 and not capsys.readouterr().err
    as_on_a_terminal()
    assert fuzz("example") == 0 and "00:00 left" in capsys.readouterr().err


def test_a_failure_that_does_not_come_again_is_said_to_be_so(fuzz, each_run, monkeypatch, capsys):
    each_run(lambda: BROKEN)
    monkeypatch.setattr("gen.run.deployments.replay.run", lambda *_: Record())
    assert fuzz("example") == 1
    assert capsys.readouterr().out.count("did not fail like this again") == 1


def test_a_failure_at_the_deadline_gets_its_test(fuzz, each_run, monkeypatch, tmp_path):
    verdicts, handle = iter([PASSES] * hunt.RUNS + [BROKEN]), Watcher._handle

    def runs_out_of_time(watcher, message):
        handle(watcher, message)
        if isinstance(message, Ended) and message.outcome.is_failure:
            watcher._deadline = 0

    each_run(lambda: next(verdicts, PASSES))
    monkeypatch.setattr("gen.run.deployments.replay.run", lambda *_: Record())
    monkeypatch.setattr(Watcher, "_handle", runs_out_of_time)
    assert fuzz("example", "--minutes", "10") == 1
    assert "cluster.engine.step()" in written(tmp_path)


def test_a_hang_in_native_code_gets_a_message_and_a_test(
    fuzz, each_run, monkeypatch, capsys, tmp_path
):
    reader, writer = os.pipe()
    receive, heard = Worker.receive, []

    def keeps_the_gil():
        os.write(writer, b".")
        ctypes.PyDLL(None).pause()

    def impatiently(worker, seconds):
        if heard[-1:] == [Taking(STEPS[-1])] and os.read(reader, 1):
            raise TimeoutError
        heard.append(receive(worker, seconds))
        return heard[-1]

    each_run(keeps_the_gil)
    monkeypatch.setattr(Worker, "receive", impatiently)
    assert fuzz("example") == 1
    assert "at step 3 it hangs" in (out := capsys.readouterr().out) and "in keeps_the_gil" in out
    assert "Deployment(n=2)" in written(tmp_path) and "cluster.engine.step()" in written(tmp_path)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGSEGV, 1), (signal.SIGKILL, 3)])
def test_a_death_counts_only_if_it_shows_where(fuzz, each_run, number, status, capsys, tmp_path):
    each_run(lambda: os.kill(os.getpid(), number))
    assert fuzz("example") == status
    assert f"died: {signal.strsignal(number)}" in capsys.readouterr().out
    assert "cluster.engine.step()" in written(tmp_path)


def test_an_interrupt_gives_the_report_and_leaves_no_server(fuzz, each_run, capsys, request):
    reader, writer = os.pipe()

    def serve_and_interrupt():
        subprocess.Popen(["sleep", "600"], stdout=writer)
        os.kill(os.getppid(), signal.SIGINT)
        signal.pause()

    each_run(serve_and_interrupt)
    # A shell starts a background job with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with pytest.raises(KeyboardInterrupt):
        fuzz("example")
    assert "s of CPU time" in capsys.readouterr().out
    os.close(writer)
    assert select.select([reader], [], [], 60)[0]  # once nobody is left to write to it


ONE_PLAIN_RUN = """
import sys
from dataclasses import replace
from gen.fuzz import hunt, plans
from gen.fuzz.__main__ import main
from gen.rig.deployment import Deployment
from gen.run import loopback
from gen.run.deployments import probing

draw, hunt.RUNS, loopback.enter = plans.draw, 1, lambda: None
usual = {"deployment": Deployment(), "picks": b"", "skips_follow_ups": False}
plans.draw = lambda *each: replace(draw(*each), **usual)
probing.probed = lambda subject: replace(subject, suits=("engine", "async"))
sys.exit(main())
"""


def test_it_drives_a_users_connector(tmp_path):
    config = {"kv_connector": "LoadsOverTheLocalHit", "kv_role": "kv_both"}
    config["kv_connector_module_path"] = "tests.contract.block_store"
    options = ["--minutes=1e-9", "--seed=0", f"--out={tmp_path}"]
    # A fork of this process could hang: earlier tests may have started torch's threads.
    command = [sys.executable, "-c", ONE_PLAIN_RUN, f"--kv-transfer-config={json.dumps(config)}"]
    ended = subprocess.run([*command, *options], cwd=CHECKOUT, capture_output=True, text=True)
    assert ended.returncode == 1 and "LoadsOverTheLocalHit: RightKV is broken" in ended.stdout
    assert written(tmp_path).startswith("# pytest --kv-transfer-config")
