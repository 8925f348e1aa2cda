"""NixlConnector in pull mode."""

from gen.rig.adapters.nixl_pull.transport import NixlPull

TRANSPORT = NixlPull
