"""Turns what a test saw into verdicts on rules. Needs no vLLM."""

import enum
import inspect
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from gen.rig import causes, factory
from gen.rig.contract import NAME, rules
from gen.rig.contract.watchdog import Hang
from gen.rig.deployment import Deployment
from gen.rig.errors import NotExercised, RigError
from gen.rig.journal import PropertyViolation
from gen.run import findings, verdicts
from gen.run.hooks.running import EXPECTED, VERDICT
from gen.run.record import Record
from gen.run.verdicts import KnownFinding, Outcome

NOTE = "kvspec_contract"  # The key of a user property, whose value is a kind and its details.


class Verdict(enum.StrEnum):
    """Of a rule's tests, the one that comes first here speaks for the rule."""

    FAILED = "failed"
    NOT_JUDGED = "not judged"  # It is shown as not exercised.
    PASSED = "passed"
    NOT_EXERCISED = "not exercised"


class RuleBroken(AssertionError):
    pass


def is_ours(item: pytest.Item) -> bool:
    mark = item.get_closest_marker("connector")
    return bool(mark and mark.args[0] == NAME)


class Verdicts:
    """A pytest plugin. What it notes travels in the reports, so it works across processes."""

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        __tracebackhide__ = True
        cluster: Any = pyfuncitem.funcargs.get("cluster")
        if not (cluster and is_ours(pyfuncitem)):
            return (yield)
        mark = pyfuncitem.get_closest_marker("rule")
        own: str | None = mark.args[0] if mark else None
        cluster.transfers.must_hold = rules.RULES[own].must_hold if own else None
        cluster.transfers.begin_saves_early = own == "save-follows-layer"

        def note(*details: object) -> None:
            pyfuncitem.user_properties.append((NOTE, list(details)))

        def judge(rule: str | None, verdict: Verdict, why: str = "") -> None:
            if rule:
                note("rule", rule, verdict.value, why)

        try:
            yield
            _check_exercised(cluster, own)
        except NotExercised as reason:
            judge(own, Verdict.NOT_JUDGED if cluster.doubts else Verdict.NOT_EXERCISED, str(reason))
            pytest.skip(f"not exercised: {reason}")
        except KnownFinding:  # of the user's own spec
            raise
        except PropertyViolation as error:
            if why := expect_known_findings(pyfuncitem, cluster, error):
                judge(own, Verdict.NOT_JUDGED, why)
                raise KnownFinding(error.violations, error.steps) from None
            broken = [each.property for each in error.violations]
            suspects = rules.suspects(cluster.requests, broken)
            blamed = own if own in suspects else suspects[0] if len(suspects) == 1 else None
            see = _see(cluster, [blamed] if blamed else suspects)
            judge(blamed, Verdict.FAILED, f"{', '.join(broken)}, in {pyfuncitem.name}{see}")
            if blamed != own:
                judge(own, Verdict.NOT_JUDGED, "its test failed for another reason")
            for each in error.violations:
                note("cause", f"{each.property}: {each.detail}{'' if blamed else see}")
            note("count", "crashes", int("NoCrash" in broken))
            for line in causes.where_threads_are() if cluster.target.patience.has_run_out else ():
                note("complaint", line, line)
            if not suspects:
                raise
            head = f"rule {blamed}" if blamed else f"one of the rules {', '.join(suspects)}"
            raise RuleBroken(f"{head} is broken\n{error}\n{see.lstrip('; ')}".strip()) from None
        except BaseException as error:
            cluster.journal.violations.clear()  # Else the teardown would fail as well.
            judge(own, Verdict.NOT_JUDGED, "its test failed for another reason")
            if isinstance(error, Hang) and not error.is_the_adapters:
                if VERDICT in pyfuncitem.stash:  # It takes the hang for a failure of the rig.
                    del pyfuncitem.stash[VERDICT]
                raise AssertionError(str(error)) from None
            raise
        finally:
            for details in _observations(cluster):
                note(*details)
        judge(own, Verdict.PASSED)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not is_ours(item):
            return report
        if call.when != "call":  # The item's notes are in the report of its call.
            report.user_properties = [each for each in report.user_properties if each[0] != NOTE]
        error = call.excinfo.value if call.excinfo else None
        noted: list[Any] = [value for key, value in report.user_properties if key == NOTE]
        if error and report.failed and not any(each[0] == "cause" for each in noted):
            is_plain = isinstance(error, AssertionError | RigError | Hang) and not causes.own_line(
                error
            )
            lines = str(error).partition("\nSteps so far")[0].splitlines()[:2]
            cause = (
                " ".join(lines) if is_plain or isinstance(error, Hang) else causes.describe(error)
            )
            report.user_properties.append((NOTE, ["cause", cause]))
        return report


