"""Each patch cures its finding. Each takes a process of its own: `make test` leaves this out."""

import subprocess
import sys

from gen.findings import installed
from gen.run import findings
from gen.run.deployments import saved


def test_each_finding_whose_packages_are_installed():
    subjects = installed.by_name()
    names = [
        each.name
        for each in findings.catalogue()
        if subjects[saved.read(each).subject].runs_in_make_test
    ]
    command = [sys.executable, "-m", "gen.findings", "check"]
    done = subprocess.run([*command, *names], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "example-ignores-salt: it shows, and its patch cures it" in done.stdout
