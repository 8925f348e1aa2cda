"""The whole command. Where a test says what each tree does, only the child process is left out."""

import contextlib
import json
import re
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from gen.review import interpreter
from gen.review.__main__ import main
from gen.review.observations import Facts, Message, Run
from gen.review.runner import Runner
from gen.rig.journal import Violation
from gen.rig.vllm import originals
from gen.run.neighbours.search import Neighbour, Result
from gen.run.record import Record
from gen.run.releases import table
from model.lang.errors import UsageError
from tests.review import running
from tests.review.simulated import behave, described, predicted

NEWEST = table().newest
CHECK = originals.check
IMPORTS = {"multi": ["vllm.nixl", "vllm.tier"], "offloading": ["vllm.tier", "vllm.optional"]}
TWO_EDITS = "def poll(): ...\ndef post(): ...\n"
V1 = "distributed.kv_transfer.kv_connector.v1"
BOTH = ("--connector=multi", "--connector=offloading")


def tree(folder, **modules):
    return running.tree(folder, **({"nixl": "", "tier": "x = 1\n"} | modules))


def facts_of(folder, tests):
    """Each test calls `poll` and `post`, where vllm.nixl has them."""

    def call(nixl):
        for name in ("poll", "post"):
            getattr(nixl, name, str)()
            getattr(getattr(nixl, "Worker", None), name, str)(None)

    facts = Facts()
    with contextlib.suppress(NameError):  # Some of these trees are only told apart by a word.
        at_import, in_test = running.run(folder, ["vllm.nixl"], call)
        facts.at_import = sorted(at_import)
        facts.add_tests(dict.fromkeys(tests, in_test))
    return facts


def as_record(seen):
    return Record(**{key: value for key, value in vars(seen).items() if key != "test"})


class World:
    def __init__(self, folder, capsys):
        self.base, self.head = tree(folder / "base"), tree(folder / "head", nixl=TWO_EDITS)
        self.releases = {"base": NEWEST, "head": NEWEST}
        self.edits = {"base": [], "head": []}
        self.imports = dict(IMPORTS)
        self.failures, self.stray = {}, None
        self.raised_in, self.gaps = [], {}
        self.ran, self.searched = [], []
        self._capsys = capsys

    def observe(self, runner, side, request, _, watch=lambda *_: None):
        name, failure = request.name, self.failures.get((side, request.name))
        seen = behave(name, self.releases[side])
        for edit in self.edits[side] if name in ("multi", "nixl-pull") else ():
            edit(seen)
        records = {e.test.id: as_record(e) for e in seen if e.test.id not in request.left_out}
        if request.only != "no test":
            self.ran.append((side, name))
            self.tests_run = [*records]
            for each in records.items():
                watch(*each)
        imported = self.imports.get(name, [])
        run = Run(connector=name, imported=imported, records=records, failure=failure)
        run.raised_in, run.gaps = self.raised_in if failure else [], self.gaps.get(side, [])
        if "vllm.nixl" in imported and not failure:
            run.facts = facts_of(getattr(runner.selection, side).folder, records)
        run.facts.by_test = dict.fromkeys(records, "0") | run.facts.by_test
        run.facts.once = [] if request.repeats else None
        run.unloaded = [each for each in imported if (side, each) in self.failures]
        return run

    def search(self, side, searches):
        """No neighbour does anything else than its test, but for `stray` on the head."""
        self.searched += [(side, each) for each in searches]
        stray = self.stray if side == "head" else None
        return [[[Result(tried=7, stray=stray)] for _ in each.bugs] for each in searches]

    def markdown(self, *options):
        self.status = main([f"--base={self.base}", f"--head={self.head}", *options])
        self.out, self.err = self._capsys.readouterr()
        return self.out

    def json(self, *options):
        return json.loads(self.markdown("--json", *BOTH, *options))


@pytest.fixture(autouse=True)
def rig_fits(monkeypatch):
    """These trees have none of the functions that the rig copies."""
    monkeypatch.setattr("gen.rig.vllm.originals.check", lambda _: None)


