"""The report as text, when there is much to show."""

import pytest

from gen.matrix import report
from gen.matrix.outcomes import Cell, Problem, Tours
from gen.run.verdicts import Outcome


def cells(outcomes, reason=None):
    return [Cell("spec", "a-bug", release, each, reason) for release, each in outcomes.items()]


def test_neighbours_with_the_same_outcomes_share_a_column(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    outcomes = {"1": Outcome.PASSES, "2": Outcome.REPRODUCED, "3": Outcome.REPRODUCED}
    text = report.as_text(cells(outcomes | {"4": Outcome.PASSES}), [Tours("spec", "4", 30, 29)], [])
    assert text.splitlines()[:6] == [
        "spec   1       2           4",
        "               3",
        "a-bug  passes  reproduced  passes",
        "",
        "spec tours  ran  agreed",
        "4           30   29",
    ]


@pytest.mark.parametrize("width", [50, 80, 120])
def test_sixteen_releases_fit_the_terminal(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    outcomes = {f"0.{n}.0": [Outcome.REPRODUCED, Outcome.NOT_APPLICABLE][n % 2] for n in range(16)}
    lines = report.as_text(cells(outcomes, "a long reason " * 9), [], []).splitlines()
    assert max(map(len, lines)) <= width
    names, marks = (
        [word for line in lines if line.startswith(start) for word in line.split()[1:]]
        for start in ("spec", "a-bug")
    )
    assert (names, marks) == (list(outcomes), ["reproduced", "n/a"] * 8)


def test_a_flood_of_problems_does_not_hide_another_release():
    flood = [Problem("1", Outcome.DISAGREES, f"tour {n}") for n in range(300)]
    lines = report.as_text([], [], [*flood, Problem("2", Outcome.ERROR, "it hung")]).splitlines()
    assert lines[9:] == [
        "DISAGREES on 1: tour 9",
        "  and 290 more on 1, which --json lists",
        "ERROR on 2: it hung",
    ]
