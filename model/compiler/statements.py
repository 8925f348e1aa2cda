"""Executes Python statements, and inlines functions."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from model import ir
from model.compiler.expressions import Expressions, Scope, refuse
from model.compiler.syntax import Sources, late_reads
from model.compiler.values import Filtered, Ref, Stream, describe
from model.compiler.world import Unreachable, World
from model.errors import SpecError

MAX_DEPTH = 30
_RESULT = "return value"
_EFFECTLESS = (ast.Attribute, ast.BinOp, ast.Compare, ast.GeneratorExp, ast.Name, ast.UnaryOp)


@functools.lru_cache(maxsize=1024)
def _signature(function: FunctionType) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=False)


@dataclass
class _Frame:
    """The worlds that have jumped, until control comes to where they land."""

    function: FunctionType
    returned: list[World] = field(default_factory=list)
    broken: list[World] = field(default_factory=list)
    continued: list[World] = field(default_factory=list)


class Interpreter(Expressions):
    def __init__(self, world: World, state_size: int, is_action: bool, sources: Sources) -> None:
        super().__init__(world, state_size, is_action)
        self._sources = sources
        self._depth = 0

    @contextlib.contextmanager
    def placing_errors(self, start: str) -> Iterator[None]:
        self.place = start
        try:
            yield
        except SpecError as error:
            raise SpecError(error.problem, self.place) from None
        except RecursionError:
            raise SpecError("this nests too deeply to translate", self.place) from None
        except Exception as error:  # A constant's own code ran, such as an enum's property.
            raise SpecError(f"cannot translate this: {error!r}", self.place) from error

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        definition = self._sources.definition(function)
        try:
            bound = _signature(function).bind(*arguments, **keywords)
        except TypeError as error:
            raise SpecError(f"cannot call {function.__name__.rstrip('_')}: {error}") from None
        bound.apply_defaults()
        if self._depth == MAX_DEPTH:
            raise SpecError(f"calls nest over {MAX_DEPTH} deep; recursion must end on constants")
        caller, place, frame = self.world, self.place, _Frame(function)
        self.world = World(caller.store, dict(bound.arguments) | {_RESULT: None}, caller.path)
        self._depth += 1
        fell_through = self.attempt(lambda: self._block(definition.body, frame))
        self._depth -= 1
        for world in frame.returned + fell_through:
            world.names = {_RESULT: world.names[_RESULT]}
        self.resume(frame.returned + fell_through)
        result = self.world.names[_RESULT]
        # The paths that did not come back ended at checks, so the caller's path is still exact.
        self.world, self.place = World(self.world.store, caller.names, caller.path), place
        return result

    def _block(self, statements: list[ast.stmt], frame: _Frame) -> None:
        for statement in statements:
            self._statement(statement, frame)

    def _statement(self, node: ast.stmt, frame: _Frame) -> None:
        scope = Scope(frame.function, dict(self.world.names))
        self.at(node, scope)
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value=effectless) if isinstance(effectless, _EFFECTLESS):
                raise SpecError(f"`{ast.unparse(node)}` has no effect")
            case ast.Expr():
                self.value(node.value, scope)
            case ast.Assign():
                value = self.value(node.value, scope)
                for target in node.targets:
                    self._assign(target, value, frame)
            case ast.AnnAssign(value=ast.expr() as source):
                self._assign(node.target, self.value(source, scope), frame)
            case ast.AugAssign():
                self._update(node, scope)
            case ast.If():
                self.branch(
                    self.fork(node.test, scope),
                    lambda: self._block(node.body, frame),
                    lambda: self._block(node.orelse, frame),
                )
            case ast.For():
                self._loop(node, self.value(node.iter, scope), frame)
            case ast.Return():
                result = self.value(node.value, scope) if node.value else None
                self.world.names[_RESULT] = result
                self._jump(frame.returned)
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
            frame = _Frame(outer.function, outer.returned, broken)
            self._assign(node.target, item, frame)
            ended = self.attempt(lambda: self._block(node.body, frame))
            self.resume(frame.continued + ended)

        def run() -> None:
            self.each(items, turn)
            self._block(node.orelse, outer)

        ended = self.attempt(run)
        self.resume(broken + ended)

    def _assign(self, pattern: ast.expr, whole: Any, frame: _Frame) -> None:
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
                scope = Scope(frame.function, dict(self.world.names))
                self.write(*self._location(target, scope), value)
            elif isinstance(value, Stream):
                raise SpecError("cannot translate an iterator kept in a variable; use a list")
            else:
                self.world.names[target.id] = value

    def _update(self, node: ast.AugAssign, scope: Scope) -> None:
        location = None if isinstance(node.target, ast.Name) else self._location(node.target, scope)
        old = self.read(*location) if location else self.value(node.target, scope)
        if isinstance(old, Ref | Filtered | list):
            raise refuse(node)  # It would change a list in place.
        new = self.binary(node.op, old, self.value(node.value, scope))
        if location:
            self.write(*location, new)
        else:
            self.world.names[ast.unparse(node.target)] = new

    def _location(self, target: ast.expr, scope: Scope) -> tuple[Ref, Any]:
        if not isinstance(target, ast.Attribute | ast.Subscript):
            raise refuse(target)
        owner = self.value(target.value, scope)
        if not isinstance(owner, Ref):
            raise SpecError(f"only records and their arrays can be changed, not {describe(owner)}")
        if isinstance(target, ast.Attribute):
            return owner, target.attr
        return owner, self.index(self.value(target.slice, scope))
