"""What a piece of untranslated code names and changes, as far as its syntax shows."""

import ast
import functools
from dataclasses import dataclass, field

_DEEP = 99
# What these return is new, though its items may not be.
_MAKERS = frozenset({
    "Counter", "OrderedDict", "StringIO", "bytearray", "copy", "defaultdict", "deque", "dict",
    "fromkeys", "list", "__new__", "set", "sorted", "split", "splitlines", "wrap",
})  # fmt: skip
# Methods that an array of the state refuses.
_RESIZING = frozenset({
    "add", "append", "appendleft", "clear", "difference_update", "discard", "extend", "extendleft",
    "insert", "intersection_update", "move_to_end", "pop", "popitem", "popleft", "remove", "rotate",
    "setdefault", "subtract", "symmetric_difference_update", "update",
})  # fmt: skip
_METHODS = _RESIZING | {
    "reverse", "sort", "__delattr__", "__delitem__", "__iadd__", "__setattr__", "__setitem__",
}  # fmt: skip
# Functions that change their first argument.
CHANGERS = frozenset({
    "delattr", "delitem", "eval", "exec", "heapify", "heappop", "heappush", "heappushpop",
    "heapreplace", "iadd", "iconcat", "insort", "insort_left", "insort_right", "methodcaller",
    "setattr", "setitem", "shuffle",
})  # fmt: skip
CONSTRUCTORS = ("__init__", "__new__", "__post_init__")


@dataclass(frozen=True)
class Change:
    """Of something that the code did not make itself."""

    node: ast.AST
    root: str  # the name through which it is reached, if any
    method: str = ""  # which may not be the built-in one
    is_shallow: bool = False  # It sets an attribute of `root`, or resizes one.


@dataclass
class Summary:
    names: set[str] = field(default_factory=set)
    dotted: dict[str, set[str]] = field(default_factory=dict)  # names that only attributes follow
    attributes: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)  # names and attributes
    texts: set[str] = field(default_factory=set)  # which getattr could take for attributes
    rebinds: list[ast.AST] = field(default_factory=list)  # `global` and `nonlocal`
    changes: list[Change] = field(default_factory=list)
    calls_a_value: bool = False  # a local or an item
    returns_its_own: bool = False


@functools.lru_cache(maxsize=8192)
def summary_of(root: ast.AST, makers: frozenset[str] = frozenset()) -> Summary:
    """`makers` name the classes and functions that are known to return something new."""
    found, nodes = Summary(), list(ast.walk(root))
    locals_ = _Locals(root, nodes, makers)
    harmless: set[ast.AST] = set()
    follows: dict[ast.AST, str] = {}
    bare: set[str] = set()
    for node in nodes:
        match node:
            case ast.Call(func=callee):
                found.called.add(name := _callee(node))
                is_local = isinstance(callee, ast.Name) and name in locals_.made
                found.calls_a_value |= is_local or not name
                harmless |= {callee} if locals_.is_harmless(node) else set()
            case ast.Name(ctx=ast.Load()) if node not in harmless:
                found.names.add(node.id)
                if node in follows:
                    found.dotted.setdefault(node.id, set()).add(follows[node])
                else:
                    bare.add(node.id)
            case ast.Attribute(ctx=ast.Load()):
                follows[node.value] = "" if node in harmless else node.attr
                if node not in harmless or node.attr in _METHODS:
                    found.attributes.add(node.attr)
                if node.attr in _METHODS | CHANGERS and node not in harmless:
                    is_shallow = node.attr in _RESIZING
                    found.changes.append(Change(node, _root(node), node.attr, is_shallow))
            case ast.Attribute() | ast.Subscript() if not locals_.is_own(node.value):
                if not isinstance(node.ctx, ast.Load):
                    is_shallow = isinstance(node.value, ast.Name)
                    found.changes.append(Change(node, _root(node), "", is_shallow))
            case ast.AugAssign(target=ast.Name(id=name)) if locals_.depth(node.value):
                found.changes += [] if locals_.is_own(node.target) else [Change(node, name)]
            case ast.Global() | ast.Nonlocal():
                outer = isinstance(node, ast.Global) or set(node.names) - locals_.made.keys()
                found.rebinds += [node] if outer else []
            case ast.Constant(value=str(text)):
                found.texts.add(text)
            case ast.ImportFrom() if any(each.name in CHANGERS for each in node.names):
                found.changes.append(Change(node, ""))
    found.dotted = {name: each for name, each in found.dotted.items() if name not in bare}
    returned = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
    found.returns_its_own = all(map(locals_.is_own, returned))
    return found


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return getattr(node, "id", "")


class _Locals:
    """For each local, how many levels down its value is sure to be the code's own."""

    def __init__(self, root: ast.AST, nodes: list[ast.AST], makers: frozenset[str]) -> None:
        self._makers = makers
        self._is_constructor = isinstance(root, ast.FunctionDef) and root.name in CONSTRUCTORS
        self.made: dict[str, int] = {}
        values: dict[ast.AST, int] = {}
        if isinstance(root, ast.FunctionDef) and self._is_constructor and root.args.args:
            values[root.args.args[0]] = 1
        for node in nodes:
            match node:
                case ast.Assign():
                    for target in node.targets:
                        values[target] = self.depth(node.value)
                        if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                            depths = map(self.depth, node.value.elts)
                            values.update(zip(target.elts, depths, strict=False))
                case ast.AnnAssign(value=ast.expr() as value):
                    values[node.target] = self.depth(value)
                case ast.AugAssign():
                    values[node.target] = 1
                case ast.Starred(ctx=ast.Store()):
                    values[node.value] = 1
                case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                    self.made[name] = min(self.made.get(name, _DEEP), values.get(node, 0))

    def is_own(self, target: ast.expr, levels: int = 1) -> bool:
        """With no levels, it is enough that the target is reached through something own."""
        if isinstance(target, ast.Name):
            return self.made.get(target.id, 0) >= max(levels, 1)
        if self.depth(target) >= max(levels, 1):
            return True
        if isinstance(target, ast.Attribute | ast.Subscript):
            return self.is_own(target.value, levels and levels + 1)
        if isinstance(target, ast.Call) and isinstance(target.func, ast.Attribute) and not levels:
            return self.is_own(target.func.value, 0)
        return isinstance(target, ast.Call) and _callee(target) == "super" and self._is_constructor

    def is_harmless(self, call: ast.Call) -> bool:
        name, owner = _callee(call), getattr(call.func, "value", None)
        if name in CHANGERS or (isinstance(owner, ast.Name) and owner.id == "object"):
            return bool(call.args) and self.is_own(call.args[0])
        if isinstance(owner, ast.Constant | ast.JoinedStr):
            return True
        return bool(owner and name in _METHODS and self.is_own(owner, int(name not in _RESIZING)))

    def depth(self, node: ast.expr) -> int:
        match node:
            case ast.List() | ast.Set():
                return 1 + min(map(self.depth, node.elts), default=0)
            case ast.ListComp() | ast.SetComp():
                return 1 + self.depth(node.elt)
            case ast.DictComp():
                return 1 + self.depth(node.value)
            case ast.Dict() | ast.Subscript(slice=ast.Slice()):
                return 1
            case ast.BinOp():
                return min(1, max(self.depth(node.left), self.depth(node.right)))
            case ast.IfExp():
                return min(self.depth(node.body), self.depth(node.orelse))
            case ast.Call():
                name = _callee(node)
                is_maker = name in _MAKERS or (
                    isinstance(node.func, ast.Name) and name in self._makers
                )
                return _DEEP if name == "deepcopy" else int(is_maker)
        return 0
