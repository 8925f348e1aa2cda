"""LMCache on real code: the fixes, and a server that fails."""

import importlib
import os
import re
import socket
from pathlib import Path

import psutil
import pytest

from gen.rig.errors import RigError, WindowMissed
from gen.rig.journal import PropertyViolation
from spec.frame.releases import Releases, releases_of
from tests.generated import test_lmcache_mp as generated
from tests.releases.replaying import replay

OWN, RELEASES = "lmcache-0.5.7.post1", Releases(releases_of("lmcache-mp"))
BLOCKING = RELEASES.since("0.35.0")
ANY_STATE = "lookup-locks-leak.free-in-any-state"

pytestmark = pytest.mark.connector("lmcache-mp")


def only_on(*releases):
    return pytest.mark.connector("lmcache-mp", releases=releases)


def adapter(module):
    """Not at the top of the file: LMCache may be missing, and the rig must import it first."""
    return importlib.import_module(f"gen.rig.adapters.lmcache_mp.{module}")


def apply(cluster, *names):
    fixes = adapter("fixes")
    cluster.connector_class = fixes.combined(*(getattr(fixes, name) for name in names))


def broken(test, cluster):
    with pytest.raises(PropertyViolation) as caught:
        test(cluster)
    return {each.property: each for each in caught.value.violations}


def test_an_undisturbed_hit_is_loaded_and_breaks_nothing(cluster):
    """Without this, a rig that garbles every load would seem to reproduce the RightKV findings."""
    apply(cluster, "ClearsSentIds")
    cluster.start()
    cluster.warm_up("a")
    cluster.router.submit("a")
    cluster.engine.step()
    cluster.server.handle("QUERY_PREFETCH_STATUS", "a")
    starts, forward = [], cluster.engine.worker.cache.forward
    cluster.engine.worker.cache.forward = lambda work: starts.append(work.start) or forward(work)
    cluster.settle()
    assert starts[0] == cluster.engine.worker.block_size - 1  # The rest are of LoadedAgain.


# The fixes. Every test that ends at rest also needs the one for sent-ids-kept-for-ever.


def test_the_proposed_fix_unlocks_and_leaves_only_the_sent_ids(cluster):
    apply(cluster, "FreesKnownHit")
    (violation,) = broken(generated.test_lookup_locks_leak, cluster).values()
    assert violation.component == "engine worker"
    assert "_returned_finished" in violation.detail
    assert cluster.server.process.status.locked_chunks == 0


def test_the_locks_leak_without_the_proposed_fix(cluster):
    apply(cluster, "ClearsSentIds")
    violation = broken(generated.test_lookup_locks_leak, cluster)["CleanAtRest"]
    assert violation.detail == "its status still has read-locked chunks: 1"


@pytest.mark.parametrize(
    ("fix", "test"),
    [
        ("FreesKnownHit", "lookup_locks_leak"),
        pytest.param("FreesWholePrompt", "abort_before_lookup_answer", marks=only_on(OWN)),
        pytest.param("LoadReplacesSent", "abort_during_load_reported_twice", marks=only_on(OWN)),
        pytest.param(
            "LoadReplacesSent", "abort_during_load_reported_twice_right_kv", marks=only_on(OWN)
        ),
        pytest.param("LoadReplacesSent", "failed_load_reported_twice", marks=only_on(OWN)),
        pytest.param(
            "LoadReplacesSent", "abort_as_load_ends_reported_twice", marks=only_on(*BLOCKING)
        ),
    ],
)
def test_the_generated_test_passes_with_its_fix(cluster, fix, test):
    apply(cluster, fix, "ClearsSentIds")
    getattr(generated, f"test_{test}")(cluster)


@only_on(OWN)
def test_the_proposed_fix_leaves_an_abort_before_the_answer(cluster):
    apply(cluster, "FreesKnownHit", "ClearsSentIds")
    violation = broken(generated.test_abort_before_lookup_answer, cluster)["CleanAtRest"]
    assert violation.detail == "its status still has prefetch jobs: 1"


@only_on(OWN)
def test_freeing_in_any_state_fails_another_load(cluster):
    apply(cluster, "FreesInAnyState", "ClearsSentIds")
    violations = broken(lambda each: replay(each, ANY_STATE), cluster)
    assert violations.keys() == {"NoFailureWithoutFault", "ReportedOnce", "NoCrash"}


@only_on(OWN)
def test_that_load_succeeds_with_the_guard(cluster):
    apply(cluster, "FreesKnownHit", "ClearsSentIds")
    replay(cluster, ANY_STATE)


