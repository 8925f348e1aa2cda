"""Records the condition under which an action reaches each goal of the tours."""

import ast
import functools
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

from model.compiler import ir
from model.compiler.values import describe, is_scalar, lift, usable
from model.lang.errors import SpecError, is_spec_file
from model.lang.records import is_plain_enum
from model.tours.goals import Arm, Goal, Kind


@dataclass
class Marks:
    family: str
    conditions: dict[Goal, ir.Expr] = field(default_factory=dict)
    open_arms: set[Arm] = field(default_factory=set)  # of the conditions that depend on the state

    def add(self, goal: Goal, condition: ir.Expr) -> None:
        if condition is not ir.FALSE:
            self.conditions[goal] = ir.or_(self.conditions.get(goal, ir.FALSE), condition)

    def branch(self, function: FunctionType, test: ast.expr, here: ir.Expr, holds: ir.Expr) -> None:
        if not is_spec_file(function.__code__.co_filename):
            return
        for arm, taken in zip(_arms(function, test), (holds, ir.not_(holds)), strict=True):
            self.add(Goal(Kind.BRANCH, self.family, arm=arm), ir.and_(here, taken))
            if holds.op != "bool":
                self.open_arms.add(arm)

    def event(self, event: Any, phase: Any, here: ir.Expr) -> None:
        if not isinstance(event, str):
            raise SpecError("cover takes an event that is a str, and the same one in every state")
        if not is_scalar(usable(phase)) or not is_plain_enum((known := lift(phase)).kind):
            raise SpecError(f"cover takes a phase that is an enum, not {describe(phase)}")
        members: Any = known.kind
        for position, member in enumerate(members):
            is_in_phase = ir.eq(known.value, ir.const(position))
            self.add(Goal(Kind.EVENT, event, member.name), ir.and_(here, is_in_phase))


_unparse = functools.lru_cache(maxsize=4096)(ast.unparse)


@functools.lru_cache(maxsize=4096)
def _arms(function: FunctionType, test: ast.expr) -> list[Arm]:
    file = function.__code__.co_filename
    name, condition = f"{Path(file).stem}.{function.__name__}", _unparse(test)
    return [Arm(file, test.lineno, test.col_offset, way, name, condition) for way in (True, False)]
