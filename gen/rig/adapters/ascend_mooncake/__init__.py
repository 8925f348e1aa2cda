"""vllm-ascend's MooncakeConnector, over the real transfer engine."""

from gen.rig.adapters.ascend_mooncake.cluster import AscendMooncake

CLUSTER = AscendMooncake
