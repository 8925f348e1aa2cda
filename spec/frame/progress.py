"""The liveness properties, for one request. A protocol declares them for its engines and clock."""

from model import LeadsTo, leads_to
from spec.vllm.engine import Cluster, Request, Status


def blocks_freed(s: Cluster, request: Request) -> LeadsTo:
    holds_blocks = request.status is Status.FINISHED
    return leads_to(holds_blocks, not holds_blocks or s.history.crashed)


def freed_without_timeout(s: Cluster, request: Request) -> LeadsTo:
    """To be declared with the clock's action as unfair, so that it holds if time stands still."""
    holds_blocks, is_over = blocks_freed(s, request)
    return leads_to(holds_blocks, is_over or s.history.fault)


def request_ends(s: Cluster, request: Request) -> LeadsTo:
    return leads_to(request.is_live, not request.is_live or s.history.crashed)
