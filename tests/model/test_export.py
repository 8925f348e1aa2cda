"""The TLA+ export, as far as it can be judged without TLC. test_tlc.py has the rest."""

import re

import pytest

import model.export.__main__ as command
from model.lang import loader
from tests.model.examples import COUNTER, ROOT, TWO_PHASE, WRAPS
from tests.model.test_liveness import DOOR

AWKWARD = r'''
param("MOTTO", "\n====\n(* é", ["\n====\n(* é"])
Mood = Enum("Mood", ['say "no" \\', "sûr", "a\nb", "{} *)"])

class Empty(Record):
    nothing: Annotated[list[bool], Size(0)]

class Inner(Record):
    IF: bool
    IF_: bool
    empty: Empty

class State(Record):
    vars: Inner
    WF_x: Mood
    größe: Annotated[int, Range(-1, 1)]
    状态: bool
    empty: Empty

@action(word=["a b", "a-b", "\n===="])
def Next(s, word):
    """Ends the module? *) (*
    ==== ---- MODULE other ----"""
    require(not s.vars.IF)
    s.vars.IF = True
    s.WF_x = choose(list(Mood))

@action
def größe(s):
    require(s.größe < 1)
    s.größe += 1
    s.状态 = s.vars.IF_ = s.vars.IF

@invariant
def Init(s):
    return not s.状态

@invariant
def VIEW(s):
    return True
'''

CODES = """
class Colour(Enum):
    RED = auto()
    GREEN = auto()
    BLUE = auto()

class State(Record):
    n: Annotated[int, Range(-3, 3)]
    maybe: Annotated[int, Range(2, 4)] | None
    wider: Annotated[int, Range(-1, 6)] | None
    colour: Colour
    last: Colour | None
    flag: bool | None

@action(fairness=WEAK)
def step(s):
    s.n = (s.n * 3 + 1) % 7 - 3
    s.maybe = None if s.n // 2 == -1 else 2 + s.n % 3
    s.colour = list(Colour)[s.n % 3]

@action
def copy(s):
    s.wider, s.last = s.maybe, s.colour if s.flag else None
    s.flag = None if s.last == s.colour else s.wider is None or s.wider - 3 < s.n

@action
def jump(s):
    require(s.wider == s.maybe or s.last is Colour.BLUE)
    s.n = min(3, s.n + (s.wider or 1))

@invariant
def Never(s):
    return not (s.last is Colour.GREEN and s.wider == 3)
"""


@pytest.fixture
def export(run, tmp_path):
    def export(*arguments):
        ran = run(command, *arguments, "--out", tmp_path / "out")
        assert (ran.status, ran.err) == (0, "")
        (module,) = (tmp_path / "out").glob("*.tla")
        return module.read_text(), module.with_suffix(".cfg").read_text().splitlines()

    return export


def definitions(module):
    """Each body on one line."""
    found = re.findall(r"^(\w+) ==\n((?: .*\n)+)", module, re.MULTILINE)
    assert len(found) == len(dict(found))
    return {name: " ".join(body.split()) for name, body in found}


def test_actions_and_variables_keep_the_names_and_values_of_the_spec(export):
    module, config = export(TWO_PHASE, "--set", "N=2")
    assert "\n---- MODULE two_phase ----\n" in module and "VARIABLES managers, decision\n" in module
    defined = definitions(module)
    assert defined["rm_prepares_1"] == (
        r"""/\ managers[1].phase = "WORKING" /\ managers' = [managers EXCEPT """
        r"""![1].phase = "PREPARED", ![1].sent_prepared = TRUE] /\ UNCHANGED <<decision>>"""
    )
    assert defined["tm_aborts"].startswith(r"""/\ decision = None /\ decision' = "ABORTED" """)
    assert "rm_prepares_2" not in defined and defined["Next"].count("\\/") == 10
    assert {"SPECIFICATION Spec", "INVARIANT Consistent", "CHECK_DEADLOCK TRUE"} <= set(config)


def test_every_initial_state_is_listed_and_a_terminal_one_may_stutter(export):
    defined = definitions(export(ROOT / "tests/classics/ewd840.py", "--set", "N=2")[0])
    assert defined["Init"].startswith(r"/\ token_is_black = TRUE /\ \/ ")
    assert len(set(defined["Init"].split(r" \/ ")[1:])) == 4 * 4 * 2
    assert defined["Terminated"] == r"/\ is_detected /\ UNCHANGED vars"
    assert defined["Next"].endswith(r"\/ Terminated")


