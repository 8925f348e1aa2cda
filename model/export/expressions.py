"""The IR as TLA+ terms.

The IR computes on codes, while the variables hold what the spec's author wrote: TRUE, "WORKING",
None. A code becomes a number only where something is computed from it.
"""

import functools
from dataclasses import replace

from model.compiler import ir
from model.export.terms import Rank, Term, bottom_up
from model.export.text import Names, string
from model.export.variables import Variables, integer, literal
from model.lang.records import Scalar

_HELPERS = {
    "Position": r"Position(_x, _all) == (CHOOSE _i \in DOMAIN _all : _all[_i] = _x) - 1",
    "NumberOr": "NumberOr(_x, _n) == IF _x = None THEN _n ELSE _x",
    "NoneAt": "NoneAt(_x, _n) == IF _x = _n THEN None ELSE _x",
}
HELPER_NAMES = tuple(_HELPERS)
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "\\div", "mod": "%"}
_JUNCTIONS = {"and": "/\\", "or": "\\/"}
_OPPOSITES = {"{} = {}": "{} # {}", "{} # {}": "{} = {}", "{} < {}": "{} >= {}"}


class Expressions:
    def __init__(self, slots: list[Scalar], variables: Variables, names: Names) -> None:
        self._slots, self._names = slots, names
        self._term = functools.cache(Term)
        self._variables = [self.atom("".join(place)) for place in variables.places]
        self._true, self._false = self.atom("TRUE"), self.atom("FALSE")
        self._plain: dict[ir.Expr, Term] = {}
        self._values: dict[Scalar, dict[ir.Expr, Term]] = {}
        # For a code that only chooses among variables of one type and constants: those types.
        self._types: dict[ir.Expr, frozenset[Scalar]] = {}
        self._tables: dict[type, str] = {}
        self._definitions: dict[str, str] = {}

    def definitions(self, text: str) -> list[str]:
        """The helpers that this text uses."""
        words = set(text.replace("(", " ").replace(")", " ").replace("[", " ").split())
        return [line for name, line in (_HELPERS | self._definitions).items() if name in words]

    def atom(self, text: str) -> Term:
        return self._term(text, (), Rank.ATOM, Rank.ATOM)

    def plain(self, root: ir.Expr) -> Term:
        """A condition, or a number."""
        for node in ir.postorder(root, self._plain):
            self._note_type(node)
            self._plain[node] = self._translate(node)
        return self._plain[root]

    def value(self, root: ir.Expr, scalar: Scalar) -> Term:
        """What a variable of this type holds for this code."""
        self.plain(root)
        scalar = _widened(scalar)
        known = self._values.setdefault(scalar, {})
        for node in bottom_up(root, known, lambda each: each.args[1:] if each.op == "ite" else ()):
            if node.op == "ite":
                condition, then, otherwise = node.args
                known[node] = self._choice(self._plain[condition], known[then], known[otherwise])
            else:
                known[node] = self._decoded(node, scalar)
        return known[root]

    def assertion(self, fault: ir.Expr, place: str) -> Term:
        message = self.atom(string(f"error-in-{place}"))
        return self._call("Assert({}, {})", self.plain(ir.not_(fault)), message)

    def _note_type(self, node: ir.Expr) -> None:
        if node.op == "const":
            self._types[node] = frozenset()
        elif node.op == "var":
            self._types[node] = frozenset([_widened(self._slots[node.slot])])
        elif node.op == "ite" and all(arm in self._types for arm in node.args[1:]):
            self._types[node] = self._types[node.args[1]] | self._types[node.args[2]]

    def _translate(self, node: ir.Expr) -> Term:
        args = tuple(self._plain[each] for each in node.args)
        if node.op == "bool":
            return self._true if node is ir.TRUE else self._false
        if node.op in ("const", "var") or _offset(node):
            return self._shifted(node, 0)
        if node.op == "not":
            return self._negated(*args)
        if node.op == "ite":
            return self._choice(*args)
        if node.op == "eq":
            return self._equal(*node.args)
        if node.op == "lt":
            return self._term("{} < {}", args, Rank.RELATION, Rank.ARITHMETIC)
        if node.op in _JUNCTIONS:
            return self._term(
                f"{{}} {_JUNCTIONS[node.op]} {{}}", args, Rank.JUNCTION, Rank.RELATION
            )
        return self._term(f"{{}} {_ARITHMETIC[node.op]} {{}}", args, Rank.ARITHMETIC, Rank.ATOM)

    def _call(self, form: str, *args: Term) -> Term:
        return self._term(form, args, Rank.ATOM, Rank.CONDITIONAL)

    def _negated(self, term: Term) -> Term:
        if term.form in _OPPOSITES:
            return self._term(_OPPOSITES[term.form], term.args, term.rank, term.needs)
        if term.form == "~{}":
            return term.args[0]
        return self._term("~{}", (term,), Rank.RELATION, Rank.ATOM)

    def _choice(self, condition: Term, then: Term, otherwise: Term) -> Term:
        if (then, otherwise) == (self._true, self._false):
            return condition
        if (then, otherwise) == (self._false, self._true):
            return self._negated(condition)
        args = (condition, then, otherwise)
        return self._term("IF {} THEN {} ELSE {}", args, Rank.CONDITIONAL, Rank.JUNCTION)

    def _equal(self, a: ir.Expr, b: ir.Expr) -> Term:
        args = self._plain[a], self._plain[b]
        if (
            a in self._types
            and b in self._types
            and len(types := self._types[a] | self._types[b]) == 1
        ):
            (scalar,) = types
            if a.op == "var" and self._slots[a.slot] == Scalar(bool, 0, 1) and b.op == "const":
                return self._variables[a.slot] if b.low else self._negated(self._variables[a.slot])
            if min(a.low, b.low) >= 0 and max(a.high, b.high) <= scalar.max_code:
                args = self.value(a, scalar), self.value(b, scalar)
        return self._term("{} = {}", args, Rank.RELATION, Rank.ARITHMETIC)

    def _shifted(self, node: ir.Expr, by: int) -> Term:
        """The number `node + by`. A code is a value less its lower bound, and the two cancel."""
        while offset := _offset(node):
            node, by = node.args[0], by + offset
        if node.op == "const":
            return self.atom(integer(node.low + by))
        if node.op == "var":
            term, scalar = self._variables[node.slot], self._slots[node.slot]
            by -= scalar.low
            if scalar.kind is not int:
                term = self._call(f"Position({{}}, {self._table(scalar)})", term)
            elif scalar.optional:
                term = self._call(f"NumberOr({{}}, {integer(scalar.high + 1)})", term)
        else:
            term = self._plain[node]
        form = f"{{}} {'+' if by > 0 else '-'} {integer(abs(by))}"
        return self._term(form, (term,), Rank.ARITHMETIC, Rank.ATOM) if by else term

    def _decoded(self, node: ir.Expr, scalar: Scalar) -> Term:
        if node.op == "const" and 0 <= node.low <= scalar.max_code:
            return self.atom(literal(scalar.decode(node.low)))
        if node.op == "var" and _widened(self._slots[node.slot]) == scalar:
            return self._variables[node.slot]
        if scalar.kind is not int:
            return self._call(f"{self._table(scalar)}[{{}}]", self._shifted(node, 1))
        number = self._shifted(node, scalar.low)
        if scalar.optional and node.high >= scalar.none_code:
            return self._call(f"NoneAt({{}}, {integer(scalar.high + 1)})", number)
        return number

    def _table(self, scalar: Scalar) -> str:
        """The name of a tuple of this type's values, in the order of their codes."""
        if scalar.kind not in self._tables:
            name = self._tables[scalar.kind] = self._names.new(f"{scalar.kind.__name__}Values")
            values = ", ".join(map(literal, [*scalar.members, None]))
            self._definitions[name] = f"{name} == <<{values}>>"
        return self._tables[scalar.kind]


def _widened(scalar: Scalar) -> Scalar:
    """A bool or an enum has the same codes whether or not it may be None."""
    return scalar if scalar.kind is int else replace(scalar, optional=True)


def _offset(node: ir.Expr) -> int:
    """The constant that this node adds to its first argument, or 0."""
    if node.op in ("add", "sub") and node.args[1].op == "const":
        return node.args[1].low if node.op == "add" else -node.args[1].low
    return 0
