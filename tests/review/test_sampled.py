"""The review under deployments. Each test says what the trees do, so no child process runs."""

import json
import sys
from pathlib import Path

import pytest

from gen.review import cases, interpreter, touching, trees
from gen.review.__main__ import main
from gen.review.observations import Request, Run
from gen.review.sampled import Sampled
from gen.review.selection import Selection
from gen.rig.factory import source
from gen.rig.journal import Violation
from gen.run import expectations
from gen.run.deployments import subjects
from gen.run.neighbours.search import Neighbour, Result
from gen.run.record import Record
from gen.run.releases import table
from tests.review import running
from tests.review.simulated import TESTS

V1 = "distributed.kv_transfer.kv_connector.v1"
EXAMPLE, SALT = f"{V1}.example_connector", "example-ignores-salt"
NIXL = f"vllm.{V1}.nixl.worker"
FACTORY = "".join(
    f'Factory.register_connector("{name}", "vllm.{V1}.{module}", "{name}")\n'
    for name, module in (("ExampleConnector", "example_connector"), ("New", "new"))
)
MODULES = {"distributed.kv_transfer.kv_connector.factory": FACTORY, EXAMPLE: ""}
SALTED = Violation("NoHitAcrossSalts", "engine scheduler", 2, "hits under its cache_salt")
LEAK = Violation("BlocksFreed", "engine scheduler", None, "a block is lost")
CRASH = Violation("NoCrash", "engine scheduler", 1, "TypeError")


@pytest.fixture(scope="module")
def generated():
    return expectations.read_folder(TESTS)


@pytest.fixture
def review(tmp_path, monkeypatch, capsys, generated):
    base = running.tree(tmp_path / "base", **MODULES)
    head = running.tree(tmp_path / "head", **MODULES | {EXAMPLE: "import os\n"})
    python = interpreter.Interpreter(Path(sys.executable), sys.version, None, {}, True)
    monkeypatch.setattr("gen.review.interpreter.probe", lambda *_: python)
    monkeypatch.setattr("gen.rig.vllm.originals.check", lambda _: None)
    monkeypatch.setattr("gen.run.expectations.read_folder", lambda _: generated)

    def run(*options, neighbour=None, tried=1, **behaviours):
        """`neighbour` is what the side that is searched breaks there."""

        def search(_, side, searches):
            sent = Request.model_validate_json(Request(searches=searches).model_dump_json())
            assert sent.searches[0].test == searches[0].test
            near = neighbour and Neighbour(Record(["cluster.start()"]), [neighbour])
            return [[[Result(tried, near)]] for _ in searches]

        def observe(runner, side, request, *_):
            every = subjects.built_in(table().newest)
            (subject,) = (each for each in every if cases.key(each) == request.name)
            tests = cases.tests_of(subject, generated, "")[behaviours.get(f"{side}_lacks", 0) :]
            fields = {test.id: {"loads": 1} | (behaviours[side](test) or {}) for test in tests}
            steps = ["cluster.start()", "cluster.settle()"]
            records = {name: Record(steps, **each) for name, each in fields.items()}
            run = Run(connector=request.name, imported=[f"vllm.{EXAMPLE}"], records=records)
            run.facts.add_tests(dict.fromkeys(records, frozenset()))
            return run

        monkeypatch.setattr("gen.review.runner.Runner._observe", observe)
        monkeypatch.setattr("gen.review.runner.Runner.search", search)
        options = ("--connector=example", "--json", *options)
        status = main([f"--base={base}", f"--head={head}", *options])
        return status, json.loads(capsys.readouterr().out)

    return run


def stock(test):
    return {"violations": [SALTED]} if test.case.deployment.extra_key == "cache_salt" else None


def cured(_):
    return None


def entries(report):
    return [(each["kind"], each["findings"]) for each in report["differences"]]


def test_a_finding_on_both_trees_is_no_difference(review):
    status, report = review(base=stock, head=stock)
    assert (status, entries(report), report["known_findings"]) == (0, [], [SALT])
    assert report["sampled"] == ["ExampleConnector:example"]


def test_what_is_newly_broken_names_its_deployment(review):
    def head(test):
        return {"violations": [LEAK]} if test.case.deployment.model == "mla" else stock(test)

    status, report = review(base=stock, head=head)
    assert (status, entries(report)) == (1, [("newly broken", [])])
    (entry,) = report["differences"]
    assert "model='mla'" in entry["deployment"]
    assert f"cluster.deployment = {entry['deployment']}" in entry["markdown"]


@pytest.mark.parametrize(("broken", "status"), [([], 0), ([LEAK], 1)])
def test_a_case_that_the_base_lacks_is_judged_on_the_head_alone(review, broken, status):
    assert review(base=cured, head=lambda _: {"violations": broken}, base_lacks=99)[0] == status


@pytest.mark.parametrize(("broken", "is_counted"), [(LEAK, True), (CRASH, False)])
def test_an_unknown_crash_on_both_trees_is_no_evidence(review, monkeypatch, broken, is_counted):
    compare, counted = Sampled.compare, {}
    monkeypatch.setattr(Sampled, "compare", lambda *args: counted.update(compare(*args)) or counted)
    fails = {"violations": [broken]}
    assert review(base=lambda _: fails, head=lambda _: fails)[1]["failed_before"]
    assert bool(counted["head"]) == bool(counted["base"]) == is_counted


