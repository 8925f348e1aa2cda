"""vllm-ascend's MooncakeConnector: P holds blocks until D says "done", or a timeout frees them."""
