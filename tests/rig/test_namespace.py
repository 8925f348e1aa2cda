"""pytest enters a network namespace only for tests that need one, and only if it may."""

import sys

import pytest

from gen.rig import isolation
from gen.run import loopback

MOONCAKE = "import pytest\n@pytest.mark.connector('mooncake')\ndef test_mooncake(): pass\n"
OTHER = "def test_other(): pass\n"


@pytest.fixture
def run(pytester, monkeypatch):
    """The interfaces are made up, and the tests start nothing."""
    interfaces = ["eth0"]
    monkeypatch.setattr(isolation, "other_interfaces", lambda: interfaces)
    pytester.makeconftest("from gen.rig.plugin import *")

    def outcomes(source, *arguments, enter=interfaces.clear, is_the_program=True):
        monkeypatch.setattr(loopback, "enter", enter)
        arguments = [str(pytester.makepyfile(source)), *arguments]
        monkeypatch.setattr(sys, "argv", ["pytest", *(arguments if is_the_program else ["-x"])])
        status = pytest.main(arguments)
        return status, interfaces

    return outcomes


def test_it_enters_for_mooncake(run):
    assert run(MOONCAKE) == (0, [])


def test_it_enters_if_the_other_tests_are_deselected(run):
    assert run(MOONCAKE + OTHER, "-m", "connector") == (0, [])


def test_a_test_of_no_connector_keeps_its_network(run, capsys):
    assert run(MOONCAKE + OTHER) == (0, ["eth0"])
    assert "mooncake needs a network namespace" in capsys.readouterr().out


def test_a_program_that_calls_pytest_keeps_its_network(run):
    assert run(MOONCAKE, is_the_program=False)[1] == ["eth0"]


def test_mooncake_is_not_shown_where_none_can_be_made(run):
    assert run(MOONCAKE, "--kv-connector=mooncake", enter=lambda: None) == (3, ["eth0"])
