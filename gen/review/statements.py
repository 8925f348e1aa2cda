"""A module as a list of statements, without comments, docstrings, annotations and messages."""

import ast
import importlib.util
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gen.review.probes import defaults, is_literal, is_preamble

# The first character of a token says what it is.
VARIABLE, MEMBER, LITERAL = "$", ".", "#"
Tokens = tuple[str, ...]
Function = ast.FunctionDef | ast.AsyncFunctionDef

_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_WITHOUT_EFFECT = ("annotation", "returns", "type_params", "type_comment", "ctx", "kind")
_LOG = re.compile(
    r"(.*\.)?_?log(ger|ging)?\.(debug|info|warning|error|exception|critical)(_once)?"
    r"|warnings\.warn"
)
_PROSE = re.compile(r"[A-Za-z]{2},? [A-Za-z]{2}")
# The order of these classes' fields matters, as does a field that has only an annotation.
_RECORD = re.compile(r"dataclass|\bconfig\b|Struct|BaseModel|NamedTuple|Enum")


@dataclass(eq=False)
class Statement:
    """Of a compound statement, this is the header alone."""

    node: Any
    scope: str  # the outermost function around it, or else what it defines, or else its class
    owner: str  # the class that has the scope
    tokens: Tokens
    parent: "Statement | None" = None
    block: str = "body"  # the parent's field that it is in
    expressions: Sequence[ast.AST] = ()
    is_code: bool = False  # It is a function's header, or in its body.
    is_default: bool = False  # of a parameter, or of a record's field
    is_logged: bool = False  # It is one argument of a log message.
    is_entry: bool = False  # of a table, and its scope is named after its key

    @property
    def name(self) -> str:
        return self.scope.rpartition(".")[2]

    @property
    def names(self) -> set[str]:
        return {token[1:] for token in self.tokens if token[0] in (VARIABLE, MEMBER)}

    @property
    def literals(self) -> list[str]:
        return [token for token in self.tokens if token[0] == LITERAL]

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    def without(self, *kinds: str) -> Tokens:
        """The tokens, with those of some kinds made all alike."""
        return tuple(token[0] if token[0] in kinds else token for token in self.tokens)


def parse(source: bytes, package: str) -> ast.Module:
    """Relative imports are made absolute."""
    tree = ast.parse(source)
    if re.search(rb"from\s+\.", source):
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and 0 < node.level <= package.count(".") + 1:
                relative = "." * node.level + (node.module or "")
                node.module, node.level = importlib.util.resolve_name(relative, package), 0
    return tree


def statements(tree: ast.Module, *, splits_tables: bool) -> list[Statement]:
    """With `splits_tables`, each entry of a module's table of names is a scope of its own."""
    return list(_Reader(splits_tables).block(tree.body, None, "body", ""))


def tokens(*nodes: Any, drops_text: re.Pattern[str] | None = _PROSE) -> Tokens:
    found: list[str] = []
    _add_tokens(found, list(nodes), drops_text)
    return tuple(found)


def _add_tokens(found: list[str], node: Any, drops_text: re.Pattern[str] | None) -> None:
    kind = type(node)
    if kind is ast.Name:
        found.append(VARIABLE + node.id)
    elif kind is ast.arg:
        found.append(VARIABLE + node.arg)
    elif kind is str:
        found.append(MEMBER + node)
    elif kind is list:
        for each in node:
            _add_tokens(found, each, drops_text)
        found.append(";")
    elif kind in (ast.Constant, ast.JoinedStr) and drops_text and _is_text(node, drops_text):
        found += ["text", *(token for each in _inserted(node) for token in tokens(each))]
    elif kind is ast.Constant:
        found.append(LITERAL + repr(node.value))
    elif kind in (ast.UnaryOp, ast.BinOp) and _is_made_of_literals(node):
        found.append(LITERAL + ast.unparse(node))
    elif isinstance(node, ast.AST):
        found.append(kind.__name__)
        for name in node._fields:
            if name not in _WITHOUT_EFFECT:
                value = getattr(node, name, None)
                _add_tokens(found, value, None if kind is ast.Compare else drops_text)
    else:
        found.append(repr(node))


def _is_made_of_literals(node: ast.expr) -> bool:
    """Arithmetic on numbers alone is one value, so `64 // 32` is an edit to the value 64."""
    if isinstance(node, ast.BinOp):
        return _is_made_of_literals(node.left) and _is_made_of_literals(node.right)
    return is_literal(node) and type(ast.literal_eval(node)) in (int, float)


def _is_text(node: ast.Constant | ast.JoinedStr, pattern: re.Pattern[str]) -> bool:
    pieces = node.values if isinstance(node, ast.JoinedStr) else [node]
    values = [each.value for each in pieces if isinstance(each, ast.Constant)]
    return any(isinstance(each, str) and pattern.search(each) for each in values)


