"""Native code: a spec as a circuit or as a function from llvmlite, and the kernels that run it."""
