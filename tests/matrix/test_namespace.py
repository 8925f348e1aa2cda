"""When a release's tests need a network namespace, and what a user who can make none is told."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gen.matrix.real_code import run_tests
from gen.run.errors import RunError
from gen.run.releases import Connector, Release

RELEASE = Release("r", [Connector("plain", "a"), Connector("open", "b", loopback_only=True)], {})


@pytest.fixture
def commands(tmp_path):
    def started(*arguments, unshare_status=0):
        seen = []

        def run(title, command, log, **_):
            seen.append((title, command[0]))
            return unshare_status if title == "unshare" else 0

        processes = SimpleNamespace(run=run)
        run_tests(processes, RELEASE, Path(sys.executable), list(arguments), tmp_path / "log")
        return dict(seen)

    return started


@pytest.mark.parametrize("arguments", [[], ["-k", "plain"], ["--kv-connector", "open"]])
def test_one_such_connector_puts_the_whole_run_in_it(commands, arguments):
    assert commands(*arguments)["pytest"] == "unshare"


@pytest.mark.parametrize("arguments", [["--kv-connector=plain"], ["-x", "--kv-connector", "plain"]])
def test_another_connector_alone_needs_none(commands, arguments):
    assert commands(*arguments, unshare_status=1) == {"pytest": Path(sys.executable)}


def test_without_namespaces_the_error_names_what_can_still_run(commands):
    with pytest.raises(RunError, match=r"--kv-connector NAME` needs none for: plain$"):
        commands(unshare_status=1)
