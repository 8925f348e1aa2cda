"""What a scheduler and its workers do, as one stream of events. It imports no vLLM."""
