"""Counts the branches of vLLM's scheduler and connectors that runs have taken."""

import contextlib
import warnings
from collections.abc import Iterator

import coverage
from coverage.exceptions import CoverageWarning

_PACKAGES = ("distributed/kv_transfer", "v1/core", "v1/kv_offload", "v1/simple_kv_offload")


class Branches:
    def __init__(self) -> None:
        self.count = 0
        self._coverage = coverage.Coverage(
            data_file=None,
            config_file=False,
            branch=True,
            include=[f"*/vllm/{each}/*" for each in _PACKAGES],
            concurrency=["thread", "greenlet"],
        )

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        with self._coverage.collect():
            yield
        with warnings.catch_warnings(action="ignore", category=CoverageWarning):
            data = self._coverage.get_data()  # It warns if the run has added nothing.
        self.count = sum(len(data.arcs(path) or ()) for path in data.measured_files())
