"""The bundled specs: vLLM's engine, the frame that all protocols share, and each connector."""
