"""A spec's own classes, and code that only CPython runs: each means the same, or is refused."""

import itertools
import textwrap

import pytest

from model.lang import loader
from tests.model.agreement import Comparison
from tests.model.examples import marked

STATE = """
import collections, copy, dataclasses, functools, heapq, itertools, json, random, time, typing
from packaging.version import Version

class Light(Enum):
    OFF = 0
    DIM = 1
    ON = 2

    def __bool__(self):
        return self.value > 0

    @property
    def any_brighter(self):
        return choose([each for each in Light if each.value >= self.value])

    @functools.cached_property
    def label(self):
        return f"<{self.name}>"

class Cell(Record):
    count: Annotated[int, Range(0, 1)]
    TOP: typing.ClassVar[int] = 1

    @staticmethod
    def flipped(n):
        return 1 - n

    @classmethod
    def full(cls):
        return cls(count=cls.TOP)

    @property
    def taken(self):
        self.count = 1
        return self.count

    def free(self):
        self.count = 0

    def add(self, n):
        return f"{self.count + n}"

class State(Record):
    n: Annotated[int, Range(0, 2)]
    light: Light | None
    free: bool
    cells: Annotated[list[Cell], Size(1)]

Msg = collections.namedtuple("Msg", "index count")
MSG = Msg(2, 1)

class Reply(typing.NamedTuple):
    to: int
    then: typing.Any = None

    def count(self, n):
        return self.to - n

    @property
    def text(self):
        return f"to {self.to}"

class Seq(tuple):
    def __getitem__(self, i):
        return [*self][i - 1]

    def __len__(self):
        return 2

class Evens(list):
    def __contains__(self, n):
        return n % 2 == 0

class Odd(list):
    def __iter__(self):
        yield 1

    def __reversed__(self):
        yield 2

class Anything(tuple):
    def __eq__(self, other):
        return True

    def __neg__(self):
        return 2

@dataclasses.dataclass(frozen=True)
class Link:
    name: str
    delay: int = dataclasses.field(compare=False)

    @property
    def ends(self):
        yield from (self.delay, 0)

    @property
    def loss(self):
        return choose([0, 1])

    @property
    def jitter(self):
        return random.randrange(2)

    @property
    def ticket(self):
        return next(TICKETS)

    @property
    def age(self):
        return int(time.time()) % 2

class Settings:
    def __init__(self):
        self.reads, self.ids = 0, iter(range(2))

    def __getattr__(self, name):
        return len(name)

    @property
    def counted(self):
        self.reads += 1
        return self.reads % 2

class Flaky:
    def __bool__(self):
        LOG.append(1)
        return len(LOG) % 2 == 0

    def __str__(self):
        LOG.append(1)
        return "flaky"

class Vague:
    def __eq__(self, other):
        return 2

    def __ne__(self, other):
        return True

LOG, TICKETS, IDS = [], itertools.count(), {0, 2}
REPLY, SEQ, EVENS, ODD = Reply(2, Cell.free), Seq((0, 1, 2)), Evens([1]), Odd([0])
ANYTHING, SETTINGS, FLAKY, VAGUE = Anything((9,)), Settings(), Flaky(), Vague()
LINKS, PEERS = [Link("a", 1), Link("a", 2)], collections.defaultdict(int, {0: 1})
HANDLERS = (Cell.free, Cell.flipped)

def logged(function):
    @functools.wraps(function)
    def wrapper(s, *rest):
        s.free = True
        return function(s, *rest)
    return wrapper

@logged
def put(s, n):
    s.n = n

def named(**given):
    return given["n"] if "n" in given else len(given)

def same(**given):
    return given == SAME

SAME = dict(n=0)

def frees(s):
    text = f"frees {s.n}"
    s.cells[0].free()
    return text

def empties(cell):
    cell.count = 0
    return "empties"

def maybe_frees(s, really):
    if really:
        s.n = 0
    return "looks"

def guards(s):
    text = f"{s.n}"
    require(s.n)
    return text

def describes(s):
    parts, grid, seen = [], [["."] * 2 for _ in s.cells], collections.defaultdict(list)
    for i, cell in enumerate(s.cells):
        parts.append(cell.add(i))
        grid[i][cell.count] = "x"
        seen[cell.count].append(i)
    parts += [REPLY.text, str(s.free)]
    heapq.heapify(parts)
    trial = copy.deepcopy(Msg(s.n, [0]))
    trial.count[0] = 1
    return json.dumps([parts, grid, seen, trial, time.time() > 0])

class Line:
    def __init__(self):
        self.words = []

    def write(self, word):
        self.words.append(word)
        self.last = word

NEW, OLD, LINE = Version("1.2"), Version("1"), Line()

def full(s):
    return [i for i, cell in enumerate(s.cells) if cell.count]

def builds(s):
    line, found = Line(), full(s)
    found.append(s.n)
    line.write(f"{found.pop()}")
    return line.last

def First(s):
    return s.cells[0]

def fills(s):
    cell, text = First(s), f"{s.n}"
    cell.count = 1
    return text

def sneaks(s):
    cells = list(s.cells)
    cells[0].count = len(f"{s.n}")
    return "sneaks"

def never_yields(s):
    s.n = 1
    if False:
        yield
"""

