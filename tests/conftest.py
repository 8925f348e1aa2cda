import gc
import os
import sys
from pathlib import Path

import pytest

CACHE = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
# At Python's 700, collecting takes a fifth of the time of the tests that read traces or specs.
gc.set_threshold(20_000)


def pytest_collection_modifyitems(config, items):
    """A hand-written file's tests share fixtures and caches, so one worker runs them all."""
    if hasattr(config, "workerinput"):
        for item in items:
            if item.path.parent.name != "generated":
                item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))


@pytest.fixture
def as_on_a_terminal(monkeypatch):
    """Call it in the test, when pytest has its capture in place."""
    return lambda: monkeypatch.setattr(sys.stderr, "isatty", lambda: True)


@pytest.fixture
def pytester(pytester, monkeypatch):
    """After a run it unloads only the modules of its own folder.

    pytest's would unload all that the run imported, and torch and vLLM cannot be imported twice.
    """

    def unload(_):
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(pytester.path)):
                del sys.modules[name]

    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", unload)
    # Its HOME is empty, and vLLM and the checker each take seconds to fill their caches.
    monkeypatch.setenv("XDG_CACHE_HOME", CACHE)
    return pytester
