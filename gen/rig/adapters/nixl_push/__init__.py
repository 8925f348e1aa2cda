"""NixlPushConnector."""

from gen.rig.adapters.nixl_push.transport import NixlPush

TRANSPORT = NixlPush
