"""MultiConnector, with the children of the bundled spec, or any under the contract."""

from gen.rig.adapters.multi.transport import Multi

TRANSPORT = Multi