def expect_known_findings(item: pytest.Item, cluster: Any, error: PropertyViolation) -> str | None:
    """If they explain the error, the test is to raise KnownFinding. Returns the xfail's reason."""
    if not (known := _known_findings(item, cluster, error)):
        return None
    why = f"it meets {', '.join(known)}"
    item.stash[VERDICT] = verdicts.Verdict(Outcome.REPRODUCED, None, known)
    item.add_marker(pytest.mark.xfail(reason=why, raises=KnownFinding))
    return why


def _known_findings(item: pytest.Item, cluster: Any, error: PropertyViolation) -> list[str]:
    """Those of vLLM's own connectors that need no deployment, if they explain every violation."""
    if not (expected := item.stash.get(EXPECTED, None)):
        return []
    listed = findings.found(cluster.target.name, expected.release, cluster.target.config)
    known = [each for each in listed if not each.needs and factory.entry_of(cluster.target.config)]
    windows = [name for name, is_reached in cluster.windows.items() if is_reached(cluster)]
    record = Record(steps=error.steps, violations=error.violations, windows=windows)
    names = [
        next((each.name for each in known if each.explains(Deployment(), record, violation)), "")
        for violation in error.violations
    ]
    return sorted({*names}) if all(names) else []


def _check_exercised(cluster: Any, own: str | None) -> None:
    if cluster.doubts:
        raise NotExercised(cluster.doubts[0])
    if not own:
        if cluster.missed:
            raise NotExercised(cluster.missed[0])
    elif not rules.is_exercised(own, cluster.requests, cluster.transfers.are_held):
        raise NotExercised(f"it needs {rules.RULES[own].needs}")
    elif not cluster.is_judged:
        raise NotExercised(cluster.missed[-1])
    elif rules.RULES[own].is_about_locks and cluster.locks.never_rose:
        raise NotExercised("the adapter's count_locks never showed a lock")


def _observations(cluster: Any) -> Iterator[tuple[object, ...]]:
    requests = cluster.requests if "router" in vars(cluster) else []
    sources = {id(each.source) for each in requests if each.source and each.answers}
    yield "count", "hits", sum(each.loads for each in requests)
    yield "count", "loads", sum(each.landed for each in requests)
    yield "count", "asked for", len(sources)
    yield "count", "stores", len({id(each.source) for each in requests if each.landed} & sources)
    if not any(each.has_failed_load for each in requests):  # Else they are the adapter's doing.
        yield from (("complaint", *each) for each in list(cluster.complaints.items()))
    yield from (("doubt", each) for each in cluster.doubts)


def _see(cluster: Any, names: list[str]) -> str:
    """Where the connector defines the hooks of these rules."""
    kind, places = type(cluster.engines[0].worker.connector), []
    for hook in dict.fromkeys(rules.RULES[name].hook for name in names):
        older = ["get_finished"] * (hook == "get_transfer_results")  # The base class calls that.
        for method in (inspect.unwrap(getattr(kind, each)) for each in (hook, *older)):
            if method.__module__ != causes.BASE_MODULE and (
                code := getattr(method, "__code__", None)
            ):
                places.append(
                    f"{method.__qualname__} ({Path(code.co_filename).name}:{code.co_firstlineno})"
                )
                break
    return f"; see {', '.join(places)}" if places else ""
