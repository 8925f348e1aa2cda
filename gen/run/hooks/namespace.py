"""Moves pytest into a network namespace with only loopback, for a connector that needs one."""

import re
import sys

import pytest

from gen.rig import contract, factory
from gen.rig.contract.target import Target
from gen.run import loopback, releases, requirements
from gen.run.deployments.subjects import Subject
from gen.run.hooks import workers
from gen.run.hooks.running import CASE
from gen.run.hooks.selection import Selection, connector_of
from gen.run.releases import table

_MARK = re.compile(r"""mark\.connector\(\s*["']([^"']+)""")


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
        subject_of = self._selection.subject_of
        if is_ours and any(self._needs_one(subject_of(e), connector_of(e)) for e in items):
            self._enter()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """A worker of pytest-xdist has threads, with which only root can enter.

        So the controller enters before it starts them. It collects nothing, and goes by the files.
        """
        config = self._config
        if not workers.is_controller(config):
            return
        paths = [config.invocation_params.dir / each.partition("::")[0] for each in config.args]
        files = [path for path in paths if path.is_file()]
        files += [file for path in paths for file in path.rglob("test_*.py")]
        marked = [_MARK.findall(file.read_text("utf-8", "replace")) for file in files]
        names, configs = {name for each in marked for name in each}, self._selection.configs
        if contract.NAME in names and config.getoption("--kv-sample"):
            names.update(configs)
        is_ours = all(marked) or config.getoption("markexpr") == "connector"
        if is_ours and any(self._needs_one(configs.get(name), name) for name in names):
            self._enter()

    def _needs_one(self, subject: Subject | None, connector: str) -> bool:
        if subject and subject.target:
            entries = factory.entries_of(subject.target.config)
            needed = [each.packages for each in entries if each.loopback_only]
            is_wanted = self._selection.wants(subject)
        else:
            name = subject.connector if subject else connector
            spec = table().connectors.get(name)
            needed = [tuple(spec.packages)] if spec and spec.loopback_only else []
            is_wanted = self._config.getoption("--kv-connector") in (None, name)
        return is_wanted and any(all(map(requirements.has_package, each)) for each in needed)

    def _enter(self) -> None:
        """A program that calls `pytest.main` goes on afterwards, and keeps its network."""
        is_the_program = list(self._config.invocation_params.args) == sys.argv[1:]
        stays = workers.is_worker(self._config) or workers.are_elsewhere(self._config)
        if is_the_program and not stays and releases.installed("vllm"):
            from gen.rig import isolation  # Its psutil comes with vLLM.

            if isolation.other_interfaces():
                loopback.enter()