@pytest.fixture
def world(tmp_path, monkeypatch, capsys):
    made = World(tmp_path, capsys)
    python = interpreter.Interpreter(
        Path(sys.executable), sys.version, made.base / "vllm", {}, True
    )
    monkeypatch.setattr("gen.review.interpreter.probe", lambda *_: python)
    monkeypatch.setattr("gen.review.runner.Runner._observe", lambda *given: made.observe(*given))
    monkeypatch.setattr("gen.review.review._subjects", lambda *_: [])  # See test_sampled.py.
    monkeypatch.setattr("gen.review.runner.Runner.search", made.search)
    return made


def tours(seen):
    return [each for each in seen if each.test.has_lockstep]


def undo(finding):
    def edit(seen):
        for each in seen:
            if each.test.finding == finding:
                each.violations = predicted(each.test, each.test.breaks)

    return edit


def crash(seen, detail="KeyError('<a@decode>') in poll (nixl.py:7)"):
    for number, each in enumerate(tours(seen)[:4]):
        text = detail.replace("<a@", f"<{'ab'[number % 2]}@")
        each.violations = [Violation("NoCrash", "decode worker", 7 - number, text)]


def drift(seen):
    for each in tours(seen)[4:7]:
        each.views[2:] = [view | {"decode.free_blocks": 99} for view in each.views[2:]]


def test_a_harmless_change_is_one_line_of_known_findings(world):
    text = world.markdown(*BOTH)
    assert (world.status, text.splitlines()[0]) == (0, "## KV connectors: no change in behaviour")
    assert "###" not in text
    (line,) = (each for each in text.splitlines() if "unchosen-release-unsent" in each)
    assert line.startswith("- **Known findings on both trees:**")
    assert text.count(f"judged as `{NEWEST}`") == 2


def test_a_fix_that_is_undone_is_told_by_its_findings_trace(world):
    world.edits["head"].append(undo("unchosen-nixl-leaves-metadata"))
    (entry,) = world.json()["differences"]
    assert (world.status, entry["kind"]) == (1, "newly broken")
    assert entry["findings"] == ["unchosen-nixl-leaves-metadata"]
    assert (
        "What the head did" in entry["markdown"]
        and "**Breaks `CleanAtRest`.**" in entry["markdown"]
    )
    assert f"--connector multi --only {entry['tests'][0]}" in entry["markdown"]


def test_the_other_way_round_it_is_fixed(world):
    world.edits["base"].append(undo("unchosen-nixl-leaves-metadata"))
    assert [each["kind"] for each in world.json()["differences"]] == ["newly fixed"]
    assert world.status == 0


def test_one_cause_is_one_entry_told_by_the_shortest_tour_up_to_its_failure(world):
    world.edits["head"].append(crash)
    (entry,) = world.json()["differences"]
    assert (len(entry["tests"]), len(entry["steps"])) == (4, 4)
    assert entry["tests"][0] == tours(behave("multi", NEWEST))[3].test.id
    numbered = [line for line in entry["markdown"].splitlines() if line[:1].isdigit()]
    assert len(numbered) <= 4 and numbered[-1].endswith("**Breaks `NoCrash`.**")


def test_other_causes_are_other_entries(world):
    world.edits["head"] += [crash, drift, undo("unchosen-nixl-leaves-metadata")]
    assert world.markdown(*BOTH).startswith("## KV connectors: 2 newly broken, 1 model out of date")


def test_one_changed_function_is_one_cause_whatever_its_symptoms(world):
    tree(world.base, nixl="class Worker:\n  def poll(self): return 1\n  def post(self): return 2")
    edited = "import os\nclass Worker:\n  def poll(self): pass\n  def post(self): return 2  # Same."
    tree(world.head, nixl=edited, unrelated="def other(): ...")
    world.edits["head"] += [crash, drift, undo("unchosen-nixl-leaves-metadata")]
    text = world.markdown(*BOTH)
    assert text.startswith("## KV connectors: 1 newly broken\n")
    assert "only `vllm.nixl:Worker.poll`" in text and "NoCrash is broken" in text


