"""The raw score, and every mutant that broke no property."""

import textwrap
from collections import Counter
from collections.abc import Iterator

from tests.bench.mutation.mutants import Mutant
from tests.bench.mutation.results import Result
from tests.bench.mutation.verdicts import APART, BY_PROPERTY, CAUGHT, LOCKSTEP, SURVIVED


def lines(drawn: list[Mutant], results: dict[str, Result]) -> Iterator[str]:
    done = [(mutant, results[mutant.id]) for mutant in drawn]
    for mutant, result in sorted(done, key=lambda pair: (pair[1].kind, pair[0].id)):
        if result.kind not in BY_PROPERTY:
            reach = f"{result.reached_by} tests reach it, {result.ran} ran"
            yield f"{result.kind}: {mutant.id} ({reach})"
            yield f"    {textwrap.shorten(mutant.site.text, 200)}"
            if result.test:
                yield f"    {result.test}: {result.detail}"
    kinds = Counter(result.kind for _, result in done)
    for kind in (*CAUGHT, *APART, SURVIVED):
        yield f"{kinds[kind]:>5}  {kind}"
    caught = sum(kinds[kind] for kind in CAUGHT)
    how = f"{caught - kinds[LOCKSTEP]} by a property, {kinds[LOCKSTEP]} only by lockstep"
    yield f"caught {caught} of {len(done)} ({caught / len(done):.0%}): {how}"
    if len({result.suite for _, result in done}) > 1:
        yield "The suite changed between these results, so this is no raw score."
