"""Checks models of vLLM's KV connector protocols, and tests the real code against them."""

import argparse
import importlib.util
import runpy
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

COMMANDS = {
    "check": ("model.check", "check the specs, or your own FILE.py"),
    "trace": ("model.trace", "show one trace"),
    "timing": ("kvspec.timing", "prove how long a step of P may take under a NIXL lease"),
    "export": ("model.export", "write a spec as TLA+, for TLC"),
    "gen": ("gen", "write the traces and tours as pytest files"),
    "test": ("pytest", "run those files"),
    "upstream": ("gen.upstream", "write a finding as a folder that runs without kvspec"),
    "review": ("gen.review", "compare a change to vLLM with its base"),
    "findings": ("gen.findings", "save or check a finding that only a deployment shows"),
    "matrix": ("gen.matrix", "test each release in an environment of its own"),
    "fuzz": ("gen.fuzz", "drive the real engines at random"),
    "judge": ("gen.judge", "judge what the observer has recorded in your own servers"),
}
_NEEDS = {"test": "pytest", "fuzz": "hypothesis"}  # which the checker installs without


@dataclass(frozen=True)
class _OwnPackages:
    """Finds these beside this package, whatever has the same name earlier on `sys.path`."""

    names: Sequence[str]

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        beside = str(Path(__file__).parents[1])
        return PathFinder.find_spec(name, [beside]) if name in self.names else None


def main() -> None:
    parser = argparse.ArgumentParser(
        "kvspec",
        description=__doc__,
        epilog="`kvspec COMMAND --help` lists a command's options.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, purpose) in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    command = parser.parse_args(sys.argv[1:2]).command
    if command in _NEEDS and not importlib.util.find_spec(_NEEDS[command]):
        parser.exit(2, f'error: {command} needs {_NEEDS[command]}: install "kvspec[vllm]"\n')
    module, _ = COMMANDS[command]
    del sys.argv[1]
    # Tests need only the rig, and the connector under test may have a `model` of its own.
    names = ["gen"] if module == "pytest" else ["model", "spec", "gen"]
    sys.meta_path.insert(0, _OwnPackages(names))
    if module == "pytest":
        sys.argv[1:1] = ["-p", "kvspec.pytest_name"]
    else:
        from model.run import command as shared

        shared.typed_as = f"kvspec {command}"
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
