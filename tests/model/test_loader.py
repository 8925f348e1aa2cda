"""Loading a spec more than once."""

import os

from model.lang import loader

SPEC = """
from model import Record
import limits

class State(Record):
    on: bool = limits.ON
"""


def test_an_edit_that_keeps_a_files_size_and_time_is_seen(tmp_path):
    (tmp_path / "lamp.py").write_text(SPEC)
    source, limits, seen = loader.find(str(tmp_path / "lamp.py")), tmp_path / "limits.py", []
    for text in ("ON = False", "ON =  True", "ON = False"):
        limits.write_text(text)
        os.utime(limits, (1, 1))
        seen.append(loader.load(source).state.defaults["on"])
    assert seen == [False, True, False]
