"""Whatever a spec declares is checked, or the run says that it was not."""

import sys
import textwrap

import pytest

from model.compiler import compile_spec, ir
from model.lang import loader, reference
from model.lang.errors import SpecError
from model.run.plan import Engine, Selection, plans
from tests.model.examples import marked

COUNTER = """
import functools, itertools, threading
N = param("N", 2, range(1, 4))

class State(Record):
    n: Annotated[int, Range(0, 3)]

@action(fairness=WEAK)
def step(s):
    s.n = (s.n + 1) % (N + 1)

@invariant
def Fine(s):
    return s.n >= 0

def Low(s):
    return s.n < 2

def ends(s):
    return leads_to(s.n == 1, s.n == 0)

def never(s):
    return leads_to(s.n == 1, False)

def wrapped(function):
    def wrapper(s):
        return function(s)
    return wrapper
"""
PAIRS = "(p=itertools.combinations(range(N), 2))"


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ("scenario('a', '', N=3)\nscenario('a', '', N=1)  # here", "scenario a is declared twice"),
        ("release('1', N=3)\nrelease('1')  # here", "release 1 is declared twice"),
        ("touring(steps=3)\ntouring(at_least=1)  # here", "touring is declared twice"),
        ("class R(Record):\n    a: bool = True\n    a: bool  # here", "field a is declared twice"),
        ("class R(State):\n    a: bool\n    a: bool | None  # here", "field a is declared twice"),
        ("class State(Record):  # here\n    n: bool", "State is declared twice"),
        ("touring(incidental='abc')  # here", "incidental= takes a list"),
        ("@invariant(r=[])\ndef P(s, r): return False\n@invariant  # here\ndef P(s): return True",
         "P is declared twice"),
        ("R = iter([0])\n@action(r=R)  # here\ndef a(s, r): pass\n@invariant(r=R)\ndef P(s, r): 0",
         "r= reads R"),
        ("R = iter([0])\n@action(r=R, t=R)  # here\ndef a(s, r, t): pass", "r= reads R"),
        ("U = iter([step])\nfor f in ends, never: liveness(unfair=U)(f)  # here",
         "unfair= is an iterator that has been used up"),
        ("R = iter([0, 1])\nnext(R)\n@invariant(r=R)  # here\ndef P(s, r): return r > 0",
         "r= reads R, an iterator that other code reads too"),
        ("R = (r for r in (0, 1))\n0 in R\n@invariant(r=enumerate(x for x in R))  # here\n"
         "def P(s, r): return True", "r= reads R"),
        ("def f(xs):\n    next(xs)\n    @invariant(r=xs)  # here\n    def P(s, r): return r > 0\n"
         "f(iter([0, 1]))", "r= reads xs"),
        ("class C: R = iter([0, 1])\nany(r == 0 for r in C.R)\n@invariant(r=C.R)  # here\n"
         "def P(s, r): return r > 0", "r= reads R"),
        ("@invariant(r=range(N, 0))  # here\ndef P(s, r): return False", "P would never be used"),
        ("R = iter([0])\nlist(R)\n@action(r=R)  # here\ndef a(s, r): pass", "r= reads R"),
        ("@liveness(r={})  # here\ndef P(s, r): return never(s)", "P would never be used"),
        ("@sometimes(r=())  # here\ndef P(s, r): return False", "P would never be used"),
        ("@lemma(r=())  # here\ndef P(s, r): return False", "P would never be used"),
        ("@initial(r=range(N - 2))  # here\ndef a(s, r): pass", "there is no initial state"),
        (f"@invariant{PAIRS}  # here\ndef P(s, p): return True\nprove(P, N=1)", "nothing to prove"),
        ("invariant(r=range(2))  # here\ndef P(s, r): return False", "is the @ missing?"),
        ("R = [0]\n@action(r=R)  # here\ndef a(s, r): pass\nR.append(1)", "r= is changed after"),
        ("if __name__ == '__main__':\n    scenario('a', '')  # here", "the checker imports a spec"),
        ("def more():\n    @invariant  # here\n    def P(s): return False", "nothing calls more"),
        ("@liveness\ndef P(s):\n    return ends(s)  # here\n    return never(s)", "only the first"),
        ("@liveness\ndef P(s):\n    for f in ends, never:\n        return f(s)  # here",
         "only the first leads_to"),
        ("@liveness\ndef P(s): return (True, False) and (s.n > 0, True)  # here", "no condition"),
        ("invariant(None)  # here", "this decorates a function"),
        ("@wrapped  # here\n@action\ndef a(s): pass", "without its outer decorator"),
        ("@initial\ndef start(s): invariant(Low)  # here", "declared too late"),
        ("@initial\ndef start(s): s.n = param('M', 0, range(2))  # here", "declared too late"),
        ("@invariant\ndef P(s):\n    return True\n    @invariant  # here\n    def Q(s): 0",
         "cannot translate `invariant`"),
        ("@liveness\ndef P(s): return never(s) and ends(s)  # here", "leads_to is no condition"),
        ("@liveness\ndef P(s): return ends(s) or never(s)  # here", "leads_to is no condition"),
        ("@invariant\ndef P(s): return all(never(s) for _ in 'a')  # here", "is no condition"),
        ("@invariant\ndef P(s): return not not never(s)  # here", "leads_to is no condition"),
        ("@liveness\ndef P(s):\n    never(s)  # here\n    return ends(s)", "would not be checked"),
        ("@liveness\ndef P(s):\n    a = never(s)  # here\n    return ends(s)", "not be checked"),
        ("@liveness\ndef P(s):\n    for f in never, ends:\n        a = f(s)  # here\n    return a",
         "would not be checked"),
    ],
)  # fmt: skip
def test_what_would_be_dropped_or_replaced_is_refused(check, write_spec, declaration, words):
    spec = write_spec(COUNTER, declaration)
    message = check(spec).refusal()
    assert message.startswith(f"error: {marked(spec)}: ") and words in message


