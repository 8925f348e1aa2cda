"""The rig's copier, around the copying worker of a server."""

from typing import ClassVar

from gen.rig.adapters.offloading.transport import Offloading
from gen.rig.serve.cluster import ServedTransport


class ServedOffloading(ServedTransport, Offloading):
    stand_ins: ClassVar[list[str]] = ["gen.rig.serve.inside.without_cuda:install"]