def test_a_patch_is_confirmed(review):
    status, report = review(base=stock, head=cured)
    assert (status, entries(report)) == (0, [("newly fixed", [SALT])])


def test_a_fix_of_which_no_neighbour_ran_is_not_confirmed(review):
    status, report = review(base=stock, head=cured, tried=0)
    assert (status, entries(report)) == (3, [("perhaps fixed", [SALT])])


def test_a_finding_that_a_neighbour_still_shows_is_not_fixed(review):
    status, report = review(base=stock, head=cured, neighbour=SALTED)
    assert (status, entries(report)) == (3, [("not fixed", [SALT])])


@pytest.mark.parametrize(
    ("views", "neighbour", "status"), [([{"a": 1}], LEAK, 3), ([{"a": 1}], None, 1), ([], LEAK, 1)]
)
def test_the_base_is_searched_if_the_pace_has_changed(review, views, neighbour, status):
    def head(test):
        return {"violations": [LEAK], "views": views} if test.reproduces == SALT else None

    assert review(base=cured, head=head, neighbour=neighbour)[0] == status


def test_a_fix_that_is_undone_is_newly_broken(review):
    status, report = review(base=cured, head=stock)
    assert (status, entries(report)) == (1, [("newly broken", [SALT])])


def test_a_fix_of_the_reproduction_alone_is_none(review):
    def base(test):
        crash = Violation("NoCrash", "engine worker", 2, "No space left on device")
        return {"violations": [crash]} if test.case.deployment.fault else None

    status, report = review(base=base, head=lambda test: None if test.reproduces else base(test))
    assert (status, entries(report)) == (3, [("not fixed", ["example-dies-of-a-failed-save"])])


@pytest.mark.parametrize("change", [{"loads": 0}, {"missed": "refused"}, {"error": "stuck"}])
def test_a_head_that_shows_less_is_not_shown(review, change):
    assert review(base=cured, head=lambda _: change)[0] == 3


@pytest.mark.parametrize(("is_new", "status"), [(True, 3), (False, 0)])
def test_a_head_that_stops_loading_under_one_choice_is_not_shown(review, is_new, status):
    def head(test):
        return {"loads": 0} if test.case.deployment.model == "mla" else None

    assert review(base=cured if is_new else head, head=head)[0] == status


def test_a_connector_that_is_asked_for_must_run(review):
    status, report = review("--connector=MoRIIOConnector", base=cured, head=cured)
    assert (status, [*report["untested"]]) == (3, ["MoRIIOConnector"])


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (EXAMPLE, {"ExampleConnector:example", "New"}),  # New imports it.
        (f"{V1}.new", {"New"}),
        ("v1.core.sched.scheduler", None),
        (f"{V1}.base", None),
        ("model_executor.layers.mamba.abstract", None),  # Only some deployments import it.
        (f"{V1}.nixl.stats", {"ExampleConnector:example", "New", "nixl"}),  # through others
        (f"{V1}.hf3fs.sizes", None),  # The scheduler imports it.
    ],
)
def test_which_subjects_a_diff_touches(tmp_path, changed, expected):
    modules = MODULES | {
        f"{V1}.new": f"import vllm.{EXAMPLE}",
        EXAMPLE: f"from vllm.{V1}.nixl import (  # (noqa)\n    metadata,\n    worker,\n)",
        f"{V1}.nixl.worker": "from . import sender",
        f"{V1}.nixl.sender": "from ..nixl.stats import Stats",
        "v1.core.sched.scheduler": f"from vllm.{V1}.hf3fs.sizes import LIMIT",
    }
    head = trees.read(running.tree(tmp_path, **modules))
    with source.reading(tmp_path / "vllm"):
        every = subjects.built_in(table().newest)
        found = touching.touched(every, head, [f"vllm.{changed}"])
        names = {"nixl" if touching.owns(each, NIXL) else each.name for each in found}
    assert found == every if expected is None else names == expected


@pytest.mark.parametrize(
    ("on_base", "on_head", "is_kept"),
    [
        (["vllm.late"], ["vllm"], True),  # The head's forks died as they imported it.
        (["vllm"], ["vllm.late"], True),
        (["vllm"], [], True),
        (["vllm"], ["vllm"], False),
    ],
)
def test_a_subject_is_left_out_only_if_neither_run_read_the_change(
    tmp_path, on_base, on_head, is_kept
):
    both = (trees.read(running.tree(tmp_path / side, late=side)) for side in ("base", "head"))
    subject = subjects.of_spec("multi", table().newest)
    runs = {
        side: {cases.key(subject): Run(connector="multi", imported=imported)}
        for side, imported in {"base": on_base, "head": on_head}.items()
    }
    left = Sampled([subject], {}, runs, {}, {}, [subject]).only_touched(Selection(*both))
    assert left.subjects == left.failed == [subject] * is_kept