@pytest.mark.parametrize(
    "declaration",
    [
        "def more():\n    @invariant\n    def Low(s): return False\nmore()",
        "invariant(Low)\ndef Low(s): return True",
        "t = threading.Thread(target=invariant, args=[Low])\nt.start()\nt.join()",
        "each = invariant(r=iter([1, 2]))\n@each\ndef P(s, r): return True\n"
        "@each\ndef Low(s, r): return s.n != r",
        "@invariant(r=[1, 1, 2])\ndef Low(s, r): return s.n <= r",
        "@invariant\ndef Low(s):\n    if s.n < 2:\n        return True",
    ],
)
def test_what_is_declared_in_an_odd_way_is_checked(check, write_spec, declaration):
    ran = check(write_spec(COUNTER, declaration), "--json")
    assert (ran.status, ran.verdicts["Low"]) == (1, "violated")


@pytest.mark.parametrize(
    "declaration",
    [
        "scenario('a', '', N=1)\nscenario('a', '', N=1)",
        "@liveness\ndef P(s):\n    a = never(s)\n    if N > 1:\n        a = ends(s)\n    return a",
        "@liveness\ndef P(s):\n    a = never(s)\n    a = leads_to(a[0], True)\n    return a",
        "@liveness(k=[0])\ndef P(s, k): return [ends(s), never(s)][k]",
        "spare = action(fairness=WEAK)\nif __name__ == '__main__':\n    print(State())",
        "@invariant\n@wrapped\ndef P(s): return True",
        f"scenario('a', '', N=1)\nscenario('b', '')\n@invariant{PAIRS}\ndef P(s, p): return True",
    ],
)
def test_what_drops_nothing_passes(check, write_spec, declaration):
    assert check(write_spec(COUNTER, declaration)).status == 0


@pytest.mark.parametrize("engine", ["explore", "induct"])
@pytest.mark.parametrize(
    ("scenarios", "options"),
    [
        ("scenario('a', '', N=1)", []),
        ("scenario('a', '', N=1)\nscenario('b', '')", ["--scenario", "a"]),
        ("", ["--set", "N=1"]),
    ],
)
def test_a_property_with_no_instance_in_a_run_is_not_shown(
    check, write_spec, scenarios, options, engine
):
    spec = write_spec(COUNTER, scenarios, f"@invariant{PAIRS}\ndef P(s, p): return False")
    ran = check(spec, *options, "--engine", engine)
    assert ran.status == 3 and "NOT SHOWN (p= has no values): P" in ran.out


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        (f"@action{PAIRS}\ndef swap(s, p): pass", "never fired: swap"),
        (f"@sometimes{PAIRS}\ndef Both(s, p): return True", "Both: never reached"),
    ],
)
def test_what_has_no_instance_in_any_scenario_is_not_covered(check, write_spec, declaration, words):
    ran = check(write_spec(COUNTER, "scenario('a', '', N=1)", declaration))
    assert ran.status == 1 and words in ran.out


def test_an_action_that_only_a_finding_has_is_not_refused():
    """`router_sends_children` takes several settings at once, and a proof runs no finding."""
    (plan,) = plans(Selection("mooncake", engine=Engine.INDUCT))
    assert all("router_sends_children" in job.spec.without_instances for job in plan.jobs)


def test_a_scenario_that_only_another_one_declares_is_refused(check, write_spec):
    spec = write_spec(COUNTER, "scenario('a', '', N=1)\nif N == 1:\n    scenario('b', '', N=3)")
    assert "scenario b would never run" in check(spec).refusal()


def test_each_proof_of_an_invariant_is_run(check, write_spec):
    ran = check(write_spec(COUNTER, "prove(Fine, N=1)\nprove(Fine, N=3)"), "--json")
    assert [row["config"]["N"] for row in ran.results if row["verdict"] == "proved"] == [1, 3]


