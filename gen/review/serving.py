"""Runs real servers on both trees, if the diff changes what the rig stands in for."""

import ast
import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from gen.review.child import Stopped
from gen.review.edits import Diff
from gen.review.reach import is_named_for_it
from gen.review.runner import Runner
from gen.run.releases import table
from gen.run.served import TRANSPORTS
from gen.run.verdicts import Outcome, Result, read_results

_STOOD_IN_FOR = ("vllm.entrypoints.", "vllm.v1.engine.", "vllm.v1.executor.", "vllm.v1.worker.")
_COMMAND = "vllm.entrypoints.cli.main"
_VIOLATION = re.compile(r"\w+ is broken in the (?:\w+ (?:scheduler|worker)|\w+)")
_PASSING = (Outcome.PASSES, Outcome.REPRODUCED)


@dataclass(frozen=True)
class OnServers:
    passed: list[str] = field(default_factory=list)
    # Each of these has what happened on the head.
    lost: dict[str, str] = field(default_factory=dict)  # Nothing shows the change to be harmless.
    failed_before: dict[str, str] = field(default_factory=dict)  # The base breaks the same.


def run(runner: Runner, diff: Diff, wanted: Sequence[str]) -> OnServers | None:
    """Raises Stopped if the head breaks a property in a test that the base passes."""
    if runner.only or _COMMAND not in diff.head.modules or not _is_touched(diff):
        return None

    def again(side: str, tests: Collection[str]) -> dict[str, Result]:
        return _results(runner, side, [f"{runner.tests}/{t}" for t in tests]) if tests else {}

    specs = wanted if {*wanted} <= TRANSPORTS.keys() else ()  # A class's name is in no test's.
    names = [each for name in specs for each in (name, name.replace("-", "_"))]
    head = _results(runner, "head", [str(runner.tests), "-k", " or ".join(names)])
    passed = [test for test, each in head.items() if each.outcome in _PASSING]
    failed = {test: each.detail or "" for test, each in head.items() if test not in passed}
    base = again("base", failed)
    broken = {test: _broken(head[test]) for test in failed}
    suspects = [t for t, each in base.items() if broken[t] and each.outcome in _PASSING]
    second = again("head", suspects)  # Some transfers run freely.
    if lines := [f"{t}: {failed[t]}" for t, each in second.items() if broken[t] & _broken(each)]:
        raise Stopped("\n".join(lines), broken="on real servers")
    before = {t: failed[t] for t, each in base.items() if set() < broken[t] <= _broken(each)}
    lost = {test: why for test, why in failed.items() if test not in before}
    return OnServers(passed, lost if head else {"any test": "none was selected"}, before)


def _broken(result: Result) -> set[str]:
    """Each property, with its component."""
    is_judged = result.outcome is Outcome.DISAGREES
    return set(_VIOLATION.findall(result.detail or "")) if is_judged else set()


def _is_touched(diff: Diff) -> bool:
    """By a change to the code of a module that names KV transfer."""
    for module in (each for each in diff.changed if each.startswith(_STOOD_IN_FOR)):
        texts = [tree.texts.get(module, b"") for tree in (diff.base, diff.head)]
        if is_named_for_it(module) or any(
            is_named_for_it(each.decode("latin-1")) for each in texts
        ):
            try:
                if len({ast.dump(ast.parse(each)) for each in texts}) > 1:
                    return True
            except (SyntaxError, ValueError):  # The review has reported it.
                return False
    return False


def _results(runner: Runner, side: str, tests: list[str]) -> dict[str, Result]:
    """By FILE::NAME."""
    print(f"{side}: testing on real servers", file=sys.stderr, flush=True)
    child = runner.child(side)
    out = child.folder / "results"
    command = [str(runner.interpreter.python), "-m", "pytest", *tests, "-p", "no:cacheprovider"]
    options = ["--kv-stack=serve", "--kv-sample=0", f"--kv-release={table().newest}"]
    child.run([*command, *options, f"--kv-results={out}"], out)
    results, has_ended = read_results(out)
    if not has_ended:
        raise Stopped(f"the tests of the {side} on real servers did not come to their end")
    return {each.test.rpartition("/")[2]: each for each in results}
