"""CPython, the native code and z3 agree on random specs.

For a longer hunt: KVSPEC_RANDOM_SPECS=2000 pytest -s tests/model/test_random_specs.py
"""

import os
from collections import Counter
from random import Random

from model.engines.native.packing import Packing
from model.lang import loader
from model.lang.errors import SpecError
from tests.model.agreement import FAULT, Comparison, TooLarge
from tests.model.random_specs import random_spec

EXAMPLES = int(os.environ.get("KVSPEC_RANDOM_SPECS", "100"))


def compare(path, random):
    """Yields what kind of example this was."""
    spec = loader.load(loader.find(str(path)))
    try:
        comparison = Comparison(spec)
    except SpecError as error:
        yield f"refused: {error.problem}"
        return
    yield "compiles"
    slots = comparison.program.slots
    if Packing(slots).words > 1:
        yield "wide"
    # Unreachable states count too: induction starts from them, and they take more branches.
    states = [tuple(random.randint(0, slot.max_code) for slot in slots) for _ in range(30)]
    if FAULT in map(comparison.successors, states):
        yield "can fault"
    if FAULT not in map(comparison.successors, comparison.initial):
        yield "starts without a fault"
    try:
        distance = comparison.reachable()
    except TooLarge:
        distance = {}
    comparison.check_native_steps([*states, *distance])
    comparison.check_z3_steps(states[:6] + comparison.initial[:1])
    if distance:
        yield "explored"
        if len(distance) >= 4:
            yield "explored, with several states"
        for prop, verdict in comparison.check_explore(distance).items():
            yield f"{prop} {verdict}"
        for verdict in set(comparison.check_z3_verdicts(distance).values()):
            yield f"induction {verdict}"


def test_engines_agree_with_cpython(tmp_path):
    seen = Counter()
    for random in map(Random, range(EXAMPLES)):
        (path := tmp_path / "random_spec.py").write_text(random_spec(random))
        seen.update(compare(path, random))  # If it fails, the file has the spec.
    print(*(f"{count / EXAMPLES:5.0%} {kind}" for kind, count in sorted(seen.items())), sep="\n")
    assert seen["compiles"] >= 0.95 * EXAMPLES
    assert seen["starts without a fault"] >= 0.75 * EXAMPLES
    assert seen["explored, with several states"] >= 0.5 * EXAMPLES
    wanted = {"wide", "can fault", "induction proved", "induction inconclusive"}
    wanted |= {f"{p} {v}" for p in ("First", "Live", "NoDeadlock") for v in ("holds", "violated")}
    assert wanted <= set(seen)
