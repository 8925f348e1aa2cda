"""vLLM's MooncakeConnector, over the real transfer engine."""

from gen.rig.adapters.mooncake.transport import Mooncake

TRANSPORT = Mooncake
