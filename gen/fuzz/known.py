"""The findings of a spec's traces, which a random run may meet."""

from collections.abc import Collection

from gen.run.deployments.subjects import Subject
from gen.run.expectations import Expectation
from gen.run.neighbours.goals import Finding
from model.lang import loader
from model.run.catalogue import read_findings


def of(subject: Subject, without: Collection[str]) -> tuple[Expectation, list[Finding]]:
    """Those that their message tells apart, and those that their window does.

    `without` an assumption its finding is meant to be found, so no window excuses anything.
    """
    expected, windowed = Expectation(subject.release), []
    for spec in () if subject.target else sorted(subject.specs):
        for each in read_findings(loader.find(spec)):
            if subject.release not in each.releases:
                continue
            breaches = [(prop, each.breaks[prop]) for prop in each.breaks_on(subject.release)]
            if each.window and not without:
                windowed.append(Finding(each.name, each.window, breaches, True))
            for breach in breaches if each.message else ():
                expected.may_break[breach] = each.name
                expected.messages.setdefault(breach, []).append(each.message)
    return expected, windowed
