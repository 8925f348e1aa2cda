"""The pytest hooks that hold a finding's test to what the model predicts for its release."""

from collections.abc import Generator

import pytest

from gen.rig.journal import PropertyViolation

RELEASE = pytest.StashKey[str]()


class KnownFinding(PropertyViolation):
    """The code broke what the model said that it would, where and when it said."""


class Predictions:
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            return (yield)
        except PropertyViolation as error:
            if is_predicted(item, error):
                known = KnownFinding(error.violations, error.steps)
                raise known.with_traceback(error.__traceback__) from None
            raise


def expect(item: pytest.Item, release: str) -> None:
    item.stash[RELEASE] = release
    if not (finding := item.get_closest_marker("finding")):
        return
    if why := finding.kwargs.get("not_applicable", {}).get(release):
        item.add_marker(pytest.mark.skip(f"not applicable on {release}: {why}"))
    elif release in finding.kwargs["releases"]:
        broken = _predicted(finding, release) or finding.kwargs["releases"][release]
        reason = f"{finding.args[0]} breaks {', '.join(broken)} on {release}"
        item.add_marker(pytest.mark.xfail(reason=reason, strict=True, raises=KnownFinding))


def _predicted(finding: pytest.Mark, release: str) -> dict[str, tuple[str, int | None]]:
    allowed = finding.kwargs["releases"][release]
    return {prop: where for prop, where in finding.kwargs["breaks"].items() if prop in allowed}


def is_predicted(item: pytest.Item, error: PropertyViolation) -> bool:
    finding, release = item.get_closest_marker("finding"), item.stash.get(RELEASE, "")
    if not finding or release not in finding.kwargs["releases"]:
        return False
    predicted, allowed = _predicted(finding, release), finding.kwargs["releases"][release]
    broken = {each.property: (each.component, each.step) for each in error.violations}
    others = {prop: where[0] for prop, where in broken.items() if prop not in predicted}
    return (
        predicted.items() <= broken.items()
        and others.keys() <= set(allowed)
        and others.items() <= finding.kwargs.get("may_break", {}).items()
    )
