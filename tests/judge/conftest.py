from gen.rig.plugin import vllm_is_loaded

__all__ = ["vllm_is_loaded"]
