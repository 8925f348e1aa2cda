"""vLLM's MooncakeConnector: D asks for a transfer id, and P writes once its prefill has ended."""
