"""The review of one change to NIXL, in multiples of the time that importing vLLM takes."""

import shutil
import subprocess
import sys
import time

from gen.review.cache import default_folder
from tests.bench.measuring import ROOT, installed_vllm, measure

NIXL = "vllm/distributed/kv_transfer/kv_connector/v1/nixl"
# Each has its file, the text that it replaces and the new text.
RARE = "base_worker.py", "failed_req_ids.add(req_id)", "failed_req_ids.update([req_id])"
RAREST = (
    "base_worker.py",
    "_disconnected_remote_engines.add(meta.remote.engine_id)",
    "_disconnected_remote_engines.update([meta.remote.engine_id])",
)
UNDONE_FIX = "pull_worker.py", "if meta.awaiting_kvs or any(meta.local_block_ids):", "if True:"
NO_START = "pull_worker.py", "generations: dict[EngineId, int] = {}", "generations = {}[engine_id]"


def main(folder):
    installed = installed_vllm()
    built = shutil.ignore_patterns("*.so", "*.cubin", "vllm-rs", "__pycache__")
    shutil.copytree(installed, (head := folder / "head") / "vllm", ignore=built)

    def bare():
        return measure([sys.executable, "-c", "import vllm.v1.engine.core"]).wall

    def show(title, edit, status):
        before = bare()  # The machine's speed may drift.
        seconds, first, tests = reviewed(head, edit, status)
        found = f"; first break at {first / before:.1f}" if first else ""
        times = f"{seconds:6.1f} s {seconds / before:5.1f} times {before:.1f} s"
        print(f"{title:42}{times}, {tests} tests on the head{found}")

    bare()  # It writes the bytecode.
    show("identical trees", None, 0)
    shutil.rmtree(default_folder(), ignore_errors=True)
    show("a head that cannot start, nothing cached", NO_START, 1)
    show("a failed transfer, no result cached", RARE, 0)
    show("a head that cannot start", NO_START, 1)
    show("a peer that has disconnected", RAREST, 0)
    show("a failed transfer", (*RARE[:2], f"{RARE[2]}  # again"), 0)
    show("a fix that is undone", UNDONE_FIX, 1)
    print("limit: 1 for the import, and then the tests that reach the change on all cores")


def reviewed(head, edit, status):
    """The seconds to its end and to its first break, and how many tests the head ran."""
    path = head / NIXL / (edit or RARE)[0]
    text, first, tests = path.read_text(), None, 0
    if edit:
        assert text.count(edit[1]) == 1
        path.write_text(text.replace(*edit[1:]))
    start, command = time.perf_counter(), [sys.executable, "-m", "gen.review", f"--head={head}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as process:
        lines = [(time.perf_counter() - start, line) for line in process.stdout]
    seconds = time.perf_counter() - start
    path.write_text(text)
    if process.returncode != status:
        sys.exit(f"the review ended with {process.returncode}:\n{''.join(e for _, e in lines)}")
    for when, line in lines:
        first = first or (when if line.startswith("head: seems broken") else None)
        is_run = line.startswith("head: testing") and edit is not NO_START
        tests += int(line.split()[-4]) if is_run else 0
    return seconds, first, tests
