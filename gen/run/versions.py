"""Finds the known release that stands for the versions that are installed."""

from collections.abc import Mapping

from packaging.version import InvalidVersion, Version

from gen.run.releases import Connector, Release, table

# A build from a clone without tags calls itself 0.1.devN or 0.0.0. Such a clone is of recent code.
_UNTAGGED = Version("0.1")
_AFTER_ALL = Version("999!0")


def nearest_earlier(connector: Connector, versions: Mapping[str, str]) -> Release | None:
    """The connector's newest release that is no later, in PEP 440's order. None if all are later.

    `versions` has vLLM's and that of the connector's package. The package's goes first, since it
    has the protocol. vLLM's chooses among the releases that share it.
    """
    package = connector.distribution
    known = sorted(
        table().releases_of(connector.name).values(),
        key=lambda each: (_parse(each.versions[package]), _parse(each.versions["vllm"])),
    )
    if not (earlier := _not_after(known, package, versions)):
        return None
    alike = [each for each in earlier if each.versions[package] == earlier[-1].versions[package]]
    return (_not_after(alike, "vllm", versions) or alike[:1])[-1]


def is_exactly(release: Release, versions: Mapping[str, str]) -> bool:
    return all(_parse(release.versions[name]) == _parse(text) for name, text in versions.items())


def _not_after(known: list[Release], package: str, versions: Mapping[str, str]) -> list[Release]:
    return [each for each in known if _parse(each.versions[package]) <= _parse(versions[package])]


def _parse(text: str) -> Version:
    """The version without +cpu or the like. One that says nothing of its age is the newest."""
    try:
        version = Version(Version(text).public)
    except InvalidVersion:
        return _AFTER_ALL
    return _AFTER_ALL if version < _UNTAGGED else version
