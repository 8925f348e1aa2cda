"""Hypothesis strategies for deployments, for random runs. The fixed sample does not use them."""

from dataclasses import replace

from hypothesis import strategies as st

from gen.rig.deployment import Deployment
from gen.run.deployments.space import Space

_LATEST_CALL = 6  # A test seldom makes more calls of one function.


def deployments(space: Space) -> st.SearchStrategy[Deployment]:
    """Those that the connector supports. They shrink towards vLLM's defaults, with no fault."""

    @st.composite
    def drawn(draw: st.DrawFn) -> Deployment:
        values = {name: choices[0] for name, choices in space.choices.items()}
        for name, choices in space.choices.items():
            chosen = values | {name: draw(st.sampled_from(choices), label=name)}
            # Dropping only this choice keeps Hypothesis from rejecting most of what it draws.
            if space.unsupported(space.build(values)) or not space.unsupported(space.build(chosen)):
                values = chosen
        deployment = space.build(values)
        faulty = replace(deployment, fault=draw(st.none() | faults(space), label="fault"))
        return deployment if space.unsupported(faulty) else faulty

    return drawn().filter(lambda each: not space.unsupported(each))


def faults(space: Space) -> st.SearchStrategy[tuple[str, int, str]]:
    return st.one_of(
        st.tuples(st.just(call), st.integers(1, _LATEST_CALL), st.sampled_from(ways))
        for call, ways in space.faults.items()
    )
