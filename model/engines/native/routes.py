"""The graph for tours. Its kernels allocate, so they need numba, which only tours wait for."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

UNSEEN, START = -1, -2  # in place of the edge that led to a state


class Edges(NamedTuple):
    """State i has the edges offsets[i] to offsets[i + 1], those that change nothing included."""

    offsets: NDArray[np.int64]
    targets: NDArray[np.uint32]
    labels: NDArray[np.uint32]  # Edges are many, and what they do is one of few.
    meanings: NDArray[np.uint64]  # for each label, a bit for each goal, and last its action


def label_edges(*arguments: Any) -> Any:
    from model.engines.native.kernels import routes

    return routes.label_edges(*arguments)


def search(*arguments: Any) -> Any:
    from model.engines.native.kernels import routes

    return routes.search(*arguments)
