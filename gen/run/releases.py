"""Reads spec/releases.toml and each connector.toml.

It reads them as files: under pytest, `spec` may be the name of a user's own module.
"""

import contextlib
import functools
import importlib.metadata
import re
import tomllib
from collections.abc import Iterator
from dataclasses import field, replace
from pathlib import Path
from typing import Any

import pydantic
from packaging.version import Version
from pydantic.dataclasses import dataclass

SPEC_FOLDER = Path(__file__).parents[2] / "spec"
_NO_OTHER_KEYS = pydantic.ConfigDict(extra="forbid")


class TableError(Exception):
    """A mistake in one of these files."""


@dataclass(frozen=True, config=_NO_OTHER_KEYS)
class _Document:
    releases: dict[str, dict[str, Any]]
    environment: dict[str, list[str]]


@dataclass(frozen=True, config=_NO_OTHER_KEYS)
class Connector:
    name: str
    distribution: str = "vllm"  # the package whose version tells its releases apart
    since: str | None = None  # for one in vLLM's tree, the first release that it is tested on
    install: list[str] = field(default_factory=list)
    libraries: dict[str, str] = field(default_factory=dict)  # file name: Debian package
    loopback_only: bool = False
    modules: list[str] = field(default_factory=list)  # its own modules and packages in vLLM
    walks: dict[str, Any] = field(default_factory=dict)  # for tests/releases/test_walks.py

    @property
    def is_in_tree(self) -> bool:
        return self.distribution == "vllm"

    @property
    def packages(self) -> list[str]:
        """The names of all that must be installed for it."""
        return [self.distribution, *(re.split(r"[^\w.-]", each)[0] for each in self.install)]

    def owns(self, module: str) -> bool:
        return any(f"{module}.".startswith(f"{each}.") for each in self.modules)


@dataclass(frozen=True, config=_NO_OTHER_KEYS)
class Release:
    name: str
    connectors: list[Connector]
    versions: dict[str, str]  # distribution: version
    install: list[str] = field(default_factory=list)
    in_sample: bool = True  # what CI runs


@dataclass(frozen=True, config=_NO_OTHER_KEYS)
class Table:
    shared: list[str]
    rig: list[str]
    exclude: list[str]
    binaries: list[str]
    connectors: dict[str, Connector]
    releases: dict[str, Release]

    @property
    def newest(self) -> str:
        """The newest release of vLLM."""
        return [name for name, each in self.releases.items() if each.versions["vllm"] == name][-1]

    def releases_of(self, connector: str) -> dict[str, Release]:
        wanted = self.connectors[connector]
        return {name: each for name, each in self.releases.items() if wanted in each.connectors}


@functools.cache
def table() -> Table:
    """Raises TableError for any mistake, since one could leave a connector untested."""
    path, folders = SPEC_FOLDER / "releases.toml", SPEC_FOLDER / "connectors"
    files = [*folders.glob("*/connector.toml"), *folders.glob("*/spec.py")]
    with checking(path):
        document = _Document(**read(path))
    connectors = {}
    for folder in sorted({each.parent for each in files}):
        connector = _connector(folder / "connector.toml", document.releases)
        connectors[connector.name] = connector
    releases: dict[str, Release] = {}
    for name, row in document.releases.items():
        with checking(f"{path}: release {name!r}"):
            releases[name] = _release(name, row, [*connectors.values()], releases)
    with checking(f"{path}: environment"):
        return Table(connectors=connectors, releases=releases, **document.environment)


def _connector(path: Path, rows: dict[str, dict[str, Any]]) -> Connector:
    with checking(path):
        connector = Connector(path.parent.name.replace("_", "-"), **read(path))
        if connector.is_in_tree == (connector.since is None):
            raise ValueError("it needs either `since` or `distribution`")
        if connector.since is None:
            if not any(connector.distribution in row for row in rows.values()):
                raise ValueError(f"no row of releases.toml names {connector.distribution!r}")
        elif connector.since not in rows or "vllm" in rows[connector.since]:
            raise ValueError(f"since: releases.toml has no release {connector.since!r} of vLLM")
    return connector


def _release(
    name: str, row: dict[str, Any], connectors: list[Connector], earlier: dict[str, Release]
) -> Release:
    options = {key: row.pop(key) for key in ("install", "in_sample") if key in row}
    packages = sorted({each.distribution for each in connectors} | {"vllm"})
    if unknown := sorted(row.keys() - packages):
        raise ValueError(
            f"unknown key {unknown[0]!r}; choose from: install, in_sample, {', '.join(packages)}."
            " A release's name needs quotes."
        )
    is_vllm = "vllm" not in row
    tested = [
        each
        for each in connectors
        if (is_vllm and each.since in (*earlier, name))
        or (not each.since and each.distribution in row)
    ]
    release = Release(name=name, connectors=tested, versions={"vllm": name} | row, **options)
    own = {each.distribution for each in tested}
    for other in earlier.values():  # Ranges go by position.
        for package in own & {each.distribution for each in other.connectors}:
            if Version(release.versions[package]) < Version(other.versions[package]):
                raise ValueError(f"it must come before {other.name!r}, which has a later {package}")
    if is_vllm:
        return release
    if not tested or row["vllm"] not in earlier:
        raise ValueError("`vllm` goes with another package, and names an earlier row")
    return replace(release, install=earlier[row["vllm"]].install + release.install)


def read(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text("utf-8-sig"))


@contextlib.contextmanager
def checking(place: object) -> Iterator[None]:
    try:
        yield
    except pydantic.ValidationError as error:
        problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
        raise TableError(f"{place}: {'; '.join(problems)}") from None
    except OSError as error:
        raise TableError(f"{place}: {error.strerror}") from None
    except ValueError as error:
        raise TableError(f"{place}: {error}") from None


def installed(distribution: str) -> str | None:
    """Its version, without a local part such as +cpu."""
    try:
        return importlib.metadata.version(distribution).partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return None
