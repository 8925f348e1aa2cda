"""A stall gets the whole timeout once, a slow connector passes, and a hang says where it is."""

import importlib
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gen.rig.contract import patience
from tests.contract.conftest import ADAPTER, having, only, outside, unusual

TWO = only("async-needs-tokens", "save-follows-layer")


class Waiter:
    """Each round takes a hundredth of the timeout, on a clock of its own."""

    def __init__(self, monkeypatch):
        self.now, self.patience = 0, patience.Patience(timeout=100)
        monkeypatch.setattr(patience, "monotonic", lambda: self.now)
        monkeypatch.setattr(patience, "sleep", lambda _: None)

    def wait(self, kind, rounds=10**6, progress=tuple):
        began = self.now

        def act():
            self.now += 1

        def left():
            return {kind} if self.now - began < rounds else set()

        return self.patience.wait(act, left, progress), self.now - began


def test_a_kind_of_stall_gets_the_whole_timeout_once(monkeypatch):
    waiter = Waiter(monkeypatch)
    assert waiter.wait("held blocks") == (False, 101)
    assert waiter.wait("held blocks") == (False, 10)
    assert waiter.wait("a load", rounds=90) == (True, 90)
    assert waiter.wait("held blocks", rounds=90) == (True, 90)  # Waits are now known to be long.


def test_a_stall_is_not_cut_short_while_a_thread_does_something_new(monkeypatch):
    waiter = Waiter(monkeypatch)
    waiter.wait("a load")
    monkeypatch.setattr(patience, "_running", lambda: {Waiter.wait.__code__})
    assert waiter.wait("a load", rounds=90) == (True, 90)


def test_the_timeout_is_for_each_transfer_and_not_for_their_sum(monkeypatch):
    waiter = Waiter(monkeypatch)
    assert waiter.wait("a load", rounds=300, progress=lambda: waiter.now // 80) == (True, 300)


def test_a_slow_connector_passes(run, tmp_path):
    config = unusual("Slow", folder=str(tmp_path), seconds=0.2)
    result = run(config, *only("save-follows-layer"))
    assert (result.ret, having("passed", result)) == (0, {"save-follows-layer"})


@pytest.mark.parametrize(
    ("config", "adapter", "call", "status"),
    [
        (outside("Hangs"), ADAPTER, "Hangs.wait_for_save", 1),
        (outside("ShutdownHangs"), ADAPTER, "ShutdownHangs.shutdown", 1),
        (outside("Broken"), "--kv-adapter=tests.contract.unusual:HangsInRelease", "*.release", 3),
    ],
)
def test_a_hang_fails_each_test_with_its_line(run, config, adapter, call, status):
    result = run(config, adapter, "--kv-timeout=0.3", *TWO, hangs=True)
    assert result.ret == status
    message = f"in 2 tests: *timeout: {call} has not returned after 0.3 s in *.py:*.wait()*"
    result.stdout.fnmatch_lines([message])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_finalizer_that_hangs_is_part_of_the_verdict(run, request):
    # pytester keeps an instance, which this process would wait for as it ends.
    request.addfinalizer(
        importlib.import_module("tests.contract.broken").FinalizerHangs.may_end.set
    )
    result = run(outside("FinalizerHangs"), ADAPTER, "--kv-timeout=0.3", *TWO[1:], hangs=True)
    assert result.ret == 3
    result.stdout.fnmatch_lines(["not shown: timeout: *has not returned*in __del__ (broken.py:*"])


PROGRAM = """
import concurrent.futures, ctypes, threading
from gen.rig.contract import Adapter, stragglers, watchdog
watchdog.GRACE_SECONDS = stragglers._UNLOADING_SECONDS = 0.5

def hang(library):
    mutex, lock = ctypes.create_string_buffer(64), library(None).pthread_mutex_lock
    lock(mutex), lock(mutex)

class Stuck(Adapter):
    def close(self, library):
        hang(library)

class Context:
    def __del__(self, hang=hang, library=ctypes.PyDLL):
        hang(library)

"""
WATCHED = "with watchdog.Watchdog(0.2).watching(may_exit=True): "
AT_EXIT = "; stragglers.give_up_at_exit(0.2, 0)"
POOL = "concurrent.futures.ThreadPoolExecutor(thread_name_prefix='loader')"


@pytest.mark.parametrize(
    ("code", "where"),
    [
        (WATCHED + "Stuck().close(ctypes.CDLL)", "Stuck.close has not returned after 0.2 s"),
        (WATCHED + "Stuck().close(ctypes.PyDLL)", "in close"),  # This keeps the GIL.
        ("context = Context()" + AT_EXIT, "in __del__"),
        (POOL + ".submit(threading.Event().wait)" + AT_EXIT, "outlive shutdown(): loader"),
    ],
)
def test_what_cannot_be_interrupted_ends_the_process(code, where):
    ended = subprocess.run([sys.executable, "-c", PROGRAM + code], capture_output=True, timeout=30)
    assert ended.returncode == 1
    assert where in ended.stderr.decode()


def test_a_thread_that_ends_does_not_change_the_status():
    code = f"{PROGRAM}{POOL}.submit(print); stragglers.give_up_at_exit(60, 0)"
    assert subprocess.run([sys.executable, "-c", code], timeout=30).returncode == 0


def test_a_call_is_named_without_reading_the_locals_of_a_running_frame():
    from gen.rig.contract import Adapter, watchdog

    class Slow(Adapter):
        def close(self):
            pass

    own = {"f_code": Slow.close.__code__, "f_globals": globals(), "f_lineno": 1}
    call = watchdog._call(SimpleNamespace(f_back=None, **own))
    assert (call.name, call.is_the_adapters) == ("Slow.close", True)