def test_a_leak_is_known_by_its_table(world):
    def leak(seen):
        paths = ["Multi._connectors.worker._reads", "Nixl.worker._reads.remote.id", "Nixl._sends"]
        for each, path in zip(tours(seen), paths, strict=False):
            detail = f"{path} still names <a@decode>"
            each.violations = [Violation("CleanAtRest", "decode worker", None, detail)]

    world.edits["head"].append(leak)
    assert sorted(len(each["tests"]) for each in world.json()["differences"]) == [1, 2]


def test_a_change_that_breaks_nothing_puts_the_model_out_of_date(world):
    world.edits["head"].append(drift)
    (entry,) = world.json()["differences"]
    assert (world.status, entry["kind"], len(entry["tests"])) == (3, "model out of date", 3)
    assert [row["code"] for row in entry["disagreement"]["rows"]] == ["99"]
    assert "Breaks" not in entry["markdown"]


def test_what_the_base_does_too_is_no_difference(world):
    for edits in world.edits.values():
        edits += [crash, drift]
    result = world.json()
    assert (world.status, result["differences"], len(result["failed_before"])) == (0, [], 7)


def test_after_both_have_left_the_model_they_are_held_against_each_other(world):
    def later(seen):
        first, second = tours(seen)[4:6]
        first.views[3:] = [view | {"prefill.free_blocks": 77} for view in first.views[3:]]
        second.signals[3] = [*second.signals[3], "decode sings"]

    world.edits = {"base": [drift], "head": [drift, later]}
    found = [each["disagreement"] for each in world.json()["differences"]]
    assert [(each["step"], each["against"]) for each in found] == [(4, "base")] * 2
    assert {row["code"] for each in found for row in each["rows"]} == {"77", "happens"}
    assert "decode sings: - in the base, happens in the head" in world.markdown(*BOTH)


def stop(seen):
    for each in tours(seen)[4:7]:
        each.error = "no module has `poll`"
        del each.steps[4:], each.views[3:], each.signals[3:]


def test_a_moved_api_is_an_error_after_both_have_left_the_model_too(world):
    world.edits = {"base": [drift], "head": [drift, stop]}
    world.json()
    assert world.status == 3 and "no module has `poll`" in world.err
    world.ran.clear()
    world.json()
    assert world.ran == [("head", "multi")]


def test_what_stops_a_head_that_has_gone_its_own_way_is_shown(world):
    world.edits["head"] += [drift, stop]
    assert "model out of date" in world.markdown(*BOTH) and "no module has `poll`" in world.out


def test_an_old_releases_bugs_are_not_excused(world):
    world.releases["head"] = "0.29.0"
    tree(world.head, tier="older")
    result = world.json()
    assert (world.status, result["head"]["releases"]) == (1, {"vllm": "0.29.0"})
    assert {each["kind"] for each in result["differences"]} == {"newly broken"}
    assert any("unchosen-nixl-leaves-metadata" in e["findings"] for e in result["differences"])


def test_a_release_brings_and_fixes_what_the_catalogue_says(world, monkeypatch):
    monkeypatch.setattr(interpreter.Interpreter, "lacks", lambda *_: None)
    world.releases = {"base": "0.35.0", "head": "0.36.0"}
    world.imports["mooncake"] = ["vllm.nixl"]
    world.edits["head"].append(undo("read-lands-under-store"))  # Its steps show the new one too.
    result = world.json("--connector=mooncake")
    named = {(e["kind"], name) for e in result["differences"] for name in e["findings"]}
    assert named == {
        ("newly broken", "read-overtakes-flush"),
        ("newly fixed", "second-load-waits-for-itself"),
        ("newly fixed", "prompts-share-a-transfer-id"),
    }
    assert "release-fails-other-pulls" in result["head_only_findings"]


def test_a_message_from_the_tree_stays_text(world):
    world.edits["head"].append(lambda seen: crash(seen, "``` @someone <img src=x>"))
    assert "````text\nNoCrash is broken" in world.markdown(*BOTH)
    assert world.out.count("@someone") == 1


@pytest.mark.parametrize("sides", [["head"], ["base"], ["base", "head"]])
def test_a_moved_api_is_an_error_and_is_not_cached(world, sides):
    def move(seen):
        seen[-1].error = "no module has `poll`"

    for side in sides:
        world.edits[side].append(move)
    assert "no change" not in world.markdown(*BOTH)
    assert world.status == 3 and "no module has `poll`" in world.err
    world.ran.clear()
    world.markdown(*BOTH)
    assert sorted(world.ran) == [(side, "multi") for side in sides]