def _inserted(node: ast.expr) -> Iterator[ast.expr]:
    """What a message is made of, besides its words."""
    match node:
        case ast.Constant():
            pass
        case ast.JoinedStr(parts) | ast.Tuple(parts):
            for part in parts:
                yield from _inserted(part)
        case ast.FormattedValue(part) | ast.BinOp(ast.Constant(str()), ast.Mod(), part):
            yield from _inserted(part)
        case _:
            yield node


class _Reader:
    def __init__(self, splits_tables: bool) -> None:
        self._splits_tables = splits_tables
        self._fields: dict[str, str] = {}  # each record's latest field

    def block(
        self, nodes: Sequence[Any], parent: Statement | None, block: str, owner: str
    ) -> Iterator[Statement]:
        for node in nodes:
            if isinstance(node, ast.If) and _is_for_type_checkers(node.test):
                yield from self.block(node.orelse, parent, block, owner)
                continue
            if is_preamble(node) or isinstance(node, ast.Pass):
                continue
            is_code = bool(parent and parent.is_code)
            scope = parent.scope if parent and is_code else owner
            blank = Statement(node, scope, owner, (), parent, block, is_code=is_code)
            yield from (own := list(self._own(blank)))
            is_class = isinstance(node, ast.ClassDef) and not is_code
            for name in _BLOCKS:
                if nested := getattr(node, name, None):
                    yield from self.block(nested, own[0], name, own[0].scope if is_class else owner)

    def _own(self, blank: Statement) -> Iterator[Statement]:
        node = blank.node

        def made(found: Tokens, defines: str = "", **others: Any) -> Statement:
            if defines and not blank.is_code:
                others["scope"] = f"{blank.owner}.{defines}".lstrip(".")
            return replace(blank, tokens=found, **others)

        if isinstance(node, Function):
            given = node.args
            parameters = given.posonlyargs, given.args, given.vararg, given.kwonlyargs, given.kwarg
            header = tokens(type(node).__name__, node.name, node.decorator_list, *parameters)
            yield made(header, node.name, is_code=True)
            for parameter, default in defaults(node):
                named = tokens(ast.arg(parameter), default)
                yield made(named, node.name, is_code=True, is_default=True)
        elif isinstance(node, ast.ClassDef):
            made_with = [*node.decorator_list, *node.bases, *node.keywords]
            kind = made(("class", *tokens(node.name, made_with)), node.name)
            if any(_RECORD.search(ast.unparse(each)) for each in made_with):
                self._fields[kind.scope] = ""
            yield kind
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                source = ".".join(filter(None, [getattr(node, "module", None), alias.name]))
                name = alias.asname or alias.name.partition(".")[0]
                yield made(("import", VARIABLE + name, *tokens(*source.split("."))), name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            name = targets[0].id if isinstance(targets[0], ast.Name) else ""
            value, found = node.value, ("=", *tokens(targets, node.value))
            if not blank.is_code and blank.owner in self._fields:
                previous, self._fields[blank.owner] = self._fields[blank.owner], name
                is_field = isinstance(node, ast.AnnAssign) and "ClassVar" not in ast.dump(node)
                yield made(("after", MEMBER + previous, str(is_field)), name)
                if value:
                    yield made(found, name, is_default=True)
            elif name and not blank.is_code and self._splits_tables and (rows := _table(value)):
                yield made(("table", VARIABLE + name), name)
                for key, entry in rows:
                    scope, found = f"{name}.{key}", tokens(key, entry)
                    yield made(found, scope=scope, expressions=[entry], is_entry=True)
            elif value and name != "__all__":
                yield made(found, name, expressions=[*targets, value])
        elif _is_log(node):
            arguments = [*node.value.args, *(each.value for each in node.value.keywords)]
            inserted = {tokens(part) for each in arguments for part in _inserted(each)}
            yield from (made(("log", *each), is_logged=True) for each in sorted(inserted))
        elif isinstance(node, ast.Assert):
            yield made(("assert", *tokens(node.test)), expressions=[node])
        elif isinstance(node, ast.ExceptHandler):
            yield made(("except", *tokens(node.type), VARIABLE + (node.name or "")))
        else:
            own = [getattr(node, name) for name in node._fields if name not in _BLOCKS]
            text = re.compile("") if isinstance(node, ast.Raise) else _PROSE
            yield made((type(node).__name__, *tokens(*own, drops_text=text)), expressions=[node])


def _table(value: ast.expr | None) -> list[tuple[str, ast.expr]]:
    """The entries of a dictionary whose keys are all words."""
    if isinstance(value, ast.Call) and not value.args and "dict" in ast.unparse(value.func).lower():
        return [(each.arg or "", each.value) for each in value.keywords]
    if not isinstance(value, ast.Dict):
        return []
    keys: list[Any] = [getattr(key, "value", None) for key in value.keys]
    return list(zip(keys, value.values, strict=True)) if {*map(type, keys)} == {str} else []


def _is_for_type_checkers(test: ast.expr) -> bool:
    return "TYPE_CHECKING" in (getattr(test, "id", None), getattr(test, "attr", None))


def _is_log(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Attribute() as function)):
            return bool(_LOG.fullmatch(ast.unparse(function)))
    return False
