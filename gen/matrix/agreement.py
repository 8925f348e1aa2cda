"""Compares what the real code and the model did on one release with what the catalogue says."""

from dataclasses import dataclass, field

from gen.matrix.modelled import Objection
from gen.matrix.outcomes import Cell, Problem, Tours
from gen.matrix.real_code import Tested
from gen.run.errors import RunError
from gen.run.verdicts import Outcome, Status
from model.run.catalogue import Finding

PYTEST_USAGE_ERROR = 4


@dataclass
class Run:
    """All that was learned about one release."""

    release: str
    findings: list[Finding]  # of its connectors
    is_narrowed: bool  # by arguments for pytest, so a finding may have had no test
    tested: Tested | None = None
    model: list[Objection] = field(default_factory=list)
    errors: list[RunError] = field(default_factory=list)


def cells(run: Run) -> list[Cell]:
    return [Cell(f.spec, f.name, run.release, *_outcome(run, f)) for f in run.findings]


def _outcome(run: Run, finding: Finding) -> tuple[Outcome, str | None]:
    if not run.tested or not run.tested.is_complete:
        return Outcome.ERROR, None
    results = [each for each in run.tested.results if each.finding == finding.name]
    first = min(results, key=lambda each: list(Outcome).index(each.outcome), default=None)
    if first and first.outcome.is_failure:
        return first.outcome, first.detail
    if objections := [text for name, text in run.model if name == finding.name]:
        return Outcome.DISAGREES, "; ".join(objections)
    if not first:
        if run.is_narrowed:
            return Outcome.NOT_RUN, None
        return Outcome.DISAGREES, "it has no test: run `make generate`"
    if finding.status == "rule" and not finding.breaks_on(run.release):
        return Outcome.NOT_APPLICABLE, "this release does not need the rule"
    if first.outcome is (expected := _expected(finding, run.release)):
        return expected, finding.not_applicable.get(run.release)
    if first.outcome is Outcome.NOT_APPLICABLE and run.is_narrowed:
        return Outcome.NOT_RUN, None  # Its test for another property was chosen.
    return Outcome.DISAGREES, f'the catalogue says "{expected}", and its tests "{first.outcome}"'


def _expected(finding: Finding, release: str) -> Outcome:
    if release in finding.not_applicable:
        return Outcome.NOT_APPLICABLE
    # A rule's tests run on a connector that obeys it.
    has_it = release in finding.releases and finding.status != "rule"
    return Outcome.REPRODUCED if has_it else Outcome.PASSES


def tours(run: Run) -> list[Tours]:
    # A test has a second result if its teardown failed.
    agreed: dict[str, dict[str, bool]] = {}
    for result in run.tested.results if run.tested else []:
        if result.tour_of and result.outcome is not Outcome.NOT_RUN:
            tests = agreed.setdefault(result.tour_of, {})
            tests[result.test] = tests.get(result.test, True) and not result.outcome.is_failure
    return [Tours(spec, run.release, len(t), sum(t.values())) for spec, t in agreed.items()]


def problems(run: Run) -> list[Problem]:
    found = [
        Problem(run.release, Outcome.ERROR, str(error), str(error.log)) for error in run.errors
    ]
    found += [
        Problem(run.release, Outcome.DISAGREES, f"{name}: {text}" if name else text)
        for name, text in run.model
    ]
    if not (tested := run.tested):
        return found

    def add(outcome: Outcome, message: str) -> None:
        found.append(Problem(run.release, outcome, message, str(tested.log)))

    failed = [each for each in tested.results if each.outcome.is_failure]
    for result in failed:
        add(result.outcome, f"{result.test}: {result.detail}")
    if not tested.is_complete:
        ending = f"signal {-tested.status}" if tested.status < 0 else f"status {tested.status}"
        add(Outcome.ERROR, f"pytest ended abnormally, with {ending}")
    elif all(each.outcome in (Outcome.NOT_APPLICABLE, Outcome.NOT_RUN) for each in tested.results):
        add(Outcome.ERROR, "no test ran")
    else:
        reported = {each.finding for each in failed} | {name for name, _ in run.model}
        for cell in cells(run):
            if cell.outcome is Outcome.DISAGREES and cell.finding not in reported:
                add(cell.outcome, f"{cell.finding}: {cell.reason}")
    # With --runxfail, or for a connector that loaded nothing, only pytest's verdict says so.
    if tested.status and not any(each.log == str(tested.log) for each in found):
        is_wrong = tested.status == Status.SHOWN_WRONG
        add(Outcome.DISAGREES if is_wrong else Outcome.ERROR, tested.verdict)
    return found


def exit_status(runs: list[Run]) -> int:
    outcomes = {problem.outcome for run in runs for problem in problems(run)}
    tested = [run.tested for run in runs if run.tested]
    if Outcome.DISAGREES in outcomes:
        return Status.SHOWN_WRONG
    if len(runs) == 1 and tested and tested[0].status == PYTEST_USAGE_ERROR:
        return PYTEST_USAGE_ERROR
    return Status.NOT_SHOWN if outcomes else Status.SHOWN_RIGHT
