"""Moves pytest into a network namespace with only loopback, for a connector that needs one."""

import sys

import pytest

from gen.rig import environment, factory
from gen.rig.contract.target import Target
from gen.run import loopback, releases
from gen.run.hooks.running import CASE
from gen.run.hooks.selection import Selection, connector_of
from gen.run.releases import table


class Namespace:
    """A pytest plugin, to be registered before the selection, which sees what came of it."""

    def __init__(self, config: pytest.Config, selection: Selection, target: Target) -> None:
        self._config, self._selection = config, selection
        if any(each.loopback_only for each in factory.entries_of(target.config)):
            self._enter()

    @pytest.hookimpl(trylast=True)  # After -k.
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """A test that drives no connector may need the network, so it keeps the run outside."""
        is_ours = all(CASE in e.stash or e.get_closest_marker("connector") for e in items)
        # The build that comes with kvspec has no CUDA.
        if is_ours and environment.device() == "cpu" and any(map(self._needs_one, items)):
            self._enter()

    def _needs_one(self, item: pytest.Item) -> bool:
        subject = self._selection.subject_of(item)
        if subject and subject.target:
            entries = factory.entries_of(subject.target.config)
            needed = [each.packages for each in entries if each.loopback_only]
            is_wanted = self._selection.wants(subject)
        else:
            name = subject.connector if subject else connector_of(item)
            spec = table().connectors.get(name)
            needed = [tuple(spec.packages)] if spec and spec.loopback_only else []
            is_wanted = self._config.getoption("--kv-connector") in (None, name)
        return is_wanted and any(all(map(releases.installed, each)) for each in needed)

    def _enter(self) -> None:
        """A program that calls `pytest.main` goes on afterwards, and keeps its network."""
        if list(self._config.invocation_params.args) == sys.argv[1:] and releases.installed("vllm"):
            from gen.rig import isolation  # Its psutil comes with vLLM.

            if isolation.other_interfaces():
                loopback.enter()
