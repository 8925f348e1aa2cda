"""Corners of Python where the compiler could part from CPython, tried in every state."""

import itertools
import textwrap

import pytest

from model.lang import loader
from tests.model.agreement import Comparison

STATE = """
class Cell(Record):
    on: bool

class State(Record):
    n: Annotated[int, Range(-3, 2)]
    maybe: Annotated[int, Range(0, 1)] | None
    cells: Annotated[list[Cell], Size(2)]

def first_on(s):
    for i, cell in enumerate(s.cells):
        if cell.on:
            return i
    return None

def flip(cell):
    cell.on = not cell.on
    return cell.on

def down(n):
    return 0 if n == 0 else 1 + down(n - 1)
"""

BODIES = {
    "negative index": "s.cells[s.n].on = True",
    "bad index on a path not taken": "if s.n > 1 and s.maybe:\n    s.cells[5].on = True",
    "list against tuple": "s.n = int([s.n, 1] == (s.n, 1)) - int((s.n, 1) == (s.n, 1))",
    "short circuit": "require(s.maybe is None or s.maybe + 1 > 1 or flip(s.cells[0]))",
    "require after an assignment": "s.n = -s.n // 2\nrequire(s.n < 1)",
    "overflow before a require": "s.n += 1\nrequire(s.n < 2)",
    "overflow after a require": "require(s.n < 2)\ns.n += 1",
    "two names for a record": "a, b = s.cells[s.n % 2], s.cells[0]\nflip(a)\ns.n = int(b.on)",
    "assignment copies": "s.cells[0] = s.cells[1]\nflip(s.cells[1])",
    "a list swaps records": "s.cells = [s.cells[1], s.cells[0]]",
    "a name sees an assignment": "a = s.cells[0]\ns.cells[0] = Cell(on=True)\ns.n = int(a.on)",
    "a loop sees its own changes": "for cell in s.cells:\n    s.cells[1].on = not cell.on",
    "any stops early": "s.n = int(any(flip(cell) for cell in s.cells))",
    "division of negatives": "s.n = s.n // 2 + s.n % 3",
    "a chain evaluates once": "s.n = int(s.n < flip(s.cells[0]) <= flip(s.cells[1]))",
    "None in an order": "require(s.maybe < 1)",
    "None against zero": "s.n = int(s.maybe == 0) + int(s.maybe == first_on(s))",
    "default from the state": "s.n = max((i for i in range(s.n)), default=s.n)",
    "the maximum of one None": "s.maybe = max(s.maybe for cell in s.cells if cell.on)",
    "enumerate from the state": "for i, _ in enumerate(reversed(s.cells), s.n):\n    s.n = i - 1",
    "choice under a branch": "if s.n:\n    s.maybe = choose(range(s.n))\nflip(choose(s.cells))",
    "loop else": "for i in range(s.n):\n    if s.cells[i].on:\n        break\nelse:\n    s.n = 0",
    "recursion on a constant": "s.n = down(2)",
    "narration is any Python": "say('me', ', '.join(f'{first_on(s)}' for _ in {1}))\ns.n = 0",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_the_engines_do_as_cpython_does(write_spec, body):
    path = write_spec(STATE, "@action\ndef act(s):\n" + textwrap.indent(body, "    "))
    comparison = Comparison(loader.load(loader.find(str(path))))
    codes = (range(slot.max_code + 1) for slot in comparison.program.slots)
    states = list(itertools.product(*codes))
    comparison.check_native_steps(states)
    comparison.check_z3_steps(states[::5])
