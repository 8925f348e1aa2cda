"""How long a step of P may take before NIXL's lease is unsafe, in real arithmetic."""