def test_the_base_is_not_run_for_a_connector_that_cannot_start_on_the_head(world):
    tree(world.head, nixl=TWO_EDITS, tier="new", unrelated="new")
    world.failures["head", "offloading"] = "the rig is out of date"
    result = world.json()
    assert (world.status, result["tested"], result["differences"]) == (3, ["multi"], [])
    assert [(each["side"], each["cause"]) for each in result["errors"]] == [
        ("head", "the rig is out of date")
    ]
    assert result["unimported"] == ["vllm.unrelated"] and not result["untouched"]
    assert world.ran == [("base", "multi"), ("head", "multi")]


def test_a_connector_whose_own_code_has_changed_runs_first(world):
    tree(world.head, **{"v1.kv_offload.cpu": "new = 1"})
    world.markdown(*BOTH)
    assert [name for side, name in world.ran if side == "base"] == ["offloading", "multi"]


def test_a_head_on_which_nothing_starts_ends_the_review(world):
    world.failures = {("head", name): "it has moved" for name in IMPORTS}
    result = world.json()
    assert (world.status, result["verdict"]) == (3, "not shown")
    assert re.search("cannot start a connector on the head, .*: it has moved$", world.err)
    assert world.ran == []


@pytest.mark.parametrize("failing", [["multi"], ["multi", "offloading"]])
def test_a_connector_that_the_change_keeps_from_starting_is_newly_broken(world, failing):
    world.failures = {("head", name): "KeyError: 'ranks'" for name in failing}
    world.raised_in = ["vllm.tier", "vllm.nixl"]
    headline = world.markdown(*BOTH).splitlines()[0]
    assert world.status == 1 and "newly broken" in headline and "no longer start" in headline
    assert "KeyError: 'ranks'" in world.out and "the rig cannot" not in world.out
    assert (world.json()["verdict"], world.ran) == ("shown wrong", [])


@pytest.mark.parametrize("doubt", ["base", "elsewhere", "comment", "gap", "runner", "rename"])
def test_unless_the_change_may_not_be_why(world, doubt):
    world.failures, world.raised_in = {("head", "multi"): "KeyError"}, ["vllm.nixl"]
    match doubt:
        case "base":
            world.failures["base", "multi"] = "KeyError"
        case "elsewhere":
            world.raised_in = ["vllm.tier"]
        case "comment":
            tree(world.base, nixl=f"{TWO_EDITS}# It was here.")
        case "gap":
            world.gaps["head"] = ["the rig lacks a package"]
        case "runner":
            tree(world.head, nixl=TWO_EDITS, **{"v1.worker.runner": "def f(kv_connector): ..."})
        case "rename":
            tree(world.base, nixl="def poll():\n    poll.aborts_queue = []\n")
            tree(world.head, nixl="def poll():\n    poll._renamed = []\ndef post(): ...")
    world.json()
    assert world.status == 3


def test_a_rig_that_is_out_of_date_stops_even_a_cached_review_at_once(world, monkeypatch):
    world.json()
    world.ran.clear()
    monkeypatch.setattr("gen.rig.vllm.originals.check", CHECK)
    assert world.markdown(*BOTH).startswith("## KV connectors: not shown: nothing could be")
    assert world.status == 3
    assert re.search("the head, .* the rig is out of date: .*run_busy_loop", world.out)
    assert world.ran == []


def test_a_connector_that_runs_without_its_changed_module_is_not_tested(world):
    module = table().connectors["multi"].modules[0]
    tree(world.head, nixl=TWO_EDITS, **{module.removeprefix("vllm."): "import absent"})
    world.imports["multi"] = [*IMPORTS["multi"], module]
    world.failures["head", module] = "it raises"
    world.edits["head"].append(crash)
    result = world.json()
    assert (world.status, result["differences"], [*result["untested"]]) == (3, [], ["multi"])
    assert module in result["unimported"] and f"multi cannot import {module}" in world.err


