"""The tours of a toy spec, against what plain CPython finds by running its instrumented source."""

import ast
import itertools
import json
import multiprocessing
import re

import pytest

from model.engines.native.codegen import NativeCode
from model.lang import loader, reference
from model.lang.records import encode
from model.tours import saved
from model.tours.following import follow

SHOP = """
ITEMS = range(2)
RETURNS = param("RETURNS", False)
FRAGILE = param("FRAGILE", False)

class Phase(Enum):
    SHELF = auto()
    PACKED = auto()
    SENT = auto()
    GONE = auto()

class State(Record):
    phases: Annotated[list[Phase], Size(2)]
    day: Annotated[int, Range(0, 5)]
    is_open: bool
    is_broken: bool

@initial
def start(s):
    s.is_open = choose((False, True))
    drive("start", RETURNS, s.is_open)

def advance(s, i):
    for phase, later in ((Phase.SHELF, Phase.PACKED), (Phase.PACKED, Phase.SENT)):
        if s.phases[i] is phase:
            s.phases[i] = later
            return
    s.phases[i] = Phase.SHELF if RETURNS and s.day == 5 else Phase.GONE

@action(i=ITEMS, by=("van", "bike"), fairness=WEAK)
def handle(s, i, by):
    require(s.is_open and s.phases[i] is not Phase.GONE)
    drive("handle", i, by)
    advance(s, i)
    if s.day > 4 + s.is_open:
        s.is_open = False

@action(i=ITEMS)
def cancel(s, i):
    cover(f"cancel by {'post'}", s.phases[i])
    drive("cancel", i)
    if s.phases[i] is Phase.GONE:
        return
    if choose((False, True)):
        s.is_broken = FRAGILE and s.day == 2
    if s.phases[0] is s.phases[1]:
        require(s.day == 3)
    s.phases[i] = Phase.GONE

@action(fairness=WEAK)
def night(s):
    drive("night")
    if s.is_broken:
        s.is_broken = False
    s.day = min(s.day + 1, 5)
    s.is_open = True

@invariant
def Whole(s):
    return not s.is_broken

touring(steps=18, at_least=2)
scenario("plain", "")
scenario("returns", "", RETURNS=True)
"""


class Instrument(ast.NodeTransformer):
    def visit_If(self, node):
        self.generic_visit(node)
        place = ast.Constant((node.test.lineno, node.test.col_offset))
        node.test = ast.Call(ast.Name("_took", ast.Load()), [place, node.test], [])
        return node

    visit_IfExp = visit_If


TOOK = """
def _took(place, holds):
    signal(f"{place} {bool(holds)}")
    return holds
"""


@pytest.fixture
def shop(write_spec, check, tmp_path):
    class Shop:
        path = write_spec(SHOP)
        naive = tmp_path / "naive.py"
        tree = ast.fix_missing_locations(Instrument().visit(ast.parse(path.read_text())))
        naive.write_text(ast.unparse(tree) + TOOK)

        def tour(self, *arguments, folder="tours"):
            ran = check(self.path, "--tours", tmp_path / folder, "--json", *arguments)
            (self.coverage,) = json.loads(ran.out)["tours"]
            return [saved.read(path) for path in saved.saved_in(tmp_path / folder)]

        def spec(self, tours):
            source = loader.find(str(self.naive))
            settings = loader.load(source).scenarios[tours.scenario].settings
            return loader.load(source, settings | tours.settings)

    return Shop()


def goals(scenario, label, narration):
    family = re.sub(r"\d", "", label)
    return {
        ("action", family),
        *(("branch", family, arm) for arm in narration.signals),
        *(("event", scenario, pair) for pair in narration.covered),
    }


def reachable(spec, scenario):
    states, found = reference.initial_states(spec), set()
    seen = set(states)
    for state in states:
        for move in reference.moves(spec, state):
            found |= goals(scenario, move.action.label, move.narration)
            states += {move.state} - seen
            seen.add(move.state)
    return found


def taken(spec, scenario, tour):
    stops = list(follow(spec, tour.steps))
    assert len(stops) == len(tour.steps)
    return {
        goal
        for step, stop in zip(tour.steps[1:], stops[1:], strict=True)
        for goal in goals(scenario, saved.parse_step(step)[0], stop.narration)
    }


def by_kind(found):
    return {kind: sum(goal[0] == kind for goal in found) for kind in ("event", "action", "branch")}


def test_the_tours_cover_exactly_what_cpython_can_reach(shop):
    possible, covered = set(), set()
    for each in shop.tour():
        possible |= reachable(spec := shop.spec(each), each.scenario)
        covered = covered.union(*(taken(spec, each.scenario, tour) for tour in each.tours))
    assert covered == possible
    assert shop.coverage["covered"] == shop.coverage["reachable"] == by_kind(possible)
    assert by_kind(possible)["event"] == 2 * 4 and by_kind(possible)["action"] == 4


def test_an_arm_that_no_scenario_takes_is_named(shop, check, tmp_path):
    lines = shop.path.read_text().splitlines()
    dead = [n for n, line in enumerate(lines, 1) if re.search(r"if s\.(day >|is_broken)", line)]
    shop.tour()
    named = [each.rpartition("example.py:")[2] for each in shop.coverage["unreached"]]
    assert named == [f"{line} true" for line in dead]
    assert f"example.py:{dead[0]} true" in " ".join(
        check(shop.path, "--tours", tmp_path).out.split()
    )


def test_tours_are_few_short_and_distinct(shop):
    plain, returns = shop.tour()
    assert 2 <= len(returns.tours) <= len(plain.tours) <= 6
    for each in (plain, returns):
        assert all(len(tour.steps) - 1 <= 18 for tour in each.tours)
        covers = [taken(shop.spec(each), each.scenario, tour) for tour in each.tours]
        assert not any(a <= b for a, b in itertools.permutations(covers, 2))


