"""Real vLLM engines under a test's control, and the monitors that judge them."""
