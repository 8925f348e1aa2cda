"""The spec itself: its findings, its proof, and that each property can fail."""

import json
import shutil

import pytest

from model import check
from model.lang import loader
from model.lang.errors import UsageError
from model.run.catalogue import bundled_findings
from model.tours.following import follow
from model.traces import itf

SPEC = loader.spec_folder()
FORGETS_THE_ID = "tracking.to_process, tracking.lease = False, None"
SMALL = ["--scenario", "failed-reads", "--set", "REQUESTS=1"]


@pytest.fixture
def run(capsys):
    def results(*arguments):
        status = check.main(["nixl-pull", "--json", *arguments])
        return status, json.loads(capsys.readouterr().out)["results"]

    return results


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Change a copy of the specs, which the loader then finds first."""
    shutil.copytree(SPEC, tmp_path / "spec", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.syspath_prepend(tmp_path)

    def replace(name, old, new):
        path = tmp_path / "spec" / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return replace


def violated(results):
    return {row["property"]: row["finding"] for row in results if row["verdict"] == "violated"}


@pytest.mark.parametrize(
    ("options", "finding"),
    [
        (["--release", "0.12.0", "--set", "NO_ABORT_IN_LAST_PASS=false"], "abort-in-final-step"),
        (["--set", "ABORTS_BEFORE_OUTPUT=false"], None),
    ],
)
def test_an_old_bug_is_known_only_on_a_release_that_has_it(run, options, finding):
    status, results = run("--scenario", "aborts", *options)
    assert (status, violated(results)) == (int(not finding), {"FreedWithoutTimeout": finding})


def test_a_list_of_prompts_gets_wrong_kv_with_no_fault_and_no_wait():
    trace = itf.read(itf.saved_in(SPEC / "traces")["prompts-share-a-hand-off"])
    assert "RightKV" in trace.broken()
    assert not trace.steps[-1].state["history"].fault
    assert not any(step.seconds for step in trace.steps)


def test_a_fixed_bug_that_comes_back_is_new(run, edit):
    edit(
        "vllm/switches.py",
        "STEADY_TRAFFIC = ",
        "on_releases(ABORTS_BEFORE_OUTPUT=False)\nSTEADY_TRAFFIC = ",
    )
    status, results = run("--scenario", "aborts")
    assert (status, violated(results)) == (1, {"FreedWithoutTimeout": None})


def test_the_mix_that_no_release_had_raises_a_key_error():
    trace = itf.read(itf.saved_in(SPEC / "traces")["abort-after-finish.leak-fixed-first"])
    assert "raises KeyError" in trace.steps[-1].sentences[-1].text


def test_the_fix_for_unread_heartbeats_leaves_the_late_one(run):
    settings = ["--set", "NOTIFS_BEFORE_EXPIRY=true", "--set", "TIMELY_HEARTBEATS=false"]
    _, results = run("--scenario", "busy-engines", *settings)
    assert violated(results)["RightKV"] == "late-heartbeat"


@pytest.mark.parametrize(
    ("prop", "name", "old", "new"),
    [
        ("ReportedOnce", "connectors/nixl_pull/prefill.py", FORGETS_THE_ID, "pass"),
        (
            "NoFailureWithoutFault",
            "connectors/nixl_pull/decode.py",
            "lease.deadline = LEASE_EXTENSION",
            "pass",
        ),
        (
            "BlocksFreed",
            "connectors/nixl_pull/prefill.py",
            "tracking.lease = LEASE\n",
            "tracking.lease = None\n",
        ),
        ("RequestEnds", "vllm/scheduler.py", "request.finished_recving = True", "pass"),
    ],
)
def test_a_property_that_no_finding_breaks_can_fail(run, edit, prop, name, old, new):
    edit(name, old, new)
    status, results = run("--scenario", "failed-reads")
    assert violated(results)[prop] is None
    assert status == 1


def test_an_async_decoder_needs_its_deferred_frees(run):
    _, results = run("--scenario", "async-decode", "--set", "DEFERS_BLOCK_FREE=false")
    assert "RightKV" in violated(results)


@pytest.mark.parametrize(
    ("scenario", "name", "old", "new"),
    [
        ("tp-1-to-2", "prefill", "tracking.releases + 1 < len(handles_of(rank, P_RANKS))", "False"),
        ("half-read", "decode", "has_failed or self._is_remote_read_expired(s, r)", "has_failed"),
    ],
)
def test_a_read_in_parts_needs_every_part_and_the_lease_to_its_end(
    run, edit, scenario, name, old, new
):
    edit(f"connectors/nixl_pull/{name}.py", old, new)
    _, results = run("--scenario", scenario)
    assert "NoUseAfterFree" in violated(results)


def test_a_mix_that_the_model_does_not_cover_is_refused():
    with pytest.raises(UsageError, match="does not cover DEFERS_LOADS without ASYNC=decode"):
        check.main(["nixl-pull", "--scenario", "aborts", "--set", "DEFERS_LOADS=true"])


def test_the_proof_fails_once_a_request_can_be_reported_twice(run, edit):
    def verdict(engine):
        # Without other traffic P would never step again, and so never make the second report.
        _, results = run("--scenario", "slow-router", "--engine", engine)
        return next(row["verdict"] for row in results if row["property"] == "ReportedOnce")

    assert verdict("induct") == "proved"
    edit("connectors/nixl_pull/prefill.py", FORGETS_THE_ID, "pass")
    assert (verdict("explore"), verdict("induct")) == ("violated", "violated")


def test_z3_finds_a_trace_as_short_as_the_explorers(run, tmp_path):
    lengths = {}
    for engine in ("explore", "bmc"):
        old = ["--set", "ABORT_SKIPS_FINISHED=false", "--depth", "6"]
        _, results = run(*SMALL, *old, "--engine", engine, "--out", str(tmp_path / engine))
        (found,) = (row["trace"] for row in results if row["property"] == "NoCrash")
        lengths[engine] = len(itf.read(itf.saved_in(tmp_path / engine)[found]).steps)
    assert lengths == {"explore": 7, "bmc": 7}


def test_a_step_without_news_changes_nothing(run, edit):
    """The spec leaves such steps out, and lets time pass instead."""
    step = """
