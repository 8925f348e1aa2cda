"""A test that is left out does on the head just what it did on the base."""

import ast
import copy
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gen.review import probes, trees
from gen.review.observations import Run
from gen.review.selection import Selection
from gen.run.record import Record
from tests.bench.mutation import operators
from tests.review import running

SOURCE = """
LIMIT = 3

def helper(n):
    return n

class Worker:
    def poll(self, n, scale=1):
        '''Text.'''
        seen = [LIMIT]
        if n == 1:
            seen.append(helper(n))
        elif n > 4:
            for each in range(n - 5):
                if each and n < 8:
                    seen.append(each)
                    continue
                seen.append(-each)
        try:
            seen.append(scale // (n - 2))
        except ZeroDivisionError:
            seen.append("zero")
        match n:
            case 3:
                def inner():
                    return LIMIT
                seen.append(inner())
        return seen

def unused():
    return 0
"""
ASKED = "vllm/nixl.py#is not supported"
TESTS = [str(n) for n in range(9)]


def observed(folder, source, tests=TESTS):
    """Each test's record has what it returned or raised."""
    running.tree(folder, nixl=source)
    run, facts = Run(connector="nixl", imported=["vllm.nixl", "vllm/table.json", ASKED]), {}

    def call(nixl):
        for test in tests:
            try:
                result = nixl.Worker().poll(int(test))
            except Exception as error:
                result = type(error)
            run.records[test] = Record([repr(result).partition(" at 0x")[0]])
            facts[test] = set(probes.take())

    run.facts.at_import = sorted(running.run(folder, ["vllm.nixl"], call)[0])
    run.facts.add_tests(facts)
    return run


def selected(folder, changed):
    """Also checks that the run which it completes is the whole run of the head."""
    base, whole = observed(folder / "base", SOURCE), observed(folder / "head", changed)
    selection = Selection(trees.read(folder / "base"), trees.read(folder / "head"))
    chosen = selection.reaching(base)
    part = observed(folder / "head", changed, chosen) if chosen else None
    completed = selection.completed(base, part)
    assert completed.records == whole.records
    assert sorted(completed.facts.at_import) == whole.facts.at_import
    for test in TESTS:
        assert completed.facts.of_tests([test]) == whole.facts.of_tests([test])
    return chosen


def edited(old, new):
    assert SOURCE.count(old) == 1
    return SOURCE.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("'''Text.'''", "'''Other\n text.'''  # It moves all below.", ""),
        ("return 0", "n = 1\n    return n", ""),
        ("return n\n", "n += 1\n    return n\n", "1"),
        ('"zero"', '"none"', "2"),
        ('("zero")', '("zero")\n            seen.clear()', "2"),
        ("n < 8", "n < 7", "678"),
        ("                    continue\n", "", "7"),
        ("(-each)\n", "(-each)\n            else:\n                seen.clear()\n", "5678"),
        ("return LIMIT", "return -LIMIT", "3"),
        ("seen.append(helper(n))", "new = n\n            seen.append(new)", "1"),
    ],
)
def test_only_the_tests_that_reach_a_changed_statement_run(tmp_path, old, new, expected):
    assert sorted(selected(tmp_path, edited(old, new))) == [*expected]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 3", "LIMIT = 4"),
        ("scale=1", "scale=2"),
        ("def unused():", "def helper():"),
        ("def unused():\n    return 0\n", ""),
        ("def helper", "@staticmethod\ndef helper"),
        ("ZeroDivisionError", "KeyError"),
        ("case 3:", "case 4:"),
        ('seen.append("zero")', "LIMIT = 0"),  # It makes the name local.
        ('seen.append("zero")', "yield"),
        ('seen.append("zero")', "global other"),
        ("return 0", "return 0  # It is not supported."),  # The rig looks for that text.
    ],
)
def test_some_changes_reach_every_test(tmp_path, old, new):
    assert sorted(selected(tmp_path, edited(old, new))) == TESTS


@pytest.mark.parametrize("field", ["once", "at_start"])
def test_what_ran_once_for_all_tests_reaches_them_all(tmp_path, field):
    facts = sorted(observed(tmp_path / "base", SOURCE).facts.of_tests(["1"]))
    base = observed(tmp_path / "base", SOURCE)
    setattr(base.facts, field, facts)
    head = running.tree(tmp_path / "head", nixl=edited("return n\n", "return -n\n"))
    selection = Selection(trees.read(tmp_path / "base"), trees.read(head))
    assert sorted(selection.reaching(base)) == TESTS


@pytest.mark.parametrize("change", ["table.json", "nixl.py"])
def test_so_does_a_data_file_and_a_module_that_does_not_parse(tmp_path, change):
    base, head = observed(tmp_path / "base", SOURCE), running.tree(tmp_path / "head", nixl=SOURCE)
    (head / "vllm" / change).write_text("def (")
    selection = Selection(trees.read(tmp_path / "base"), trees.read(head))
    assert sorted(selection.reaching(base)) == TESTS


def test_a_test_that_could_not_run_on_the_base_is_not_left_out(tmp_path):
    base = observed(tmp_path / "base", SOURCE)
    base.records["4"].error = "the process died"
    head = running.tree(tmp_path / "head", nixl=edited("return 0", "return 1"))
    assert Selection(trees.read(tmp_path / "base"), trees.read(head)).reaching(base) == ["4"]


def test_each_way_through_the_function_has_a_turn_before_any_has_a_second(tmp_path):
    tests = ["0", "00", "000", "2", "02", "3"]
    base = observed(tmp_path / "base", SOURCE, tests)
    head = running.tree(tmp_path / "head", nixl=edited("return seen", "return seen[1:]"))
    order = Selection(trees.read(tmp_path / "base"), trees.read(head)).reaching(base)
    assert {*map(int, order[:3])} == {0, 2, 3} and order[-1] == "000"


POLL = ast.parse(SOURCE).body[2].body[0]


@settings(max_examples=40, deadline=None)
@given(site=st.sampled_from(list(operators.sites(POLL))))
def test_no_mutant_does_anything_new_in_a_test_that_is_left_out(tmp_path_factory, site):
    lines = SOURCE.splitlines()
    mutant = textwrap.indent(ast.unparse(operators.mutated(copy.deepcopy(POLL), site)), "    ")
    lines[POLL.lineno - 1 : POLL.end_lineno] = [mutant]
    selected(tmp_path_factory.mktemp("trees"), "\n".join(lines))
