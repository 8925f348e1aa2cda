"""Hypothesis strategies for deployments, for random runs. The fixed sample does not use them."""

from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from gen.rig.deployment import Deployment
from gen.run.deployments.space import Space

_LATEST_CALL = 6  # A test seldom makes more calls of one function.
# How many choices are left open. With all of them, one or another keeps most runs from a hit.
_ONE_IN = (4, 3, 2, 1)


def deployments(space: Space) -> st.SearchStrategy[Deployment]:
    """Those that the connector supports. They shrink towards vLLM's defaults, with no fault."""

    @st.composite
    def drawn(draw: st.DrawFn) -> Deployment:
        one_in = draw(st.sampled_from(_ONE_IN))
        wanted = {
            name: draw(st.sampled_from(each[:1] * (one_in - 1) * len(each) + each), label=name)
            for name, each in space.choices.items()
        }
        deployment = _supported_part(space, wanted)
        faulty = replace(deployment, fault=draw(st.none() | faults(space), label="fault"))
        return deployment if space.unsupported(faulty) else faulty

    return drawn().filter(lambda each: not space.unsupported(each))


def faults(space: Space) -> st.SearchStrategy[tuple[str, int, str]]:
    return st.one_of(
        [
            st.tuples(st.just(call), st.integers(1, _LATEST_CALL), st.sampled_from(ways))
            for call, ways in space.faults.items()
        ]
    )


def _supported_part(space: Space, wanted: dict[str, Any]) -> Deployment:
    """Dropping a choice, and not the whole draw, keeps Hypothesis from rejecting most draws."""
    values = {name: choices[0] for name, choices in space.choices.items()}
    for name in [*wanted] * 2:  # A choice may need a later one.
        chosen = values | {name: wanted[name]}
        if space.unsupported(space.build(values)) or not space.unsupported(space.build(chosen)):
            values = chosen
    return space.build(values)
