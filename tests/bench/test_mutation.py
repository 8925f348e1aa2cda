"""The mutation benchmark's operators, its scope, and a run that is resumed."""

import ast
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from gen.rig.errors import WindowMissed
from gen.rig.journal import PropertyViolation, Violation
from gen.run.verdicts import KnownFinding
from tests.bench.mutation import (
    forks,
    mutants,
    operators,
    ordering,
    overlay,
    probes,
    results,
    scope,
    suite,
    verdicts,
)


class Base:
    def serve(self, log):
        log.append("base")


class Sample(Base):
    def serve(self, log):
        super().serve(log)
        log.append("own")
        if len(log) > 2:
            log.clear()

    def forget(self, names, count):
        names.discard("a")
        count = min(count, 2)
        return count


def sites_of(body):
    (function,) = ast.parse(f"def f(self, x):\n{textwrap.indent(body, ' ')}").body
    return [(site.operator, site.text) for site in operators.sites(function)]


def test_each_mutant_behaves_as_its_operator_says(monkeypatch):
    monkeypatch.setitem(sys.modules, "sample", type(sys)("sample"))
    sys.modules["sample"].Sample = Sample
    function, logs = mutants.methods_of(Path(__file__).read_text(), "Sample")["serve"], []
    for site in operators.sites(function):
        with monkeypatch.context() as patch:
            patch.setattr(Sample.serve, "__code__", Sample.serve.__code__)
            overlay.install("sample", "Sample", operators.mutated(function, site))
            Sample().serve(log := [])
            logs.append((site.operator, log))
    assert logs == [
        ("drop", ["own"]),
        ("swap", ["own", "base"]),
        ("drop", ["base"]),
        ("flip", []),
        ("drop", ["base", "own"]),
    ]


@pytest.mark.parametrize(
    ("names", "count", "reached"),
    [({"b"}, 1, []), ({"a"}, 1, ["names.discard('a')"]), ({"b"}, 3, ["count = min(count, 2)"])],
)
def test_a_statement_that_changes_nothing_is_not_reached(names, count, reached, monkeypatch):
    monkeypatch.setattr(Sample.forget, "__code__", Sample.forget.__code__)
    function = mutants.methods_of(Path(__file__).read_text(), "Sample")["forget"]
    drops = (each for each in operators.sites(function) if each.operator == "drop")
    pool = [mutants.Mutant(__name__, "Sample", function, site) for site in drops]
    found = probes.install(pool)
    assert Sample().forget(names, count) == min(count, 2)
    assert [each.site.text for each in pool if each.id in found] == [*reached, "return count"]


def test_a_mutant_gets_each_test_that_reaches_it_and_an_unlike_one_early():
    reach = {"first": "mabc", "alike": "mab", "unlike": "mz", "other": "abcz", "catches": "m"}
    baseline = {test: ordering.Probed(1, frozenset(ids)) for test, ids in reach.items()}
    order = ordering.of("m", baseline, Counter(["catches", "other"]))
    assert list(order) == ["catches", "first", "unlike", "alike"]


@pytest.mark.parametrize(
    "body",
    [
        "assert x",
        "if x:\n logger.debug(x)",
        "if x:\n raise ValueError",
        "self.xfer_stats.record(x)",
        "if x and self.ec_connector is not None:\n return",
        "for each in x.grammar_ids:\n self.free(each)",
        "y = x",
    ],
)
def test_what_is_left_out(body):
    assert sites_of(body) == []


def test_only_the_branch_that_the_rig_can_take_is_mutated():
    body = "if self.mode == Mode.POOLING:\n self.a()\nelse:\n self.b()"
    assert sites_of(body) == [("drop", "self.b()")]
    assert sites_of("if x or self.use_pp_hma:\n return") == [
        ("flip", "x or self.use_pp_hma"),
        ("drop", "return"),
    ]


def test_a_call_is_not_moved_before_its_argument_exists():
    assert sites_of("y = self.a()\nself.b(y)") == [("drop", "self.b(y)")]


@pytest.mark.parametrize("connector", scope.CONNECTORS)
def test_every_mutant_is_distinct_and_changes_its_function(connector):
    everything = mutants.mutants(connector)
    assert len({mutant.id for mutant in everything}) == len(everything)
    assert mutants.draw(everything, 1, 5) == mutants.draw(everything, 1, 9)[:5]
    assert mutants.draw(everything, 1, 5) != mutants.draw(everything, 2, 5)
    for mutant in mutants.draw(everything, 0, 40):
        changed = operators.mutated(mutant.function, mutant.site)
        assert ast.dump(changed) != ast.dump(mutant.function)


def raised(error):
    with pytest.raises(type(error)):
        raise error
    return error


def broken(*properties, kind=PropertyViolation):
    return kind([Violation(each, "decode worker", 1, "") for each in properties], [])


@pytest.mark.parametrize(
    ("errors", "expected", "kind"),
    [
        ([], [], None),
        ([broken("RightKV", kind=KnownFinding)], ["RightKV"], None),
        ([], ["RightKV"], "finding vanished"),
        ([broken("RightKV")], ["RightKV", "NoUseAfterFree"], "finding vanished"),
        ([broken("RightKV", "BlocksFreed")], ["RightKV"], "monitor"),
        ([broken("RightKV", "NoCrash")], [], "crash"),
        ([raised(WindowMissed())], [], "rig error"),
        ([raised(KeyError())], [], "rig error"),
        ([raised(pytest.skip.Exception("it loaded nothing"))], [], None),
        ([raised(WindowMissed()), broken("NoCrash")], [], "crash"),
    ],
)
def test_what_caught_it(errors, expected, kind):
    assert (verdicts.judge(errors, expected) or [None])[0] == kind


@pytest.mark.parametrize(
    ("kinds", "kind"),
    [
        (["rig error", "lockstep", None], "lockstep"),
        (["lockstep", "monitor"], "monitor"),
        ([None], "survived"),
    ],
)
def test_lockstep_counts_only_if_no_property_breaks(kinds, kind):
    messages = [("a test", each and (each, "")) for each in kinds]
    assert suite._outcome(forks.Fork(None, SimpleNamespace(exitcode=0), messages))[1] == kind


def test_a_run_resumes(tmp_path):
    """On real code: P no longer withdraws an aborted id, and two independent calls are swapped."""
    of_pull = (each for each in mutants.mutants() if "Push" not in each.owner)
    ids = {(m.site.operator, m.site.text.split("(")[0]): m.id for m in of_pull}
    leak = ids["drop", "self._reqs_not_processed.add"]
    harmless = ids["swap", "self._inflight_prefills.discard"]
    test = "tests/generated/test_nixl_pull.py::test_abort_leaks_tracked_id"
    path = tmp_path / "nixl-only.jsonl"
    results.append(path, results.Result("earlier", "crash", "", None, 1, 1, 0, ""))
    results.append(path, results.Result(leak, "survived", "", None, 1, 1, 0, "an older suite"))

    def run(*options):
        command = [sys.executable, "-m", "tests.bench.mutation", "--out", tmp_path]
        command += ["--only", leak, *options, "--", test, "--kv-sample=0"]
        root = Path(__file__).parents[2]
        return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout

    assert "caught 0 of 1" in run()
    assert "caught 1 of 2" in run("--only", harmless, "--survivors")
    kinds = {name: result.kind for name, result in results.read(path).items()}
    assert kinds == {"earlier": "crash", leak: "monitor", harmless: "survived"}
    assert f"survived: {harmless} (1 tests reach it, 1 ran)" in run("--only", harmless)
    assert len(path.read_text().splitlines()) == 4
