"""Records which statements of a tree run, and which way each of its conditions goes.

Line coverage would miss short circuits, conditional expressions and the values that a comparison
meets. So its modules are compiled with probes, which need no package and no hook in each
thread or greenlet. A fact is a number that `fact` gives for a node of the unchanged source.
"""

import ast
import builtins
import enum
import functools
import hashlib
import importlib.abc
import importlib.machinery
import marshal
import operator
import sys
import types
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from gen.review.kept import Kept
from model.run import caches

NEAR = 3  # A comparison's sides that are this far apart, or further, are all alike.
EVENTS = 16  # A node has so many facts, one after another.
COMPARISONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
# Each gives its last argument if it finds nothing.
LOOKUPS = frozenset({"get", "pop", "getattr", "getenv", "next", "get_from_extra_config"})
_TESTS = ("test", "ifs", "guard")
_UNMEASURED = ("annotation", "returns", "pattern", "type_params")
_COMPILER = sys.version, sys.flags.optimize, hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
_facts: set[int] = set()  # of expressions
_runs: defaultdict[int, int] = defaultdict(int)  # of statements
in_caches: set[int] = set()  # statements that ran in filling a `functools` cache, or in an import


class Event(enum.IntEnum):
    RAN = 0
    ENTERED = 1  # the body of a function, a loop, a handler or a case
    FALSE = 2
    TRUE = 3
    EQUAL = 4 + NEAR  # Add to it how much greater a comparison's left side was than its right.
    GIVEN = 5 + 2 * NEAR  # A default, or an argument of `min` or `max`, was the value taken.


def fact(module: str, node: Any, event: int) -> int:
    node = getattr(node, "pattern", node)  # A case has no place of its own.
    place = (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
    return zlib.crc32(f"{module} {type(node).__name__} {place}".encode()) * EVENTS + event


def is_of_statement(fact: int) -> bool:
    return fact % EVENTS in (Event.RAN, Event.ENTERED)


def install(package: str, on_caught: Callable[[BaseException], None]) -> None:
    """Compile the package's modules with probes. `on_caught` gets each error that they handle."""
    vars(builtins).update(
        __kvspec_add__=_facts.add,
        __kvspec_runs__=_runs,
        __kvspec_caught__=lambda: on_caught(cast(BaseException, sys.exception())),
        __kvspec_truth__=_truth,
        __kvspec_sides__=_sides,
        __kvspec_given__=_given,
        **{f"__kvspec_{kind.__name__}__": compare for kind, compare in COMPARISONS.items()},
    )
    sys.meta_path.insert(0, _Finder(package))


def watch_caches(kept: Kept) -> None:
    """Fill `in_caches`, for the kept packages' functions that get a cache from now on."""
    real = functools.lru_cache

    def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
        def decorate(function: Any) -> Any:
            inner = function.func if isinstance(function, functools.partial) else function
            is_watched = kept.has_module(getattr(inner, "__module__", None))
            return real(maxsize, typed)(_filling(function, kept) if is_watched else function)

        return lru_cache(128, typed)(maxsize) if callable(maxsize) else decorate

    functools.lru_cache = lru_cache  # `functools.cache` calls it.


def watch_imports(kept: Kept) -> None:
    """Likewise for the modules that are imported from now on, which also run only once."""
    fill = _filling(_Loader.exec_module, kept)

    def exec_module(self: _Loader, module: types.ModuleType) -> None:
        with kept.importing(module.__name__):
            fill(self, module)

    _Loader.exec_module = exec_module  # type: ignore[method-assign]


def _filling(function: Callable[..., Any], kept: Kept) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def fill(*arguments: Any, **keywords: Any) -> Any:
        earlier = _runs.copy()
        try:
            kept.add(fill, result := function(*arguments, **keywords))
            return result
        finally:
            later = _runs.copy()  # A finalizer or a thread may add to it at any time.
            in_caches.update(each for each, times in later.items() if times != earlier.get(each))

    return fill


def take() -> dict[int, int]:
    """The facts since the last call. A statement's has how often it ran, and any other has 1."""
    facts = dict.fromkeys(_facts, 1)
    _facts.difference_update(facts)
    return facts | {each: _runs.pop(each) for each in [*_runs]}


def _truth(false: int, value: Any) -> Any:
    try:
        _facts.add(false + bool(value))
    except Exception:  # Such as a tensor. If the code takes it for a condition, it raises itself.
        _facts.update((false, false + 1))
    return value


def _sides(equal: int, left: Any, right: Any) -> tuple[Any, Any]:
    if isinstance(left, int) and isinstance(right, int):
        _facts.add(equal + max(-NEAR, min(NEAR, left - right)))
    elif isinstance(left, int | float) and isinstance(right, int | float):
        _facts.add(equal + NEAR * (bool(left > right) - bool(left < right)))  # numpy has its own.
    return left, right


def _given(given: int, value: Any, candidate: Any) -> Any:
    is_scalar = type(value) is type(candidate) and isinstance(value, int | float | str | bytes)
    if value is candidate or (is_scalar and value == candidate):
        _facts.add(given)
    return value


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, package: str) -> None:
        self._package = package

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        is_wanted = name.partition(".")[0] == self._package
        spec = is_wanted and importlib.machinery.PathFinder.find_spec(name, path)
        if not (spec and type(spec.loader) is importlib.machinery.SourceFileLoader):
            return None
        spec.loader = _Loader(name, str(spec.origin))
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: types.ModuleType) -> None:
        # vLLM's registry pickles a lambda for another process, with its globals but no builtins.
        if b"cloudpickle" in self.get_data(self.path):
            probes = {n: each for n, each in vars(builtins).items() if n.startswith("__kvspec_")}
            vars(module).update(probes)
        super().exec_module(module)

    def get_code(self, fullname: str) -> types.CodeType:
        source = self.get_data(self.path)

        def make() -> bytes:
            _Probes(fullname).add_to(tree := ast.parse(source, self.path))
            return marshal.dumps(compile(tree, self.path, "exec", dont_inherit=True))

        inputs = f"{_COMPILER} {fullname} {hashlib.sha256(source).hexdigest()}"
        return _in_file(marshal.loads(caches.cached(inputs, make, "probed")), self.path)


