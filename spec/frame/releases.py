"""Gives a spec its releases, from spec/releases.toml and the ranges of its switches.

A range includes `since` and excludes `until`. A bound that is a release of vLLM is compared with
the vLLM that a release runs on, so the scheduler's switches serve LMCache and vllm-ascend too.
"""

import itertools
import tomllib
from pathlib import Path
from typing import Any

from packaging.version import Version

import model

Settings = dict[str, bool | int | str]
TABLES_READ: list[str] = []  # A spec's translation is kept for these texts.


def _read(file: str, *needs_one_of: str) -> dict[str, Any]:
    """gen/run/releases.py checks the rest of these files."""
    try:
        TABLES_READ.append((Path(__file__).parents[1] / file).read_text("utf-8-sig"))
        document = tomllib.loads(TABLES_READ[-1])
    except ValueError as error:
        raise ValueError(f"spec/{file}: {error}") from None
    if document.keys().isdisjoint(needs_one_of):
        raise ValueError(f"spec/{file} has no {' or '.join(map(repr, needs_one_of))}")
    return document


_ROWS: dict[str, dict[str, Any]] = _read("releases.toml", "releases")["releases"]
# Each load imports this module anew, so these are the ranges of one spec. A later one wins.
_ranges: list[tuple[str | None, str | None, Settings]] = []


def on_releases(*, since: str | None = None, until: str | None = None, **values: Any) -> None:
    """Give parameters other values than their defaults on a range of releases."""
    _add_range(since, until, values)


def _add_range(since: str | None, until: str | None, values: Settings) -> None:
    for bound in filter(None, (since, until)):
        _position(bound)
    _ranges.append((since, until, values))


def switch(name: str, meaning: str, *, since: str | None = None, until: str | None = None) -> bool:
    """Declare a behaviour that only a range of releases has. The default is the newest's."""
    if not (since or until):
        raise ValueError(f"switch {name} needs `since` or `until`; else it is a plain param")
    if until:
        _add_range(since, until, {name: True})
    else:
        _add_range(None, since, {name: False})
    return model.param(name, until is None, meaning=meaning)


def assumption(
    name: str, meaning: str, *, since: str | None = None, until: str | None = None
) -> bool:
    """Declare a limit on the outside world that a range of releases needs, by default all."""
    if since:
        _add_range(None, since, {name: False})
    if until:
        _add_range(until, None, {name: False})
    return model.assumption(name, meaning)


def declare_releases(connector: str) -> "Releases":
    """Call this once, after the spec's settings have been imported."""
    names = releases_of(connector)
    for name in names:
        values: Settings = {}
        for since, until, changed in _ranges:
            if _is_within(name, since, until):
                values |= changed
        model.release(name, **values)
    return Releases(names)


class Releases(list[str]):
    """A spec's releases, oldest first."""

    def since(self, first: str) -> list[str]:
        return [name for name in self if _is_within(name, first, None)]

    def until(self, end: str) -> list[str]:
        return [name for name in self if _is_within(name, None, end)]


def releases_of(connector: str) -> list[str]:
    settings = _connector_toml(connector)
    if distribution := settings.get("distribution"):
        return [name for name, row in _ROWS.items() if distribution in row]
    return _of_vllm().since(settings["since"])


def newest_versions(connector: str) -> dict[str, str]:
    """The newest version of vLLM, and of the connector's own package if it has one."""
    versions = {"vLLM": _of_vllm()[-1]}
    if distribution := _connector_toml(connector).get("distribution"):
        versions[distribution] = _ROWS[releases_of(connector)[-1]][distribution]
    return versions


def _of_vllm() -> Releases:
    names = Releases(filter(_is_vllm, _ROWS))
    for first, second in itertools.pairwise(names):
        if Version(second) < Version(first):
            raise ValueError(f"spec/releases.toml: {second!r} must come before {first!r}")
    return names


def _connector_toml(connector: str) -> dict[str, Any]:
    file = f"connectors/{connector.replace('-', '_')}/connector.toml"
    return _read(file, "since", "distribution")


def _is_vllm(name: str) -> bool:
    return "vllm" not in _ROWS[name]


def _is_within(name: str, since: str | None, until: str | None) -> bool:
    return (not since or _has_reached(name, since)) and not (until and _has_reached(name, until))


def _has_reached(name: str, bound: str) -> bool:
    wanted = _position(bound)
    return _position(_ROWS[name].get("vllm", name) if _is_vllm(bound) else name) >= wanted


def _position(name: str) -> int:
    if name not in _ROWS:
        raise ValueError(f"release {name!r} is not in spec/releases.toml")
    return list(_ROWS).index(name)
