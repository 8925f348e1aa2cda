"""A mistake in a spec gets one message, at the line marked `# here`."""

import textwrap

import pytest

from tests.model.examples import marked

STATE = """
import copy, enum, random

class Phase(Enum):
    IDLE = auto()
    BUSY = auto()

    @property
    def broken(self):
        raise RuntimeError("no such thing")

class Level(enum.IntEnum):
    LOW = 0

class Slot(Record):
    full: bool

    def is_full(self):
        return self.full

class State(Record):
    n: Annotated[int, Range(0, 2)]
    owner: Annotated[int, Range(0, 1)] | None
    phase: Phase
    slots: Annotated[list[Slot], Size(2)]

SPARE = Slot()
SEEN = []
ONCE = (i for i in range(2))

def take(s):
    s.n = 1
    return s.n
"""


def refused(check, spec, words, *options):
    message = check(spec, *options).refusal()
    assert message.startswith(f"error: {marked(spec)}: ") and words in message
    return message


def acting(body):
    """The mark goes on the first line, unless the body has one."""
    first, newline, rest = body.partition("\n")
    body = body if "# here" in body else f"{first}  # here{newline}{rest}"
    return "@action\ndef act(s):\n" + textwrap.indent(body, "    ")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("while s.n:\n    s.n -= 1", "cannot translate `while s.n:`"),
        ("try:\n    s.n = 1\nfinally:\n    pass", "cannot translate `try:`"),
        ("match s.n:\n    case 0: pass", "cannot translate `match s.n:`"),
        ("def inner(): pass", "cannot translate `def inner():`"),
        ("global SEEN", "cannot translate `global SEEN`"),
        ("f = lambda: 1", "cannot translate `lambda: 1`"),
        ("table = {0: 1}", "cannot translate `{0: 1}`"),
        ("print(s.n)", "cannot translate `print(s.n)`"),
        ("s.n = random.randrange(2)", "cannot translate"),
        ("s.slots[0] = copy.deepcopy(s.slots[1])", "cannot translate"),
        ("s.n = s.n / 2", "cannot translate Div"),
        ("s.n = 2 // s.n", "positive constant"),
        ("s.n = s.phase.broken", "no such thing"),
        ("s.m = 1", "unknown field of State 'm'; choose from: n, owner, phase, slots"),
        ("require(s.slots[0].ful)", "unknown field of Slot 'ful'; choose from: full"),
        ("s.phase = Phase.DONE", "no attribute 'DONE'"),
        ("s.n = missing", "missing is not defined"),
        ("if s.n:\n    x = 1\ns.n = x  # here", "x is not assigned on every path"),
        ("s.n = take(s, 1)", "cannot call take"),
        ("s.n = True", "holds 0..2, not bool"),
        ("s.slots = [Slot()]", "a list of 2"),
        ("s['n'] = 1", "write a field as .n"),
        ("s.slots.append(Slot())", "cannot translate .append of an array"),
        ("xs = []\nxs.append(s.n)  # here", "cannot translate `xs.append(s.n)`"),
        ("xs = [0]\nxs[0] = s.n  # here", "only records and their arrays can be changed"),
        ("xs = [0]\nxs += [s.n]  # here", "cannot translate `xs += [s.n]`"),
        ("SEEN.append(1)", "cannot translate `SEEN.append(1)`"),
        ("SPARE.full = True", "a record outside the state"),
        ("s.n = 1 +", "invalid syntax"),
    ],
)
def test_python_that_cannot_be_translated(check, write_spec, body, words):
    refused(check, write_spec(STATE, acting(body)), words)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("s.n == 1", "`s.n == 1` has no effect"),
        ("require(s.slots[0].is_full)", "always true"),
        ("require(slot.full for slot in s.slots)", "always true"),
        ("require(s.phase != 'BUSY')", "comparison of Phase with str"),
        ("require(s.slots[0] != True)", "comparison of Slot with bool"),
        ("require(s.n == Level.LOW)", "comparison of int with Level"),
        ("require(all(s.slots[i].full for i in ONCE))", "ONCE is an iterator"),
        ("s.n = len(slot for slot in s.slots)", "len() cannot take an iterator"),
        ("s.n = next([i for i in range(2) if s.n], 0)", "next() cannot take a list"),
        ("s.slots[0], s.slots[1] = s.slots[1], Slot(full=True)\n"
         "s.slots[0], s.slots[1] = s.slots[1], s.slots[0]  # here", "would not swap"),
        ("top = 0\nfor i in (i for i in (2, 1) if i > top + s.n):  # here\n    top = i",
         "the loop assigns top"),
        ("drive('pick', choose([0, 1]))", "does more than read the state"),
        ("say('client', f'takes {take(s)}')", "does more than read the state"),
    ],
)  # fmt: skip
def test_slips_that_would_change_the_meaning_in_silence(check, write_spec, body, words):
    refused(check, write_spec(STATE, acting(body)), words)


