"""OffloadingConnector, on one engine, with vLLM's own manager of the CPU tier."""

from gen.rig.adapters.offloading.transport import Offloading

TRANSPORT = Offloading
