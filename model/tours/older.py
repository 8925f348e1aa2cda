"""Tries routes on older releases' models, one at a time in CPython, so that none is explored."""

from collections.abc import Sequence

from model.lang import reference
from model.lang.declarations import Spec
from model.tours.following import StepResult, take
from model.tours.graph import GoalGraph, Route


class OlderReleases:
    def __init__(self, graph: GoalGraph, spec: Spec, models: Sequence[Spec]) -> None:
        self._graph, self._spec, self._models = graph, spec, models
        # Routes share their beginnings. None is where that model has been left behind.
        self._results: dict[tuple[Spec, tuple[str, ...]], StepResult | None] = {}

    def follows(self, route: Route, count: int) -> bool:
        """Whether the first `count` models all take the route, and keep their invariants."""
        steps = tuple(self._graph.steps_of(route))
        return all(self._result(model, steps) for model in self._models[:count])

    def _result(self, model: Spec, steps: tuple[str, ...]) -> StepResult | None:
        result = None
        for length in range(1, len(steps) + 1):
            if (key := (model, steps[:length])) not in self._results:
                self._results[key] = self._after(model, result, steps[:length])
            if not (result := self._results[key]):
                break
        return result

    def _after(
        self, model: Spec, before: StepResult | None, steps: tuple[str, ...]
    ) -> StepResult | None:
        if model is self._spec:
            return take(model, before, steps[-1])
        wanted = self._result(self._spec, steps)
        result = wanted and take(model, before, steps[-1], wanted.narration.calls)
        return None if not result or reference.broken_invariant(model, result.state) else result
