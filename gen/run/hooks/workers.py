"""Gives a run under pytest-xdist the verdict that it would have in one process.

What a test shows travels in its reports. This brings the controller all else that workers learn.
"""

from collections.abc import Sequence
from typing import Any

import pytest

_KEY = "kvspec"
_UNHEARD = (
    "kvspec gives no verdict, as pytest-xdist's controller has not loaded it:"
    " name the folder of the generated tests, or pass `-p gen.rig.plugin`"
)


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def is_controller(config: pytest.Config) -> bool:
    """It collects and runs nothing. This is known once the session starts."""
    return config.pluginmanager.has_plugin("dsession")


def are_elsewhere(config: pytest.Config) -> bool:
    """Whether the controller needs its network to reach some of them."""
    kinds = (each.partition("//")[0].partition("=")[0] for each in config.getoption("tx", []))
    return any(each.rpartition("*")[2] != "popen" for each in kinds)


class Workers:
    """A pytest plugin. Each of `lists` ends up in the controller's, without repeats.

    With `judges_exit` a worker that does not exit cleanly fails the run: see stragglers.py.
    """

    def __init__(self, lists: Sequence[list[str]], judges_exit: bool) -> None:
        self._lists, self._judges_exit = lists, judges_exit
        self._finished: list[Any] = []
        self._has_lost_one = False

    def not_shown(self) -> list[str]:
        return ["a worker of pytest-xdist died"] * self._has_lost_one

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_KEY] = True

    def pytest_collection_finish(self, session: Any) -> None:
        if is_worker(session.config) and _KEY not in session.config.workerinput:
            raise pytest.UsageError(_UNHEARD)  # That controller would take a status 3 for a pass.

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            self._has_lost_one = True
            return
        self._finished.append(node)
        for own, its in zip(self._lists, node.workeroutput.get(_KEY, ()), strict=False):
            own += [each for each in its if each not in own]

    @pytest.hookimpl(tryfirst=True)  # After the conclusion, and before the workers are ended.
    def pytest_sessionfinish(self, session: Any) -> None:
        if is_worker(session.config):
            session.config.workeroutput[_KEY] = [list(each) for each in self._lists]
            for each in self._lists:  # They are the controller's to judge now.
                each.clear()
        elif self._judges_exit and session.exitstatus in (0, 3) and _fails_to_exit(self._finished):
            session.exitstatus = 1


def _fails_to_exit(nodes: list[Any]) -> bool:
    """pytest-xdist would kill a worker that is slow to exit, and say nothing."""
    for node in nodes:
        node.channel.waitclose()
        node.gateway.exit()
    return any(node.gateway._io.wait() for node in nodes)
