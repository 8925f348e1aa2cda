"""Tries routes on older releases' models, one at a time in CPython, so that none is explored."""

from collections.abc import Sequence

from model.lang import reference
from model.lang.declarations import Spec
from model.tours.atlas import Atlas, Route
from model.tours.following import StepResult, take


class Older:
    def __init__(self, atlas: Atlas, home: Spec, models: Sequence[Spec]) -> None:
        self._atlas, self._home, self._models = atlas, home, models
        # Routes share their beginnings. None is where that model has been left behind.
        self._stops: dict[tuple[Spec, tuple[str, ...]], StepResult | None] = {}

    def follows(self, route: Route, count: int) -> bool:
        """Whether the first `count` models all take the route, and keep their invariants."""
        steps = tuple(self._atlas.spell(route))
        return all(self._stop(model, steps) for model in self._models[:count])

    def _stop(self, model: Spec, steps: tuple[str, ...]) -> StepResult | None:
        stop = None
        for length in range(1, len(steps) + 1):
            if (key := (model, steps[:length])) not in self._stops:
                self._stops[key] = self._after(model, stop, steps[:length])
            if not (stop := self._stops[key]):
                break
        return stop

    def _after(
        self, model: Spec, before: StepResult | None, steps: tuple[str, ...]
    ) -> StepResult | None:
        if model is self._home:
            return take(model, before, steps[-1])
        at_home = self._stop(self._home, steps)
        stop = at_home and take(model, before, steps[-1], at_home.narration.calls)
        return None if not stop or reference.breaks_an_invariant(model, stop.state) else stop
