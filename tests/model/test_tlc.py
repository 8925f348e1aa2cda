"""TLC agrees with the explorer on exported specs. It runs only if you have TLC:

KVSPEC_TLA2TOOLS=path/to/tla2tools.jar pytest -s tests/model/test_tlc.py
"""

import os
import random
import shutil
from pathlib import Path

import pytest

import model.export.__main__ as export
from model.compiler import compile_spec
from model.engines.explore import explore
from model.engines.limits import Limits
from model.lang import loader
from model.lang.declarations import format_value, names
from model.lang.errors import SpecError
from model.lang.outcome import NO_DEADLOCK, Verdict
from model.run.catalogue import bundled_findings
from model.run.plan import Selection, plans
from tests.model import tlc
from tests.model.examples import ROOT
from tests.model.random_specs import random_spec
from tests.model.test_export import AWKWARD, CODES
from tests.model.test_liveness import DOOR

JAR = os.environ.get("KVSPEC_TLA2TOOLS")
RANDOM_SPECS = int(os.environ.get("KVSPEC_TLC_RANDOM_SPECS", "10"))

# Small ones: for each liveness property, TLC evaluates every fair action on every edge.
# Any other spec is checked in its first scenario.
SCENARIOS = {
    "nixl-pull": ("stuck-handle", {}),
    "nixl-push": ("concurrent", {"REQUESTS": 1}),
    "lmcache-mp": ("one-block", {}),
    "ascend-mooncake": ("busy-engines", {}),
    "mooncake": ("one-request", {}),
    "offloading": ("failed-copies", {}),
    "multi": ("failed-copy", {}),
    "contract": ("one-request", {}),
}
# With whether it is small enough for liveness.
FINDINGS = {
    "failed-load-is-decoded": True,
    "read-outruns-tracking": True,
    "second-load-waits-for-itself": True,
    "aborted-load-is-reported": True,
    "lease-expires-with-heartbeats-unread": False,
}
CLASSICS = {
    "two_phase": {"N": 6},
    "simple_allocator": {"CLIENTS": 3, "RESOURCES": 2},
    "ewd840": {"N": 3},
    "dining_philosophers": {"N": 5},
    "simple_regular": {"N": 8},
}


@pytest.fixture
def ask_tlc(run, tmp_path_factory):
    if not JAR:
        pytest.skip("set KVSPEC_TLA2TOOLS to a tla2tools.jar")
    if not Path(JAR).is_file():
        pytest.fail(f"KVSPEC_TLA2TOOLS: {JAR} is not a file", pytrace=False)
    if not shutil.which("java"):
        pytest.fail("TLC needs java, which is not on PATH", pytrace=False)

    def ask_tlc(selection, properties):
        out = tmp_path_factory.mktemp("tlc")
        options = [
            f"--set={name}={format_value(value)}" for name, value in selection.settings.items()
        ]
        options += [f"--property={name}" for name in properties]
        options += [f"--scenario={selection.scenario}"] * bool(selection.scenario)
        options += [f"--release={selection.release}"] * bool(selection.release)
        ran = run(export, selection.spec, "--out", out, *options)
        assert ran.status == 0, ran.err
        (module,) = out.glob("*.tla")
        if not properties:  # With no --property, all of them are checked.
            config = "CONSTANT None = None SPECIFICATION Spec CHECK_DEADLOCK FALSE"
            module.with_suffix(".cfg").write_text(config)
        return tlc.run(Path(JAR).resolve(), module)

    return ask_tlc


def compiled(selection):
    (job,) = (job for job in plans(selection)[0].jobs if job.is_scenario)
    return compile_spec(job.spec)


@pytest.fixture
def agree(ask_tlc, capsys):
    """Returns the properties that both find broken."""

    def agree(selection, with_liveness=True):
        program = compiled(selection)
        outcome = explore(program, Limits())
        assert outcome.is_exhaustive
        liveness = names(program.spec.liveness)
        judgements = {
            name: each
            for name, each in outcome.judgements.items()
            if with_liveness or name not in liveness
        }
        holding = [name for name, each in judgements.items() if each.verdict is Verdict.HOLDS]
        answer = ask_tlc(selection, holding)
        assert answer.status == tlc.SUCCESS, answer.out
        assert answer.states == outcome.states
        # TLC stops at the first violation, so each needs a run of its own.
        broken = [name for name in judgements if name not in holding]
        for name in broken:
            answer = ask_tlc(selection, [name])
            if name in liveness:
                assert answer.status == tlc.LIVENESS, answer.out
                continue
            assert answer.status == (tlc.DEADLOCK if name == NO_DEADLOCK else tlc.INVARIANT), (
                answer.out
            )
            assert "Invariant TypeOK is" not in answer.out
            assert answer.trace_length == len(judgements[name].counterexample.states)
        with capsys.disabled():
            print(f" {outcome.states:,} states, {len(holding)} hold, broken: {broken} ", end="")
        return set(broken)

    return agree


@pytest.mark.parametrize("source", loader.bundled(), ids=lambda source: source.name)
def test_a_scenario(agree, source):
    first = next(iter(loader.load(source).scenarios))
    agree(Selection(source.name, None, *SCENARIOS.get(source.name, (first, {}))))


@pytest.mark.parametrize("name", FINDINGS)
def test_a_finding(agree, name):
    (finding,) = (each for each in bundled_findings() if each.name == name)
    selection = Selection(finding.spec, finding.release, finding.scenario, finding.set)
    assert next(iter(finding.breaks)) in agree(selection, FINDINGS[name])


@pytest.mark.parametrize("name", CLASSICS)
def test_a_classic(agree, name):
    agree(Selection(str(ROOT / f"tests/classics/{name}.py"), settings=CLASSICS[name]))


@pytest.mark.parametrize(
    ("enter", "unfair", "broken"),
    [("STRONG", "", set()), ("WEAK", "", {"GetsIn"}), ("STRONG", "swing", {"GetsIn"})],
)
def test_each_kind_of_fairness(agree, write_spec, enter, unfair, broken):
    another = "@liveness\ndef Opens(s): return leads_to(True, s.is_open)"
    spec = write_spec(DOOR.format(swing="WEAK", enter=enter, unfair=unfair), another)
    assert agree(Selection(str(spec))) == broken


def test_awkward_names_and_text(agree, write_spec):
    assert agree(Selection(str(write_spec(AWKWARD)))) == {"Init", NO_DEADLOCK}


def test_arithmetic_on_codes(agree, write_spec):
    assert agree(Selection(str(write_spec(CODES)))) == {"Never"}


@pytest.mark.parametrize("seed", range(RANDOM_SPECS))
def test_a_random_spec(agree, tmp_path, seed):
    source, path = random.Random(seed), tmp_path / "random_spec.py"
    while True:
        path.write_text(random_spec(source))
        try:
            if 4 <= explore(compiled(Selection(str(path))), Limits(5000)).states < 5000:
                break
        except SpecError:
            continue
    agree(Selection(str(path)))


def test_an_error_in_the_spec_stops_tlc_too(ask_tlc, write_spec):
    spec = write_spec("""
        class State(Record):
            n: Annotated[int, Range(0, 2)]

        @action
        def overflow(s):
            s.n += 1
    """)
    answer = ask_tlc(Selection(str(spec)), [NO_DEADLOCK])
    assert answer.status != tlc.SUCCESS and '"error-in-overflow"' in answer.out
    assert answer.trace_length == 3
