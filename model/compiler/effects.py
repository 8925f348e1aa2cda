"""Shows that Python which is not translated changes nothing, or that it has no memory.

Such Python is in the arguments of `say` and its like, in `@initial`, and in the properties and
operators of constants. The search follows every function that the code can reach. An attribute
stands for all that have its name, among the objects and classes that have been reached.
"""

import ast
import builtins
import enum
import functools
import gc
import io
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from model.compiler.summaries import CHANGERS, CONSTRUCTORS, Change, Summary, summary_of
from model.compiler.syntax import definitions_of, place_of
from model.compiler.values import Filtered, Ref, Stream, Symbol, Unusable, remembered
from model.lang import imports, language
from model.lang.errors import is_spec_file
from model.lang.records import ArrayShape, Record, RecordShape, Scalar

INERT = frozenset({bool, bytes, float, int, range, slice, str, type(None)})
_CONTAINERS = (dict, frozenset, list, set, tuple)
_UNSTEADY = frozenset({"_random", "_uuid", "datetime", "random", "secrets", "time", "uuid"})
# Python calls the other special methods without their being named.
_EXPLICIT = frozenset({
    *CONSTRUCTORS, "__class_getitem__", "__delattr__", "__delitem__", "__iadd__", "__iand__",
    "__imul__", "__init_subclass__", "__ior__", "__isub__", "__set__", "__set_name__",
    "__setattr__", "__setitem__",
})  # fmt: skip


class Harm(enum.Flag):
    CHANGES = enum.auto()
    REMEMBERS = enum.auto()  # It may give another answer the next time.


@dataclass
class Found(Exception):
    what: str
    place: str | None


class Effects:
    """Looks for some kinds of harm, and keeps what it has shown to be free of them."""

    def __init__(self, harm: Harm) -> None:
        self._harm = harm
        self._cleared = _Search(harm)

    def of_values(self, values: Iterable[Any], attribute: str = "") -> Found | None:
        """What calling these, applying an operator to them or reading the attribute may do."""
        return self._find(lambda search: search.start(values, attribute))

    def of_code(self, node: ast.AST, look_up: Callable[[str], Any]) -> Found | None:
        return self._find(lambda search: search.code(node, look_up))

    @property
    def changed(self) -> list[tuple[object, ast.AST]]:
        """The module-level objects that were seen to be changed, if that is no harm here."""
        return self._cleared.changed

    def _find(self, start: Callable[["_Search"], None]) -> Found | None:
        # The earlier questions' names can only add to what is found, so ask again without them.
        for _ in range(2):
            try:
                start(self._cleared)
                self._cleared.finish()
                return None
            except Found as error:
                found, self._cleared = error, _Search(self._harm)
        return found


def _is_library(kind: type) -> bool:
    top = kind.__module__.partition(".")[0]
    if top != "model" and top not in sys.stdlib_module_names:
        return False
    codes = (each.__code__ for each in vars(kind).values() if type(each) is FunctionType)
    return not any(is_spec_file(each.co_filename) for each in codes)  # A spec's may be `queue.py`.


@remembered
def implicit_methods(kind: type) -> list[Any]:
    """The special methods that a class has from a spec's own code."""
    return [
        member
        for each in kind.__mro__
        for name, member in vars(each).items()
        if (name.startswith("__") or name == "_missing_") and name not in _EXPLICIT
        if type(code := getattr(member, "__func__", member)) is FunctionType
        if is_spec_file(code.__code__.co_filename)
    ]


