"""The stack of real `vllm serve` processes, under the same router and steps as the rig."""
