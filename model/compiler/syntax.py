"""Finds the syntax tree of a function."""

import ast
from pathlib import Path
from types import FunctionType

from model.errors import SpecError


class Sources:
    def __init__(self) -> None:
        self._files: dict[str, dict[int, ast.FunctionDef]] = {}

    def definition(self, function: FunctionType) -> ast.FunctionDef:
        code = function.__code__
        if code.co_filename not in self._files and Path(code.co_filename).is_file():
            tree = ast.parse(Path(code.co_filename).read_bytes())
            self._files[code.co_filename] = {
                # A function's first line is that of its first decorator.
                min([node.lineno, *(each.lineno for each in node.decorator_list)]): node
                for node in ast.walk(tree)
                if isinstance(node, ast.FunctionDef)
            }
        node = self._files.get(code.co_filename, {}).get(code.co_firstlineno)
        if node is None or node.name != code.co_name:
            raise SpecError(f"cannot translate {function.__name__}: write it with `def` in a file")
        return node
