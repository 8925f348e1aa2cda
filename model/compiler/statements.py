"""Executes Python statements, and inlines functions."""

import ast
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from model import ir
from model.compiler.expressions import Expressions, Scope, refuse
from model.compiler.syntax import Function, Sources, late_reads
from model.compiler.values import Filtered, Ref, Stream, describe
from model.compiler.world import Unreachable, World
from model.errors import SpecError

MAX_DEPTH = 30
_RESULT = "return value"
_EFFECTLESS = (ast.Attribute, ast.BinOp, ast.Compare, ast.GeneratorExp, ast.Name, ast.UnaryOp)


@dataclass(slots=True)
class _Frame:
    """The worlds that have jumped, until control comes to where they land."""

    function: Function
    returned: list[World]
    broken: list[World]
    continued: list[World]


class Interpreter(Expressions):
    def __init__(self, variables: dict[int, ir.Expr], is_action: bool, sources: Sources) -> None:
        super().__init__(variables, is_action)
        self._sources = sources
        self._depth = 0

    @contextlib.contextmanager
    def placing_errors(self, start: str) -> Iterator[None]:
        def place() -> str:
            return f"{self.place[0]}:{self.place[1].lineno}" if self.place else start

        try:
            yield
        except SpecError as error:
            raise SpecError(error.problem, place()) from None
        except RecursionError:
            raise SpecError("this nests too deeply to translate", place()) from None
        except Exception as error:  # A constant's own code ran, such as an enum's property.
            raise SpecError(f"cannot translate this: {error!r}", place()) from error

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        callee = self._sources.function(function)
        names = callee.bind(arguments, keywords)
        if self._depth == MAX_DEPTH:
            raise SpecError(f"calls nest over {MAX_DEPTH} deep; recursion must end on constants")
        caller, place, frame = self.world, self.place, _Frame(callee, [], [], [])
        self.world = World(caller.store, names, caller.path)
        self._depth += 1
        try:
            self._block(callee.body, frame)
            self._return(None, frame)
        except Unreachable:
            pass
        self._depth -= 1
        self.resume(frame.returned)
        result = self.world.names[_RESULT]
        # The paths that did not come back ended at checks, so the caller's path is still exact.
        self.world, self.place = World(self.world.store, caller.names, caller.path), place
        return result

    def _return(self, result: Any, frame: _Frame) -> None:
        frame.returned.append(World(self.world.store, {_RESULT: result}, self.world.path))

    def _block(self, statements: list[ast.stmt], frame: _Frame) -> None:
        function, scope = frame.function, None
        for node in statements:
            if not scope or scope.names is not self.world.names:
                scope = Scope(function, self.world.names)
            if function.spec_file:
                self.place = function.spec_file, node
            # A `match` on classes takes several times as long, and so in `value`.
            if type(node) is ast.Expr:
                if type(node.value) in _EFFECTLESS:
                    raise SpecError(f"`{ast.unparse(node)}` has no effect")
                self.value(node.value, scope)
            elif type(node) is ast.If:
                self._if(node, scope, frame)
            elif type(node) is ast.Assign:
                value = self.value(node.value, scope)
                for target in node.targets:
                    self._assign(target, value, frame)
            elif type(node) is ast.Return:
                self._return(self.value(node.value, scope) if node.value else None, frame)
                raise Unreachable
            elif type(node) is ast.For:
                self._loop(node, self.value(node.iter, scope), frame)
            else:
                self._rarer_statement(node, scope, frame)

    def _if(self, node: ast.If, scope: Scope, frame: _Frame) -> None:
        holds = self.fork(node.test, scope)
        if holds.op == "bool":
            self._block(node.body if holds is ir.TRUE else node.orelse, frame)
        else:
            self.branch(
                holds,
                lambda: self._block(node.body, frame),
                lambda: self._block(node.orelse, frame),
            )

    def _rarer_statement(self, node: ast.stmt, scope: Scope, frame: _Frame) -> None:
        match node:
            case ast.AugAssign():
                self._update(node, scope)
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.AnnAssign(value=ast.expr() as source):
                self._assign(node.target, self.value(source, scope), frame)
            case ast.Break():
                self._jump(frame.broken)
            case ast.Continue():
                self._jump(frame.continued)
            case ast.Assert():
                self.stop_if(ir.not_(self.test(node.test, scope)), is_fault=True)
            case ast.Raise():
                self.fault()
            case _:
                raise refuse(node)

    def _jump(self, landing: list[World]) -> None:
        landing.append(self.world)
        raise Unreachable

    def _loop(self, node: ast.For, items: Any, outer: _Frame) -> None:
        if late := late_reads(node):
            raise SpecError(f"the loop assigns {late[0]}, which its generator reads; use a list")
        broken: list[World] = []

        def turn(item: Any) -> None:
            frame = _Frame(outer.function, outer.returned, broken, [])
            self._assign(node.target, item, frame)
            ended = self.attempt(lambda: self._block(node.body, frame))
            self.resume(frame.continued + ended)

        def run() -> None:
            self.each(items, turn)
            self._block(node.orelse, outer)

        ended = self.attempt(run)
        self.resume(broken + ended)

    def _assign(self, pattern: ast.expr, whole: Any, frame: _Frame) -> None:
        if type(pattern) is ast.Name and type(whole) is not Stream:
            return self.world.bind(pattern.id, whole)
        if type(pattern) is ast.Attribute and type(whole) is not Ref:
            scope = Scope(frame.function, self.world.names)
            return self.write(*self._location(pattern, scope), whole)
        pairs = self.unpack(pattern, whole)
        before = [
            isinstance(value, Ref)
            and not isinstance(target, ast.Name)
            and self.codes(value.shape, value)
            for target, value in pairs
        ]
        for (target, value), codes in zip(pairs, before, strict=True):
            if not isinstance(target, ast.Name):
                if codes and codes != self.codes(value.shape, value):
                    raise SpecError(
                        "assigning copies a record into place, so this would not swap them; "
                        "swap their fields, or assign a whole list"
                    )
                scope = Scope(frame.function, self.world.names)
                self.write(*self._location(target, scope), value)
            elif isinstance(value, Stream):
                raise SpecError("cannot translate an iterator kept in a variable; use a list")
            else:
                self.world.bind(target.id, value)

    def _update(self, node: ast.AugAssign, scope: Scope) -> None:
        location = None if isinstance(node.target, ast.Name) else self._location(node.target, scope)
        old = self.read(*location) if location else self.value(node.target, scope)
        if isinstance(old, Ref | Filtered | list):
            raise refuse(node)  # It would change a list in place.
        new = self.binary(node.op, old, self.value(node.value, scope))
        if location:
            self.write(*location, new)
        elif isinstance(node.target, ast.Name):
            self.world.bind(node.target.id, new)

    def _location(self, target: ast.expr, scope: Scope) -> tuple[Ref, Any]:
        if not isinstance(target, (ast.Attribute, ast.Subscript)):
            raise refuse(target)
        owner = self.value(target.value, scope)
        if not isinstance(owner, Ref):
            raise SpecError(f"only records and their arrays can be changed, not {describe(owner)}")
        if isinstance(target, ast.Attribute):
            return owner, target.attr
        return owner, self.index(self.value(target.slice, scope))
