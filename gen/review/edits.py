"""What a diff changes in the code that KV transfer uses, and what must run to show that."""

import ast
import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from gen.review import renames
from gen.review.needs import Change, Need, Version
from gen.review.probes import Event, fact
from gen.review.reach import Reach, is_named_for_it
from gen.review.statements import MEMBER, VARIABLE, Function, Statement
from gen.review.trees import Tree
from gen.review.values import Flow


@dataclass(frozen=True)
class Edits:
    needs: list[Need]
    renames: list[renames.Rename]
    scopes: list[str]  # the changed ones that KV transfer uses, as module:Class.method
    unrelated: list[str]  # the modules and files that have only changes that it does not use
    unreadable: dict[str, str]  # path: why no test can show what the change to it does

    @property
    def only_renames(self) -> bool:
        return not (self.needs or self.scopes or self.unrelated or self.unreadable)


class Diff:
    def __init__(self, base: Tree, head: Tree) -> None:
        self.base, self.head = base, head
        self.changed = head.changes_from(base)
        self._reach = Reach(head)
        self._used_in: dict[str, set[str]] = {}  # the scopes of each module that has users

    def syntax_errors(self) -> Iterator[str]:
        """In the changed modules of the head that name KV transfer."""
        for module in sorted(self._reach.modules.intersection(self.changed)):
            try:
                compile(self.head.texts[module], self.head.path(module), "exec", dont_inherit=True)
            except SyntaxError as error:
                yield f"{type(error).__name__}: {error.msg} ({error.filename}:{error.lineno})"

    def edits(self, imported: Collection[str], has_run: Callable[[str, int], bool]) -> Edits:
        """`has_run` says whether a test on this side, and not the import, gave a fact."""
        moved = renames.moved_modules(self.base, self.head)
        former = {new: old for old, new in moved.items()}
        parsed, unreadable, unrelated = {}, {}, []
        for module in (each for each in self.changed if each not in moved):
            old = former.get(module, module)
            try:
                after = self.head.parse(module)
            except (SyntaxError, ValueError) as error:
                unreadable[self.head.path(module)] = f"does not parse: {error}"
                continue
            text = self.base.texts.get(old, b"") + self.head.texts.get(module, b"")
            if module in imported or old in imported or self._reach.may_use(module, text):
                before, splits = _or_empty(self.base, old), not is_named_for_it(module)
                parsed[module] = renames.Versions(before, after, splits_tables=splits)
            else:
                unrelated.append(module)
        found = renames.apply(self.base, self.head, parsed, moved)
        needs, scopes = list[Need](), []
        flow = Flow(functools.partial(self._used_by, has_run), self._beside)
        for module, each in parsed.items():
            earlier = Version("base", former.get(module, module), each.before)
            change = Change(earlier, Version("head", module, each.after))
            used = self._used(change, has_run)
            unrelated += (
                [module] if not (used or all(map(change.is_only_import, change.scopes))) else []
            )
            scopes += [f"{module}:{scope}" for scope in used if not change.is_only_import(scope)]
            for scope in used:
                needs += change.needs(scope, flow.needs)
                if change.affects_users(scope):
                    needs += self._of_users(change, scope, has_run)
        for path in self.head.data_changes_from(self.base):
            if self._reach.reads_file(path):
                unreadable[path] = "is not Python, so nothing shows what uses it"
            else:
                unrelated.append(path)
        distinct = {(n.side, n.module, n.line, n.unit, n.facts): n for n in needs[::-1]}
        return Edits([*distinct.values()][::-1], found, scopes, sorted(unrelated), unreadable)

    def _used(self, change: Change, has_run: Callable[[str, int], bool]) -> list[str]:
        versions = (change.before, change.after)
        ran = {scope for version in versions for scope in _entered(version, has_run)}
        if ran.issuperset(change.scopes):  # That saves reading all that names KV transfer.
            return change.scopes
        used = {scope for v in versions for scope in self._reach.scopes(v.module, v.body, ran)}
        return [scope for scope in change.scopes if scope in used]

    def _of_users(
        self, change: Change, scope: str, has_run: Callable[[str, int], bool]
    ) -> Iterator[Need]:
        owner, _, name = scope.rpartition(".")
        if name == "__init__":
            owner, _, name = owner.rpartition(".")
        for version, each in self._used_by(has_run, change.after, owner, name):
            if version is not change.after or each.scope != scope:
                yield from version.as_reader(each, name)

    def _used_by(
        self, has_run: Callable[[str, int], bool], own: Version, owner: str, name: str
    ) -> Iterator[tuple[Version, Statement]]:
        for version in self._with_word(own, name, self._reach.modules):
            other = version.module
            if not (users := list(_users(version, own.module, owner, name))):
                continue
            if other not in self._used_in:
                ran = {*_entered(version, has_run)}
                self._used_in[other] = self._reach.scopes(other, version.body, ran)
            yield from ((version, each) for each in users if each.scope in self._used_in[other])

    def _beside(self, own: Version, word: str) -> Iterator[Version]:
        package = own.module.rpartition(".")[0]
        siblings = (each for each in self._reach.modules if each.rpartition(".")[0] == package)
        return self._with_word(own, word, siblings)

    def _with_word(self, own: Version, word: str, others: Iterable[str]) -> Iterator[Version]:
        for name in self.head.with_word(word, sorted({own.module, *others})):
            yield own if name == own.module else Version("head", name, self._reach.read(name))


def _users(version: Version, module: str, owner: str, name: str) -> Iterator[Statement]:
    """The statements that may mean this name of a module, or of its class `owner`."""
    own, last = version.module == module, VARIABLE + module.rpartition(".")[2]
    naming = [s for s in version.body if VARIABLE + name in s.tokens or MEMBER + name in s.tokens]
    is_imported = any(_imports(each, module, name) for each in naming)
    is_tied = (
        own or not name.startswith("_") or any(MEMBER + owner in s.tokens for s in version.body)
    )
    for each in naming:
        if owner:
            is_user = is_tied and MEMBER + name in each.tokens and each.name != name
        else:
            is_user = (own or is_imported) and VARIABLE + name in each.tokens
            is_user |= (last, MEMBER + name) in zip(each.tokens, each.tokens[1:], strict=False)
        if is_user:
            yield each


def _imports(each: Statement, module: str, name: str) -> bool:
    """A package above the module may pass the name on."""
    path = [token[1:] for token in each.tokens[2:-1]]
    return each.is_import and path[-1] == name and module.startswith(".".join(path[:-1]) or "?")


def _entered(version: Version, has_run: Callable[[str, int], bool]) -> Iterator[str]:
    has = functools.partial(has_run, version.side)
    for each in version.body:
        if isinstance(each.node, Function) and has(fact(version.module, each.node, Event.ENTERED)):
            yield each.scope


def _or_empty(tree: Tree, module: str) -> ast.Module:
    """All of a module is new if the diff is what makes it parse."""
    try:
        return tree.parse(module)
    except (SyntaxError, ValueError):
        return ast.Module([], [])
