"""vLLM's scheduler and worker loop, against any connector that obeys the contract's rules."""
