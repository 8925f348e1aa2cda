"""No step can be dropped from a committed trace."""

import pytest

from model.lang import loader
from model.run.catalogue import bundled_findings
from model.traces import itf
from tests.model.dropping import droppable

SAVED = itf.saved_in(loader.spec_folder() / "traces")
WINDOWS = {each.name: each.window for each in bundled_findings()}


@pytest.mark.parametrize("name", SAVED)
def test_no_step_can_be_dropped(name):
    trace = itf.read(SAVED[name])
    spec = loader.load(loader.find(trace.spec), trace.config)
    window = WINDOWS[trace.finding]
    is_reached = any(window in step.reaches for step in trace.steps)  # A variant may miss it.
    assert droppable(spec, trace, window if is_reached else None) == []