SAME = {
    "fields named as a tuple's methods": "s.n = MSG.index if MSG.count == 1 else 0",
    "a method named as a tuple's": "s.n = REPLY.count(s.n)",
    "a record's field named as a list's method": "s.n = s.cells[0].count + s.cells.count(Cell())",
    "an enum's truth": "s.n = 1 if s.light else 2 if s.light is None else 0",
    "an enum's truth in a built-in": "s.free = any([s.light]) or bool(s.light and s.n)",
    "an enum's property that chooses": "s.light = s.light.any_brighter",
    "an enum's cached property": "s.n = len(Light.ON.label) - 2",
    "a member of an enum": "s.free = s.light in Light",
    "static and class methods": "s.cells[0] = s.cells[0].full()\ns.n = s.cells[0].flipped(s.free)",
    "a record's constant": "s.n = s.cells[0].TOP",
    "indexes from one": "s.n = SEQ[s.n] + len(SEQ) - 2",
    "a container's own `in`": "s.free = s.n in EVENS",
    "a loop's own order": "s.n = next(reversed(ODD)) - sum(ODD) + (s.n in ODD) - ODD.count(s.n)",
    "a set": "s.free = s.n in IDS",
    "no reversed set": "s.n = next(reversed(IDS))",
    "its own minus": "s.n = -ANYTHING",
    "its own !=": "s.free = VAGUE != 1",
    "a property that generates": "s.n = max(LINKS[1].ends) - sum(LINKS[0].ends)",
    "a constant's property that chooses": "s.n = LINKS[0].loss + LINKS[0].loss",
    "a computed attribute": "s.n = SETTINGS.ab",
    "a missing key": "s.n = PEERS[0] + PEERS[7]",
    "a table of functions": "s.n = HANDLERS[1](s.free)\nHANDLERS[0](s.cells[0])",
    "a decorator": "put(s, 2 - s.n)",
    "keywords": "s.n = named(n=s.n // 2) + named(m=s.n)",
    "a nested target": "s.cells[0], (cell,) = Cell(count=1), s.cells\ns.n = cell.count",
    "narration that builds its own lists": "say('P', describes(s))",
    "narration that builds its own objects": "say('P', builds(s))",
    "a library's own operators": "s.free = NEW > OLD",
    "narration on a path with no effect": "say('P', f'{maybe_frees(s, False)} {REPLY.to}')",
    "narration of a field named as a method": "say('P', ' '.join(f'{s.free}' for _ in 'ab'))",
    "narration with a name of its own": "say('P', f'{(x := s.n)} {x}')",
}

REFUSED = {
    "s.n = LINKS[s.n % 2].delay": "Link or Link, depending on the state",
    "require((s.n,) == ANYTHING)": "comparison of tuple with Anything",
    "s.n = VAGUE == 1": "a comparison that gives int",
    "s.n = LINKS[0].jitter": "cannot translate",
    "s.n = LINKS[0].ticket": "TICKETS is an iterator",
    "s.n = LINKS[0].age": "cannot translate",
    "s.n = SETTINGS.counted": "only records and their arrays can be changed",
    "s.n = sum(SETTINGS.ids)": "uses up a range_iterator",
    "require(FLAKY)": "calls `LOG.append`",
    "s.n = PEERS[7] + len(PEERS)": "a lookup adds a key",
    "s.n = len(sorted(LINKS, key=empties))": "cannot translate this call",
    "ids = IDS\nids |= IDS  # here": "cannot translate `ids |= IDS`",
    "require([s.n] in IDS)": "a search of set for list",
    "require(s.n in 'abc')": "a search of str for int",
    "require(same(n=s.n))": "comparison of Keywords with dict",
    "require(MSG[:] is MSG[:])": "`is` translates only",
    "s.n = sum(items=[s.n])": "cannot call sum",
    "s.n = sum(sum(g) for g in [(i for _ in 'a') for i in range(2)])": "a list of iterators",
    "pair = ((i for i in range(s.n)), 1)": "an iterator kept in a variable",
    "j = 1\ns.n = sum(j for i in 'a' if j for j in range(2))  # here": "j is read before",
    "s.n = sum(1 for _ in zip(s.cells, 'ab', strict=s.free))": "only as a constant",
    "never_yields(s)": "cannot translate `(yield)`",
    "say('P', frees(s))": "changes `self.count`",
    "say('P', guards(s))": "calls require",
    "say('P', fills(s))": "changes `cell.count`",
    "say('P', f'{LINE.write(0)}')": "does more than read the state",
    "say('P', str([f(s.cells[0]) for f in REPLY if callable(f)]))": "changes `self.count`",
    "say('P', sneaks(s))": "changes `cells[0].count`",
    "say('P', f'{s.cells[0].taken}')": "does more than read the state",
    "elapse(s.cells[0].taken)": "does more than read the state",
    "drive('go', n=s.n and s.cells[0].taken)": "does more than read the state",
    "signal(' '.join(empties(c) for c in s.cells))": "changes `cell.count`",
    "say('P', str(list(map(empties, s.cells))))": "changes `cell.count`",
    "say('P', (lambda: maybe_frees(s, True))())": "changes `s.n`",
    "say('P', str([getattr(c, 'taken') for c in s.cells]))": "changes `self.count`",
    "say('P', f'{REPLY.then(s.cells[0])}')": "does more than read the state",
    "say('P', str(setattr(s, 'n', 1)))": "calls setattr",
    "say('P', str(s.cells.reverse()))": "calls `s.cells.reverse`",
    "say('P', str(heapq.heappop(s.cells)))": "calls heappop",
    "say('P', f'{FLAKY}')": "calls `LOG.append`",
    "xs = [0, 1]\nsay('P', str(xs.pop()))  # here\ns.n = len(xs)": "calls `xs.pop`",
    "c = Cell(count=1)\nsay('P', empties(c))  # here\ns.n = c.count": "does more than read",
    "f = frees if s.n else guards\nsay('P', f(s))  # here": "does more than read the state",
    "x = 0\nsay('P', f'{(x := 1)}')  # here\ns.n = x": "cannot translate `(x := 1)`",
}
# Their mistake is in a helper, and the message has that line.
ELSEWHERE = ("jitter", "ticket", ".age", "counted", "same(", "never_yields")


