"""The circuit's arithmetic against Python's, on more states than it has lanes."""

import itertools

import pytest

from model.compiler import compile_spec
from model.engines.explore import Explorer
from model.engines.limits import Limits
from model.lang import loader

SPEC = """
class State(Record):
    a: Annotated[int, Range({0}, {1})]
    b: Annotated[int, Range({2}, {3})]
    result: Annotated[int, Range(-2**30, 2**30)]
    is_done: bool

@initial
def start(s):
    s.a, s.b, s.result = choose(range({0}, {1} + 1)), choose(range({2}, {3} + 1)), 0

@action
def compute(s):
    a, b = s.a, s.b
    s.result, s.is_done = {4}, True
"""
RANGES = [(0, 31, 0, 16), (-17, 16, -8, 7), (-40, -20, 2**24 - 9, 2**24 + 9)]
EXPRESSIONS = ["a + b", "a - b", "a * b", "a * b // 7", "(a - b) // 8", "(a * b) % 5", "b % 1000"]
EXPRESSIONS += ["min(a, b)", "a if a * 3 == b - 1 else -b", "1 if a * b < b - 9 else 0"]


@pytest.mark.parametrize("bounds", RANGES)
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_arithmetic(write_spec, bounds, expression):
    spec = loader.load(loader.find(str(write_spec(SPEC.format(*bounds, expression)))))
    explorer = Explorer(compile_spec(spec), Limits())
    explorer.search_states()
    search, (a_low, a_high, b_low, b_high) = explorer.search, bounds
    codes = map(search.state, range(explorer.initial, search.found))
    found = {(a + a_low, b + b_low): result - 2**30 for a, b, result, _ in codes}
    pairs = itertools.product(range(a_low, a_high + 1), range(b_low, b_high + 1))
    assert found == {(a, b): eval(expression, {"a": a, "b": b}) for a, b in pairs}
