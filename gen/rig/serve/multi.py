"""The rig's NIXL network and copier, around the children of a server's MultiConnector."""

from typing import ClassVar

from gen.rig.adapters.multi.transport import Multi
from gen.rig.serve.nixl import ServedPull
from gen.rig.serve.offloading import ServedOffloading


class ServedMulti(Multi, ServedPull):
    stand_ins: ClassVar[list[str]] = ServedPull.stand_ins + ServedOffloading.stand_ins
    can_share = False  # Its tier keeps what it was given.
