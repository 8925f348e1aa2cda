"""What a scheduler and its workers do, as one stream of events. It imports no vLLM."""

FORMAT = 1  # of the observer's logs
