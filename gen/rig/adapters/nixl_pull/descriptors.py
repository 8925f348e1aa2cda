"""Reads nixl's lists of descriptors."""

from typing import Any

import numpy as np


def addresses(listed: Any, descriptors: list[int]) -> list[int]:
    """Where these descriptors of a list begin. A row of five is a run of them, with a stride."""
    if not (isinstance(listed, np.ndarray) and listed.shape[1] == 5):
        return [int(listed[each][0]) for each in descriptors]
    starts, _, _, strides, counts = listed.astype(np.int64).T
    ends = counts.cumsum()
    rows = ends.searchsorted(descriptors, side="right")
    return list(map(int, starts[rows] + (descriptors - (ends - counts)[rows]) * strides[rows]))
