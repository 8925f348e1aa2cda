"""Native code: a spec as a circuit or as a function from llvmlite, and the kernels that run it."""

import os

from model.native import cache

# Before numba is imported. Else it caches beside the source, which may be in site-packages.
os.environ.setdefault("NUMBA_CACHE_DIR", str(cache.home() / "numba"))
