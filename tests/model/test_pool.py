"""Checks that run side by side."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from model.run import pool, runner
from tests.model.test_terminal import DEADLINE, FACTORS, started
from tests.model.test_tours import SHOP

THREE = 'scenario("fragile", "", FRAGILE=True)'


def test_the_results_do_not_depend_on_the_number_of_workers(write_spec, check):
    path = write_spec(SHOP, THREE)
    one, three = (check(path, "--json", "--jobs", n) for n in (1, 3))
    assert one.status == three.status == 1
    assert [r | {"seconds": 0} for r in one.results] == [r | {"seconds": 0} for r in three.results]


@pytest.mark.parametrize(("tours", "jobs"), [(False, 1), (False, 2), (True, 2)])
def test_a_killed_worker_costs_only_its_own_check(
    write_spec, check, monkeypatch, tmp_path, tours, jobs
):
    translate, parent = runner.translate, os.getpid()

    def dying(spec, **options):
        if not any(spec.values.values()) and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return translate(spec, **options)

    monkeypatch.setattr(runner, "translate", dying)
    ran = check(write_spec(SHOP), "--json", "--jobs", jobs, *["--tours", tmp_path] * tours)
    rows = [
        (r["scenario"], r["verdict"], r["reason"]) for r in ran.results if r["property"] == "Whole"
    ]
    assert rows == [
        ("plain", "inconclusive", "its worker got signal 9"),
        ("returns", "holds", None),
    ]
    assert ran.status == 3


def test_a_worker_that_is_killed_while_idle_costs_no_task():
    def kill_the_other(workers):
        (other,) = map(psutil.Process, set(workers) - {os.getpid()})
        other.kill()
        # It cannot be reaped until its last thread has gone.
        while other.status() != psutil.STATUS_ZOMBIE or other.num_threads() > 1:
            time.sleep(0.01)

    first = [pool.Task(lambda _: os.getpid(), str)] * 2
    last = [pool.Task(lambda _: "ran", str, needs=[2])] * 2
    tasks = [*first, pool.Task(kill_the_other, str, needs=[0, 1]), *last]
    assert pool.run_tasks(tasks, 2)[3:] == ["ran", "ran"]


def test_a_worker_that_is_killed_as_it_draws_its_progress_holds_up_no_other():
    program = """
import os, tqdm
from model.run import pool
def die(_):
    with tqdm.tqdm.get_lock():
        os._exit(1)
assert pool.run_tasks([pool.Task(die, str)], 1) == ["its worker got status 1"]
tqdm.tqdm()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_a_mistake_is_shown_as_it_is_with_one_worker(write_spec, check):
    path = write_spec(SHOP.replace("min(s.day + 1, 5)", "s.day + 1"))
    assert check(path, "--jobs", 2).refusal() == check(path, "--jobs", 1).refusal()


@pytest.mark.parametrize(
    ("how", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)]
)
def test_a_signal_leaves_no_worker_behind(write_spec, how, status):
    path = write_spec(FACTORS, 'scenario("a", "")\nscenario("b", "")')
    with started(path, "--engine=bmc", "--depth=80", "--jobs=2", stderr=subprocess.PIPE) as process:
        shown = b""
        while shown.count(b"solving") < 2:
            shown += process.stderr.readline() or pytest.fail(shown.decode())
        workers = psutil.Process(process.pid).children()
        process.send_signal(how)
        assert process.wait(DEADLINE) == status
        survivors = psutil.wait_procs(workers, DEADLINE)[1]
        for each in survivors:
            each.kill()
        assert b"Traceback" not in process.stderr.read()
    assert len(workers) == 2 and not survivors
