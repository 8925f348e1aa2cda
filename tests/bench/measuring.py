"""Runs a command, and says what it cost."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    peak: int  # bytes, of its largest process
    output: str

    @property
    def results(self):
        return json.loads(self.output)["results"]

    def __str__(self):
        return f"{self.wall:7.2f} s wall {self.cpu:7.2f} s CPU {self.peak / 2**20:6.0f} MiB"


def installed_vllm():
    if not (found := importlib.util.find_spec("vllm")):
        sys.exit("this needs vLLM: run `make bench`")
    return Path(found.origin).parent


def measure(command, folder=ROOT, status=0):
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=output)
        _, ending, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(ending)
        output.seek(0)
        cost = Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, output.read())
    if process.returncode != status:
        sys.exit(f"{command} ended with {process.returncode}:\n{cost.output[-2000:]}")
    return cost


def check(*arguments, status=0):
    return measure([sys.executable, "-m", "model.check", "--json", *arguments], status=status)