def test_a_version_chooses_only_among_the_releases_that_fit(world):
    def judged(base, head, *options):
        for folder, version in ((world.base, base), (world.head, head)):
            tree(folder, nixl=f"# {folder}", _version=f"__version__ = version = '{version}'\n")
        result = world.json(*options)
        return [result[side]["releases"]["vllm"] for side in ("base", "head")]

    tour = next(s.test for s in tours(behave("multi", NEWEST)) if len(s.test.ways) == 1)
    fitting = [release for release in tour.releases if tour.on(release).reach > tour.length]
    base, head = fitting[:2]
    assert judged(f"{base}.post1", f"{head}+cpu", f"--only={tour.id}") == [base, head]
    assert judged("0.29.0", "0.29.0") == [NEWEST, NEWEST]


def test_comparing_nothing_is_an_error(world):
    def miss(seen):
        tours(seen)[0].missed = "its window was not reached"

    world.edits = {"base": [miss], "head": [miss]}
    text = world.markdown(f"--only={tours(behave('multi', NEWEST))[0].test.id}")
    assert world.status == 3 and "no test could be compared: whose steps the base cannot" in text


def test_only_what_the_diff_can_touch_runs_again(world):
    assert (world.json()["tested"], world.json()["untouched"]) == (["multi"], ["offloading"])
    assert world.ran == [("base", "multi"), ("head", "multi"), ("base", "offloading")]
    for modules, expected in [
        ({"nixl": "again"}, [("head", "multi")]),
        ({"unrelated": "new", "_version": "1", "tier": "x = 1\r\n"}, []),
        ({"optional": "It was looked for, and is there now."}, [("head", "offloading")]),
    ]:
        world.ran.clear()
        tree(world.head, **modules)
        world.json()
        assert world.ran == expected
    world.ran.clear()
    assert world.json("--all")["untouched"] == []
    assert world.ran == [(side, n) for side in ("head", "base") for n in ("multi", "offloading")]


def test_trees_with_the_same_source_run_nothing(world):
    tree(world.base, nixl=TWO_EDITS.replace("\n", "\r\n"), _version="built")
    text = world.markdown()
    assert (world.status, world.ran) == (0, [])
    assert "same source, so no test was run\n" in text and "judged as" not in text
    assert world.json().keys() == world.json("--all").keys()
    assert "mooncake needs" in world.markdown("--connector=mooncake", *BOTH) and world.status == 3


@pytest.mark.parametrize("options", [["--all"], ["--only=tours"], []])
def test_unless_tests_are_asked_for_or_a_data_file_differs(world, options):
    tree(world.base, nixl=TWO_EDITS)
    if not options:
        (world.head / "vllm" / "table.json").write_text("{}")
    assert "same source" not in world.markdown(*BOTH, *options)
    assert {name for _, name in world.ran} == {"multi", "offloading"}


def test_all_replaces_what_was_kept(world):
    world.edits["base"].append(crash)
    assert [each["kind"] for each in world.json()["differences"]] == ["newly fixed"]
    world.edits["base"].clear()
    for extra in "abc":  # Other imports give the new result another file's name.
        world.imports["multi"] = [*IMPORTS["multi"], f"vllm.{extra}"]
        assert world.json("--all")["differences"] == world.json()["differences"] == []


@pytest.mark.parametrize(("name", "runs"), [("VLLM_USE_X", 3), ("UCX_RNDV", 3), ("TERM", 0)])
def test_a_variable_that_the_code_reads_is_a_miss(world, monkeypatch, name, runs):
    world.json()
    world.ran.clear()
    monkeypatch.setenv(name, "another")
    world.json()
    assert len(world.ran) == runs


def test_other_packages_or_a_damaged_file_are_a_miss(world, tmp_path):
    world.json()
    for path in (tmp_path / "cache" / "review" / "multi").iterdir():
        path.write_bytes(path.read_bytes().replace(b"cluster.start", b"cluster.stark", 1))
    world.json()
    interpreter.probe().packages["torch"] = "3"
    world.json()
    names = [name for side, name in world.ran if side == "base"]
    assert names == ["multi", "offloading", "multi", "multi", "offloading"]


