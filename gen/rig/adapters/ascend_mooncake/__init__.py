"""vllm-ascend's MooncakeConnector, over the real transfer engine."""

from gen.rig.adapters.ascend_mooncake.transport import AscendMooncake

TRANSPORT = AscendMooncake
