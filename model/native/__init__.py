"""Native code: a spec's successor function from llvmlite, and the kernels that call it."""
