"""Runs pytest in a release's environment."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

from gen.rig import factory
from gen.run import loopback
from gen.run.errors import RunError
from gen.run.processes import Processes
from gen.run.releases import Release
from gen.run.verdicts import Result, Status, read_results


@dataclass(frozen=True)
class Tested:
    status: int  # pytest's, or minus the signal that killed it
    results: list[Result]
    log: Path
    is_complete: bool  # pytest neither gave up nor died

    @property
    def verdict(self) -> str:
        """The line that opens the plugin's summary."""
        opening = f"kvspec: {Status(self.status).verdict}: "
        lines = self.log.read_text(errors="replace").splitlines()
        said = [line.removeprefix("kvspec: ") for line in lines if line.startswith(opening)]
        return said[-1] if said else f"pytest ended with status {self.status}"


def run_tests(
    processes: Processes, release: Release, python: Path, arguments: list[str], log: Path
) -> Tested:
    results = Path(f"{log}.jsonl")
    results.touch()
    command: list[str | Path] = [
        *(python, "-m", "pytest", "-p", "gen.rig.plugin"),
        *(f"--kv-release={release.name}", "--kv-strict", f"--kv-results={results}"),
        *("-o", "testpaths=tests/generated tests/releases"),  # Paths in the arguments win.
        *("-o", f"cache_dir={log.parent / release.name}"),
        *arguments,
    ]
    if _needs_namespace(release, arguments):
        if processes.run("unshare", loopback.isolated(python, [python, "-c", ""]), log):
            raise RunError(_without_namespace(release), log)
        command = loopback.isolated(python, command)
    status = processes.run("pytest", command, log, variables=_variables(python))
    tests, has_ended = read_results(results)
    # The status alone could come from a library that called exit().
    return Tested(status, tests, log, status in list(Status) and has_ended)


def _needs_namespace(release: Release, arguments: list[str]) -> bool:
    """Whether a chosen connector needs one. Mooncake's rigs check for themselves, too."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--kv-connector", nargs="?")
    wanted = parser.parse_known_args(arguments)[0].kv_connector
    entries = (each for each in factory.table().values() if each.loopback_only)
    if any(wanted in (each.name, *each.configs) for each in entries):
        return True
    return any(each.loopback_only and wanted in (None, each.name) for each in release.connectors)


def _without_namespace(release: Release) -> str:
    message = "cannot make a network namespace; see docs/releases.md"
    if others := [each.name for each in release.connectors if not each.loopback_only]:
        message += f"; `-- --kv-connector NAME` needs none for: {', '.join(others)}"
    return message


def _variables(python: Path) -> dict[str, str]:
    variables = os.environ | {
        "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONUNBUFFERED": "1",  # The log of a killed run must be whole.
    }
    # Caching the bytecode of what is imported costs less than compiling every package.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    return variables
