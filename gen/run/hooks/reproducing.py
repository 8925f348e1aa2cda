"""Runs the test of each finding that only a deployment shows, and expects that finding."""

from collections.abc import Generator
from typing import Any

import pytest

from gen.rig.errors import RigError
from gen.run import findings
from gen.run.deployments import orderings, reproductions, subjects
from gen.run.deployments.saved import Reproduction
from gen.run.deployments.subjects import Subject
from gen.run.expectations import StaleTests
from gen.run.hooks.running import CASE, NOTE, VERDICT
from gen.run.hooks.selection import Selection, connector_of
from gen.run.verdicts import KnownFinding, Outcome

MARKER = "deployment_finding"


class Reproducing:
    """A pytest plugin. With `is_users` the command line names the one connector to test."""

    def __init__(self, selection: Selection, is_users: bool) -> None:
        self._selection, self._is_users = selection, is_users

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, Any, Any]:
        items = yield
        if not (items and isinstance(items, list) and items[0].get_closest_marker(MARKER)):
            return items
        (written,), name = items, items[0].get_closest_marker(MARKER).args[0]
        if self._is_users or not (subject := self._subject(connector_of(written))):
            return []
        deployment, steps = orderings.listed(written.function)
        if not (deployment and any(each.name == name for each in findings.catalogue())):
            raise StaleTests(written.path, f"no finding is named {name}")
        case = reproductions.as_case(Reproduction(subject.name, deployment, steps), subject, name)

        def test(vllm_is_loaded: Any) -> None:
            __tracebackhide__ = True
            record, verdict = reproductions.run(name, case, vllm_is_loaded)
            item.stash[VERDICT] = verdict
            if verdict.outcome is Outcome.REPRODUCED:
                reason = f"{name} shows on {subject.release}"
                item.add_marker(pytest.mark.xfail(reason=reason, raises=KnownFinding))
                raise KnownFinding(record.violations, record.steps)
            if verdict.outcome is Outcome.ERROR:
                raise RigError(verdict.detail)
            if verdict.looks_fixed:
                item.user_properties.append((NOTE, verdict.detail))
                if item.config.getoption("--runxfail"):
                    return
            if verdict.outcome is Outcome.DISAGREES:
                pytest.fail(f"{verdict.detail}\nunder {case.deployment!r}", pytrace=False)

        # The same steps, taken as the sample takes its own: a start that raises is a crash.
        item = pytest.Function.from_parent(written.parent, name=written.name, callobj=test)
        item.own_markers += written.own_markers
        item.stash[CASE] = case
        return [item]

    def _subject(self, name: str) -> Subject | None:
        if release := self._selection.release_for_deployments(name):
            return subjects.of_spec(name, release)
        return self._selection.configs.get(name)
