"""Says what kind of failure a test had."""

import traceback
from collections.abc import Collection
from pathlib import Path

import pytest

import gen
from gen.rig.journal import PropertyViolation
from gen.rig.lockstep import Disagreement
from gen.run.hooks.running import CASE, EXPECTED, VERDICT
from gen.run.verdicts import KnownFinding, Outcome

BY_PROPERTY, LOCKSTEP = ("crash", "monitor"), "lockstep"
CAUGHT = (*BY_PROPERTY, LOCKSTEP)
# A test fails, but does not say that the code is wrong.
APART = ("rig error", "finding vanished")
SURVIVED = "survived"


def judge(errors: list[BaseException], expected: Collection[str]) -> tuple[str, str] | None:
    """The kind and its detail, or None for a pass. `expected` is what a known finding may break."""
    harmless = KnownFinding | pytest.skip.Exception  # A run that skips was judged first.
    found = [_kind(error, expected) for error in errors if not isinstance(error, harmless)]
    if expected and not errors:
        found.append(("finding vanished", "the test passes"))
    return min(found, key=lambda each: (CAUGHT + APART).index(each[0]), default=None)


def of_test(item: pytest.Item, errors: list[BaseException]) -> tuple[str, str] | None:
    """A run under a deployment fails with a text, so its verdict says more than its error."""
    verdict = item.stash.get(VERDICT, None) if CASE in item.stash else None
    if verdict and verdict.unexpected:
        return _kind(PropertyViolation(verdict.unexpected, []), ())
    if verdict and verdict.outcome is Outcome.DISAGREES:
        return "finding vanished", str(verdict.detail)
    return judge(errors, expected_of(item))


def _kind(error: BaseException, expected: Collection[str]) -> tuple[str, str]:
    if isinstance(error, PropertyViolation):
        new = {each.property: each for each in error.violations if each.property not in expected}
        if not new:
            return "finding vanished", f"not as predicted: {error.violations[0]}"
        first = new.get("NoCrash") or next(iter(new.values()))
        return "crash" if "NoCrash" in new else "monitor", str(first)
    detail = " ".join(f"{type(error).__name__}: {error}".split())[:300]
    if isinstance(error, Disagreement):
        return LOCKSTEP, detail
    place = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    # Such as has_requests raising: the busy loop calls that, outside any step.
    is_vllm = "vllm" in place.parts and not place.is_relative_to(Path(gen.__file__).parent)
    return "crash" if is_vllm and isinstance(error, Exception) else "rig error", detail


def expected_of(item: pytest.Item) -> list[str]:
    expected = item.stash.get(EXPECTED, None)
    return [prop for prop, _ in expected.may_break] if expected and expected.finding else []
