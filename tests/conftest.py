import sys

import pytest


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
    return pytester
