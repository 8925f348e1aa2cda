"""What nixl and the handshake's side channel do. The actions that call these are in actions.py."""

from model import cover, drive, require, say
from spec.connectors.nixl_pull.components import BASE_WORKER, PULL_WORKER
from spec.connectors.nixl_pull.decode import send_release
from spec.connectors.nixl_pull.phases import phase_of
from spec.connectors.nixl_pull.settings import (
    ABORT_RELEASES_HANDLE,
    HALF_READS,
    READ_SENDS_RELEASE,
    UNIQUE_IDS,
)
from spec.connectors.nixl_pull.state import (
    HANDLES,
    MOVING,
    PARTS,
    Handshake,
    Notifs,
    Recv,
    State,
    Transfer,
)
from spec.frame.children import HAS_CHILDREN, have_one_prompt, source_of
from spec.frame.protocol import View
from spec.frame.router import needs_handshake
from spec.frame.sizes import NAMES, REQUESTS, prompt_of
from spec.vllm import engine_core
from spec.vllm.block_pool import Block
from spec.vllm.engine import Role


def view(s: State) -> View:
    return {
        "network.handshaking": s.handshake is Handshake.PENDING,
        "network.reads": sorted(
            name + f"/{handle}" * (len(HANDLES) > 1)
            for name, pull in zip(NAMES, s.pulls, strict=False)
            for handle, state in enumerate(pull.transfers)
            if state in MOVING
        ),
    }


def _rank(handle: int) -> dict[str, int]:
    return {"rank": handle} if len(HANDLES) > 1 else {}


def _share(handle: int) -> str:
    return f"rank {handle}'s share of " * (len(HANDLES) > 1)


def complete_handshake(s: State, decode: Role) -> None:
    """_nixl_handshake, on its own thread. It does not wake an idle engine."""
    is_idle = not engine_core.has_work(s, decode)
    say(
        "nixl",
        "completes the handshake" + "; D is idle" * is_idle,
        at=BASE_WORKER._nixl_handshake,
        by="nixl",
        to="D worker",
    )
    s.handshake = Handshake.DONE


def fail_handshake(s: State) -> None:
    """The reads that wait for it fail, and the releases are dropped."""
    say("nixl", "fails the handshake", at=BASE_WORKER._nixl_handshake, by="nixl", to="D worker")
    s.handshake = Handshake.NONE
    for r, pull in enumerate(s.pulls):
        s.history.record_fault(r, needs_handshake(s, r))
        cover("the handshake fails", phase_of(s, r))
        if pull.ready is Recv.READ:
            pull.transfers = [Transfer.ERR for _ in HANDLES]
        pull.ready = Recv.NONE
    for rejection in s.rejections:
        rejection.is_ready = False


def move_bytes(s: State, r: int, handle: int) -> None:
    """A read copies whatever the block holds by now, and sends the release."""
    state = s.pulls[r].transfers[handle]
    require(state in MOVING)
    drive("network.move_bytes", NAMES[r], **_rank(handle))
    if HALF_READS and state is Transfer.HALF:
        _copy(s, r, handle, "the rest of ", parts=1)
    else:
        _copy(s, r, handle, "", parts=1 + HALF_READS)
    if ABORT_RELEASES_HANDLE and state is Transfer.ABANDONED:
        s.pulls[r].transfers[handle], s.pulls[r].local_block = Transfer.NONE, None
    else:
        s.pulls[r].transfers[handle] = Transfer.DONE
        if READ_SENDS_RELEASE:
            send_release(s, r, handle)


def move_half(s: State, r: int, handle: int) -> None:
    require(len(HANDLES) == 1 and s.pulls[r].transfers[handle] is Transfer.PROC)
    drive("network.move_half", NAMES[r])
    _copy(s, r, handle, "half of ", parts=1)
    s.pulls[r].transfers[handle] = Transfer.HALF


def _copy(s: State, r: int, handle: int, portion: str, parts: int) -> None:
    """The target has the right KV only once every part of it has."""
    pull, owner = s.pulls[r], source_of(r)
    source, target = s.routes[owner].remote_block, pull.local_block
    assert source is not None and target is not None
    kv, dangling = s.prefill.pool.blocks[source].kv, s.prefill.requests[owner].block != source
    say(
        "nixl",
        f"copies {portion}{_share(handle)}{NAMES[owner]}'s block to D"
        + f", for {NAMES[r]}" * (owner != prompt_of(r))
        + ", though P has freed it" * dangling,
        at=PULL_WORKER._read_blocks,
        by="P worker",
        to="D worker",
    )
    if HAS_CHILDREN:
        dangling |= not have_one_prompt(owner, r)
        kv = r if kv is not None and have_one_prompt(kv, r) else kv
    if PARTS > 1:
        dangling |= s.decode.pool.blocks[target].dangling
        if kv == prompt_of(r) and pull.right_parts + parts < PARTS:
            kv, pull.right_parts = None, pull.right_parts + parts
    s.decode.pool.blocks[target] = Block(kv=kv, dangling=dangling)
    s.history.use_after_free |= s.decode.requests[r].block != target


def fail_read(s: State, r: int, handle: int, sticks: bool = False) -> None:
    drive(
        "network.fail_transfer", NAMES[r], **_rank(handle), **({"sticks": True} if sticks else {})
    )
    say(
        "nixl",
        f"fails {_share(handle)}the read of {NAMES[r]}",
        at=PULL_WORKER._read_blocks,
        by="nixl",
        to="D worker",
    )
    s.pulls[r].transfers[handle] = Transfer.STUCK if sticks else Transfer.ERR
    s.history.record_fault(r)


def deliver_notifications(s: State) -> None:
    """They arrive in order. All that are in flight come together."""
    require(any(notifs != Notifs() for notifs in s.in_flight))
    drive("network.deliver_notifications")
    say("nixl", "delivers D's notifications to P", to="P worker")
    for r in REQUESTS:
        unread = s.unread[1 if not UNIQUE_IDS and s.b_took_over and r == 0 else r]
        unread.heartbeat |= s.in_flight[r].heartbeat
        for handle in HANDLES:
            unread.releases[handle] |= s.in_flight[r].releases[handle]
        s.in_flight[r] = Notifs()
