"""Executes Python statements, and inlines functions."""

import ast
import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from model.compiler import ir
from model.compiler.closures import Value, fork_of, test_of, value_of
from model.compiler.expressions import Expressions, Scope, Shared
from model.compiler.syntax import Function, function_of, late_reads, names_read, place_of, refuse
from model.compiler.values import Ref, Symbol, describe, holds_iterator, is_scalar
from model.compiler.world import Unreachable, World
from model.lang import language
from model.lang.errors import SpecError

MAX_DEPTH = 30
_IMMUTABLE = (bytes, float, frozenset, str, tuple, type(None))
_ONE_EACH = "give each one a @liveness of its own"
_ONE_LEADS_TO = f"this leads_to would not be checked; {_ONE_EACH}"
_RESULT = "return value"
_EFFECTLESS = (ast.Attribute, ast.BinOp, ast.Compare, ast.GeneratorExp, ast.Name, ast.UnaryOp)


@dataclass(slots=True)
class _Frame:
    """The paths that have jumped (return, break, continue), kept until control rejoins them."""

    function: Function
    returned: list[World]
    broken: list[World]
    continued: list[World]


class Interpreter(Expressions):
    __slots__ = ("_depth",)

    def __init__(self, variables: dict[int, ir.Expr], is_action: bool, shared: Shared) -> None:
        super().__init__(variables, is_action, shared)
        self._depth = 0

    def _aside(self) -> Expressions:
        trial = Interpreter(self.variables, False, self.shared)
        trial.world, trial.place = self.world.assuming(ir.TRUE), self.place
        trial._depth = self._depth
        trial._next_slot = trial._read_only = self._next_slot
        return trial

    @contextlib.contextmanager
    def placing_errors(self, start: str) -> Iterator[None]:
        try:
            yield
        except SpecError as error:
            raise SpecError(error.problem, error.place or self.place or start) from None
        except RecursionError:
            raise SpecError("this nests too deeply to translate", self.place or start) from None
        except Exception as error:  # A constant's own code ran, such as an enum's property.
            raise SpecError(f"cannot translate this: {error!r}", self.place or start) from error

    def value(self, node: ast.expr, scope: Scope) -> Any:
        return value_of(node)(self, scope)

    def test(self, node: ast.expr, scope: Scope) -> ir.Expr:
        return test_of(node)(self, scope)

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if not (callee := self.shared.functions.get(function)):
            callee = self.shared.functions[function] = function_of(function)
        self.has_leads_to |= function is language.leads_to
        names = callee.bind(arguments, keywords)
        if self._depth == MAX_DEPTH:
            raise SpecError(f"calls nest over {MAX_DEPTH} deep; recursion must end on constants")
        returned: list[World] = []
        caller, place = self.world, self.place
        self.world = World(caller.store, names, caller.path)
        self._depth += 1
        try:
            body, last = _body(callee.definition)
            if body:
                self.block(body, _Frame(callee, returned, [], []))
            result = last and last(self, Scope(callee, self.world.names))
            if returned:
                self.leave(result, returned)
        except Unreachable:
            if not returned:
                raise
        finally:
            self._depth -= 1
        if returned:
            self.resume(returned)
            result = self.world.names[_RESULT]
        # The paths that did not come back ended at checks, so the caller's path is still exact.
        self.world, self.place = World(self.world.store, caller.names, caller.path), place
        return result

    def leave(self, result: Any, returned: list[World]) -> None:
        returned.append(World(self.world.store, {_RESULT: result}, self.world.path))

    def block(self, statements: "_Block", frame: _Frame) -> None:
        scope = None
        for place, execute in statements:
            if not scope or scope.names is not self.world.names:
                scope = Scope(frame.function, self.world.names)
            self.place = place or self.place
            execute(self, scope, frame)

    def rarer_statement(self, node: ast.stmt, scope: Scope, frame: _Frame) -> None:
        match node:
            case ast.AugAssign():
                self._update(node, scope)
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr():
                raise SpecError(f"`{ast.unparse(node)}` has no effect")
            case ast.Assign():
                value = self.value(node.value, scope)
                for target in node.targets:
                    self.assign(target, value, frame)
            case ast.AnnAssign(value=ast.expr() as source):
                self.assign(node.target, self.value(source, scope), frame)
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

    def assign(self, pattern: ast.expr, whole: Any, frame: _Frame) -> None:
        if type(pattern) is ast.Name:
            if type(whole) is not Ref and type(whole) is not Symbol:
                self._refuse_keeping(pattern, whole, frame)
            return self.world.bind(pattern.id, whole)
        if not isinstance(pattern, (ast.Tuple, ast.List)):
            owner, key = self._location(pattern, Scope(frame.function, self.world.names))
            return self.write(owner, key, whole)
        pairs = self.unpack(pattern, whole)
        before = [
            isinstance(value, Ref)
            and isinstance(target, ast.Attribute | ast.Subscript)
            and self.codes(value.shape, value)
            for target, value in pairs
        ]
        for (target, value), codes in zip(pairs, before, strict=True):
            if codes and codes != self.codes(value.shape, value):
                raise SpecError(
                    "assigning copies a record into place, so this would not swap them; "
                    "swap their fields, or assign a whole list"
                )
            self.assign(target, value, frame)

    def _refuse_keeping(self, target: ast.Name, value: Any, frame: _Frame) -> None:
        if holds_iterator(value):
            raise SpecError("cannot translate an iterator kept in a variable; use a list")
        if self.is_leads_to(value):
            if target.id not in names_read(frame.function.definition):
                raise SpecError(_ONE_LEADS_TO)
            # One that is replaced further in is a default, and the other an exception to it.
            _, earlier = self.unread.get(id(self.world.names.get(target.id)), (None, None))
            if earlier and earlier.col_offset >= target.col_offset:
                raise SpecError(_ONE_LEADS_TO, place_of(earlier))
            self.unread[id(value)] = value, target

    def _update(self, node: ast.AugAssign, scope: Scope) -> None:
        location = None if isinstance(node.target, ast.Name) else self._location(node.target, scope)
        old = self.read(*location) if location else self.value(node.target, scope)
        if not (is_scalar(old) or type(old) in _IMMUTABLE):
            raise refuse(node)  # It may change the value in place.
        new = self.binary(node.op, old, self.value(node.value, scope))
        if location:
            self.write(*location, new)
        elif isinstance(node.target, ast.Name):
            self.world.bind(node.target.id, new)

    def _location(self, target: ast.expr, scope: Scope) -> tuple[Ref, Any]:
        if not isinstance(target, (ast.Attribute, ast.Subscript)):
            raise refuse(target)
        owner = value_of(target.value)(self, scope)
        if not isinstance(owner, Ref):
            raise SpecError(f"only records and their arrays can be changed, not {describe(owner)}")
        if isinstance(target, ast.Attribute):
            return owner, target.attr
        return owner, self.index(self.value(target.slice, scope))


