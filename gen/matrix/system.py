"""Finds the system packages that a release needs and this machine lacks."""

import os
import shutil
from collections.abc import Iterable

from gen.rig.libraries import has_library
from gen.run.releases import Release
from model.lang.errors import UsageError


def missing_packages(releases: Iterable[Release]) -> list[str]:
    """The missing packages, by their names in Debian and Ubuntu."""
    missing = set()
    for connector in (each for release in releases for each in release.connectors):
        missing |= {name for file, name in connector.libraries.items() if not has_library(file)}
        if connector.loopback_only and not shutil.which("unshare"):
            missing.add("util-linux")
    return sorted(missing)


def check_packages(releases: Iterable[Release]) -> None:
    if missing := " ".join(missing_packages(releases)):
        install = f"{'sudo ' if os.geteuid() else ''}apt-get install {missing}"
        raise UsageError(f"missing system packages: {missing}; run `{install}`")
