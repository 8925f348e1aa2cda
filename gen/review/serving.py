"""Runs real servers on both trees, if the diff changes what the rig stands in for."""

import ast
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gen.review.edits import Diff
from gen.review.reach import is_named_for_it
from gen.review.runner import Runner, Stopped
from gen.review.trees import Tree
from gen.run.releases import table
from gen.run.verdicts import Outcome, Result, read_results

_STOOD_IN_FOR = ("vllm.entrypoints.", "vllm.v1.engine.", "vllm.v1.executor.", "vllm.v1.worker.")
_COMMAND = "vllm.entrypoints.cli.main"
_VIOLATION = " is broken in the "


@dataclass(frozen=True)
class OnServers:
    passed: list[str] = field(default_factory=list)
    # Each of these has what happened on the head.
    lost: dict[str, str] = field(default_factory=dict)  # Only the base could take it to its end.
    failed_before: dict[str, str] = field(default_factory=dict)


def run(runner: Runner, diff: Diff, wanted: Sequence[str]) -> OnServers | None:
    """Raises Stopped if the head breaks a property in a test that the base passes."""
    if runner.only or _COMMAND not in diff.head.modules or not _is_touched(diff):
        return None
    names = [each for name in wanted for each in (name, name.replace("-", "_"))]
    head = _results(runner, "head", diff.head, [str(runner.tests), "-k", " or ".join(names)])
    failed = {test: each.detail or "" for test, each in head.items() if each.outcome.is_failure}
    again = [f"{runner.tests}/{test}" for test in failed]
    base = _results(runner, "base", diff.base, again) if again else {}
    new = {t: why for t, why in failed.items() if t not in base or not base[t].outcome.is_failure}
    is_wrong = {t for t in new.keys() & base.keys() if _breaks_a_property(head[t])}
    if is_wrong:  # Some transfers run freely, so a failure must come a second time.
        second = _results(runner, "head", diff.head, [f"{runner.tests}/{t}" for t in is_wrong])
        confirmed = sorted(t for t, each in second.items() if _breaks_a_property(each))
        if lines := [f"{test}: {new[test]}" for test in confirmed]:
            raise Stopped("\n".join(lines), broken="on real servers")
    passed = [t for t, each in head.items() if each.outcome in (Outcome.PASSES, Outcome.REPRODUCED)]
    return OnServers(passed, new, {test: why for test, why in failed.items() if test not in new})


def _breaks_a_property(result: Result) -> bool:
    return result.outcome is Outcome.DISAGREES and _VIOLATION in (result.detail or "")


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


def _results(runner: Runner, side: str, tree: Tree, tests: list[str]) -> dict[str, Result]:
    """By FILE::NAME."""
    print(f"{side}: testing on real servers", file=sys.stderr, flush=True)
    folder = Path(tempfile.mkdtemp(dir=runner.scratch))
    out = folder / "results"
    command = [str(runner.interpreter.python), "-m", "pytest", *tests, "-p", "no:cacheprovider"]
    options = ["--kv-stack=serve", "--kv-sample=0", f"--kv-release={table().newest}"]
    runner.run_on(side, tree, [*command, *options, f"--kv-results={out}"], out)
    results, has_ended = read_results(out)
    if not has_ended:
        raise Stopped(f"the tests of the {side} on real servers did not come to their end")
    return {each.test.rpartition("/")[2]: each for each in results}
