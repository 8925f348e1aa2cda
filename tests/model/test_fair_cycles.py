"""The liveness kernels against the naive algorithm, on random graphs."""

from collections import Counter
from itertools import pairwise
from random import Random

import numpy as np

from model import STRONG, WEAK
from model.engines.lasso import find_lasso, recurrent
from model.engines.native import cycles
from tests.model import naive

KINDS = {None: cycles.UNFAIR, WEAK: cycles.WEAK, STRONG: cycles.STRONG}
EXAMPLES = 1500


def random_problem(random):
    states, actions = range(random.randint(1, 8)), range(random.randint(1, 4))
    degree = random.uniform(0.7, 3.5) / len(states) / len(actions)
    graph = {
        s: {(a, t) for a in actions for t in states if t != s and random.random() < degree}
        for s in states
    }
    for s in states:  # With a dead end, nearly every answer would be a stutter.
        if len(states) > 1 and random.random() < 0.9:
            graph[s].add((random.choice(actions), random.choice([t for t in states if t != s])))
    trigger, goal = ({s for s in states if random.random() < share} for share in (0.5, 0.2))
    fairness = {a: random.choice([None, WEAK, WEAK, STRONG, STRONG]) for a in actions}
    if random.random() < 0.4:  # One way out, which is open only now and then.
        leave = len(actions)
        fairness[leave] = random.choice([WEAK, STRONG, STRONG])
        graph = {s: {(leave if t in goal else a, t) for a, t in graph[s]} for s in states}
    return graph, range(random.randint(1, min(2, len(states)))), trigger, goal, fairness


def pack(graph, initial, trigger, goal, fairness):
    edges = [edge for state in graph for edge in sorted(graph[state])]
    packed = cycles.Graph(
        np.cumsum([0, *map(len, graph.values())], dtype=np.int64),
        np.array([target for _, target in edges], np.uint32),
        np.array([action for action, _ in edges], np.uint16),
    )
    masks = (np.array([state in chosen for state in graph]) for chosen in (trigger, goal))
    kinds = np.array([KINDS[kind] for kind in fairness.values()], np.int8)
    return packed, len(initial), *masks, kinds


def assert_components_are_fair(graph, initial, trigger, goal, fairness):
    """Checked first: in an unfair component, the search for a fair loop would never end."""
    packed, _, _, is_goal, kinds = pack(graph, initial, trigger, goal, fairness)
    components = cycles.fair_components(packed, ~is_goal, kinds)
    for number in set(components.tolist()) - {-1}:
        states = {state for state in graph if components[state] == number}
        taken = {action for s in states for action, target in graph[s] if target in states}
        assert all(set(naive.reach([s], naive.within(graph, states))) == states for s in states)
        assert naive.is_fair(graph, states, taken, fairness)


def solve(*problem):
    assert_components_are_fair(*problem)
    graph, *rest, kinds = pack(*problem)
    return find_lasso(graph, *rest, kinds, recurrent(graph, kinds))


def assert_starves(lasso, graph, initial, trigger, goal, fairness):
    states, loop = lasso.states, lasso.loop
    assert states[0] in initial and states[loop] == states[-1]
    assert all(after in {t for _, t in graph[before]} for before, after in pairwise(states))
    assert any(states[i] in trigger and goal.isdisjoint(states[i:]) for i in range(loop + 1))
    for position, action in lasso.actions.items():
        assert position > loop and (action, states[position]) in graph[states[position - 1]]
    assert naive.is_fair(graph, states[loop:], set(lasso.actions.values()), fairness)


def test_lassos_are_found_exactly_where_the_naive_algorithm_finds_them():
    seen = Counter()
    for seed in range(EXAMPLES):
        problem = random_problem(Random(seed))
        lasso = solve(*problem)
        assert (lasso is not None) == naive.can_starve_by_definition(*problem)
        assert (lasso is not None) == naive.can_starve(*problem)  # which judges the random specs
        if lasso:
            assert_starves(lasso, *problem)
            seen["stutters" if lasso.loop == len(lasso.states) - 1 else "loops"] += 1
        else:
            weakened = {action: kind and WEAK for action, kind in problem[-1].items()}
            without = {
                action: None if kind is WEAK else kind for action, kind in problem[-1].items()
            }
            seen["needs strong"] += naive.can_starve(*problem[:-1], weakened)
            seen["needs weak"] += naive.can_starve(*problem[:-1], without)
    for kind in ("stutters", "loops", "needs strong", "needs weak"):
        assert seen[kind] >= 0.03 * EXAMPLES, seen


def test_a_fair_cycle_is_found_inside_a_component_that_is_unfair_as_a_whole():
    move, leave = 0, 1
    graph = {0: {(move, 1), (leave, 3)}, 1: {(move, 0), (move, 2)}, 2: {(move, 1)}, 3: set()}
    lasso = solve(graph, range(1), {0}, {3}, {move: WEAK, leave: STRONG})
    assert (lasso.states, lasso.loop) == ([0, 1, 2, 1], 1)