def test_a_set_has_one_order(write_spec):
    path = write_spec(COUNTER, "@action(who={'d', 'b', 'a', 'e', 'c'})\ndef go(s, who): pass")
    _, *actions = loader.load(loader.find(str(path))).actions
    assert [each.arguments["who"] for each in actions] == list("abcde")


def test_one_view_does_not_replace_another(write_spec):
    path = write_spec(COUNTER, "view(lambda s: {'n': 1})\nview(lambda s: {'n': 2})")
    spec = loader.load(loader.find(str(path)))
    with pytest.raises(SpecError, match="two views have 'n'"):
        reference.view_of(spec, spec.state.kind())


MAIN = """
from typing import Annotated
from model import *
import importlib, sys
{}
scenario("small", "", N=1)
scenario("large", "", N=3)

class State(Record):
    n: Annotated[int, Range(0, 3)]

@action
def step(s):
    s.n = (s.n + 1) % (TOP + 1)
"""
PROPS = """
from model import invariant, param
N = param("N", 1, range(1, 4))

@invariant
def Low(s):
    return s.n < 3
"""
NEAR = {"pkg/__init__.py": "", "pkg/props.py": PROPS}
FAR = {"lib/props.py": PROPS, "lib/sizes.py": "from props import N as TOP"}
INSTALLED = {"site-packages/kit/__init__.py": "", "site-packages/kit/props.py": PROPS}
# The spec's import, the other files, what is on the path, and what was imported before.
IMPORTS = {
    "its package": ("from pkg.props import N as TOP", NEAR, "", ""),
    "relative": ("from .props import N as TOP", NEAR, "", ""),
    "a namespace package": ("from pkg.props import N as TOP", {"pkg/props.py": PROPS}, ".", ""),
    "importlib": ("TOP = importlib.import_module('pkg.props').N", NEAR, "", ""),
    "before, beside it": ("from props import N as TOP", NEAR, "pkg", "props"),
    "before, in its package": ("from pkg import props\nTOP = props.N", NEAR, ".", "pkg.props"),
    "another folder": ("import props\nfrom sizes import TOP", FAR, "lib", ""),
    "before, in another folder": ("from sizes import TOP", FAR, "lib", "sizes"),
    "installed": ("from kit.props import N as TOP", INSTALLED, "site-packages", ""),
    "before, installed": (
        "from kit.props import N as TOP",
        INSTALLED,
        "site-packages",
        "kit.props",
    ),
    "named as a library": ("from queue import N as TOP", {"pkg/queue.py": PROPS}, "", ""),
    "a link": ("from link.props import N as TOP", FAR, "", ""),
}


@pytest.mark.parametrize(("line", "files", "path", "before"), IMPORTS.values(), ids=IMPORTS)
def test_a_module_declares_at_each_load(check, tmp_path, monkeypatch, line, files, path, before):
    for name, text in {**files, "pkg/main.py": MAIN.format(line)}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
    (tmp_path / "pkg/link").symlink_to(tmp_path / "lib")
    if path:
        monkeypatch.syspath_prepend(tmp_path / path)
    modules = dict(sys.modules)
    try:
        if before:
            __import__(before)
        imported = dict(sys.modules)
        rows = check(tmp_path / "pkg/main.py", "--json").results
        assert all(sys.modules[name] is module for name, module in imported.items())
    finally:
        for name in sys.modules.keys() - modules.keys():
            if str(tmp_path) in repr(sys.modules[name]):
                del sys.modules[name]
    assert [row["verdict"] for row in rows if row["property"] == "Low"] == ["holds", "violated"]


def test_an_edit_during_a_run_is_not_compiled(write_spec):
    path = write_spec(COUNTER, "@invariant\ndef No(s): return False")
    spec = loader.load(loader.find(str(path)))
    path.write_text(path.read_text().replace("No(s): return False", "No(s): return True"))
    assert compile_spec(spec).invariants[-1].value is ir.FALSE


def test_an_iterator_that_only_its_declaration_reads_gives_all_its_values(check, write_spec):
    twice = [f"R = iter([0, 1])\n@invariant(r=R)\ndef {p}(s, r): return r > 0" for p in "PQ"]
    verdicts = check(write_spec(COUNTER, *twice), "--json").verdicts
    assert verdicts["P"] == verdicts["Q"] == "violated"


@pytest.mark.parametrize("name", ["ALL", "sizes.R"])
def test_an_iterator_that_another_module_has_read_is_refused(check, write_spec, tmp_path, name):
    (tmp_path / "sizes.py").write_text("R = iter([0, 1])\nFIRST = next(R)")
    declaration = f"import sizes\nfrom sizes import R as ALL\n@invariant(r={name})\ndef P(s, r): 0"
    assert "other code reads too" in check(write_spec(COUNTER, declaration)).refusal()


def test_a_parameter_is_set_to_only_one_value(check, write_spec):
    path = write_spec(COUNTER)
    assert "N is set to both 1 and 2" in check(path, "--set=N=1", "--set=N=2").refusal()
    assert check(path, "--set=N=2", "--set=N=2").status == check(path, "--set=N=2").status != 2