def test_a_property_gets_only_the_fairness_that_it_counts_on(export, write_spec):
    another = "@liveness\ndef Opens(s): return leads_to(True, s.is_open)"
    spec = write_spec(DOOR.format(swing="WEAK", enter="STRONG", unfair="swing"), another)
    module, config = export(spec)
    defined = definitions(module)
    assert defined["Fairness"] == r"/\ SF_vars(enter)"
    assert defined["GetsIn"] == r"/\ GetsIn_trigger ~> GetsIn_goal"
    assert defined["Opens"] == r"( /\ WF_vars(swing) ) => /\ Opens_trigger ~> Opens_goal"
    assert {"PROPERTY GetsIn", "PROPERTY Opens"} <= set(config)


def test_the_config_can_be_narrowed_to_one_property(export, write_spec):
    _, config = export(write_spec(COUNTER, WRAPS), "--property", "Wraps")
    assert config[-3:] == ["INVARIANT TypeOK", "PROPERTY Wraps", "CHECK_DEADLOCK FALSE"]


def test_the_words_of_a_spec_stay_text(export, write_spec):
    module, config = export(write_spec(AWKWARD))
    assert module.isascii()
    assert "VARIABLES vars_, xWF_x, grou00dfe, u72b6u6001\n" in module
    assert {"INVARIANT Init_", "INVARIANT VIEW_"} <= set(config)
    defined = definitions(module)
    assert defined["Next"] == r"\/ Next_a_b \/ Next_a_b_ \/ Next_ \/ grou00dfe_"
    assert "[IF_: BOOLEAN, IF__: BOOLEAN]" in defined["TypeOK"]
    assert r'{"say\\x20\"no\"\\x20\\\\", "s\\xfbr", "a\\nb", "{}\\x20*)"}' in defined["TypeOK"]
    assert "\\* Ends the module?" in module
    assert (module.count("===="), module.count("---- MODULE"), module.count("(*")) == (1, 1, 0)


def test_shared_parts_are_written_once(export, write_spec):
    spec = write_spec("""
        class State(Record):
            n: Annotated[int, Range(0, 9)]

        @action
        def churn(s):
            for _ in range(1500):
                s.n = (s.n * s.n + 1) % 10
    """)
    assert len(export(spec)[0]) < 100_000


@pytest.mark.parametrize("source", loader.bundled(), ids=lambda source: source.name)
def test_a_bundled_spec_is_exported_with_all_its_properties(export, source):
    declared = loader.load(source)
    scenario = next(iter(declared.scenarios))
    module, config = export(source.name, "--scenario", scenario)
    checked = {line.split()[1] for line in config if line.startswith(("INVARIANT", "PROPERTY"))}
    assert {"RightKV", "RequestEnds"} <= checked <= set(definitions(module))


def test_each_scenario_gets_a_module_on_the_release_that_was_asked_for(run, write_spec, tmp_path):
    spec = write_spec(
        COUNTER,
        'release("old", LIMIT=2)\nrelease("new")',
        'scenario("a-b", "", TOP=4)\nscenario("a_b", "", TOP=5)',
    )
    ran = run(command, spec, "--release", "old", "--out", tmp_path)
    modules = [tmp_path / "example_a_b.tla", tmp_path / "example_a_b_.tla"]
    assert ran.out.splitlines()[::2] == list(map(str, modules))
    for path, top in zip(modules, (4, 5), strict=True):
        defined = definitions(path.read_text())
        assert (defined["TypeOK"], defined["Small"]) == (rf"/\ n \in 0..{top}", "n < 2")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (
            COUNTER,
            ["--property", "Smal"],
            "unknown property 'Smal'; choose from: Small, NoDeadlock",
        ),
        (COUNTER, ["--set", "TOP=0"], "TOP cannot be '0'"),
        (COUNTER, ["--scenario", "x"], "unknown scenario 'x'"),
        (COUNTER.replace("s.n < LIMIT", "s.n * 2**40 < 5"), [], "TLC's integers have 32 bits"),
        ("class State(Record): pass", [], "TLC needs a variable"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(
    run, write_spec, tmp_path, source, options, message
):
    out = tmp_path / "out"
    assert message in run(command, write_spec(source), "--out", out, *options).refusal()
    assert not out.exists()


def test_only_its_own_files_are_overwritten(run, tmp_path):
    for _ in range(2):
        assert run(command, TWO_PHASE, "--out", tmp_path).status == 0
    mine = tmp_path / "two_phase.cfg"
    mine.write_text("INIT Init")
    assert f"{mine} was not exported" in run(command, TWO_PHASE, "--out", tmp_path).refusal()
    assert f"cannot write to {mine}" in run(command, TWO_PHASE, "--out", mine).refusal()
    assert mine.read_text() == "INIT Init"