class _Search:
    def __init__(self, harm: Harm) -> None:
        self._harm = harm
        self._seen: dict[int, Any] = {}
        self._waiting: list[tuple[Any, str | None]] = []
        self._place: str | None = None
        self._namespaces: list[Mapping[str, Any]] = []
        self._attributes: set[str] = set()
        self._called: set[str] = set()
        self._fields: set[str] = set()
        self._texts: set[str] = set()
        self._changes: list[tuple[Change, str]] = []  # each with the class that has it in a method
        self._existing: set[str] = set()  # the classes that have an instance outside the code
        self._callbacks: list[Any] = []  # in named tuples, whose fields go by name too
        self._calls_a_value = False
        self.changed: list[tuple[object, ast.AST]] = []

    def start(self, values: Iterable[Any], attribute: str) -> None:
        self._add(values)
        self._use({attribute}, set())

    def code(self, node: ast.AST, look_up: Callable[[str], Any], owner: str = "") -> None:
        if (summary := summary_of(node)).changes:
            summary = summary_of(node, frozenset(n for n in summary.called if _makes(look_up(n))))
        for name in summary.names:
            value = look_up(name)
            if type(value) is ModuleType and name in summary.dotted:
                self._look_in(vars(value), summary.dotted[name], summary.called)
            elif value is not None:
                self._add([value])
                if name in summary.called and isinstance(value, type):
                    self._construct(value)
        if id(summary) not in self._seen:
            self._seen[id(summary)] = summary
            self._take(summary, look_up, owner)

    def _take(self, summary: Summary, look_up: Callable[[str], Any], owner: str) -> None:
        for node in summary.rebinds:
            self._report(Harm.CHANGES | Harm.REMEMBERS, f"has `{ast.unparse(node)}`", node)
        for change in summary.changes:
            root = look_up(change.root)
            if not (change.method and type(root) is ModuleType and change.method in vars(root)):
                self._changes.append((change, owner if change.root == "self" else ""))
                self.changed += [] if type(root) in INERT else [(root, change.node)]
        self._texts |= summary.texts
        self._calls_a_value |= summary.calls_a_value
        self._use(summary.attributes, summary.called)

    def finish(self) -> None:
        while True:
            if not self._waiting:
                self._add(self._callbacks if self._calls_a_value else ())
                if id(getattr) in self._seen:
                    self._use(self._texts, self._texts)
            if not self._waiting:
                break
            value, self._place = self._waiting.pop()
            self._visit(value)
        self._place = None
        for change, owner in self._changes:
            # A method of that name in a spec's own class has been followed.
            is_followed = any(change.method in each for each in self._namespaces)
            is_temporary = owner and change.is_shallow and owner not in self._existing
            if not (is_followed or is_temporary):
                verb = "calls" if change.method else "changes"
                self._report(Harm.CHANGES, f"{verb} `{ast.unparse(change.node)}`", change.node)

    def _report(self, harm: Harm, what: str, node: ast.AST | None = None) -> None:
        if harm & self._harm:
            raise Found(what, (node and place_of(node)) or self._place)

    def _add(self, values: Iterable[Any]) -> None:
        for value in values:
            kind = type(value)
            value = value.shape if kind is Ref else value.kind if kind is Symbol else value
            if kind is str:
                self._texts.add(value)
            elif kind not in INERT and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._waiting.append((value, self._place))

    def _use(self, attributes: set[str], called: set[str]) -> None:
        new = (attributes - self._attributes) | (attributes & called - self._called)
        self._attributes |= new
        self._called |= called & attributes
        for namespace in self._namespaces if new else ():
            self._look_in(namespace, new, self._called)

    def _look_in(self, namespace: Mapping[str, Any], names: set[str], called: set[str]) -> None:
        for name in names & namespace.keys():
            is_field = name in self._fields and name not in called
            if not (is_field and type(namespace[name]) is FunctionType):
                self._add([namespace[name]])
            if name in called and isinstance(namespace[name], type):
                self._construct(namespace[name])

    def _open(self, namespace: Mapping[str, Any]) -> None:
        self._namespaces.append(namespace)
        self._look_in(namespace, self._attributes, self._called)

    def _construct(self, kind: type) -> None:
        if not (issubclass(kind, enum.Enum) or _is_library(kind)):
            self._add(getattr(kind, name, None) for name in CONSTRUCTORS)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in (ArrayShape, RecordShape, Scalar):
            self._shape(value)
        elif kind in (Filtered, Unusable):
            self._add((item for _, item in value.items) if kind is Filtered else value.parts)
        elif kind is Stream:
            self._report(Harm.CHANGES, "uses up an iterator")
        elif kind in (FunctionType, BuiltinFunctionType):
            self._function(value)
        elif isinstance(value, ModuleType):
            self._open(vars(value))
        elif isinstance(value, type):
            self._class(value)
        else:
            self._instance(value)

    def _shape(self, shape: Any) -> None:
        if type(shape) is RecordShape:
            self._fields |= shape.fields.keys()
            for each in shape.fields.values():  # At once, so that all the fields are known.
                self._shape(each)
        if type(shape) is ArrayShape:
            self._shape(shape.item)
        else:
            self._add([shape.kind])

    def _class(self, kind: type) -> None:
        if _is_library(kind):
            if kind.__module__ in _UNSTEADY and kind is not random.Random:
                self._report(Harm.REMEMBERS, f"uses {kind.__name__}")
            return
        self._open(vars(kind))
        self._add([*kind.__bases__, type(kind), *implicit_methods(kind)])
        if issubclass(kind, Record):  # A method cannot tell a new one from the state's.
            self._existing |= {each.__name__ for each in kind.__mro__}
        if issubclass(kind, enum.Enum):
            self._add(kind.__members__.values())

    def _instance(self, value: Any) -> None:
        kind = type(value)
        self._existing |= {each.__name__ for each in kind.__mro__}
        if isinstance(value, io.IOBase):
            return
        if isinstance(value, Iterator | random.Random):
            self._report(Harm.REMEMBERS, f"uses up a {kind.__name__} from outside itself")
        elif hasattr(kind, "_fields") and isinstance(value, tuple):
            self._open(dict(zip(kind._fields, value, strict=False)))
            self._add([kind, *(each for each in value if not callable(each))])
            self._callbacks += filter(callable, value)
        elif _is_library(kind):
            self._add(each for each in gc.get_referents(value) if each is not kind)
        else:
            slots = (name for each in kind.__mro__ for name in getattr(each, "__slots__", ()))
            self._open({name: getattr(value, name, None) for name in slots})
            self._open(vars(value) if kind.__dictoffset__ else {})
            self._add([kind])
            if isinstance(value, _CONTAINERS):
                self._add(gc.get_referents(value))

    def _function(self, function: Any) -> None:
        name = function.__name__
        if type(function) is BuiltinFunctionType or not is_spec_file(function.__code__.co_filename):
            owner = getattr(function, "__self__", None)
            is_method = isinstance(owner, _CONTAINERS) and not hasattr(frozenset, name)
            is_reader = name in ("count", "get", "index", "items", "keys", "values", "__getitem__")
            is_word = function in (language.require, language.choose)
            if name in CHANGERS or is_word or (is_method and not is_reader):
                self._report(Harm.CHANGES, f"calls {name}")
            if function.__module__ in _UNSTEADY:
                self._report(Harm.REMEMBERS, f"calls {name}")
            self._add([] if isinstance(owner, ModuleType) else [owner])
            self._add([getattr(function, "__wrapped__", None)])
            is_made = type(function) is FunctionType and function.__code__.co_filename == "<string>"
            if is_made and not name.startswith("__"):  # A dataclass makes its special methods so.
                self._report(Harm.CHANGES, f"calls {name}, which is in no file")
            return
        code = function.__code__
        if Harm.REMEMBERS in self._harm and imports.is_installed_library(function):
            return  # It may well fill a cache of its own.
        self._place = f"{code.co_filename}:{code.co_firstlineno}"
        self._add([*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()])
        if not (nodes := definitions_of(code)):
            self._report(Harm.CHANGES, f"calls {name}, which is in no file")
        owner = code.co_qualname.rpartition(".")[0].rpartition(".")[2].removeprefix("<locals>")
        for node in nodes:
            self.code(node, functools.partial(outer_value, function), owner)


def _makes(callee: Any) -> bool:
    """Whether calling it gives something new."""
    if type(callee) is FunctionType and (nodes := definitions_of(callee.__code__)):
        return all(type(n) is ast.FunctionDef and summary_of(n).returns_its_own for n in nodes)
    return isinstance(callee, type) and not issubclass(callee, enum.Enum | type)


def outer_value(function: FunctionType, name: str) -> Any:
    """What a name means in a function, or None if it is a local or undefined."""
    code = function.__code__
    if name in code.co_varnames or name in code.co_cellvars:
        return None
    if name in code.co_freevars and function.__closure__:
        return (gc.get_referents(function.__closure__[code.co_freevars.index(name)]) or [None])[0]
    return function.__globals__.get(name, vars(builtins).get(name))
