"""The pytest hooks that run a tour in lockstep, as far as its release's model goes."""

import contextlib
from collections.abc import Generator
from typing import Any

import pytest

from gen.rig import lockstep
from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation
from gen.run.predictions import RELEASE, KnownFinding

ENDS_EARLY, IS_LEFT_OUT = pytest.StashKey[bool](), pytest.StashKey[bool]()
_ITINERARY = pytest.StashKey[lockstep.Itinerary]()


class Touring:
    def __init__(self, notes: set[str]) -> None:
        self._notes = notes

    def plan(self, tours: list[pytest.Item]) -> list[pytest.Item]:
        """Gives those that are not to run."""
        for item in tours:
            try:
                found = lockstep.itineraries(item.path, getattr(item, "originalname", item.name))
            except RigError as error:
                raise pytest.UsageError(str(error)) from None
            if itinerary := found.get(item.stash[RELEASE]):
                item.stash[_ITINERARY] = itinerary
                item.stash[ENDS_EARLY] = not itinerary.is_whole
            item.stash[IS_LEFT_OUT] = not itinerary
        for release in {item.stash[RELEASE] for item in tours}:
            plans = [t.stash.get(_ITINERARY, None) for t in tours if t.stash[RELEASE] == release]
            cut, out = sum(not each.is_whole for each in plans if each), plans.count(None)
            if cut or out:
                self._notes.add(
                    f"of {len(plans)} tours, {cut} end early and {out} are left out on {release}, "
                    "whose model cannot take all their steps"
                )
        return [item for item in tours if _ITINERARY not in item.stash]

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if not (itinerary := pyfuncitem.stash.get(_ITINERARY, None)):
            return (yield)
        running: Any = pyfuncitem.funcargs["cluster"]
        running.journal.after_step.append(companion := lockstep.Lockstep(running, itinerary))
        try:
            with contextlib.suppress(lockstep.EndOfTour):
                yield
            if not companion.is_done:
                raise RigError("the test has fewer steps than its tour: run `python -m gen`")
            if not itinerary.is_whole:
                pyfuncitem.user_properties.append(("ends_at_step", len(itinerary.steps)))
                running.settle()
        except PropertyViolation as error:
            if companion.is_done and (names := _unavoidable(pyfuncitem, error)):
                reason = f"it agrees with the model, and meets {', '.join(names)}"
                pyfuncitem.add_marker(pytest.mark.xfail(reason=reason, raises=KnownFinding))
                raise KnownFinding(error.violations, error.steps) from None
            raise
        return True


def _unavoidable(item: pytest.Item, error: PropertyViolation) -> list[str]:
    """The findings that explain all that a tour broke, of those that no assumption keeps away."""
    tour = item.get_closest_marker("tour")
    listed = tour.kwargs.get("unavoidable", {}).get(item.stash[RELEASE], []) if tour else []
    known = {(prop, component): name for name, prop, component in listed}
    broken = {(each.property, each.component) for each in error.violations}
    return sorted({known[each] for each in broken}) if broken <= known.keys() else []
