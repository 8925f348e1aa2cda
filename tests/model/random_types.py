"""The state of a random spec: its types, and their declarations as source."""

from dataclasses import dataclass

MEMBERS = {"Color": ["RED", "GREEN", "BLUE"], "Side": ["LEFT", "RIGHT"]}
COLOR = """
class Color(Enum):
    RED = 5
    GREEN = -1
    BLUE = 0

    @property
    def is_warm(self):
        return self is Color.RED

    def after(self):
        return Color.GREEN if self is Color.RED else Color.BLUE
"""


@dataclass(frozen=True)
class Scalar:
    kind: str  # "int", "bool", or the name of an enum
    low: int = 0
    high: int = 0
    optional: bool = False

    def __str__(self):
        bounded = f"Annotated[int, Range({self.low}, {self.high})]"
        return (bounded if self.kind == "int" else self.kind) + " | None" * self.optional

    def literals(self):
        if self.kind == "int":
            values = sorted({self.low, (self.low + self.high) // 2, self.high})
        elif self.kind == "bool":
            values = [False, True]
        else:
            values = [f"{self.kind}.{member}" for member in MEMBERS[self.kind]]
        return [str(value) for value in values] + ["None"] * self.optional


@dataclass(frozen=True)
class Array:
    item: object
    length: int

    def __str__(self):
        return f"Annotated[list[{self.item}], Size({self.length})]"


@dataclass(frozen=True)
class Struct:
    name: str
    fields: tuple

    def __str__(self):
        return self.name


INT, BOOL = Scalar("int", -9, 9), Scalar("bool")


def parts(shape, steps=()):
    """Each part of a shape with the steps to it: names of fields, and lengths of arrays."""
    yield steps, shape
    if isinstance(shape, Array):
        yield from parts(shape.item, (*steps, shape.length))
    elif isinstance(shape, Struct):
        for name, field in shape.fields:
            yield from parts(field, (*steps, name))


def random_scalar(random, kind=None, optional=None):
    kind = kind or random.choice(["int", "int", "bool", "Color", "Side"])
    optional = random.random() < 0.25 if optional is None else optional
    if kind != "int":
        return Scalar(kind, optional=optional)
    low = random.choice([0, 0, -1, -3, 1])
    return Scalar(kind, low, low + random.choice([0, 1, 2, 2, 3, 3, 4]), optional)


def random_records(random):
    """Cell, Box and State, each of which may hold those before it."""

    def scalar(*arguments):
        return random_scalar(random, *arguments)

    def array(item):
        return Array(item, random.choice([1, 2, 2, 3]))

    cell = Struct("Cell", (("n", scalar("int", False)), ("x", scalar())))
    box = Struct("Box", (("cell", cell), ("xs", array(scalar()))))
    fields = [scalar("int", False), scalar("bool", False), scalar(None, True), array(cell)]
    others = [box, array(box), cell, array(scalar("int")), array(array(scalar())), scalar()]
    fields += random.sample(others, 2)
    if random.random() < 0.3:
        fields.append(Array(Scalar("int", -(2**29), 2**29), 3))  # more than one 64-bit word
    random.shuffle(fields)
    return cell, box, Struct("State", tuple((f"f{i}", each) for i, each in enumerate(fields)))


def declare(random, struct, bases="Record"):
    lines = [f"class {struct.name}({bases}):"]
    for name, shape in struct.fields:
        has_default = isinstance(shape, Scalar) and random.random() < 0.4
        default = f" = {random.choice(shape.literals())}" if has_default else ""
        lines.append(f"    {name}: {shape}{default}")
    return lines
