"""vLLM's MooncakeConnector, over the real transfer engine."""

from gen.rig.adapters.mooncake.cluster import Mooncake

CLUSTER = Mooncake