# As with expressions, each statement is read once, into a closure.
_Statement = Callable[[Interpreter, Scope, _Frame], Any]
_Block = list[tuple[str | None, _Statement]]


@functools.cache
def _body(definition: ast.FunctionDef) -> tuple[_Block, Value | None]:
    """A last `return` is set apart, since it needs no jump."""
    body = definition.body[ast.get_docstring(definition, clean=False) is not None :]
    if body and isinstance(last := body[-1], ast.Return):
        return _block(body)[:-1], value_of(last.value) if last.value else None
    return _block(body), None


def _block(statements: list[ast.stmt], is_loop: bool = False) -> _Block:
    """A `return` may cut off the statements after it, or a loop's other turns."""
    inner = (each for node in statements for each in ast.walk(node))
    cuts_turns = is_loop and not any(isinstance(each, ast.Continue) for each in inner)
    return [
        (place_of(node), _statement(node, cuts_off=cuts_turns or node is not statements[-1]))
        for node in statements
    ]


def _statement(node: ast.stmt, cuts_off: bool) -> _Statement:
    match node:
        case ast.Expr() if not isinstance(node.value, _EFFECTLESS):
            return _expression(node)
        case ast.Assign(targets=[target]):
            value = value_of(node.value)
            return lambda run, scope, frame: run.assign(target, value(run, scope), frame)
        case ast.If():
            return _if(node)
        case ast.For():
            return _for(node)
        case ast.Return():
            return _return(node, cuts_off)
    return lambda run, scope, frame: run.rarer_statement(node, scope, frame)


def _expression(node: ast.Expr) -> _Statement:
    value = value_of(node.value)

    def execute(run: Interpreter, scope: Scope, frame: _Frame) -> None:
        found = value(run, scope)
        if found is not None and any(
            map(run.is_leads_to, found if type(found) is list else [found])
        ):
            raise SpecError(_ONE_LEADS_TO, place_of(node))

    return execute


def _if(node: ast.If) -> _Statement:
    fork, body, orelse = fork_of(node.test), _block(node.body), _block(node.orelse)

    def execute(run: Interpreter, scope: Scope, frame: _Frame) -> None:
        holds = fork(run, scope)
        if holds.op != "bool":
            otherwise = (lambda: run.block(orelse, frame)) if orelse else None
            run.branch(holds, lambda: run.block(body, frame), otherwise)
        elif taken := body if holds is ir.TRUE else orelse:
            run.block(taken, frame)

    return execute


def _for(node: ast.For) -> _Statement:
    iterable, target, late = value_of(node.iter), node.target, late_reads(node)
    body, orelse = _block(node.body, is_loop=True), _block(node.orelse)

    def execute(run: Interpreter, scope: Scope, outer: _Frame) -> None:
        items = iterable(run, scope)
        if late:
            raise SpecError(f"the loop assigns {late[0]}, which its generator reads; use a list")
        broken: list[World] = []

        def turn(item: Any) -> None:
            frame = _Frame(outer.function, outer.returned, broken, [])
            run.assign(target, item, frame)
            try:
                run.block(body, frame)
                frame.continued.append(run.world)
            except Unreachable:
                pass
            run.resume(frame.continued)

        try:
            run.each(items, turn)
            run.block(orelse, outer)
            broken.append(run.world)
        except Unreachable:
            pass
        run.resume(broken)

    return execute


def _return(node: ast.Return, cuts_off: bool) -> _Statement:
    value = value_of(node.value) if node.value else None

    def execute(run: Interpreter, scope: Scope, frame: _Frame) -> None:
        result = value and value(run, scope)
        if cuts_off and run.is_leads_to(result):
            raise SpecError(f"only the first leads_to would be checked; {_ONE_EACH}")
        run.leave(result, frame.returned)
        raise Unreachable

    return execute
