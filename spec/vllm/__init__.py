"""vLLM itself: the scheduler, the engine core, its batch queue and the block pool."""
