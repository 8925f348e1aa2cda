"""Checks that run side by side."""

import os
import signal
import subprocess

import psutil
import pytest

from model import runner
from tests.model.test_terminal import DEADLINE, FACTORS, started
from tests.model.test_tours import SHOP

THREE = 'scenario("fragile", "", FRAGILE=True)'


def test_the_results_do_not_depend_on_the_number_of_workers(write_spec, check):
    path = write_spec(SHOP, THREE)
    one, three = (check(path, "--json", "--jobs", n) for n in (1, 3))
    assert one.status == three.status == 1
    assert [r | {"seconds": 0} for r in one.results] == [r | {"seconds": 0} for r in three.results]


@pytest.mark.parametrize("tours", [False, True])
def test_a_killed_worker_costs_only_its_own_check(write_spec, check, monkeypatch, tmp_path, tours):
    compile_spec, parent = runner.compile_spec, os.getpid()

    def dying(spec, **options):
        if not any(spec.values.values()) and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return compile_spec(spec, **options)

    monkeypatch.setattr(runner, "compile_spec", dying)
    ran = check(write_spec(SHOP), "--json", "--jobs", 2, *["--tours", tmp_path] * tours)
    rows = [
        (r["scenario"], r["verdict"], r["reason"]) for r in ran.results if r["property"] == "Whole"
    ]
    assert rows == [
        ("plain", "inconclusive", "its worker got signal 9"),
        ("returns", "holds", None),
    ]
    assert ran.status == 3


def test_a_mistake_is_told_as_it_is_without_workers(write_spec, check):
    path = write_spec(SHOP.replace("min(s.day + 1, 5)", "s.day + 1"))
    assert check(path, "--jobs", 2).refusal() == check(path, "--jobs", 1).refusal()


def test_ctrl_c_leaves_no_worker_behind(write_spec):
    path = write_spec(FACTORS, 'scenario("a", "")\nscenario("b", "")')
    with started(path, "--engine=bmc", "--depth=80", "--jobs=2", stderr=subprocess.PIPE) as process:
        shown = b""
        while shown.count(b"solving") < 2:
            shown += process.stderr.readline() or pytest.fail(shown.decode())
        workers = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGINT)
        assert process.wait(DEADLINE) == 130
        assert b"Traceback" not in process.stderr.read()
    assert len(workers) == 2 and not any(each.is_running() for each in workers)
