"""Takes an ordering's steps under a deployment, where a request needs more turns to get as far."""

from collections.abc import Callable, Mapping
from typing import Any

from gen.run.deployments.orderings import Ordering
from gen.run.expectations import ExpectedStep
from gen.run.neighbours import schedules
from gen.run.neighbours.schedules import parse

_PHASES = ("waiting", "loading", "running", "finished", None)  # as a view has them
_MOST_TURNS = 200
_LAG = 2  # With async scheduling a worker hears of a step, and is heard, one turn later.


def take(ordering: Ordering, cluster: Any) -> None:
    """Each added turn is a step of its own, so the journal's steps repeat the run by themselves."""
    __tracebackhide__ = True
    cluster.skips_follow_ups = ordering.skips_follow_ups
    if not ordering.is_paced:
        schedules.take(ordering.steps, cluster)
        return
    before: Mapping[str, object] = {}
    for number, text in enumerate(ordering.steps):
        step = parse(text)
        if step.method == "hand_off" and not ordering.expected.steps:
            _wait_for_answer(cluster, step.arguments[0])
        schedules.take([text], cluster)
        expected = next(iter(ordering.expected.steps[number:]), None)
        if expected and expected.view is not None:
            for engine in cluster.engines:
                if step.method == "wait" or (step.is_turn and engine.name == step.actor):
                    _catch_up(cluster, engine, before, expected)
            before = expected.view
        is_turn = step.method == "step" and not ordering.expected.steps
        if is_turn and getattr(cluster, step.actor).batch:  # A trace has no views to wait for.
            schedules.take([text], cluster)


def _wait_for_answer(cluster: Any, name: str) -> None:
    prefill = cluster.prefill
    if not (prefill.is_in_step or cluster.setup.routing.prefill_address):
        _turn_while(prefill, False, lambda: prefill.request_id(name) in prefill.live)


def _catch_up(cluster: Any, engine: Any, before: Mapping[str, object], now: ExpectedStep) -> None:
    """Turn the engine until it has done what the step did in the model, or can do no more."""
    view, prefix = now.view or {}, f"{engine.name}."
    stays_in_step = bool(view.get(f"{prefix}in_step"))
    phases = {
        key.removeprefix(prefix): _PHASES.index(view.get(key))
        for key, value in {**before, **view}.items()
        if key.startswith(prefix) and value in _PHASES
    }
    changed = [name for name in phases if before.get(prefix + name) != view.get(prefix + name)]

    def lead(name: str) -> int:
        return _phase(engine, name) - phases[name]

    def is_behind() -> bool:
        return any(lead(name) < 0 for name in changed)

    def lacks_an_effect() -> bool:
        """One that this deployment never has must not drive a request past its phase."""
        is_heard = {*(now.signals or ())} <= cluster.journal.heard
        seen = cluster.transport.view()
        has_begun = all(
            len(_entries(seen.get(key))) >= len(_entries(value))
            for key, value in view.items()
            if key in seen and len(_entries(value)) > len(_entries(before.get(key)))
        )
        return not (is_heard and has_begun) and all(lead(name) <= 0 for name in phases)

    if not stays_in_step:
        _end_step(engine)
    _turn_while(engine, stays_in_step, is_behind)
    for _ in range(_LAG):
        if engine.is_busy and not stays_in_step and lacks_an_effect():
            engine.step()


def _turn_while(engine: Any, stays_in_step: bool, is_behind: Callable[[], bool]) -> None:
    """It gives up on an engine that computes nothing: the ordering is holding something back."""
    idle_turns = 0
    for _ in range(_MOST_TURNS):
        if idle_turns > _LAG or not (is_behind() and engine.is_busy):
            return
        before = _progress(engine)
        if stays_in_step:
            _end_step(engine)
            engine.begin_step()
        else:
            engine.step()
        idle_turns = idle_turns + 1 if _progress(engine) == before else 0


def _end_step(engine: Any) -> None:
    if engine.is_in_step:
        engine.end_step()


def _progress(engine: Any) -> object:
    requests = engine.core.scheduler.requests
    return [(key, each.status, each.num_computed_tokens) for key, each in requests.items()]


def _phase(engine: Any, name: str) -> int:
    """A request that is live and has no status is still in the input queue."""
    status = engine.view().get(f"{engine.name}.{name}")
    return 0 if not status and engine.request_id(name) in engine.live else _PHASES.index(status)


def _entries(value: object) -> set[str]:
    """Of one of the transport's lists, without their ranks. Any other value counts as one."""
    if isinstance(value, list):
        return {each.partition("/")[0] for each in value}
    return {""} if value else set()
