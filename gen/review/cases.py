"""A subject's runs under deployments, in the form in which the review takes tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gen.review.observations import selected
from gen.run.deployments import reproductions, sample
from gen.run.deployments.sample import Case
from gen.run.deployments.subjects import Subject
from gen.run.expectations import GeneratedTest


@dataclass(frozen=True, kw_only=True)
class SampledTest(GeneratedTest):
    """Its `connector` is the subject's name."""

    case: Case
    reproduces: str | None = None  # the name of a finding

    @property
    def id(self) -> str:
        """As pytest has it."""
        return self.case.ordering.id if self.reproduces else self.case.id

    @property
    def has_trace(self) -> bool:
        """A reproduction is as short as a trace."""
        return bool(self.reproduces)


def tests_of(subject: Subject, generated: Sequence[GeneratedTest], only: str) -> list[SampledTest]:
    """Its default sample, and the reproductions of its findings."""
    if any(each.id == only for each in generated):
        return []
    cases: list[tuple[str | None, Case]] = [*reproductions.cases(subject).items()]
    cases += [(None, each) for each in sample.of(subject, generated).cases]
    tests = [
        SampledTest(Path(), "", subject.name, [subject.release], {}, case=case, reproduces=name)
        for name, case in cases
    ]
    return selected(tests, only)


def key(subject: Subject) -> str:
    """What its Run is known by. The sample depends on the release."""
    return f"{subject.name}@{subject.release}"
