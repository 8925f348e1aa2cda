"""NIXL pull's P and D, with a second child on D."""

from enum import Enum, auto
from typing import Annotated

from model import Size
from spec.connectors.nixl_pull import state as nixl_pull
from spec.connectors.offloading.state import Offloading
from spec.frame.sizes import REQUESTS


class Child(Enum):
    NONE = auto()
    NIXL = auto()
    OFFLOADING = auto()


class State(nixl_pull.State):
    chosen: Annotated[list[Child], Size(len(REQUESTS))]  # _requests_to_connector
    # It failed to load and lost its block, but the scheduler still reserves one for it.
    is_reserved: Annotated[list[bool], Size(len(REQUESTS))]
    offloading: Offloading
