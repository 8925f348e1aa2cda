"""Judges the record of a case. No model predicts it, so only a known finding excuses anything."""

from gen.rig.journal import Violation
from gen.run.deployments.sample import Case
from gen.run.record import Record
from gen.run.verdicts import Outcome, Verdict

NO_LOAD, NO_FAULT = "it loaded nothing", "the faulty call was never made"


def judge(case: Case, record: Record) -> Verdict:
    """A case that could not show what it is for is NOT_RUN, and its detail says why."""
    if new := unexpected(case, record):
        return Verdict(Outcome.DISAGREES, "; ".join(map(str, new)), [], new)
    # After a crash, a step may well find nothing to act on.
    if record.error and not any(each.property == "NoCrash" for each in record.violations):
        return Verdict(Outcome.ERROR, record.error)
    if causes := {finding_behind(each, case, record) for each in record.all_violations}:
        return Verdict(Outcome.REPRODUCED, None, sorted(filter(None, causes)))
    if record.missed or record.doubts:
        return Verdict(Outcome.NOT_RUN, record.missed or record.doubts[0])
    if case.deployment.fault and not record.has_struck:
        return Verdict(Outcome.NOT_RUN, NO_FAULT)
    if case.must_load and not (record.loads or record.has_struck):
        return Verdict(Outcome.NOT_RUN, NO_LOAD)
    return Verdict(Outcome.PASSES)


def unexpected(case: Case, record: Record) -> list[Violation]:
    return [each for each in record.all_violations if not finding_behind(each, case, record)]


def finding_behind(violation: Violation, case: Case, record: Record) -> str | None:
    expected = case.ordering.expected
    if expected.allows(violation):  # Every run on this release meets it.
        return expected.may_break[violation.property, violation.component]
    for finding in case.subject.findings:
        if finding.explains(case.deployment, record, violation):
            return finding.name
    reached = (each for each in case.findings if each.window)
    return next((each.name for each in reached if each.explains(record, violation)), None)
