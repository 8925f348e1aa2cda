"""The Python that runs the trees: what it has installed, and so which connectors it can test."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from gen.rig.factory.entry import Entry
from gen.run import loopback
from gen.run.processes import Processes
from gen.run.releases import Connector
from model.lang.errors import UsageError

_PROBE = """
import importlib.metadata, importlib.util, json, sys
vllm, found = importlib.util.find_spec("vllm"), list(importlib.metadata.distributions())
packages = {each["Name"] or "": each["Version"] for each in (d.metadata for d in found[::-1])}
print(json.dumps([sys.version, vllm and vllm.origin, packages]))
"""
_RIG_NEEDS = ("pytest", "greenlet")


@dataclass(frozen=True)
class Interpreter:
    python: Path
    version: str
    vllm: Path | None  # the installed package
    packages: Mapping[str, str]
    has_namespace: bool

    @property
    def has_our_syntax(self) -> bool:
        return self.version.split(".")[:2] == sys.version.split(".")[:2]

    def lacks(self, connector: Connector | Entry) -> str | None:
        """Why this connector cannot be tested."""
        for name in map(canonicalize_name, connector.packages):
            if name != "vllm" and name not in self.packages:
                return f"needs {name}, which is not installed"
        if connector.loopback_only and not self.has_namespace:
            return "needs a network namespace that has only loopback, and unshare cannot make one"
        return None


def probe(python: Path, processes: Processes, scratch: Path) -> Interpreter:
    log, output = scratch / "probe.log", scratch / "probe.json"
    try:
        processes.run(str(python), [python, "-BPc", _PROBE], log, stdout=output)
        version, origin, found = json.loads(output.read_text("utf-8").splitlines()[-1])
    except OSError as error:
        raise UsageError(f"cannot run {python}: {error.strerror}") from None
    except (IndexError, ValueError):
        raise UsageError(f"{python} is not Python 3.11 or later") from None
    packages = {str(canonicalize_name(name)): version for name, version in found.items()}
    if missing := [name for name in _RIG_NEEDS if name not in packages]:
        raise UsageError(
            f'{python} has no {" or ".join(missing)}: run `make test`, or install "kvspec[vllm]"'
        )
    try:
        command = loopback.isolated(python, [python, "-c", ""])
        has_namespace = not processes.run("unshare", command, log)
    except FileNotFoundError:
        has_namespace = False
    return Interpreter(python, version, origin and Path(origin).parent, packages, has_namespace)
