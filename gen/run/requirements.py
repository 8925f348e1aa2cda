"""Says why this process cannot run a connector, if it cannot."""

from collections.abc import Iterable

from gen.rig import environment, libraries
from gen.rig.factory.entry import Entry
from gen.run import releases
from gen.run.releases import Connector


def what_is_missing(parts: Iterable[Entry | Connector]) -> str | None:
    """The first thing that any of these lacks."""
    return next((f"{each.name} {why}" for each in parts if (why := _lack_of(each))), None)


def has_package(name: str) -> bool:
    return any(map(releases.installed, _builds_of(name)))


def _builds_of(package: str) -> list[str]:
    """Mooncake's build without CUDA, which kvspec installs, cannot move a GPU's memory."""
    if environment.device() == "cuda" and (name := package.removesuffix("-non-cuda")) != package:
        return [name, f"{name}-cuda13"]
    return [package]


def _lack_of(part: Entry | Connector) -> str | None:
    # Whoever installs a connector of its own means to run it. One in vLLM's tree just came.
    own = [part.distribution] if isinstance(part, Connector) and not part.is_in_tree else []
    for package in own or part.packages:
        if not has_package(package):
            return f"needs {' or '.join(_builds_of(package))}, which is not installed"
    if own:
        return None
    found = {name: text for name in ("vllm", *part.packages) if (text := releases.installed(name))}
    if isinstance(part, Entry) and (mismatch := part.mismatch(found)):
        return mismatch
    for file, package in part.libraries.items():
        if not libraries.has_library(file):
            return f"needs the system's {file}, from {package}"
    if part.loopback_only:
        from gen.rig import isolation  # Its psutil comes with vLLM.

        if isolation.other_interfaces():
            return "needs a network namespace that has only loopback"
    return None
