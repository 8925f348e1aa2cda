from gen.rig.plugin import cluster, vllm_is_loaded

__all__ = ["cluster", "vllm_is_loaded"]
