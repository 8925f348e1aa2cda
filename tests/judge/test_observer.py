"""The observer is off by default, keeps no prompt, bounds its files and never stops an engine."""

import errno
import importlib
import json
import logging
import os
import re
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from gen.events import log, plain, plugin
from gen.events import scheduler as scheduler_events
from gen.judge.judging import judge
from gen.rig.prompts import ExtraKeys
from kvspec import observer
from tests.judge import recordings, traffic
from tests.rig.driving import load, reason, started

ROOT = Path(__file__).parents[2]
START, END = traffic.start("P"), {"event": "end", "t": 0}
TICK = {"event": "tick", "t": 0}


@pytest.fixture
def warnings(monkeypatch):
    """vLLM's loggers do not propagate, so caplog would miss them."""
    said = []
    monkeypatch.setattr(log, "FLUSH_SECONDS", 0.001)
    monkeypatch.setattr(log, "CLOSE_SECONDS", 60)
    logger = logging.getLogger("vllm.kvspec")
    monkeypatch.setattr(logger, "warning", lambda text, *values: said.append(text % values))
    return said


@pytest.fixture
def observed(vllm_is_loaded, monkeypatch, warnings):
    """Gives a cluster whose engines are built after vLLM has called the entry point."""
    scheduler = importlib.import_module("vllm.v1.core.sched.scheduler").Scheduler
    factory = importlib.import_module(plugin._FACTORY).KVConnectorFactory
    monkeypatch.setattr(scheduler, "__init__", scheduler.__init__)
    monkeypatch.setattr(scheduler, "_kvspec_observes", False, raising=False)
    monkeypatch.setattr(factory, "create_connector", vars(factory)["create_connector"])

    def new_cluster(folder):
        monkeypatch.setenv("KVSPEC_OBSERVE", str(folder))
        observer.register()
        observer.register()  # as in a forked process
        return vllm_is_loaded()

    return new_cluster


def serve_one(cluster):
    started(cluster)
    load(cluster, "a")
    cluster.settle()
    assert reason(cluster, "a") == "length"


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def numbers(folder):
    lines = [line for path in sorted(folder.iterdir()) for line in path.read_text().splitlines()]
    return [each["n"] for each in map(json.loads, lines) if "n" in each]


@pytest.mark.parametrize("variables", [{}, {"KVSPEC_OBSERVE": ""}])
def test_unless_asked_it_imports_and_starts_nothing(variables):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (entry,) = project["entry-points"]["vllm.general_plugins"].values()
    script = (
        "import pkgutil, sys; before = set(sys.modules); "
        f"pkgutil.resolve_name({entry!r})(); print(*sorted(set(sys.modules) - before))"
    )
    command = [sys.executable, "-c", f"import re; {script}"]
    output = subprocess.check_output(command, cwd=ROOT, env=variables, text=True)
    assert output.split() == ["kvspec", "kvspec.observer"]


def test_what_it_records_of_healthy_engines_is_shown_right(observed, tmp_path, warnings):
    with observed(tmp_path / "new" / "folder") as cluster:
        serve_one(cluster)
    judgement = judge([tmp_path])
    assert (judgement.results.verdict, len(judgement.streams), warnings) == ("shown right", 4, [])


def test_other_prompts_salts_and_parameters_give_the_same_logs(observed, tmp_path):
    with observed(tmp_path) as cluster:
        started(cluster)
        for name, token in ("a", 987), ("b", 654):
            prompt, keys = [token] * 12, ExtraKeys(cache_salt=f"salt {token}")
            cluster.prefill.add(name, prompt, {"do_remote_decode": True, "own": token}, keys=keys)
            cluster.run_to_rest()
            params = cluster.prefill.answers_by_name[name].kv_transfer_params
            cluster.decode.add(name, prompt, params | {"own": token}, keys=keys)
            cluster.run_to_rest()
            assert reason(cluster, name) == "length"
    lines = [line for path in sorted(tmp_path.iterdir()) for line in path.read_text().splitlines()]
    # Only the ids, the times and the lines' numbers may differ.
    varies = r'<[ab]>-[0-9a-f]{8}|"(n|t|running_at)":\w+'
    of_a, of_b = (
        [
            re.sub(varies, "", each)
            for each in lines
            if f"<{name}>" in each and "eartbeat" not in each
        ]
        for name in "ab"
    )
    assert len(of_a) > 15
    assert of_a == of_b


def test_a_client_cannot_make_an_event_large():
    given = {"remote_request_id": "x" * 10**6, "remote_block_ids": [0] * 10**6}
    assert plain.params(given) == {"remote_request_id": "?"}


