"""One engine and its CPU tier. Request a2, if there is one, has a's prompt."""

from typing import Annotated

from model import Record, Size
from spec.connectors.offloading.connector.settings import FAILURE_POLICY
from spec.connectors.offloading.connector.state import Offloading
from spec.connectors.offloading.connector.steps import Resuming
from spec.frame.history import History
from spec.frame.sizes import IDS, MAX_TOKENS
from spec.vllm.engine import Engine, Role


class State(Record):
    submitted: Annotated[list[bool], Size(len(IDS))]
    engine: Engine
    offloading: Offloading
    has_preempted: bool = False
    history: History


def _engine(s: State) -> Engine:
    return s.engine


CONNECTOR = Resuming("engine", _engine)
ENGINE = Role(
    "engine", "engine", _engine, IDS, CONNECTOR, FAILURE_POLICY == "recompute", MAX_TOKENS
)
