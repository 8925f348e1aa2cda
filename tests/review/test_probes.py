"""Code does the same with probes as without, and a fault of theirs is not vLLM's."""

import enum
import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from gen.review import probes
from gen.rig.gaps import gap
from tests.review import running

SOURCE = """
def compare(a, b=1.5):
    return a < b, a == b, a and b, not a, max(a, b), {}.get("key", b)
"""
VALUES = [
    *(0, 10**400, True, 1.5, math.nan, math.inf, "a", None, Fraction(1, 2)),
    *(np.float64(2), np.int64(2), np.bool_(True), np.str_("a"), np.zeros(2)),
    enum.IntEnum("Kind", "A").A,
]


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except Exception as error:
        return repr(error)


def test_any_two_values_give_the_same_result_or_error(tmp_path):
    exec(SOURCE, plain := {})

    def test(nixl):
        for pair in itertools.product(VALUES, repeat=2):
            assert outcome(nixl.compare, *pair) == outcome(plain["compare"], *pair)

    running.run(running.tree(tmp_path, nixl=SOURCE), ["vllm.nixl"], test)


def test_an_error_in_a_probe_is_the_rigs_gap_and_a_bad_call_of_a_cached_function_is_not():
    with pytest.raises(TypeError) as in_probe:
        probes._sides(None, 1, 2)
    with pytest.raises(TypeError) as in_call:
        probes._filling(operator.neg)()
    assert "the rig itself failed" in gap(in_probe.value) and not gap(in_call.value)
