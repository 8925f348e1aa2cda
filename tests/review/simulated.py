"""What a tree would do if it were just what one release's model says."""

import functools

from gen.review.observations import Observation
from gen.rig.journal import Violation
from gen.run import expectations, workspace

TESTS = workspace.folder() / "tests" / "generated"


@functools.cache
def described(connector):
    return [test for test in expectations.read_folder(TESTS) if test.connector == connector]


def behave(connector, release):
    return [_observation(test, release) for test in described(connector)]


def _observation(test, release):
    seen = Observation(test=test, steps=["cluster.start()"])
    if release not in test.releases:
        seen.error = "this release has no such call"
    elif test.has_lockstep:
        own = test.on(release).steps
        # Past its own model's end it does as another does, the worst case for telling them apart.
        longest = max((test.on(each).steps for each in reversed(test.releases)), key=len)
        view, seen.steps = {}, []
        for step in [*own, *longest[len(own) :]]:
            view = view if step.view is None else step.view
            seen.steps.append(f"{step.call}()")
            seen.views.append(view)
            seen.signals.append(step.signals or [])
        seen.steps.append("cluster.settle()")
    elif release in test.shows_on:
        seen.violations = predicted(test, test.shows_on[release])
    return seen


def predicted(test, properties):
    wanted = (each for each in test.breaks.items() if each[0] in properties)
    return [Violation(prop, *where, f"as in {test.finding}") for prop, where in wanted]
