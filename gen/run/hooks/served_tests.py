"""Chooses the tests of --kv-stack serve, and the layouts of the contract's."""

import inspect
from collections import Counter
from collections.abc import Generator, Mapping
from typing import Any

import pytest

from gen.rig import environment
from gen.rig.contract import verdicts
from gen.run import served
from gen.run.hooks.running import EXPECTED
from gen.run.hooks.selection import connector_of
from gen.run.served import ServerLayout

# The contract's tests in which a load lands and is used, for a pair and for one engine.
_PLAIN_LOADS = ("test_hand_off_keeps_blocks", "test_report_follows_io")
# Each test of these starts a new P and D, so a tour of every scenario would take two minutes.
_ONE_TOUR = ("mooncake", "multi", "nixl-push")
_NO_LAYOUT = "it needs a --kv-transfer-config whose kv_role suits it"


class ServedTests:
    """A pytest plugin. `users` is the config of --kv-transfer-config."""

    def __init__(self, users: Mapping[str, Any] | None) -> None:
        self._users = users

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if verdicts.is_ours(metafunc.definition) and "cluster" in metafunc.fixturenames:
            is_pair = "pair=True" in inspect.getsource(metafunc.function)
            name, layouts = metafunc.definition.name, served.layouts(self._users)
            chosen = [each for each in layouts if self._suits(each, name, is_pair)]
            metafunc.parametrize("cluster", chosen or [None], indirect=True, ids=str)

    @pytest.hookimpl(wrapper=True)  # After every other choice.
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[Any]
    ) -> Generator[None, None, None]:
        yield
        width, seen, kept = config.getoption("--kv-sample"), Counter[object](), []
        is_default = width == 1 and not config.option.keyword
        named = {each.partition("::")[2] for each in config.args}
        for item in (each for each in items if "cluster" in each.fixturenames):
            has_layout = bool(layout_of(item)) or not verdicts.is_ours(item)
            why = why_not_here(connector_of(item), source_of(item)) if has_layout else _NO_LAYOUT
            if why:
                item.add_marker(pytest.mark.skip(f"servers cannot force it: {why}"))
            if named & {item.name, item.originalname}:
                is_kept = True
            elif item.get_closest_marker("skip"):
                is_kept = bool(width) and has_layout
            elif is_default and _is_fixed(item):
                is_kept = False  # The rig runs these, and here they would take two minutes.
            elif group := _group(item, is_default) if width else _one_load(item):
                seen[group] += 1
                is_kept = seen[group] <= (width or 1)
            else:
                is_kept = False
            if is_kept:
                kept.append(item)
        config.hook.pytest_deselected(items=[*{*items} - {*kept}])
        items[:] = sorted(kept, key=lambda e: (connector_of(e), served.beginning(source_of(e))))

    def _suits(self, layout: ServerLayout, test: str, is_pair: bool) -> bool:
        is_both = layout.config.get("kv_role") == "kv_both"
        has_role = is_pair != is_both or (is_pair and bool(self._users) and not layout.is_parallel)
        return has_role and (test in _PLAIN_LOADS or not layout.is_parallel)


def why_not_here(connector: str, source: str) -> str | None:
    lack = environment.lack_of_gpus(2) if "ranks=2" in source else None
    return lack or served.why_not(connector, source)


def layout_of(item: pytest.Item) -> ServerLayout | None:
    callspec = getattr(item, "callspec", None)
    return callspec.params.get("cluster") if callspec else None


def source_of(item: pytest.Function) -> str:
    return inspect.getsource(item.function)


def _is_fixed(item: pytest.Function) -> bool:
    """Whether it is the test of a finding that this release should not show."""
    expected = item.stash.get(EXPECTED, None)
    return bool(item.get_closest_marker("finding") and expected and not expected.finding)


def _group(item: pytest.Function, is_default: bool) -> object:
    """In one file a finding's tests are one group, as are a rule's and a scenario's tours."""
    if is_default and item.get_closest_marker("tour") and connector_of(item) in _ONE_TOUR:
        return connector_of(item)
    mark = item.get_closest_marker("finding") or item.get_closest_marker("rule")
    name = None if item.get_closest_marker("tour") else mark.args[0] if mark else item.nodeid
    return item.path, name, layout_of(item)


def _one_load(item: pytest.Function) -> object:
    """Its group with --kv-sample 0, which has a test for each connector and layout."""
    is_plain = item.originalname in _PLAIN_LOADS or item.get_closest_marker("tour")
    return (layout_of(item) or connector_of(item)) if is_plain else None