def test_the_base_is_the_installed_vllm(world, capsys):
    main([f"--head={world.head / 'vllm'}", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["base"]["path"], result["head"]["path"]) == (str(world.base), str(world.head))


@pytest.mark.parametrize(("nixl", "options"), [("", []), ("", ["--all"]), (TWO_EDITS, [])])
def test_a_diff_to_a_connector_that_cannot_run_here_is_an_error(world, nixl, options):
    tree(world.head, nixl=nixl, **{f"{V1}.mooncake.mooncake_connector": "new"})
    assert world.markdown(*options).startswith("## KV connectors: not shown: `mooncake` could not")
    assert world.status == 3
    assert "mooncake needs mooncake-transfer-engine" in world.err


def test_the_other_connectors_are_still_reported_and_may_be_chosen(world):
    tree(world.head, nixl=TWO_EDITS, **{f"{V1}.lmcache_mp_connector": "new"})
    world.edits["head"].append(crash)
    result = json.loads(world.markdown("--json"))
    assert (world.status, result["differences"][0]["kind"]) == (1, "newly broken")
    assert "lmcache-mp needs lmcache" in result["errors"][0]["cause"]
    assert (world.json()["errors"], world.status) == ([], 1)


def test_a_comment_in_a_connector_that_cannot_run_here_needs_no_test(world):
    module = f"{V1}.mooncake.mooncake_connector"
    tree(world.base, **{module: "def send(): ..."})
    tree(world.head, **{module: "def send(): ...  # Nothing yet."})
    assert (json.loads(world.markdown("--json"))["verdict"], world.status) == ("shown right", 0)


@pytest.mark.parametrize("module", [f"{V1}.lmcache_connector", "v1.worker.gpu_model_runner"])
def test_what_kv_transfer_uses_and_no_test_imports_is_not_shown(world, module):
    tree(world.head, nixl=TWO_EDITS, **{module: "def load(self):\n    self.kv_connector = None"})
    headline, *lines = world.markdown(*BOTH).splitlines()
    assert headline == "## KV connectors: not shown: some of the change was not exercised"
    assert "- **Changed:** 2 modules, of which the tests import 1" in lines
    assert "- **Ran on the head:** 2 of 4 changed statements (50%)" in lines
    assert world.status == 3 and "  - line 2: `self.kv_connector = None` did not run" in lines
    world.ran.clear()
    result = world.json()
    assert (world.status, world.ran, result["unimported"]) == (3, [], [f"vllm.{module}"])
    assert result["evidence"]["head"]["statements"] == {"ran": 2, "total": 4}
    assert [each["function"] for each in result["evidence"]["not_run"]] == ["load"]


def test_what_kv_transfer_does_not_use_passes_and_the_report_says_why(world):
    tree(world.head, **{"models.new": "def forward(x):\n    return x"})
    text = world.markdown(*BOTH)
    assert text.startswith("## KV connectors: the diff changes nothing that KV transfer uses\n")
    assert world.status == 0 and "- **Not used by KV transfer:** `models.new`: no test ran" in text


def test_only_a_test_that_is_compared_is_evidence(world, monkeypatch):
    def of_one_that_does_not_apply(folder, tests):
        chosen = (t.id for t in described("multi") if NEWEST in t.not_applicable)
        return real(folder, [next(chosen)])

    real = facts_of
    monkeypatch.setitem(globals(), "facts_of", of_one_that_does_not_apply)
    assert world.json()["evidence"]["head"]["statements"] == {"ran": 0, "total": 2}
    assert world.status == 3


def test_a_head_that_does_not_compile_is_broken_at_once(world):
    tree(world.head, **{f"{V1}.base": "def broken(:"})
    assert world.markdown().startswith("## KV connectors: newly broken: the head does not compile")
    assert (world.status, world.ran) == (1, []) and "v1/base.py:1" in world.out


@pytest.mark.parametrize(("name", "status"), [("aborts_queue", 3), ("_not_in_the_rig", 1)])
def test_what_breaks_once_the_rig_has_lost_a_name_is_not_blamed(world, name, status):
    source = "def poll():\n    poll.{} = {}\n"
    tree(world.base, nixl=source.format(name, "[]"))
    tree(world.head, nixl=source.format("_renamed", "[]") + "def post(): ...")
    world.edits["head"].append(crash)
    assert world.json()["evidence"]["renamed"] == {name: "_renamed"}
    assert world.status == status


@pytest.mark.parametrize(("sides", "status"), [(["head"], 3), (["base", "head"], 1)])
def test_what_breaks_after_a_new_gap_of_the_rig_is_not_blamed(world, sides, status):
    def meet_gap(seen):
        for each in tours(seen)[:4]:
            each.gaps = ["the rig lacks a process group"]

    world.edits["head"].append(crash)
    for side in sides:
        world.edits[side].append(meet_gap)
    world.json()
    assert (world.status, "lacks a process group" in world.err) == (status, status == 3)


@pytest.mark.parametrize(("gaps", "status"), [(["the rig lacks a process group"], 3), ([], 1)])
def test_nor_is_what_breaks_after_one_in_a_neighbour_of_a_fix(world, gaps, status):
    world.edits["base"].append(undo("unchosen-nixl-leaves-metadata"))
    broken = [Violation("RequestEnds", "engine scheduler", None, "b never ends")]
    record = Record(["cluster.start()", "cluster.settle()"], [{}, {}], [[], []], broken, gaps=gaps)
    world.stray = Neighbour(record, broken)
    kinds = [each["kind"] for each in world.json()["differences"]]
    assert (world.status, "newly broken" in kinds) == (status, status == 1)
    assert ("lacks a process group" in world.err) == bool(gaps)


def test_a_part_of_the_tests_or_of_the_connectors_qualifies_the_headline(world):
    for options in ([], [*BOTH, "--only=tours"]):
        assert "connectors: nothing differs in what was tested\n" in world.markdown(*options)
    assert world.json("--only=tours")["only"] == "tours"


def test_a_connector_without_tests_for_this_release_qualifies_the_headline(world):
    world.releases = {"base": "0.34.0", "head": "0.34.0"}
    world.imports |= {"contract": ["vllm.nixl"], "nixl-push": []}
    text = world.markdown(*BOTH, "--connector=contract", "--connector=nixl-push")
    assert text.startswith("## KV connectors: nothing newly broken or fixed\n")
    assert re.search(r"not applicable to 0\.34\.0 \(\d+ of `contract`", text)


def test_a_full_id_is_one_test(world):
    world.imports["nixl-pull"] = ["vllm.nixl"]
    ids = [each.test.id for each in behave("nixl-pull", NEWEST)]
    short = next(each for each in ids if sum(each in other for other in ids) > 1)
    assert json.loads(world.markdown("--json", f"--only={short}"))["tests"] == 1
    assert json.loads(world.markdown("--json", f"--only={short[:-1]}"))["tests"] > 1


def test_a_timing_test_is_told_by_its_own_steps_unless_another_has_a_trace(world):
    def late(seen):
        (each,) = (s for s in seen if s.test.name == "test_default_within_the_bound")
        each.steps.append("cluster.advance(sixty_fourths=1596)")
        each.violations = [Violation("NoCrash", "decode worker", 2, "late")]

    world.imports["nixl-pull"] = ["vllm.nixl"]
    world.edits["head"].append(late)
    text = world.markdown("--connector=nixl-pull")
    assert world.status == 1 and "Steps of P are safe if each takes less than 5 s." in text
    assert "2. `cluster.advance(sixty_fourths=1596)`" in text
    assert "--only test_lease_timing.py::test_default_within_the_bound" in text
    world.edits["head"].append(lambda seen: crash(seen, "late"))
    tree(world.head, nixl=f"{TWO_EDITS}# Again.")
    text = world.markdown("--connector=nixl-pull")
    assert "in 5 tests" in text and "What the head did in `test_tours_" in text


def test_asking_for_what_cannot_run_is_an_error(world):
    for others in ([], BOTH):
        assert "mooncake needs mooncake-transfer" in world.markdown("--connector=mooncake", *others)
        assert world.status == 3
    with pytest.raises(UsageError, match="has 'misspelt' in its name"):
        world.markdown("--only=misspelt", *BOTH)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def broken(:", r"on the head, .*: SyntaxError: .* \(vllm/nixl\.py:1\)"),
        ("import os; print('last words'); os._exit(0)", r"ended with status 0\n  \| last words"),
    ],
)
def test_a_tree_that_will_not_import_is_an_error_and_is_not_written_to(
    tmp_path, capsys, text, cause
):
    head = tree(tmp_path / "a tree", __init__="import vllm.tier, vllm.nixl", nixl=text)
    before = sorted(head.rglob("*"))
    assert main([f"--head={head}", f"--base={head}", "--connector=nixl-pull", "--all"]) == 3
    assert re.search(cause, capsys.readouterr().out)
    assert sorted(head.rglob("*")) == before


