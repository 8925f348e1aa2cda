"""What a piece of untranslated code names and changes, as far as its syntax shows."""

import ast
import functools
from dataclasses import dataclass, field

_DEEP = 99
# What these return is new, though its items may not be.
_MAKERS = frozenset({
    "Counter", "OrderedDict", "StringIO", "bytearray", "copy", "defaultdict", "deque", "dict",
    "fromkeys", "list", "__new__", "set", "sorted", "split", "splitlines",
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


@dataclass
class Summary:
    names: set[str] = field(default_factory=set)  # that it reads and does not bind
    attributes: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)  # names and attributes
    texts: set[str] = field(default_factory=set)  # which getattr could take for attributes
    rebinds: list[ast.AST] = field(default_factory=list)  # `global` and `nonlocal`
    stores: list[ast.AST] = field(default_factory=list)  # into what it did not make itself
    calls: list[ast.Attribute] = field(default_factory=list)  # likewise, by methods


@functools.cache
def summary_of(root: ast.AST) -> Summary:
    found, nodes = Summary(), list(ast.walk(root))
    made = _made(root, nodes)

    def is_own(target: ast.expr, levels: int = 1) -> bool:
        if isinstance(target, ast.Attribute | ast.Subscript):
            return is_own(target.value, levels and levels + 1)
        if isinstance(target, ast.Call) and isinstance(target.func, ast.Attribute) and not levels:
            return is_own(target.func.value, 0)
        if isinstance(target, ast.Call) and _callee(target) == "super":
            return getattr(root, "name", "") in CONSTRUCTORS
        depth = made.get(target.id, 0) if isinstance(target, ast.Name) else _depth(target)
        return depth >= max(levels, 1)

    harmless: set[ast.AST] = set()
    for node in nodes:
        match node:
            case ast.Call(func=callee):
                name = _callee(node)
                found.called.add(name)
                is_unbound = name.startswith("__") and ast.unparse(callee).startswith("object.")
                if (name in CHANGERS or is_unbound) and node.args and is_own(node.args[0]):
                    harmless.add(callee)
                elif isinstance(callee, ast.Attribute):
                    is_text = isinstance(callee.value, ast.Constant | ast.JoinedStr)
                    levels = int(name not in _RESIZING)
                    if is_text or (name in _METHODS and is_own(callee.value, levels)):
                        harmless.add(callee)
            case ast.Name(ctx=ast.Load()) if node not in harmless:
                found.names.add(node.id)
            case ast.Attribute(ctx=ast.Load()) if node not in harmless:
                found.attributes.add(node.attr)
                if node.attr in _METHODS | CHANGERS:
                    found.calls.append(node)
            case (
                ast.Attribute(ctx=ast.Store() | ast.Del())
                | ast.Subscript(ctx=ast.Store() | ast.Del())
            ):
                found.stores += [] if is_own(node.value) else [node]
            case ast.AugAssign(target=ast.Name()) if _depth(node.value):
                found.stores += [] if is_own(node.target) else [node]
            case ast.Global() | ast.Nonlocal():
                outer = not isinstance(node, ast.Nonlocal) or set(node.names) - made.keys()
                found.rebinds += [node] if outer else []
            case ast.Constant(value=str(text)):
                found.texts.add(text)
            case ast.ImportFrom():
                found.stores += [node] if any(each.name in CHANGERS for each in node.names) else []
    return found


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _made(root: ast.AST, nodes: list[ast.AST]) -> dict[str, int]:
    """For each local, how many levels down its value is sure to be the code's own."""
    values: dict[ast.AST, int] = {}
    made: dict[str, int] = {}
    if isinstance(root, ast.FunctionDef) and root.name in CONSTRUCTORS and root.args.args:
        values[root.args.args[0]] = 1
    for node in nodes:
        match node:
            case ast.Assign():
                for target in node.targets:
                    values[target] = _depth(node.value)
                    if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                        values.update(zip(target.elts, map(_depth, node.value.elts), strict=False))
            case ast.AnnAssign(value=ast.expr() as value):
                values[node.target] = _depth(value)
            case ast.AugAssign():
                values[node.target] = 1
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                made[name] = min(made.get(name, _DEEP), values.get(node, 0))
    return made


def _depth(node: ast.expr) -> int:
    match node:
        case ast.List() | ast.Set():
            return 1 + min(map(_depth, node.elts), default=0)
        case ast.ListComp() | ast.SetComp():
            return 1 + _depth(node.elt)
        case ast.DictComp():
            return 1 + _depth(node.value)
        case ast.Dict() | ast.Subscript(slice=ast.Slice()):
            return 1
        case ast.BinOp():
            return min(1, max(_depth(node.left), _depth(node.right)))
        case ast.IfExp():
            return min(_depth(node.body), _depth(node.orelse))
        case ast.Call():
            name = _callee(node)
            return _DEEP if name == "deepcopy" else int(name in _MAKERS or name[:1].isupper())
    return 0
