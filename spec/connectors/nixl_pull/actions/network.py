"""nixl, and the handshake's side channel."""

from model import WEAK, action, choose, cover, drive, require, say
from spec.connectors.nixl_pull.actions.common import forget, is_up
from spec.connectors.nixl_pull.decode import D, p_is_gone, send_release
from spec.connectors.nixl_pull.phases import phase_of
from spec.connectors.nixl_pull.settings import (
    D_RANKS,
    HALF_READS,
    HANDLES_STICK,
    HANDSHAKES_FAIL,
    NOTIFS_GET_LOST,
    ONLY_LAST_HANDLE_FAILS,
    POSTS_FAIL,
    READS_FAIL,
    READS_SUCCEED,
    TIMELY_HEARTBEATS,
    UNIQUE_IDS,
)
from spec.connectors.nixl_pull.state import (
    HANDLES,
    PARTS,
    Handshake,
    Notifs,
    Recv,
    State,
    Transfer,
    handles_of,
)
from spec.frame.sizes import IDS, NAMES, REQUESTS, prompt_of
from spec.vllm import engine_core
from spec.vllm.block_pool import Block


def _rank(handle: int) -> dict[str, int]:
    return {"rank": handle} if len(HANDLES) > 1 else {}


def _share(handle: int) -> str:
    return f"rank {handle}'s share of " * (len(HANDLES) > 1)


@action(fairness=WEAK)
def handshake_ends(s: State) -> None:
    """_nixl_handshake, on its own thread. It does not wake an idle engine."""
    require(is_up(s) and s.handshake is Handshake.PENDING)
    drive("network.complete_handshakes")
    if p_is_gone(s):
        _fail_handshake(s)
    else:
        is_idle = not engine_core.has_work(s, D)
        say("nixl", "completes the handshake" + "; D is idle" * is_idle)
        s.handshake = Handshake.DONE


@action
def handshake_fails(s: State) -> None:
    require(HANDSHAKES_FAIL and is_up(s) and s.handshake is Handshake.PENDING)
    drive("network.fail_handshakes")
    _fail_handshake(s)


def _fail_handshake(s: State) -> None:
    """The reads that wait for it fail, and the releases are dropped."""
    say("nixl", "fails the handshake")
    s.handshake = Handshake.NONE
    s.history.record_fault()
    for r, pull in enumerate(s.pulls):
        cover("the handshake fails", phase_of(s, r))
        if pull.ready is Recv.READ:
            pull.transfers = [Transfer.ERR for _ in HANDLES]
        pull.ready = Recv.NONE


@action(r=IDS, handle=HANDLES, fairness=WEAK)
def bytes_move(s: State, r: int, handle: int) -> None:
    """A read copies whatever the block holds by now, and sends the release."""
    state = s.pulls[r].transfers[handle]
    require(is_up(s) and state in (Transfer.PROC, Transfer.HALF))
    drive("network.move_bytes", NAMES[r], **_rank(handle))
    if HALF_READS and state is Transfer.HALF:
        _copy(s, r, handle, "the rest of ", parts=1)
    else:
        _copy(s, r, handle, "", parts=1 + HALF_READS)
    s.pulls[r].transfers[handle] = Transfer.DONE
    send_release(s, r, handle)


@action(r=IDS, handle=HANDLES[: int(HALF_READS)])
def half_the_bytes_move(s: State, r: int, handle: int) -> None:
    require(is_up(s) and len(HANDLES) == 1 and s.pulls[r].transfers[handle] is Transfer.PROC)
    drive("network.move_half", NAMES[r])
    _copy(s, r, handle, "half of ", parts=1)
    s.pulls[r].transfers[handle] = Transfer.HALF


def _copy(s: State, r: int, handle: int, portion: str, parts: int) -> None:
    """The target has the right KV only once every part of it has."""
    pull, owner = s.pulls[r], prompt_of(r)
    source, target = s.routes[owner].remote_block, pull.local_block
    assert source is not None and target is not None
    kv, dangling = s.prefill.pool.blocks[source].kv, s.prefill.requests[owner].block != source
    say(
        "nixl",
        f"copies {portion}{_share(handle)}{NAMES[owner]}'s block to D"
        + ", though P has freed it" * dangling,
    )
    if PARTS > 1:
        dangling |= s.decode.pool.blocks[target].dangling
        if kv == owner and pull.right_parts + parts < PARTS:
            kv, pull.right_parts = None, pull.right_parts + parts
    s.decode.pool.blocks[target] = Block(kv=kv, dangling=dangling)
    s.history.use_after_free |= s.decode.requests[r].block != target


@action(r=IDS, handle=HANDLES)
def read_fails(s: State, r: int, handle: int) -> None:
    require(READS_FAIL and not READS_SUCCEED and is_up(s))
    require(s.pulls[r].transfers[handle] in (Transfer.PROC, Transfer.HALF))
    for other in handles_of(handle % D_RANKS, D_RANKS) if ONLY_LAST_HANDLE_FAILS else []:
        require(other == handle or s.pulls[r].transfers[other] is not Transfer.PROC)
    cover("the read fails", phase_of(s, r))
    sticks = HANDLES_STICK and choose((False, True))
    if sticks:
        cover("the read fails and its handle sticks", phase_of(s, r))
    drive(
        "network.fail_transfer", NAMES[r], **_rank(handle), **({"sticks": True} if sticks else {})
    )
    say("nixl", f"fails {_share(handle)}the read of {NAMES[r]}")
    s.pulls[r].transfers[handle] = Transfer.STUCK if sticks else Transfer.ERR
    s.history.record_fault()


@action
def post_fails(s: State) -> None:
    """A step of D in which nixl raises as a read is posted."""
    require(POSTS_FAIL and not READS_SUCCEED and is_up(s) and engine_core.has_news(s, D))
    require(len(handles_of(0, D_RANKS)) == 1 or not ONLY_LAST_HANDLE_FAILS)
    drive("network.fail_next_post")
    s.refuses_post = True
    s.history.record_fault()
    engine_core.begin_step(s, D)
    require(not s.refuses_post)
    forget(s)


@action(fairness=WEAK)
def notifications_arrive(s: State) -> None:
    """They arrive in order. All that are in flight come together."""
    require(is_up(s) and any(notifs != Notifs() for notifs in s.in_flight))
    drive("network.deliver_notifications")
    say("nixl", "delivers D's notifications to P")
    for r in REQUESTS:
        unread = s.unread[1 if not UNIQUE_IDS and s.b_took_over and r == 0 else r]
        unread.heartbeat |= s.in_flight[r].heartbeat
        for handle in HANDLES:
            unread.releases[handle] |= s.in_flight[r].releases[handle]
        s.in_flight[r] = Notifs()
    forget(s)


@action
def notifications_get_lost(s: State) -> None:
    require(NOTIFS_GET_LOST and is_up(s) and any(notifs != Notifs() for notifs in s.in_flight))
    drive("network.lose_notifications")
    say("nixl", "loses the notifications in flight")
    s.history.record_fault()
    for r in REQUESTS:
        require(not (TIMELY_HEARTBEATS and s.in_flight[r].heartbeat))
        cover("notifications are lost", phase_of(s, r))
        s.in_flight[r] = Notifs()
