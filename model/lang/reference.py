"""The meaning of a spec: its own functions, run by CPython."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from model.lang.declarations import Instance, Spec, View
from model.lang.errors import SpecError
from model.lang.language import Choices, Disabled
from model.lang.loader import located
from model.lang.narration import Narration, narrating
from model.lang.records import Codes, clone, decode, encode


@dataclass(frozen=True)
class Move:
    """One action taken, and the state after it. An initial state may have no action."""

    action: Instance | None
    state: Codes
    narration: Narration


# A replay tries many actions and predicates in each state, and cloning is quicker than decoding.
_decoded = functools.lru_cache(maxsize=64)(decode)


def initial_moves(spec: Spec, before_each_try: Callable[[], object] = object) -> Iterator[Move]:
    blank = encode(spec.state, spec.state.kind())

    def fresh() -> Any:
        before_each_try()
        return clone(_decoded(spec.state, blank))

    if not spec.initials:
        yield Move(None, blank, Narration())
        return
    s = None
    for start in spec.initials:
        for s, narration in _attempts(start, fresh):
            yield Move(start, encode(spec.state, s), narration)
    if s is None:
        raise SpecError(f"{spec.name} has no initial state: every `require` in @initial fails")


def initial_states(spec: Spec) -> list[Codes]:
    return list(dict.fromkeys(move.state for move in initial_moves(spec)))


def outcomes(spec: Spec, action: Instance, state: Codes) -> Iterator[Move]:
    for after, narration in _attempts(action, lambda: clone(_decoded(spec.state, state))):
        yield Move(action, encode(spec.state, after), narration)


def successors(action: Instance, s: Any) -> Iterator[tuple[Any, Narration]]:
    """The same as `outcomes`, from a State to States."""
    return _attempts(action, lambda: clone(s))


def _attempts(action: Instance, fresh: Callable[[], Any]) -> Iterator[tuple[Any, Narration]]:
    def attempt() -> tuple[Any, Narration] | None:
        s, narration = fresh(), Narration()
        token = narrating.set(narration)
        try:
            with located(action.place):
                if action.function(s, **action.arguments) is not None:
                    raise SpecError(f"{action.name} must change `s` and return nothing")
        except Disabled:
            return None
        finally:
            narrating.reset(token)
        return s, narration

    return (each for each in Choices(attempt) if each)


def moves(spec: Spec, state: Codes) -> Iterator[Move]:
    return (move for action in spec.actions for move in outcomes(spec, action, state))


def evaluate(spec: Spec, predicate: Instance, state: Codes) -> Any:
    return value_of(predicate, clone(_decoded(spec.state, state)))


def value_of(predicate: Instance, s: Any) -> Any:
    with located(predicate.place):
        return predicate.function(s, **predicate.arguments)


def evaluate_all(spec: Spec, predicates: list[Instance], state: Codes) -> dict[Instance, Any]:
    """Evaluate predicates on one copy of the state, which the compiler lets none change."""
    s = clone(_decoded(spec.state, state))
    return {predicate: value_of(predicate, s) for predicate in predicates}


def broken_invariant(spec: Spec, s: Any) -> str | None:
    with located(spec.name):
        return next((p.name for p in spec.invariants if not p.function(s, **p.arguments)), None)


def view_of(spec: Spec, s: Any) -> View:
    """What the spec's views show of a State. A false entry counts as absent."""
    seen: dict[str, Any] = {}
    for view in spec.views:
        with located(Instance(view).place):
            for key, value in view(s).items():
                if seen.setdefault(key, value) != value:
                    raise SpecError(f"two views have {key!r}")
                is_names = isinstance(value, list) and all(type(each) is str for each in value)
                is_held = type(key) is str and (is_names or type(value) in (bool, int, str))
                if value and not is_held:
                    raise SpecError(f"a view cannot hold {key!r}: {value!r}")
    return {key: value for key, value in seen.items() if value}
