"""Reads spec/releases.toml and each connector.toml, with nothing but the standard library.

It reads them as files: under pytest, `spec` may be the name of a user's own module.
"""

import functools
import importlib.metadata
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SPEC_FOLDER = Path(__file__).parents[2] / "spec"


@dataclass(frozen=True)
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

    @property
    def newest(self) -> str:
        """The newest release of vLLM."""
        return [name for name, each in self.releases.items() if each.versions["vllm"] == name][-1]

    def releases_of(self, connector: str) -> dict[str, Release]:
        wanted = self.connectors[connector]
        return {name: each for name, each in self.releases.items() if wanted in each.connectors}


@functools.cache
def table() -> Table:
    document = _read(SPEC_FOLDER / "releases.toml")
    connectors = {}
    for path in sorted(SPEC_FOLDER.glob("connectors/*/connector.toml")):
        name = path.parent.name.replace("_", "-")
        connectors[name] = Connector(name, **_read(path))
    releases: dict[str, Release] = {}
    for name, row in document["releases"].items():
        is_vllm = "vllm" not in row
        options = {key: row.pop(key) for key in ("install", "in_sample") if key in row}
        tested = [
            each
            for each in connectors.values()
            if (is_vllm and each.since in (*releases, name))
            or (not each.since and each.distribution in row)
        ]
        versions = {"vllm": name} | row
        if not is_vllm:  # It needs whatever its vLLM needs.
            options["install"] = releases[versions["vllm"]].install + options.get("install", [])
        releases[name] = Release(name, tested, versions, **options)
    return Table(connectors=connectors, releases=releases, **document["environment"])


def _read(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text("utf-8-sig"))


def installed(distribution: str) -> str | None:
    """Its version, without a local part such as +cpu."""
    try:
        return importlib.metadata.version(distribution).partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return None
