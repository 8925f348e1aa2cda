"""Prints the figures of docs/architecture.md and observing.md. The machine should be idle."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

PARTS = ["default-run", "two-phase", "deep", "proofs", "failing", "judge", "observer"]
PARTS += ["review", "scaling", "explorer"]


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.figures", description=__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=PARTS, help="run this part only; may be repeated")
    add("--tla2tools", default=os.environ.get("KVSPEC_TLA2TOOLS"), metavar="JAR",
        help="compare with this TLC (default: $KVSPEC_TLA2TOOLS)")  # fmt: skip
    add("--largest", type=int, choices=range(6, 11), default=10, metavar="N",
        help="managers in the largest two-phase commit, 6 to 10 (default: 10)")  # fmt: skip
    options = parser.parse_args()
    jar = options.tla2tools and Path(options.tla2tools).resolve()
    if jar and not jar.is_file():
        parser.error(f"{jar}: no such file")
    sys.stdout.reconfigure(line_buffering=True)

    with tempfile.TemporaryDirectory() as folder:
        # A cache of its own, to empty at will.
        os.environ["XDG_CACHE_HOME"] = folder
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        from tests.bench import deep, default_run, failing, proofs, review, scaling, two_phase

        def judging(part):  # In a process of its own, whose memory goes with it.
            subprocess.run(
                [sys.executable, "-m", "tests.bench.judging", "--only", part], check=True
            )

        def explorer():
            # Last, since a child's peak memory starts from that of this process.
            from tests.bench import explorer

            explorer.main()

        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = next((each.partition(": ")[2] for each in lines if "model name" in each), "")
        cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
        print(f"{cpu}, {cores} cores, load {load:.1f}, Python {platform.python_version()}")
        parts = {
            "default-run": lambda: default_run.main(Path(folder)),
            "two-phase": lambda: two_phase.main(Path(folder), jar, options.largest),
            "deep": lambda: deep.main(Path(folder)),
            "proofs": proofs.main,
            "failing": failing.main,
            "judge": lambda: judging("judge"),
            "observer": lambda: judging("observer"),
            "review": lambda: review.main(Path(folder)),
            "scaling": lambda: scaling.main(Path(folder)),
            "explorer": explorer,
        }
        for name in (each for each in PARTS if each in (options.only or PARTS)):
            print(f"\n{name}")
            parts[name]()


if __name__ == "__main__":
    main()
