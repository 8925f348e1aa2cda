"""Native code: a spec as a circuit or as a function from llvmlite, and the kernels that run it."""

import os

from model.engines.native import cache
from model.run import caches

# Before numba is imported. Else it caches beside the source, which may be in site-packages.
# It looks only at a kernel's own file, and so would miss a change to one that the kernel inlines.
os.environ.setdefault("NUMBA_CACHE_DIR", str(caches.home() / "numba" / cache.sources()[:16]))