@pytest.mark.parametrize("engine", ["explore", "bmc"])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("s.n += 1", "State.n holds 0..2, not 3 (in act, after act, act)"),
        ("s.n -= 1", "State.n holds 0..2, not -1 (in act, at the start)"),
        ("s.n = s.owner", "State.n holds 0..2, not None"),
        ("s.slots[s.n].full = True\ns.n += 1", "IndexError"),
        ("s.n = s.owner + 1", "TypeError"),
        ("assert s.n, 'n is zero'", "AssertionError: n is zero"),
        ("s.n = LIMIT[0]", "not subscriptable"),
    ],
)
def test_an_error_in_a_reachable_state(check, write_spec, body, words, engine):
    spec = write_spec(STATE, "LIMIT = 2", acting(body), "@invariant\ndef Fine(s): return True")
    refused(check, spec, words, "--engine", engine)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("say('client', s.nothing)", "no attribute 'nothing'"),
        ("say('client', s.n)", "expected str, not 0"),
        ("drive('enter', s.phase)", "expected bool or int or str"),
        ("elapse(0.5)", "expected int, not 0.5"),
    ],
)
def test_narration_that_a_trace_cannot_hold(check, write_spec, call, words):
    spec = write_spec(STATE, acting(f"{call}\ns.n = 1"), "@invariant\ndef No(s): return s.n == 0")
    refused(check, spec, words)


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ("@invariant  # here\ndef P(s): pass", "P must return a bool"),
        ("@invariant  # here\ndef P(s): return (x.full for x in s.slots)", "must return a bool"),
        ("@invariant  # here\ndef P(s): return [x.full for x in s.slots]", "must return a bool"),
        ("@invariant  # here\ndef P(s): return s.n > 0,", "must return a bool"),
        ("@invariant  # here\ndef P(s): return s.slots[0].is_full", "must return a bool"),
        ("@invariant  # here\ndef P(s): return leads_to(True, True)", "must return a bool"),
        ("@liveness  # here\ndef P(s): return s.n > 0", "must return leads_to(trigger, goal)"),
        ("@liveness  # here\ndef P(s): return leads_to(True, take)", "must return leads_to"),
        ("@invariant\ndef P(s): s.n = 1  # here", "only an action may change the state"),
        ("@invariant\ndef P(s): require(s.n)  # here", "only an action may require"),
        ("@action  # here\ndef act(s): return s.n < 2", "act must return nothing"),
        ("@action  # here\ndef act(s, r): pass", "missing a required argument: 'r'"),
        ("@action(WEAK)  # here\ndef act(s): pass", "as in `fairness=WEAK`"),
        ("@action(fairness='weak')  # here\ndef act(s): pass", "WEAK, STRONG or None"),
        ("@action(r=2)  # here\ndef act(s, r): pass", "r= takes the values of an argument"),
        ("@initial  # here\ndef start(s): return State(n=1)", "must change `s` and return nothing"),
        ("@initial  # here\ndef start(): pass", "takes 0 positional arguments"),
        ("@initial\ndef start(s): s.slots.append(Slot())  # here", "slots has a fixed size"),
        ("@initial\ndef start(s): s.n = 3  # here", "State.n holds 0..2, not 3"),
        ("@initial\ndef start(s): require(s.slots[0].is_full)  # here", "always true"),
        ("@invariant\ndef P(s): return False\n@liveness  # here\ndef P(s): return True, True",
         "P is declared twice"),
        ("@invariant  # here\ndef NoDeadlock(s): return False", "a built-in check"),
        ("require(False)  # here", "only an action may require or choose"),
        ("choose([1, 2])  # here", "only an action may require or choose"),
        ("raise SystemExit(0)  # here", "SystemExit"),
        ("import no_such_module  # here", "No module named 'no_such_module'"),
        ("param('N', 2)  # here", "parameter N needs its choices"),
        ("param('N', 5, range(3))  # here", "not among its choices"),
        ("class R(Record): n: int  # here", "R.n has a type that a state cannot hold"),
        ("class R(Record): level: Level  # here", "R.level has a type that a state cannot hold"),
        ("class R(Record): slot: Slot | None  # here", "only a bool, an int or an enum"),
        ("class R(Record): n: Annotated[int, Range(1, 0)]  # here", "must be non-empty"),
        ("class R(Record): n: Annotated[int, Range(0, 5 / 2)]  # here", "whole numbers"),
        ("class R(Record): n: Annotated[int, Range(0, 1)] = 2  # here", "R.n holds 0..1, not 2"),
        ("class R(Record): _n: bool  # here", "a trace file cannot hold R"),
        ("class R(Record): tag: Phase; value: bool  # here", "a trace file cannot hold R"),
        ("class E(Enum): A: int\nclass R(Record): e: E  # here", "E has no members"),
        ("class R(Record):  # here\n    def __bool__(self): return False", "define __bool__"),
        ("import dataclasses\n@dataclasses.dataclass  # here\nclass R(Record): on: bool",
         "needs no @dataclass"),
    ],
)  # fmt: skip
def test_a_wrong_declaration(check, write_spec, declaration, words):
    refused(check, write_spec(STATE, declaration), words)


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ("del State", "a spec needs a `class State(Record)`"),
        ("prove(take)", "unknown invariant to prove 'take'"),
        ("@liveness(unfair=[take])\ndef P(s): return True, True", "unknown unfair action 'take'"),
        ("@initial\ndef start(s): require(False)", "has no initial state"),
        ("\0", "null bytes"),
    ],
)
def test_a_mistake_in_the_file_as_a_whole(check, write_spec, declaration, words):
    message = check(write_spec(STATE, declaration)).refusal()
    assert "example" in message and words in message


def test_too_many_choices_are_refused(check, write_spec, monkeypatch):
    monkeypatch.setattr("model.compiler.MAX_CHOICES", 100)
    action = "@action  # here\ndef act(s): s.n = sum(choose([0, 1]) for _ in range(40)) % 3"
    refused(check, write_spec(STATE, action), "act can choose in over 100 ways")


def test_recursion_on_the_state_is_refused(check, write_spec):
    down = "def down(n): return 0 if n == 0 else down(n * n % 7)  # here"
    refused(check, write_spec(STATE, down, "@action\ndef act(s): s.n = down(s.n)"), "calls nest")
