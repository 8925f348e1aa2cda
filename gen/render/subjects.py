"""What tests are generated for: a spec, bundled or a user's own, and the rig that it drives."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gen.rig import contract
from gen.run.releases import table
from model.lang import loader
from model.lang.declarations import Spec
from model.lang.errors import UsageError, unknown
from model.run.catalogue import Finding, read_findings


@dataclass(frozen=True)
class Subject:
    source: loader.Source
    connector: str

    @property
    def is_bundled(self) -> bool:
        return self.source.is_bundled

    @functools.cached_property
    def declared(self) -> Spec:
        return loader.load(self.source)

    @functools.cached_property
    def findings(self) -> dict[str, Finding]:
        return {each.name: each for each in read_findings(self.source)}

    @property
    def releases(self) -> list[str]:
        """A spec that declares none is tested on all that its connector has."""
        declared, known = self.declared, list(table().releases_of(self.connector))
        for name in declared.releases:
            if name not in known:
                problem = unknown(f"release of {self.connector}", name, known)
                raise UsageError(f"{self.source.target}: {problem}")
        return list(declared.releases) or known

    def can_confirm(self, window: str) -> bool:
        """The rig's windows are those of the bundled findings."""
        if self.is_bundled:
            return True
        return any(each.window == window for each in read_findings(loader.find(self.connector)))


def bundled() -> list[Subject]:
    return [Subject(source, source.name) for source in map(loader.find, table().connectors)]


def own(path: str, connector: str | None) -> Subject:
    if not path.endswith(".py"):
        raise UsageError(f"{path} is not a FILE.py; the bundled specs need no argument")
    source, known = loader.find(path), table().connectors
    if connector is None:
        raise UsageError(
            f"--connector must name the rig that {path} drives: {', '.join(known)};"
            f" {contract.NAME} takes a connector of your own"
        )
    if connector not in known:
        raise UsageError(unknown("connector", connector, known))
    return Subject(source, connector)


def named(name: str, subjects: Sequence[Subject], path: Path) -> Subject:
    """The one that the traces or tours in `path` came from."""
    by_name = {each.source.name: each for each in subjects}
    if name not in by_name:
        raise UsageError(
            f"{path}: {unknown('spec', name, by_name)}; for a spec of your own, give its FILE.py"
        )
    return by_name[name]
