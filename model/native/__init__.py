"""Native code: a spec's successor function from llvmlite, and the kernels that call it."""

import os

from model.native import cache

# Before numba is imported. Else it caches beside the source, which may be in site-packages.
os.environ.setdefault("NUMBA_CACHE_DIR", str(cache.home() / "numba"))
