"""Which of a tree's code KV transfer uses, as its source and the tests show.

It uses all of a module that is named for it. Elsewhere it uses a function, class or value that
names it, that ran in a test, or that such code refers to by name.
"""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from gen.review.statements import LITERAL, Statement, statements
from gen.review.trees import Tree

_WORDS = ("kv_transfer", "kv_connector", "kv_offload", "kvtransfer", "kvconnector", "kvoffload")
_TOP_LEVEL = re.compile(r"^(?:async def |def |class )?(\w+)(\([^)]*\):)?", re.MULTILINE)
_IMPORT = re.compile(r"from (vllm[\w.]*) import (\([^)]*\)|.*)")


def is_named_for_it(name: str) -> bool:
    return any(map(name.lower().__contains__, _WORDS))


class Reach:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.read = functools.cache(self._read)
        # Those that are named for it, or have its name anywhere.
        self.modules = {
            name
            for name, text in tree.texts.items()
            if is_named_for_it(name) or is_named_for_it(text.decode("latin-1"))
        }

    def may_use(self, module: str, text: bytes) -> bool:
        """A quick test for a module that no test imports. It may only err towards true."""
        if is_named_for_it(module) or is_named_for_it(text.decode("latin-1")):
            return True
        source = text.decode("latin-1")
        found = (m.groups("") for m in _TOP_LEVEL.finditer(source))
        return any(
            self._has_import(module, name, re.findall(r"\w+", bases)) for name, bases in found
        )

    def reads_file(self, path: str) -> bool:
        if path.endswith((".md", ".pyi", ".typed")):
            return False
        name = path.rpartition("/")[2]
        return is_named_for_it(path) or bool(self._tree.with_word(name, self.modules))

    def scopes(self, module: str, body: Sequence[Statement], ran: Collection[str]) -> set[str]:
        """Those of a module's scopes that it uses. `ran` are the functions that a test entered."""
        if is_named_for_it(module):
            return {each.scope for each in body}
        naming = _naming(body)
        classes = {each.owner for each in body if each.scope in naming} - {""}
        known = classes | {each.owner for each in body if each.scope in ran}
        known |= {
            each.scope
            for each in body
            if each.tokens[0] == "class" and self._has_import(module, each.name, each.names)
        }
        used = {*naming, *ran} | {
            each.scope
            for each in body
            if each.owner in classes
            or (each.name in self._names and (each.is_entry or each.owner in known - {""}))
            or (not each.owner and self._has_import(module, each.name))
        }
        return _with_what_they_name(body, used)

    def _read(self, module: str) -> list[Statement]:
        with contextlib.suppress(SyntaxError, ValueError):  # A changed one is reported.
            return statements(self._tree.parse(module), splits_tables=not is_named_for_it(module))
        return []

    @functools.cached_property
    def _code(self) -> dict[str, list[Statement]]:
        """The statements of the scopes that are named for it or name it, by module."""
        found = {}
        for module in self.modules:
            body = self.read(module)
            naming = _naming(body)
            found[module] = [s for s in body if is_named_for_it(module) or s.scope in naming]
        return found

    @functools.cached_property
    def _names(self) -> set[str]:
        tokens = {token for body in self._code.values() for each in body for token in each.tokens}
        return {token[1:].strip("'") if token[0] == LITERAL else token[1:] for token in tokens}

    @functools.cached_property
    def _imports(self) -> dict[str, set[str]]:
        """What that code takes from vLLM's modules, as names and where they are taken from."""
        found = defaultdict(set)
        for module, code in self._code.items():
            names = {name for each in code for name in each.names}
            for each in self.read(module):
                if each.is_import and each.tokens[1][1:] in names:
                    *package, name = (token[1:] for token in each.tokens[2:-1])
                    found[name].add(".".join(package))
            if is_named_for_it(module):  # Some are imported only for annotations.
                for package, listed in _IMPORT.findall(self._tree.texts[module].decode("latin-1")):
                    for name in re.findall(r"\w+", listed):
                        found[name].add(package)
        return found

    def _has_import(self, module: str, name: str, bases: Collection[str] = ()) -> bool:
        """Whether that code takes this name from the module, or one of its bases from vLLM."""
        if any(f"{module}.".startswith(f"{each}.") for each in self._imports.get(name, ())):
            return True
        if name in self._names and module.rpartition(".")[2] in self._imports:
            return True
        sources = (each for base in bases if base != name for each in self._imports.get(base, ()))
        return any(each.startswith("vllm") for each in sources)


def _naming(body: Sequence[Statement]) -> set[str]:
    """The scopes that name KV transfer, or something that is imported from its modules."""
    theirs = {s.tokens[1][1:] for s in body if s.is_import and is_named_for_it(" ".join(s.tokens))}
    return {
        each.scope
        for each in body
        if is_named_for_it(" ".join(each.tokens)) or not theirs.isdisjoint(each.names)
    }


def _with_what_they_name(body: Sequence[Statement], scopes: set[str]) -> set[str]:
    """Add the scopes that these refer to, and so on. To name a class is to use its constructor."""
    named, callable_as = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for each in body:
        named[each.scope] |= each.names
        if each.scope and not each.is_entry:
            is_implicit = each.owner and (each.name.endswith("__") or not each.is_code)
            callable_as[each.owner if is_implicit else each.name].add(each.scope)
    pending = list(scopes)
    while pending:
        for name in named.pop(pending.pop(), ()):
            pending += (found := callable_as.pop(name, set()))
            scopes |= found
    return scopes
