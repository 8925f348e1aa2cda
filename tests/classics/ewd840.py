"""Termination detection on a ring, by Dijkstra, Feijen and van Gasteren (EWD 840).

Node 0 sends a white token down the ring. A node that wakes one which the token may have passed
turns black, and blackens the token. If the token comes home white, every node is idle.
"""

from typing import Annotated

from model import (
    WEAK,
    LeadsTo,
    Range,
    Record,
    Size,
    action,
    choose,
    initial,
    invariant,
    leads_to,
    liveness,
    param,
    require,
    terminal,
)

N = param("N", 3, range(1, 33))
NODES = range(N)


class Node(Record):
    is_active: bool
    is_black: bool


class State(Record):
    nodes: Annotated[list[Node], Size(N)]
    token_at: Annotated[int, Range(0, N - 1)]
    token_is_black: bool = True


@initial
def start(s: State) -> None:
    s.token_at = choose(NODES)
    for node in s.nodes:
        node.is_active = choose((False, True))
        node.is_black = choose((False, True))


@action(fairness=WEAK)
def start_probe(s: State) -> None:
    require(s.token_at == 0 and (s.token_is_black or s.nodes[0].is_black))
    s.token_at, s.token_is_black = N - 1, False
    s.nodes[0].is_black = False


@action(n=NODES[1:], fairness=WEAK)
def pass_token(s: State, n: int) -> None:
    """An active node keeps the token, unless this probe has failed already."""
    node = s.nodes[n]
    has_failed = s.token_is_black or node.is_black
    require(s.token_at == n and (has_failed or not node.is_active))
    s.token_at, s.token_is_black = n - 1, has_failed
    node.is_black = False


@action(n=NODES if N > 1 else ())
def send_message(s: State, n: int) -> None:
    require(s.nodes[n].is_active)
    receiver = choose([other for other in NODES if other != n])
    s.nodes[receiver].is_active = True
    if receiver > n:
        s.nodes[n].is_black = True


@action(n=NODES)
def go_idle(s: State, n: int) -> None:
    require(s.nodes[n].is_active)
    s.nodes[n].is_active = False


def has_terminated(s: State) -> bool:
    return not any(node.is_active for node in s.nodes)


@terminal
def is_detected(s: State) -> bool:
    first = s.nodes[0]
    return s.token_at == 0 and not (s.token_is_black or first.is_black or first.is_active)


@invariant
def TerminationDetection(s: State) -> bool:
    return has_terminated(s) or not is_detected(s)


@invariant
def Inv(s: State) -> bool:
    """Dijkstra's: the nodes that the token has passed are idle, or the probe is bound to fail."""
    return (
        not any(s.nodes[n].is_active for n in NODES if n > s.token_at)
        or any(s.nodes[n].is_black for n in NODES if n <= s.token_at)
        or s.token_is_black
    )


@liveness
def Liveness(s: State) -> LeadsTo:
    return leads_to(has_terminated(s), is_detected(s))


@liveness
def AllNodesTerminateIfNoMessages(s: State) -> LeadsTo:
    """False: a node may compute for ever.

    leads_to cannot say that messages stop. But if some nodes can stay active without them, then so
    can one alone, and a node that stays alone sends none, since that would wake a second.
    """
    is_alone = sum(node.is_active for node in s.nodes) == 1
    return leads_to(is_alone, not is_alone)