from spec.vllm import engine_core
from spec.connectors.nixl_pull.protocol import PROTOCOL
from spec.vllm.engine import Role
from model import action, require

@action(role=(P, D))
def steps_anyway(s: State, role: Role) -> None:
    engine = role.engine(s)
    require(scheduler.has_requests(engine) and not engine.in_forward_pass)
    require(not engine_core.has_news(s, role))
    before = State(**FIELDS)
    engine_core.begin_step(s, role)
    PROTOCOL.clear_dead_state(s)
    assert s == before

sometimes(pair."""
    fields = loader.load(loader.find("nixl-pull")).state.fields
    copy = ", ".join(f"{name}=s.{name}" for name in fields)
    edit("connectors/nixl_pull/witnesses.py", "\nsometimes(pair.", step.replace("**FIELDS", copy))
    status, _ = run("--scenario", "recompute", "--set", "NO_ABORT_BEFORE_HANDSHAKE=false")
    assert status == 0


def test_every_finding_has_a_trace_for_each_of_its_properties():
    saved = [itf.read(path) for path in itf.saved_in(SPEC / "traces").values()]
    for finding in bundled_findings():
        own = [trace for trace in saved if trace.finding == finding.name and not trace.variant]
        assert finding.name in [trace.id for trace in own]
        broken = {prop for trace in own for prop in trace.broken()}
        assert broken == set(finding.breaks_on(own[0].release))


def test_no_tour_is_excused_by_a_finding_that_needs_children():
    files = list((SPEC.parent / "tests" / "generated").glob("test_tours_nixl_pull_*.json"))
    assert files and [json.loads(file.read_text())["unavoidable"] for file in files] == [{}] * len(
        files
    )


def test_d_may_not_fail_a_while_the_router_sits_on_b(run, edit):
    sits_on_b = "s.routes[1].stage is router.Stage.HAS_PARAMS and not s.remote_leases[1].deadline"
    edit(
        "connectors/nixl_pull/decode.py",
        "return CHECKS_LEASE and",
        f"return (r == 0 and {sits_on_b}) or CHECKS_LEASE and",
    )
    status, results = run("--scenario", "queueing", "--set", "ABORTS=false")
    assert status == 1 and violated(results)["NoFailureWithoutFault"] is None


@pytest.mark.parametrize("release", ["0.13.0", "0.34.0"])
def test_one_reader_lets_the_router_retry_on_older_releases(release):
    source = loader.find("nixl-pull")
    spec = loader.load(source, loader.load(source).settings_for(release, "retry"))
    steps = ["start", "router_submits(0)", "step_begins(P)", "step_ends(P)", "router_hands_off(0)"]
    *_, last = follow(spec, [*steps, "router_retries"])
    assert spec.values["ONE_READER"] and last.state.routes[0].retried


@pytest.mark.parametrize("failure", ["POSTS_FAIL", "HANDSHAKES_FAIL", "PEERS_DIE"])
def test_a_failure_that_is_not_modelled_on_a_release_is_refused(run, failure):
    with pytest.raises(UsageError, match=r"before 0\.29\.0"):
        run("--release=0.13.0", *SMALL, f"--set={failure}=true")