@only_on(OWN)
def test_a_failed_load_can_be_recomputed(cluster, monkeypatch):
    apply(cluster, "ClearsSentIds")
    start = cluster.start
    monkeypatch.setattr(
        cluster, "start", lambda **kw: start(**kw | {"failure_policy": "recompute"})
    )
    generated.test_failed_load_reported_twice(cluster)
    assert str(cluster.engine.answers[cluster.engine.request_id("a")].finish_reason) == "length"


def test_a_second_step_works_where_vllm_has_resumed_ids_or_with_the_fix(cluster, kv_release):
    needs_fix = kv_release in RELEASES.since("0.36.0")
    apply(cluster, *["SuppliesResumedIds"] * needs_fix, "ClearsSentIds")
    generated.test_second_step_crashes(cluster)
    assert str(cluster.engine.answers_by_name["a"].finish_reason) == "length"


def test_each_release_runs_the_class_that_the_readme_names(cluster, kv_release):
    is_built_in = cluster.connector_class.__module__ == adapter("installed").BUILT_IN
    assert is_built_in == (kv_release == "0.35.0")


def test_an_early_abort_is_in_no_window(cluster):
    cluster.start()
    cluster.router.submit("a")
    cluster.router.abort("a")
    for window in cluster.windows:
        with pytest.raises(WindowMissed):
            cluster.assert_window(window)


# The server


@pytest.fixture
def leaves_nothing(vllm_is_loaded, monkeypatch):
    server, ports = adapter("server"), []
    free_port = server.free_port
    monkeypatch.setattr(server, "free_port", lambda: ports.append(free_port()) or ports[-1])
    children = set(psutil.Process().children(recursive=True))
    shared_memory = set(Path("/dev/shm").glob("lmcache_*"))
    yield
    assert set(psutil.Process().children(recursive=True)) <= children
    # Each name has its maker's id. Those of live processes belong to another run.
    for path in set(Path("/dev/shm").glob("lmcache_*")) - shared_memory:
        maker = int(re.search(r"_(\d+)(_|$)", path.name)[1])
        assert maker != os.getpid() and psutil.pid_exists(maker), path
    assert ports
    for port in ports:
        with socket.create_server(("127.0.0.1", port)):  # which fails while anything listens
            pass


def test_a_server_that_cannot_start_is_a_rig_error(vllm_is_loaded, leaves_nothing, monkeypatch):
    monkeypatch.setattr(adapter("installed"), "server_options", lambda: ["--no-such-option"])
    log = r"(?s)exited with status 2.*unrecognized arguments: --no-such-option"
    with pytest.raises(RigError, match=log), vllm_is_loaded() as cluster:
        cluster.start()


def test_a_server_that_is_too_slow_is_a_rig_error(vllm_is_loaded, leaves_nothing, monkeypatch):
    monkeypatch.setattr(adapter("server"), "START_SECONDS", 0)
    with pytest.raises(RigError, match="did not start in 0 s"), vllm_is_loaded() as cluster:
        cluster.start()


@pytest.mark.parametrize("steps", [0, 2])
def test_a_server_that_dies_is_a_rig_error(vllm_is_loaded, leaves_nothing, steps):
    log = r"(?s)exited with status -9.*Uvicorn running"
    with pytest.raises(RigError, match=log), vllm_is_loaded() as cluster:
        cluster.start()
        cluster.warm_up("a")
        cluster.router.submit("a")
        for _ in range(steps):
            cluster.server.handle("QUERY_PREFETCH_STATUS", "a")
            cluster.engine.step()
        cluster.server.process.process.kill()
        cluster.settle()
    assert not cluster.journal.violations


def test_a_server_keeps_to_loopback(vllm_is_loaded, leaves_nothing):
    with vllm_is_loaded() as cluster:
        cluster.start()
        cluster.warm_up("a")
        server = psutil.Process(cluster.server.process.process.pid)
        ends = [end for each in server.net_connections() for end in (each.laddr, each.raddr) if end]
        assert {end.ip for end in ends} == {"127.0.0.1"}
        assert server.environ()["LMCACHE_TRACK_USAGE"] == "false"


def test_a_server_ends_when_its_parent_does(vllm_is_loaded, leaves_nothing):
    with adapter("server").Server(32, 300, adapter("installed").server_options()) as server:
        server.process.connection.shutdown(socket.SHUT_WR)  # as for a parent that is killed
        assert server.process.wait(30) == -9
