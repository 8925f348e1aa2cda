"""Runs side by side must not be given one port."""

import subprocess
import sys

from gen.rig import environment


def test_another_process_is_not_given_a_port_that_is_yet_to_be_bound():
    port = environment.free_port()
    program = f"from gen.rig import environment as e; e._PORTS = range({port}, {port + 1})"
    program += "; e.random.SystemRandom.sample = lambda _, ports, count: ports; e.free_port()"
    other = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "found no free port" in other.stderr
