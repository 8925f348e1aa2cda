"""The generator and the review on ten times as many traces. two_phase.py has the checker."""

import dataclasses
import json
import sys
from pathlib import Path
from unittest import mock

from gen.review import __main__ as command
from gen.review.review import review
from model.lang import loader
from tests.bench.measuring import installed_vllm, measure

CONNECTOR, COPY = "offloading", "copy"


def main(folder):
    costs = {"generator": [], "review": []}
    for times in (1, 10):
        traces, tests = (folder / f"{name}-{times}" for name in ("traces", "tests"))
        count = copy_traces(traces, times)
        costs["generator"].append(
            measure([sys.executable, "-m", "gen", f"--traces={traces}", f"--out={tests}"])
        )
        for _ in range(2 if times == 1 else 1):  # The first fills vLLM's own caches.
            cost = measure([sys.executable, "-m", __spec__.name, tests])
        costs["review"].append(cost)
        for name, own in costs.items():
            print(f"{f'{name}, {count} traces':32}{own[-1]}")
    for name, (small, large) in costs.items():
        growth = f"{large.wall / small.wall:.1f} times as long, {large.peak / small.peak:.1f}"
        print(f"{name}: {growth} times the memory; limit: 10")


def copy_traces(folder, times):
    folder.mkdir()
    for path in (loader.spec_folder() / "traces").iterdir():
        document = json.loads(path.read_bytes())
        about = document["#meta"]["kvspec"]
        for name in (
            f"{about['id']}-{COPY}{n}" for n in range(times * (about["spec"] == CONNECTOR))
        ):
            document["#meta"]["kvspec"] = about | {"id": name}
            (folder / f"{name}.itf.json").write_text(json.dumps(document))
    return len([*folder.iterdir()])


def review_with(tests):
    """Compares the installed vLLM with itself, in those tests."""
    installed = installed_vllm()
    options = command.parser().parse_args([f"--head={installed}", "--all", f"--only={COPY}"])
    no_deployments = mock.patch("gen.review.review._subjects", return_value=[])  # They do not grow.
    with no_deployments, command.runner_for(options) as runner:
        assert review(dataclasses.replace(runner, tests=tests), [CONNECTOR]).comparison.compared


if __name__ == "__main__":
    review_with(Path(sys.argv[1]))
