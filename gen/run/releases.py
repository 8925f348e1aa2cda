"""Reads gen/releases.toml. The plugin imports this, so it needs only the standard library."""

import functools
import importlib.metadata
import tomllib
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Connector:
    name: str
    distribution: str  # the package whose version tells this connector's releases apart
    install: list[str] = field(default_factory=list)
    libraries: dict[str, str] = field(default_factory=dict)  # file name: Debian package
    loopback_only: bool = False
    modules: list[str] = field(default_factory=list)  # its own modules and packages in vLLM

    def owns(self, module: str) -> bool:
        return any(f"{module}.".startswith(f"{each}.") for each in self.modules)


@dataclass(frozen=True)
class Release:
    name: str
    connectors: list[Connector]
    versions: dict[str, str]  # distribution: version
    install: list[str] = field(default_factory=list)
    in_sample: bool = True  # what CI runs


@dataclass(frozen=True)
class Table:
    shared: list[str]
    rig: list[str]
    exclude: list[str]
    binaries: list[str]
    connectors: dict[str, Connector]
    releases: dict[str, Release]

    def releases_of(self, connector: str) -> dict[str, Release]:
        wanted = self.connectors[connector]
        return {name: each for name, each in self.releases.items() if wanted in each.connectors}


@functools.cache
def table() -> Table:
    document = tomllib.loads((Path(__file__).parents[1] / "releases.toml").read_text("utf-8"))
    connectors = {name: Connector(name, **row) for name, row in document.pop("connector").items()}
    releases = {
        name: Release(name, [connectors[each] for each in row.pop("connectors")], **row)
        for name, row in document.pop("release").items()
    }
    return Table(connectors=connectors, releases=releases, **document)


def installed(distribution: str) -> str | None:
    """Its version, without a local part such as +cpu."""
    try:
        return importlib.metadata.version(distribution).partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return None
