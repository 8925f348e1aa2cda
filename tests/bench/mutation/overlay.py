"""Gives a loaded method other code. Nothing on disk changes."""

import __future__

import ast
import importlib
import inspect
from types import CodeType, FunctionType


def install(module: str, owner: str, function: ast.FunctionDef) -> None:
    real = inspect.unwrap(vars(getattr(importlib.import_module(module), owner))[function.name])
    real.__code__ = compiled(real, owner, function)


def compiled(real: FunctionType, owner: str, function: ast.FunctionDef) -> CodeType:
    tree = ast.parse(f"class {owner}: pass")
    tree.body[0].body = [function]
    if real.__code__.co_freevars:  # The cell must stay even if the call of super() has gone.
        function.body.append(ast.Expr(ast.Name("__class__", ast.Load())))
    flags = real.__code__.co_flags & __future__.annotations.compiler_flag
    code = compile(ast.fix_missing_locations(tree), real.__code__.co_filename, "exec", flags)
    return _inner(_inner(code, owner), function.name)


def _inner(code: CodeType, name: str) -> CodeType:
    return next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
