"""The tests that the review would leave out, if a mutant were a pull request."""

import ast
import statistics
import sys
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import replace

from gen.review import cases
from gen.review.__main__ import parser, runner_for
from gen.review.selection import Selection
from gen.review.trees import Tree
from gen.run.deployments import subjects
from gen.run.releases import table
from tests.bench.measuring import installed_vllm
from tests.bench.mutation import operators
from tests.bench.mutation.mutants import Mutant


def left_out(mutants: Sequence[Mutant], specs: Collection[str]) -> dict[str, set[str]]:
    """By the mutant's id. The base's runs come from the review's cache, or go there."""
    installed = installed_vllm()
    sampled = (each for each in subjects.built_in(table().newest) if {*each.aliases} & {*specs})
    with runner_for(parser().parse_args([f"--head={installed}"])) as runner:
        runs = runner.runs("base", [*specs, *map(cases.key, sampled)]).values()
    base, every = runner.selection.base, {test for run in runs for test in run.records}
    found = {}
    for mutant in mutants:
        selection = Selection(base, _with(base, mutant))
        found[mutant.id] = every.difference(*map(selection.reaching, runs))
    chosen = [len(every) - len(each) for each in found.values()]
    counts = (
        f"{statistics.median(chosen):.0f} at the median, {statistics.mean(chosen):.0f} on average"
    )
    print(f"of {len(every)} tests the review runs {counts}", file=sys.stderr)
    return found


def _with(tree: Tree, mutant: Mutant) -> Tree:
    function = operators.mutated(mutant.function, mutant.site)
    first = min(each.lineno for each in (function, *function.decorator_list))
    lines = tree.texts[mutant.module].decode().split("\n")
    lines[first - 1 : function.end_lineno] = [textwrap.indent(ast.unparse(function), "    ")]
    texts = {**tree.texts, mutant.module: "\n".join(lines).encode()}
    return replace(tree, texts=texts, modules={**tree.modules, mutant.module: mutant.id})