def test_a_folder_that_cannot_be_made_costs_only_a_warning(observed, tmp_path, warnings):
    (tmp_path / "file").touch()
    with observed(tmp_path / "file" / "logs") as cluster:
        serve_one(cluster)
    assert len(warnings) == 4  # one for each stream
    assert all("cannot write to" in each for each in warnings)


def test_an_error_of_its_own_is_a_gap(observed, tmp_path, warnings, monkeypatch):
    def reported(*_):
        raise ValueError("secret")

    monkeypatch.setattr("gen.events.nixl._Holder._heard", reported)
    with observed(tmp_path) as cluster:
        serve_one(cluster)
    assert judge([tmp_path]).results.verdict == "not shown"
    assert set(warnings) == {"kvspec's observer is dropping events: it met a ValueError"}


def test_a_vllm_that_it_does_not_know_still_starts(tmp_path, warnings, monkeypatch):
    monkeypatch.setenv("KVSPEC_OBSERVE", str(tmp_path))
    monkeypatch.setitem(sys.modules, "vllm.v1.core.sched.scheduler", None)
    observer.register()
    assert warnings[0].startswith("kvspec's observer is off")


def test_a_full_disk_leaves_a_gap(tmp_path, warnings):
    stream = log.Log(tmp_path, "scheduler")
    stream.put(START)
    until(lambda: numbers(tmp_path))
    (path,) = tmp_path.iterdir()
    kept = path.rename(tmp_path / "kept.jsonl")
    path.symlink_to("/dev/full")
    stream.put(TICK)
    until(lambda: warnings)
    kept.replace(path)
    stream.put(END)
    assert numbers(tmp_path) == [0, 2]
    assert warnings[0].endswith(os.strerror(errno.ENOSPC))
    assert "engine P: its scheduler's log lacks 1 of its events" in judge([tmp_path]).results.lacks


def test_a_disk_that_hangs_holds_up_no_event_and_no_shutdown(tmp_path, warnings, monkeypatch):
    monkeypatch.setattr(log, "QUEUE_BYTES", 1000)
    monkeypatch.setattr(log, "CLOSE_SECONDS", 0.01)
    stream = log.Log(tmp_path, "scheduler")
    os.mkfifo(path := stream._path(0))  # To open it waits for a reader.
    for event in [START, *[TICK] * 10_000, END]:
        stream.put(event)
    assert stream._thread.is_alive()
    assert len(stream._queue) < 100
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    stream._thread.join()
    os.close(reader)


def test_the_files_are_bounded_and_keep_the_latest(tmp_path):
    recordings.write(tmp_path, [START, *[TICK] * 5000, END], most_bytes=20_000)
    assert 15_000 < sum(each.stat().st_size for each in tmp_path.iterdir()) <= 20_000
    assert max(numbers(tmp_path)) == 5001


def test_so_are_those_of_earlier_processes_and_no_other_file_is_deleted(tmp_path):
    old = [tmp_path / f"worker-{number:012x}.0.jsonl" for number in range(10)]
    for age, path in enumerate([*old, mine := tmp_path / "mine.0.jsonl"], 3600):
        path.write_bytes(bytes(20_000))
        os.utime(path, (time.time() - age,) * 2)
    recordings.write(tmp_path, [START, END], most_bytes=20_000)
    assert [each for each in old if each.exists()] == old[: log.STALE_STREAMS]
    assert mine.exists()


@pytest.mark.parametrize(("text", "megabytes"), [("", 256), ("16", 16), ("0", 256), ("1G", 256)])
def test_the_bound_is_set_in_megabytes(monkeypatch, warnings, text, megabytes):
    monkeypatch.setenv("KVSPEC_OBSERVE_MB", text)
    assert plugin._most_bytes() == megabytes * 2**20
    assert bool(warnings) == (text in ("0", "1G"))


def test_turns_that_branch_after_the_same_blocks_do_not_differ():
    def turn(name, last):
        params = {"remote_request_id": "first", "remote_num_tokens": 2}
        tokens = [1, 2, last, last]
        return SimpleNamespace(request_id=name, prompt_token_ids=tokens, kv_transfer_params=params)

    first, second = turn("a", 3), turn("b", 4)
    watcher = scheduler_events._Watcher(SimpleNamespace(requests={"a": first}), None)
    assert watcher._other_prompt(first, "first") is watcher._other_prompt(second, "first") is None
    second.prompt_token_ids[1] = 9
    assert watcher._other_prompt(second, "first") == "a"