def test_names_are_unique_and_come_from_events_or_actions(shop):
    names = [tour.name for each in shop.tour() for tour in each.tours]
    event = r"(cancel_by_post_(shelf|packed|sent|gone)|handle_(van|bike)|cancel|night)"
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(rf"((plain|returns)_)?{event}(_then_{event})?(_\d)?", n) for n in names)


QUEUE = """
STRICT = param("STRICT", False)
SIZE = param("SIZE", 1, (1, 2))
Age = Enum("Age", "young old")

class State(Record):
    age: Age
    has_left: bool

@initial
def start(s):
    drive("start", size=SIZE)

@action
def wait(s):
    require(not STRICT and s.age is Age.young)
    drive("wait")
    s.age = Age.old

@action
def knock(s):
    require(not s.has_left)
    cover("knock", s.age)
    drive("knock")
    s.has_left = s.age is Age.old

@action
def leave(s):
    drive("leave")
    s.has_left = True

@terminal
def Over(s):
    return True

release("1", STRICT=True)
release("2")
scenario("small", "")
scenario("large", "", SIZE=2)
"""


@pytest.mark.parametrize(("also_on", "taken_on_1"), [([], {"knock"}), (["1"], {"knock", "leave"})])
def test_what_an_older_release_can_do_is_not_left_behind_what_it_cannot(
    write_spec, check, tmp_path, also_on, taken_on_1
):
    path = write_spec(QUEUE, f"touring(at_least=0, also_on={also_on})")
    check(path, "--tours", tmp_path, "--scenario", "small")
    (small,) = map(saved.read, saved.saved_in(tmp_path))
    old = loader.load(loader.find(str(path)), {"STRICT": True})
    stops = [stop for tour in small.tours for stop in list(follow(old, tour.steps))[1:]]
    assert {call.step for stop in stops for call in stop.narration.calls} == taken_on_1


@pytest.mark.parametrize(("incidental", "scenarios"), [([], 2), (["size"], 1)])
def test_an_incidental_keyword_makes_no_new_tour(
    write_spec, check, tmp_path, incidental, scenarios
):
    path = write_spec(QUEUE, f"touring(at_least=0, incidental={incidental})")
    check(path, "--tours", tmp_path)
    assert len(saved.saved_in(tmp_path)) == scenarios


def test_a_tour_ends_at_rest(shop):
    plain, _ = shop.tour()
    spec = shop.spec(plain)
    for tour in plain.tours:
        *_, last = follow(spec, tour.steps)
        state = encode(spec.state, last.state)
        assert {m.state for m in reference.moves(spec, state) if m.action.fairness} == {state}


def test_a_tour_keeps_clear_of_a_broken_property_and_says_what_that_costs(shop):
    for each in shop.tour("--set", "FRAGILE=true"):
        for tour in each.tours:
            assert not any(stop.state.is_broken for stop in follow(shop.spec(each), tour.steps))
    assert shop.coverage["missed"] == ["night: `s.is_broken` is true in example.night"]
    assert shop.coverage["covered"]["branch"] == shop.coverage["reachable"]["branch"] - 1


def test_the_tours_depend_on_neither_the_workers_nor_line_numbers(shop):
    first = shop.tour("--jobs", 1)
    shop.path.write_text("\n\n" + shop.path.read_text())
    assert shop.tour("--jobs", 3, folder="again") == first


def test_a_search_that_was_cut_short_has_no_tours(shop, check, tmp_path):
    ran = check(shop.path, "--tours", tmp_path / "tours", "--max-states", 20)
    assert ran.status == 3 and not saved.saved_in(tmp_path / "tours")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("s.phases[i])\n    drive", "s.day)\n    drive", "a phase that is an enum, not int"),
        ("{'post'}", "{s.day}", "the same one in every state"),
        ("steps=18", "not_on=['9']", "unknown release '9'"),
        ("steps=18", "also_on=['9']", "unknown release '9'"),
        ("steps=18", "must_finish=['nap']", "unknown action 'nap'"),
        ("steps=18", "steps='long'", "whole numbers"),
        ('"plain", ""', '"plain", "", ["9"]', "unknown release '9'"),
    ],
)
def test_a_mistake_gets_one_message(write_spec, check, tmp_path, old, new, message):
    assert old in SHOP
    assert message in check(write_spec(SHOP.replace(old, new)), "--tours", tmp_path).refusal()


def test_only_exploring_can_tour(shop, check, tmp_path):
    assert "--tours needs" in check(shop.path, "--tours", tmp_path, "--engine", "bmc").refusal()


def test_a_scenario_runs_only_on_its_releases(write_spec, check):
    path = write_spec(SHOP, 'release("1")\nrelease("2")\nscenario("old", "", ["1"])')

    def ran(*arguments):
        rows = check(path, "--json", *arguments).results
        return {row["scenario"]: row["release"] for row in rows}

    assert ran() == {"plain": "2", "returns": "2", "old": "1"}
    assert ran("--release", 2).keys() == {"plain", "returns"}
    assert "choose from: 1" in check(path, "--release", 2, "--scenario", "old").refusal()


def test_optimizing_changes_no_tour(shop, monkeypatch):
    first, optimize = shop.tour("--jobs", 1), NativeCode.optimize
    optimized = multiprocessing.SimpleQueue()  # Checks run in workers.
    monkeypatch.setattr("model.engines.explore.OPTIMIZE_AT", 20)
    monkeypatch.setattr(NativeCode, "optimize", lambda code: optimized.put(optimize(code)))
    assert shop.tour("--jobs", 1, folder="again") == first
    assert not optimized.empty()