def _in_file(code: types.CodeType, path: str) -> types.CodeType:
    """Another tree may have been the first to have this source."""
    parts = (_in_file(c, path) if isinstance(c, types.CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=path, co_consts=tuple(parts))


class _Probes:
    def __init__(self, module: str) -> None:
        self._fact = functools.partial(fact, module)
        self._tested: set[ast.AST] = set()  # each `and` or `or` of which only the truth is wanted

    def add_to(self, node: ast.AST) -> None:
        # A kernel's compiler may read its bytecode, and places in an f-string differ by Python.
        if isinstance(node, ast.JoinedStr) or is_kernel(node):
            return
        for field in node._fields:
            value = getattr(node, field, None)
            if not value or field in _UNMEASURED:
                continue
            if isinstance(value, ast.AST):
                setattr(node, field, self._part(node, field, value))
            elif isinstance(value, list) and isinstance(value[0], ast.stmt):
                setattr(node, field, self._block(node, field, value))
            elif isinstance(value, list):
                value[:] = [self._part(node, field, each) for each in value]

    def _block(self, parent: ast.AST, field: str, block: list[ast.stmt]) -> list[ast.stmt]:
        # A docstring and the imports from __future__ must stay first.
        first = 0
        while first < len(block) and is_preamble(block[first]):
            first += 1
        probed = block[:first]
        if field == "body" and not isinstance(parent, ast.Module | ast.If):
            probed.append(self._count(parent, Event.ENTERED, block[0]))
        if isinstance(parent, ast.FunctionDef | ast.AsyncFunctionDef):
            for name, default in defaults(parent):
                if is_literal(default):
                    value = _at(default, ast.Name(name, ast.Load()))
                    probed.append(_at(default, ast.Expr(self._given(value, default))))
        if isinstance(parent, ast.ExceptHandler):
            probed.append(_at(parent, ast.Expr(_call(parent, "caught"))))
        for each in block[first:]:
            self.add_to(each)
            probed += [self._count(each, Event.RAN, each), each]
        return probed

    def _part(self, parent: ast.AST, field: str, node: Any) -> Any:
        if not isinstance(node, ast.AST) or not node._fields:
            return node
        is_tested = field in _TESTS or is_negation(parent) or parent in self._tested
        if is_tested and isinstance(node, ast.BoolOp):
            self._tested.add(node)
        self.add_to(node)
        if not isinstance(node, ast.expr):
            return node
        probed: ast.expr = node
        if isinstance(node, ast.Compare) and is_plain_comparison(node):
            equal = _at(node, ast.Constant(self._fact(node, Event.EQUAL)))
            sides = _call(node, "sides", equal, node.left, node.comparators[0])
            name = type(node.ops[0]).__name__
            probed = _call(node, name, _at(node, ast.Starred(sides, ast.Load())))
        for each in candidates(node):
            probed = self._given(probed, each)
        if is_tested:  # Only its truth is wanted, and this is quicker than a call of `_truth`.
            true, false = (self._add(node, each, node) for each in (Event.TRUE, Event.FALSE))
            then = _at(node, ast.UnaryOp(ast.Not(), true))
            probed = _at(node, ast.IfExp(probed, then, false))
        elif is_condition(parent, field, node):
            false = _at(node, ast.Constant(self._fact(node, Event.FALSE)))
            probed = _call(node, "truth", false, probed)
        if is_arm(parent, field):
            probed = _at(node, ast.BoolOp(ast.Or(), [self._add(node, Event.RAN, node), probed]))
        return probed

    def _given(self, value: ast.expr, candidate: ast.expr) -> ast.Call:
        given = _at(value, ast.Constant(self._fact(candidate, Event.GIVEN)))
        return _call(value, "given", given, value, candidate)

    def _count(self, node: ast.AST, event: Event, place: ast.AST) -> ast.stmt:
        runs = _at(place, ast.Name("__kvspec_runs__", ast.Load()))
        key, one = (_at(place, ast.Constant(each)) for each in (self._fact(node, event), 1))
        target = _at(place, ast.Subscript(runs, key, ast.Store()))
        return cast(ast.stmt, _at(place, ast.AugAssign(target, ast.Add(), one)))

    def _add(self, node: ast.AST, event: Event, place: ast.AST) -> ast.Call:
        return _call(place, "add", _at(place, ast.Constant(self._fact(node, event))))


def is_kernel(node: ast.AST) -> bool:
    return any("jit" in ast.dump(each) for each in getattr(node, "decorator_list", ()))


def is_preamble(node: ast.stmt) -> bool:
    if isinstance(node, ast.ImportFrom):
        return node.module == "__future__"
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def is_literal(node: ast.AST) -> bool:
    match node:
        case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
            return True
    return False


def defaults(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[tuple[str, ast.expr]]:
    given = function.args
    pairs: list[tuple[ast.arg, ast.expr | None]]
    pairs = [*zip([*given.posonlyargs, *given.args][::-1], given.defaults[::-1], strict=False)]
    pairs += zip(given.kwonlyargs, given.kw_defaults, strict=True)
    return [(parameter.arg, value) for parameter, value in pairs if value]


def callee(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def candidates(node: ast.AST) -> list[ast.expr]:
    """The arguments that a call may give back, and that have the event GIVEN."""
    if not isinstance(node, ast.Call):
        return []
    name, found = callee(node), []
    if name in ("min", "max") and node.args[1:]:
        found = node.args
    elif name in LOOKUPS:
        found = node.args[1 + (name == "getattr") :]
        found += [each.value for each in node.keywords if each.arg == "default"]
    return [each for each in found if is_literal(each) or isinstance(each, ast.Name)]


def is_plain_comparison(node: ast.Compare) -> bool:
    return len(node.ops) == 1 and type(node.ops[0]) in COMPARISONS


def is_negation(node: ast.AST) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)


def is_condition(parent: ast.AST, field: str, node: ast.expr) -> bool:
    """Whether the node has the events TRUE and FALSE."""
    is_operand = isinstance(parent, ast.BoolOp) or is_negation(parent)
    return is_operand or field in _TESTS or isinstance(node, ast.Compare)


def is_arm(parent: ast.AST, field: str) -> bool:
    """Whether an expression in this field has the event RAN: its parent may run without it."""
    if isinstance(parent, ast.IfExp | ast.Lambda):
        return field in ("body", "orelse")
    return field == "elt" or (isinstance(parent, ast.DictComp) and field in ("key", "value"))


def _call(place: ast.AST, name: str, *arguments: ast.expr) -> ast.Call:
    function = _at(place, ast.Name(f"__kvspec_{name}__", ast.Load()))
    return _at(place, ast.Call(function, list(arguments), []))  # type: ignore[no-any-return]


def _at(place: Any, node: Any) -> Any:
    node.lineno, node.col_offset = place.lineno, place.col_offset
    node.end_lineno, node.end_col_offset = place.end_lineno, place.end_col_offset
    return node