def test_a_break_is_printed_as_it_comes_and_only_once(world):
    world.edits["head"].append(crash)
    world.json()
    (line,) = (each for each in world.err.splitlines() if "seems broken" in each)
    assert tours(behave("multi", NEWEST))[0].test.id in line and "NoCrash is broken" in line
    world.edits["base"].append(crash)
    tree(world.base, tier="x = 2")
    tree(world.head, tier="x = 2", nixl=TWO_EDITS)
    world.json()
    assert world.ran.count(("head", "multi")) == 2 and "seems broken" not in world.err


def test_a_test_that_does_not_reach_the_change_keeps_the_bases_record(world, monkeypatch):
    def of_one(folder, tests):
        return real(folder, [each for each in tests if each == reaching])

    real, reaching = facts_of, tours(behave("multi", NEWEST))[0].test.id
    monkeypatch.setitem(globals(), "facts_of", of_one)
    tree(world.base, nixl="def poll():\n    return len('')\n")
    tree(world.head, nixl="def poll():\n    return int()\n")
    selected = json.loads(world.markdown("--json", "--connector=multi"))
    assert (world.status, world.tests_run) == (0, [reaching])
    assert world.json("--all")["evidence"] == selected["evidence"]
    assert selected["tests"] > 1 and selected["known_findings"]


