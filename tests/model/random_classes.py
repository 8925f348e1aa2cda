"""A random spec's own classes: constants, their methods and operators, and ways to call them."""

from dataclasses import replace

from tests.model.random_expressions import Expressions, Helper, Scope
from tests.model.random_types import BOOL, INT, Scalar

IMPORTS = "import collections, dataclasses, functools, typing"
# Most are also the names of something that a tuple, a list or an enum has.
NAMES = ["count", "index", "value", "name", "copy", "size"]


def indented(lines):
    return [f"    {line}" for line in lines]


class Classes(Expressions):
    def offer(self, call, arguments, returns, **effects):
        self.helpers.append(Helper(call, arguments, returns, **effects))

    def small(self):
        return self.random.randint(-2, 3)

    def formula(self, shape, *names):
        """An expression of these integers, with no state in reach."""
        return self.of(shape, Scope(tuple((name, INT) for name in names), depth=1))

    def method(self, head, shape, *names):
        return indented([*head.split("\n"), f"    return {self.formula(shape, *names)}"])

    def side(self):
        """An enum with its own truth, attributes and methods."""
        name = self.random.choice(["count", "index", "size"])
        truth = self.random.choice(["__bool__", "__len__", "is_set"])
        lines = ["class Side(Enum):", "    LEFT = 1", "    RIGHT = 2"]
        lines += ["    def __init__(self, n):", f"        self.{name} = n * {self.small()}"]
        lines += [f"    def {truth}(self):", f"        return self.value == {self.small() % 3}"]
        kind = self.random.choice(["property", "functools.cached_property"])
        lines += self.method(f"@{kind}\ndef weight(self):", INT, "self.value")
        lines += self.method("def plus(self, k):", INT, f"self.{name}", "k")
        lines += self.method("@staticmethod\ndef shared(k):", INT, "k")
        side = Scalar("Side")
        for call in (f"{{}}.{name}", "{}.weight", "(1 if {} else 0)"):
            self.offer(call, (side,), INT)
        self.offer("{}.plus({})", (side, INT), INT)
        self.offer("{}.shared({})", (side, INT), INT)
        self.offer("bool({})", (replace(side, optional=True),), BOOL)
        return lines

    def message(self):
        """Two constants of a class whose fields and methods have awkward names."""
        first, second, method, derived = self.random.sample(NAMES, 4)
        typed, init = [f"    {first}: int", f"    {second}: int"], f"{first}, {second}"
        lines = self.random.choice(
            [
                [f"class Msg(collections.namedtuple('Msg', '{init}')):"],
                ["class Msg(typing.NamedTuple):", *typed],
                ["@dataclasses.dataclass(frozen=True)", "class Msg:", *typed],
                ["@dataclasses.dataclass(slots=True)", "class Msg:", *typed],
                [
                    f"class Msg({self.random.choice(['list', 'object'])}):",
                    f"    def __init__(self, {init}):",
                    f"        self.{first}, self.{second} = {init}",
                ],
            ]
        )
        own = f"self.{first}", f"self.{second}"
        lines += self.method(f"def {method}(self, k=1):", INT, *own, "k")
        lines += self.method(f"@property\ndef {derived}(self):", INT, *own)
        lines += self.method("@classmethod\ndef fits(cls, k):", BOOL, "k")
        lines += ["class Reply(Msg):", *self.method(f"def {method}(self, k=2):", INT, *own, "k")]
        values = (f"{kind}({self.small()}, {self.small()})" for kind in ("Msg", "Reply"))
        lines.append(f"MSGS = [{', '.join(values)}]")
        owner = f"MSGS[{self.random.randrange(2)}]"
        for call in (f"{owner}.{first}", f"{owner}.{derived}", f"MSGS[1].{method}()"):
            self.offer(call, (), INT)
        self.offer(f"sum(m.{method}(m.{second}) for m in MSGS if m.fits({{}}))", (INT,), INT)
        self.offer(f"{owner}.{method}({{}})", (INT,), INT)
        self.offer(f"[m.{first} for m in MSGS][{{}} % 2]", (INT,), INT)
        return lines

    def container(self):
        """A subclass of a built-in one, with some of its operators replaced."""
        base = self.random.choice(["tuple", "list", "frozenset", "collections.deque"])
        operators = [
            self.method("def __contains__(self, k):", BOOL, "k"),
            self.method("def __getitem__(self, k):", INT, "k"),
            ["    def __iter__(self):", f"        yield from (1, {self.small()})"],
            ["    def __len__(self):", f"        return {self.random.randrange(3)}"],
            self.method("def count(self, k):", INT, "k"),
        ]
        chosen = [each for each in operators if self.random.random() < 0.4]
        lines = [f"class Bag({base}):", "    pass", *(line for each in chosen for line in each)]
        self.offer("({} in BAG)", (INT,), BOOL)
        self.offer("any(each == {} for each in BAG)", (INT,), BOOL)
        self.offer("(len(BAG) if BAG else -1)", (), INT)
        if base in ("tuple", "list"):
            self.offer("BAG[{} % 2]", (INT,), INT)
            self.offer("BAG.count({})", (INT,), INT)
            self.offer("next(reversed(BAG), {})", (INT,), INT)
        return [*lines, f"BAG = Bag([{self.small()}, {self.small()}])"]

    def functions(self):
        """A closure, a decorator, a table, and each kind of parameter."""
        lines = [
            "def make(by):",
            *self.method("def made(k, /, *, more=1):", INT, "by", "k", "more"),
        ]
        lines += ["    return made", f"TABLE = dict(a=make({self.small()}), b=make(2))"]
        lines += ["def shifted(f):", "    @functools.wraps(f)", "    def wrapper(*rest):"]
        lines += [f"        return f(*rest[::-1]) + {self.small()}", "    return wrapper"]
        lines += ["@shifted", "def mixed(a, b):", f"    return {self.formula(INT, 'a', 'b')}"]
        lines += ["def named(**given):", "    return given['a'] if 'a' in given else len(given)"]
        self.offer("TABLE['a']({})", (INT,), INT)
        self.offer("TABLE['b']({}, more={})", (INT, INT), INT)
        self.offer("mixed({}, {})", (INT, INT), INT)
        self.offer(f"named({self.random.choice('ab')}={{}})", (INT,), INT)
        return lines

    def mixin(self):
        """What Cell inherits."""
        lines = ["class Mixin:", f"    STEP = {self.small()}"]
        lines += self.method("def count(self, k):", INT, "self.n", "self.STEP", "k")
        lines += self.method("@staticmethod\ndef index(k):", INT, "k")
        lines += ["    @classmethod", "    def blank(cls):", "        return cls()"]
        lines += ["    def __str__(self):", "        return ', '.join(map(str, vars(self)))"]
        self.offer("{}.count({})", (self.cell, INT), INT)
        self.offer("{}.index({})", (self.cell, INT), INT)
        self.offer("{}.blank()", (self.cell,), self.cell)
        return lines
