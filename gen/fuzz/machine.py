"""The Hypothesis state machine, for any connector."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import hypothesis
from hypothesis import stateful
from hypothesis import strategies as st
from hypothesis.internal.conjecture.engine import ConjectureRunner
from hypothesis.internal.conjecture.providers import HypothesisProvider

from gen.fuzz.world import Odds, Settings, World

STEPS = 200
_DIE = 2**12
_STRIDE = 2531  # Hypothesis pads its first runs with zeros, which must not repeat one step.


@dataclass
class Campaign:
    """What to run, and what has been run."""

    world: type[World]
    new_cluster: Callable[[], Any]
    without: frozenset[str] = frozenset()
    examples: int = 0
    steps: int = 0
    seen: Counter[str] = field(default_factory=Counter)  # in how many examples
    last: World | None = None

    def run(self, seed: int, examples: int) -> None:
        """Raises the first failure, and leaves its run in `last`."""
        settings = hypothesis.settings(
            hypothesis.settings.get_profile("default"),  # Not the one that it picks in CI.
            max_examples=examples,
            stateful_step_count=STEPS,
            phases=[hypothesis.Phase.generate],  # shrink.py needs far fewer clusters.
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
            database=None,
            deadline=None,
        )
        machine = hypothesis.seed(seed)(_machine(self))
        with (
            # It takes some numbers from whatever source is loaded, so a seed would not fix a run.
            mock.patch.object(HypothesisProvider, "_maybe_draw_constant", lambda *_, **__: None),
            # Most runs would be near copies of the one before, and each costs a cluster.
            mock.patch.object(ConjectureRunner, "generate_mutations_from"),
        ):
            stateful.run_state_machine_as_test(machine, settings=settings)


def _swarm(odds: Odds) -> st.SearchStrategy[int]:
    """Each run has weights of its own: a step that is rare in it holds a window open."""
    factors = (0, 0, 4, 8) if odds.is_optional or odds.is_fault else (4, 4, 8, 1)
    return st.sampled_from([odds.weight * factor for factor in factors])


def _machine(campaign: Campaign) -> type[stateful.RuleBasedStateMachine]:
    kind = campaign.world

    class Machine(stateful.RuleBasedStateMachine):
        world: World | None = None

        @stateful.initialize(
            settings=st.fixed_dictionaries(
                {k: st.sampled_from(v) for k, v in kind.choices.items()}
            ),
            weights=st.fixed_dictionaries({step: _swarm(odds) for step, odds in kind.odds.items()}),
            has_faults=st.booleans(),
        )
        def start(self, settings: Settings, weights: dict[str, int], has_faults: bool) -> None:
            self.weights = {
                s: w for s, w in weights.items() if has_faults or not kind.odds[s].is_fault
            }
            self.world = campaign.last = kind(campaign.new_cluster(), settings, campaign.without)
            self.world.start()

        # One rule, because Hypothesis cannot weigh rules, and most runs would go nowhere.
        @stateful.rule(step=st.integers(0, _DIE - 1), which=st.integers(0, _DIE - 1))
        def act(self, step: int, which: int) -> None:
            assert self.world is not None
            if self.world.is_broken:
                return
            options = defaultdict(list)
            for call in self.world.options():
                options[call.step].append(call)
            if lots := [name for name in options for _ in range(self.weights.get(name, 0))]:
                step = (step + _STRIDE * len(self.world.chosen)) % _DIE
                calls = options[lots[step * len(lots) // _DIE]]
                self.world.take(calls[which % len(calls)])

        def teardown(self) -> None:
            if world := self.world:
                campaign.examples += 1
                campaign.steps += len(world.calls)
                if not world.cluster.journal.has_fault:
                    world.seen.add("no fault, so that all nine properties are judged")
                campaign.seen.update(world.seen)
                with world.cluster:
                    world.cluster.settle()

    return Machine
