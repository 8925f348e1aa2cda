"""Finds the releases for which `model.check` would do the very same work."""

from model.lang.declarations import Spec
from model.run.catalogue import Finding


def alike(spec: Spec, findings: list[Finding], releases: list[str]) -> list[list[str]]:
    """The releases, in groups that need one check each."""
    groups: dict[str, list[str]] = {}
    for release in releases:
        groups.setdefault(repr(_what_is_checked(spec, findings, release)), []).append(release)
    return list(groups.values())


def _what_is_checked(spec: Spec, findings: list[Finding], release: str) -> object:
    """All that model/run/plan.py asks about a release."""
    if release not in spec.releases:
        return release  # Its own check says so.
    return (
        sorted(spec.releases[release].items()),
        release == list(spec.releases)[-1],  # The proofs run there.
        [scenario.runs_on(release) for scenario in spec.scenarios.values()],
        [
            (release == each.release, release in each.not_applicable, each.breaks_on(release))
            for each in findings
            if each.spec == spec.name
        ],
    )
