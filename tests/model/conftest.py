import json
import textwrap
from dataclasses import dataclass

import pytest

import model.check
from model.run import command

pytest.register_assert_rewrite("tests.model.agreement")

IMPORTS = "from enum import Enum, auto\nfrom typing import Annotated\nfrom model import *\n"


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def results(self):
        return json.loads(self.out)["results"]

    @property
    def verdicts(self):
        return {result["property"]: result["verdict"] for result in self.results}

    def result(self, prop):
        (found,) = (result for result in self.results if result["property"] == prop)
        return found

    def refusal(self):
        """The one line that bad input is answered with."""
        assert (self.status, self.out) == (2, "")
        (line,) = self.err.splitlines()
        assert line.startswith("error: ")
        return line


@pytest.fixture
def write_spec(tmp_path):
    def write(*parts):
        path = tmp_path / "example.py"
        path.write_text(IMPORTS + "\n".join(map(textwrap.dedent, parts)) + "\n")
        return path

    return write


@pytest.fixture
def run(capsys):
    """Runs a command in this process, as `python -m` would."""

    def run(module, *arguments):
        with pytest.raises(SystemExit) as stop:
            command.run(lambda: module.main([str(each) for each in arguments]))
        return Ran(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def check(run):
    return lambda *arguments: run(model.check, *arguments)