def acting(body):
    return "@action\ndef act(s):\n" + textwrap.indent(body, "    ")


@pytest.mark.filterwarnings("ignore:in 3.12 __contains__")
@pytest.mark.parametrize("body", SAME.values(), ids=SAME)
def test_it_means_what_cpython_means(write_spec, body):
    comparison = Comparison(loader.load(loader.find(str(write_spec(STATE, acting(body))))))
    codes = (range(slot.max_code + 1) for slot in comparison.program.slots)
    comparison.check_circuit(list(itertools.product(*codes)))


@pytest.mark.parametrize(("body", "words"), REFUSED.items())
def test_it_is_refused_with_its_line(check, write_spec, body, words):
    spec = write_spec(STATE, acting(body if "# here" in body else f"{body}  # here"))
    message = check(spec).refusal()
    is_here = not any(each in body for each in ELSEWHERE)
    assert message.startswith(f"error: {marked(spec) if is_here else spec}:") and words in message


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ("class Sized:\n    def __len__(self): return 0\nclass R(Sized, Record): on: bool  # here",
         "cannot define __len__"),
        ("class R(Record):  # here\n    __eq__ = object.__eq__", "cannot define __eq__"),
        ("class E(Enum):\n    A = 1\n    B = 2\n    def __eq__(self, other): return True\n"
         "class R(Record): e: E  # here", "must equal itself and no other"),
        ("class R(Record): n: Annotated[int, Range(0, 5), Range(0, 1)]  # here", "has both"),
        ("class R(Record): on: Annotated[bool, Size(2)]  # here", "does not apply to a bool"),
        ("@initial\ndef start(s): LOG.append(1)  # here\n@action\ndef act(s): s.n = len(LOG)",
         "other functions read it"),
        ("ONCE = iter([0, 1, 2])\n@initial  # here\ndef start(s): s.n = choose(ONCE)",
         "may give other states each time"),
        ("@initial  # here\ndef start(s): s.n = random.randrange(3)", "may give other states"),
        ("@initial\ndef start(s):\n    global IDS  # here\n    IDS = choose([{0}, {1}])",
         "may give other states"),
    ],
)  # fmt: skip
def test_a_type_or_a_start_that_the_compiler_does_not_model(check, write_spec, declaration, words):
    spec = write_spec(STATE, declaration)
    message = check(spec).refusal()
    assert message.startswith(f"error: {marked(spec)}: ") and words in message


def test_a_start_may_be_any_python_that_gives_the_same_states(check, write_spec):
    start = """
    import sys
    @initial
    def start(s):
        LOG.append(print("starts", file=sys.stderr))
        s.n = choose(random.Random(1).choice([{0, 1}]))
    @invariant
    def Low(s): return s.n < 1
    """
    assert check(write_spec(STATE, start), "--json").verdicts["Low"] == "violated"


@pytest.mark.parametrize("engine", ["explore", "bmc", "induct"])
def test_no_engine_passes_a_field_that_is_named_as_a_method(check, write_spec, engine):
    invariant = "@invariant\ndef Low(s): return s.n < 2"
    spec = write_spec(STATE, acting("if MSG.count == 1:\n    s.n = 2"), invariant)
    assert check(spec, "--engine", engine, "--json").verdicts["Low"] == "violated"
