"""Makes random runs on any connector, from Hypothesis's strategies."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import hypothesis
from hypothesis import strategies as st

from gen.fuzz.world import Odds, Settings, World

STEPS = 200
_BYTES = 2**13  # of randomness for each run, which uses about a tenth of them


@dataclass
class Campaign:
    """What to run, and counts of what has been run."""

    world: type[World]
    new_cluster: Callable[[], Any]
    without: frozenset[str] = frozenset()
    examples: int = 0
    steps: int = 0
    seen: Counter[str] = field(default_factory=Counter)  # in how many examples
    last: World | None = None

    def run(self, seed: int, examples: int) -> None:
        """Raises the first failure, and leaves its run in `last`."""
        choices, odds = self.world.choices, self.world.odds

        @hypothesis.settings(database=None, verbosity=hypothesis.Verbosity.quiet)
        @hypothesis.given(
            settings=st.fixed_dictionaries({k: st.sampled_from(v) for k, v in choices.items()}),
            weights=st.fixed_dictionaries({step: _weight(each) for step, each in odds.items()}),
            has_faults=st.booleans(),
            data=st.data(),
        )
        def example(
            settings: Settings, weights: dict[str, int], has_faults: bool, data: st.DataObject
        ) -> None:
            allowed = {s: w for s, w in weights.items() if has_faults or not odds[s].is_fault}
            self._run_one(settings, allowed, data)

        # Hypothesis's own search makes many near copies of each run, and each costs a cluster.
        run_on_bytes = example.hypothesis.fuzz_one_input  # type: ignore[attr-defined]
        source = random.Random(seed)
        for _ in range(examples):
            if run_on_bytes(source.randbytes(_BYTES)) is None:
                raise RuntimeError("Hypothesis abandoned a run, so nothing judged it")

    def _run_one(self, settings: Settings, weights: dict[str, int], data: st.DataObject) -> None:
        with self.new_cluster() as cluster:
            world = self.last = self.world(cluster, settings, self.without)
            world.start()
            for _ in range(STEPS):
                options = defaultdict(list)
                for call in world.options():
                    options[call.step].append(call)
                weighted = [step for step in options for _ in range(weights.get(step, 0))]
                if world.is_broken or not weighted:
                    break
                step = data.draw(st.sampled_from(weighted))
                world.take(data.draw(st.sampled_from(options[step])))
            self.examples += 1
            self.steps += len(world.calls)
            if not cluster.journal.has_fault:
                world.seen.add("no fault, so that all properties are judged")
            self.seen.update(world.seen)
            cluster.settle()


def _weight(odds: Odds) -> st.SearchStrategy[int]:
    """Swarm testing: each run has its own weights, and a step that is rare holds a window open."""
    factors = (0, 0, 4, 8) if odds.is_optional or odds.is_fault else (4, 4, 8, 1)
    return st.sampled_from([odds.weight * factor for factor in factors])