def test_the_heads_cached_run_has_no_copy_of_a_record_of_the_base(world, monkeypatch, tmp_path):
    real, reaching = facts_of, behave("multi", NEWEST)[0].test.id
    monkeypatch.setitem(globals(), "facts_of", lambda folder, _: real(folder, [reaching]))
    tree(world.base, nixl="def poll():\n    return len('')\n")
    tree(world.head, nixl="def poll():\n    return int()\n")
    world.edits["base"].append(crash)  # by chance
    world.json()
    world.edits["base"].clear()
    world.ran.clear()
    max((tmp_path / "cache/review/multi").iterdir(), key=lambda p: p.stat().st_size).unlink()
    assert (world.json()["differences"], world.ran) == ([], [("base", "multi")])


def test_a_changed_data_file_runs_the_tests_that_open_it(world):
    world.imports["offloading"] = ["vllm/table.json"]
    tree(world.base, nixl=TWO_EDITS)
    for side in (world.base, world.head):
        (side / "vllm" / "table.json").write_text(side.name)
    assert world.json()["tested"] == ["offloading"] and world.ran[-1] == ("head", "offloading")


def test_a_terminal_gets_the_progress(tmp_path, capfd, as_on_a_terminal, monkeypatch):
    messages = [Message(left=2), Message(left=1), Message(searched=[])]
    observer = SimpleNamespace(ask=lambda _: (time.sleep(0.11) or each for each in messages))
    monkeypatch.setattr(Runner, "_observer", lambda *_: observer)
    runner = Runner(*[None] * 9)
    runner.search("head", [])
    assert "/3" not in capfd.readouterr().err
    as_on_a_terminal()
    runner.search("head", [])
    assert " 2/3 " in capfd.readouterr().err


def test_bad_paths_are_named(tmp_path):
    with pytest.raises(UsageError, match="is not a vLLM source tree"):
        main([f"--head={tmp_path}"])
    with pytest.raises(UsageError, match="nowhere: No such file"):
        main([f"--head={tmp_path / 'nowhere'}"])
    with pytest.raises(UsageError, match=r"false is not Python 3\.11"):
        main([f"--head={tree(tmp_path)}", "--python=false"])
