"""Random, well-typed Python expressions over a spec's state."""

import itertools
from dataclasses import dataclass, replace

from tests.model.random_types import BOOL, INT, MEMBERS, Array, Scalar, Struct, parts

ORDERINGS = ["<", "<=", ">", ">=", "==", "!="]


@dataclass(frozen=True)
class Scope:
    names: tuple  # pairs of a name and its shape
    depth: int = 2
    may_change: bool = False  # the state
    may_choose: bool = False
    in_loop: bool = False
    returns: object = None

    def having(self, name, shape):
        return replace(self, names=(*self.names, (name, shape)))

    def deeper(self):
        return replace(self, depth=self.depth - 1)

    def repeated(self):
        """A choice in a loop would multiply the transitions beyond what a test can afford."""
        return replace(self, may_choose=False)


@dataclass(frozen=True)
class Helper:
    call: str  # with {} for each argument
    arguments: tuple
    returns: object
    changes: bool = False
    chooses: bool = False


def fits(shape, wanted):
    if isinstance(shape, Scalar) and isinstance(wanted, Scalar):
        return shape.kind == wanted.kind and shape.optional <= wanted.optional
    return shape == wanted


class Expressions:
    def __init__(self, random, risk):
        self.random = random
        self.risk = risk  # how often a guard against a fault is left out
        self.helpers = []
        self.constants = {}
        self._numbers = itertools.count()

    def fresh(self):
        return f"v{next(self._numbers)}"

    def dares(self):
        return self.random.random() < self.risk

    def one_of(self, *makers):
        """A maker that the scope has nothing for returns None."""
        for maker in self.random.sample(makers, len(makers)):
            if (made := maker()) is not None:
                return made
        return None

    def place(self, scope, accepts):
        options = [
            (name, steps, shape)
            for name, root in scope.names
            for steps, shape in parts(root)
            if accepts(shape, steps)
        ]
        if not options:
            return None, None
        text, steps, shape = self.random.choice(options)
        for step in steps:
            text += f".{step}" if isinstance(step, str) else f"[{self.index(scope, step)}]"
        return text, shape

    def index(self, scope, length):
        if scope.depth <= 0 or self.random.random() < 0.4:
            return str(self.random.randrange(-length, length + self.dares()))
        number = self.of(INT, scope.deeper())
        if self.dares():
            return number
        return f"{number} % {length}" + self.random.choice(["", f" - {length}"])

    def of(self, shape, scope):
        """An integer is of any size here: see `fitting`."""

        def read():
            return self.place(scope, lambda each, _: fits(each, shape))[0]

        if scope.depth <= 0 or self.random.random() < 0.25:
            return (self.random.random() < 0.8 and read()) or self.literal(shape, scope)
        inner = scope.deeper()
        if self.random.random() < 0.2 and (called := self.call(shape, inner)):
            return called
        if isinstance(shape, Scalar) and self.random.random() < 0.65:
            if shape.optional:
                return self._optional(shape, inner)
            if shape.kind in ("int", "bool"):
                return self._number(inner) if shape.kind == "int" else self._truth(inner)

        def arm():
            """The compiler refuses a value that is an array in one state and a list in another."""
            return (isinstance(shape, Array) and read()) or self.of(shape, inner)

        return self.one_of(
            read,
            lambda: self.call(shape, inner),
            lambda: self.literal(shape, inner),
            lambda: f"({arm()} if {self.test(inner)} else {arm()})",
            lambda: f"[{arm()}, {arm()}][{self.index(inner, 2)}]",
            lambda: self._unwrapped(shape, inner),
            lambda: f"{self.of(shape, inner)}.after()" if shape == Scalar("Color") else None,
        )

    def fitting(self, shape, scope):
        if not (isinstance(shape, Scalar) and shape.kind == "int") or self.dares():
            return self.of(shape, scope)
        number, low, high = self.of(INT, scope), shape.low, shape.high
        return self.one_of(
            lambda: f"({low} + {number} % {high - low + 1})",
            lambda: f"max({low}, min({number}, {high}))",
            lambda: self.place(scope, lambda each, steps: steps and each == shape)[0],
            lambda: f"(None if {self.test(scope)} else {high})" if shape.optional else None,
        )

    def literal(self, shape, scope):
        if isinstance(shape, Scalar):
            small = str(self.random.randint(-2, 3))
            return small if shape == INT else self.random.choice(shape.literals())
        if isinstance(shape, Array):
            if self.random.random() < 0.3:
                return f"([{self.fitting(shape.item, scope)}] * {shape.length})"
            return f"[{', '.join(self.fitting(shape.item, scope) for _ in range(shape.length))}]"
        given = [field for field in shape.fields if self.random.random() < 0.6]
        return f"{shape.name}({', '.join(f'{n}={self.fitting(f, scope)}' for n, f in given)})"

    def call(self, shape, scope):
        usable = [
            helper
            for helper in self.helpers
            if fits(helper.returns, shape)
            and helper.changes <= scope.may_change
            and helper.chooses <= scope.may_choose
            and ("(s," not in helper.call or "s" in dict(scope.names))
        ]
        if not usable:
            return None
        helper = self.random.choice(usable)
        return helper.call.format(*(self.argument(each, scope) for each in helper.arguments))

    def argument(self, shape, scope):
        return self.of(shape, scope.deeper())

    def test(self, scope):
        """Where only the truth matters, any kind will do."""
        if self.random.random() < 0.85:
            return self.of(BOOL, scope)
        first = self.place(scope, lambda *_: True)[0] if self.random.random() < 0.7 else None
        first = first or self.items(scope)[0]
        return f"({first} {self.random.choice(['and', 'or'])} {self.of(INT, scope)})"

    def iterable(self, scope):
        """Something to loop over, the loop's target, and the scope inside the loop."""
        name, other, inner = self.fresh(), self.fresh(), scope.repeated()
        items, item = self.items(scope)
        array, shape = self.place(scope, lambda each, _: isinstance(each, Array))
        options = [(items, name, inner.having(name, item))] * 3
        options.append((f"reversed({items})", name, inner.having(name, item)))
        pair, numbered = f"{other}, {name}", inner.having(name, item).having(other, INT)
        start = self.random.choice(["", ", 1", f", start={self.of(INT, replace(scope, depth=0))}"])
        options.append((f"enumerate({items}{start})", pair, numbered))
        options.append((f"enumerate(reversed({items}))", pair, numbered))
        if array:
            strict = ", strict=True" * self.dares()
            zipped = inner.having(other, shape.item).having(name, INT)
            options.append((f"zip({array}, range(2){strict})", pair, zipped))
        return self.random.choice(options)

    def items(self, scope):
        """A sequence, and the shape of its items."""
        inner = scope.deeper()

        def array():
            text, shape = self.place(scope, lambda each, _: isinstance(each, Array))
            return text and (text + self.random.choice(["", "", "[::-1]", "[1:]"]), shape.item)

        def dynamic():
            start = self.random.choice(["", f"{self.of(INT, inner)} % 2 - 1, "])
            return f"range({start}{self.of(INT, inner)} % 3)", INT

        def listed():
            return (f"[{self.generator(INT, inner)}]", INT) if scope.depth > 0 else None

        def filtered():
            (text, shape), name = array() or dynamic(), self.fresh()
            keep = self.test(inner.repeated().having(name, shape))
            return f"[{name} for {name} in {text} if {keep}]", shape

        return self.one_of(
            array,
            array,
            dynamic,
            listed,
            filtered,
            lambda: (self.random.choice(["range(2)", "(2, -1)", "range(2, -1, -2)"]), INT),
            lambda: ("list(Side)", Scalar("Side")),
        )

    def generator(self, shape, scope):
        clauses = ""
        for _ in range(1 + (self.random.random() < 0.1)):
            items, target, scope = self.iterable(scope)
            clauses += f" for {target} in {items}"
            clauses += f" if {self.test(scope)}" if self.random.random() < 0.5 else ""
        return self.of(shape, scope) + clauses

    def _optional(self, shape, scope):
        plain = replace(shape, optional=False)
        return self.one_of(
            lambda: self.of(plain, scope),
            lambda: f"next(({self.generator(plain, scope)}), None)",
            lambda: f"({self.of(shape, scope)} or {self.of(shape, scope)})",
            lambda: f"({self.of(shape, scope)} and {self.of(shape, scope)})",
        )

    def _unwrapped(self, shape, scope):
        if not isinstance(shape, Scalar):
            return None
        still = replace(scope, may_change=False, may_choose=False)
        maybe = self.of(replace(shape, optional=True), still)
        if shape.kind == "int" and self.dares():
            return maybe
        otherwise = self.of(shape, scope)
        return self.random.choice(
            [f"({otherwise} if {maybe} == None else {maybe})", f"({maybe} or {otherwise})"]
        )

    def _searched(self, scope):
        """An array, and something that it may hold."""
        array, shape = self.place(scope, lambda each, _: isinstance(each, Array))
        return (array, self.of(shape.item, scope)) if array else ("(1, 2)", self.of(INT, scope))

    def _number(self, scope):
        choice, still = self.random.choice, replace(scope, may_change=False, may_choose=False)

        def n():
            return self.of(INT, scope)

        def default(text):
            return "" if self.dares() else f", {text}{n()}"

        def position():
            array, wanted = self._searched(still)
            found = f"{array}.index({wanted})"
            return found if self.dares() else f"({found} if {wanted} in {array} else -1)"

        def guarded():
            at = self.of(INT, still)
            return f"(({n()}, {n()})[{at}] if -2 <= {at} < 2 else {n()})"

        return self.one_of(
            lambda: f"({n()} {choice('+-')} {n()})",
            lambda: f"({n()} + {self.of(BOOL, scope)})",
            lambda: f"({n()} % 5 * {n()})",
            lambda: f"({n()} {choice(['//', '%'])} {choice('1234')})",
            lambda: f"{choice(['abs', 'int', '-'])}({n()})",
            lambda: f"({n()} {choice(['and', 'or'])} {n()})",
            lambda: f"{choice(['min', 'max'])}({n()}, {n()})",
            lambda: (
                f"{choice(['min', 'max'])}(({self.generator(INT, scope)}){default('default=')})"
            ),
            lambda: f"sum({self.generator(choice([INT, BOOL]), scope)})",
            lambda: f"next(({self.generator(INT, scope)}){default('')})",
            lambda: f"len({self.items(scope)[0]})",
            lambda: f"{self.of(Scalar(choice(list(MEMBERS))), scope)}.value",
            lambda: "{}.count({})".format(*self._searched(scope)),
            lambda: f"choose(({n()}, {n()}))" if scope.may_choose else None,
            position,
            guarded,
        )

    def _truth(self, scope):
        choice = self.random.choice

        def n():
            return self.of(INT, scope)

        def b():
            return self.of(BOOL, scope)

        def equality():
            text, shape = self.place(scope, lambda each, steps: steps or each == INT)
            if text is None:
                return None
            is_singleton = isinstance(shape, Scalar) and shape.kind != "int"
            operator = choice(["==", "!="] + ["is", "is not"] * is_singleton)
            other = self.constants.get(shape) if self.random.random() < 0.3 else None
            return f"({text} {operator} {other or self.of(shape, scope)})"

        def sequences():
            left, right = (choice(["({}, {})", "[{}, {}]"]).format(n(), b()) for _ in "ab")
            array, _ = self.place(scope, lambda each, _: isinstance(each, Array))
            converted = f"({array} == {choice(['list', 'tuple'])}({array}))"
            return converted if array and self.random.random() < 0.4 else f"({left} == {right})"

        def is_none():
            text, _ = self.place(scope, lambda each, _: not isinstance(each, Struct | Array))
            return text and f"({text} {choice(['is', 'is not', '==', '!='])} None)"

        return self.one_of(
            lambda: f"({n()} {choice(ORDERINGS)} {n()})",
            lambda: f"({n()} {choice(ORDERINGS)} {n()} {choice(ORDERINGS)} {n()})",
            lambda: f"({b()} {choice(['and', 'or'])} {b()} {choice(['and', 'or'])} {b()})",
            lambda: f"({b()} {choice(['&', '|', '^', '==', '<'])} {b()})",
            lambda: f"(not {self.test(scope)})",
            lambda: f"bool({self.test(scope)})",
            lambda: f"{choice(['any', 'all'])}({self.generator(choice([INT, BOOL]), scope)})",
            lambda: "({1} {2} {0})".format(*self._searched(scope), choice(["in", "not in"])),
            lambda: f"({n()} in [{self.generator(INT, scope)}])",
            lambda: f"{self.of(Scalar('Color'), scope)}.is_warm",
            equality,
            equality,
            sequences,
            is_none,
        )
