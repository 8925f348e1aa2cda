"""Runs TLC on an exported module, and reads its answer."""

import re
import subprocess
from dataclasses import dataclass

# TLC's exit statuses.
SUCCESS, DEADLOCK, INVARIANT, LIVENESS = 0, 11, 12, 13


@dataclass
class Answer:
    status: int
    out: str

    @property
    def states(self):
        return int(re.search(r"^\d+ states generated, (\d+) distinct", self.out, re.MULTILINE)[1])

    @property
    def trace_length(self):
        if "violated by the initial state" in self.out:
            return 1
        return len(re.findall(r"^State \d+:", self.out, re.MULTILINE))


def run(jar, module):
    home = module.parent
    # Unless it finds this file, TLC looks for a host to send statistics to.
    (home / ".tlaplus").mkdir(exist_ok=True)
    (home / ".tlaplus/esc.txt").write_text("NO_STATISTICS\n")
    java = ["java", f"-Duser.home={home}", f"-Djava.io.tmpdir={home}", "-Xss64m", "-Xmx1g"]
    java += ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]  # The runs are short.
    ran = subprocess.run(
        [*java, "-cp", jar, "tlc2.TLC", "-workers", "1", "-lncheck", "final", module.name],
        cwd=home,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1800,
    )
    return Answer(ran.returncode, ran.stdout)
