"""What stands between one rank's connector and its real nixl agent."""

from __future__ import annotations

import enum
import functools
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gen.rig.adapters.nixl_pull import descriptors
from gen.rig.errors import RigError
from gen.rig.monitors.crashes import injected
from gen.rig.remote import in_its_process

if TYPE_CHECKING:
    from gen.rig.adapters.nixl_pull.network import NixlNetwork
    from gen.rig.engine import Engine


@dataclass(frozen=True)
class Notification:
    sender: str
    payload: bytes
    sent_at: float


class State(enum.Enum):
    PREPARED = enum.auto()
    POSTED = enum.auto()
    DONE = enum.auto()
    FAILED = enum.auto()


@dataclass(eq=False)
class Read:
    """One transfer handle."""

    network: NixlNetwork
    agent: Agent
    source: Agent
    handle: Any  # the connector's
    operation: str
    sides: tuple[Any, Any]  # local and remote, as are the descriptors
    descriptors: tuple[list[int], list[int]]
    notification: bytes
    request: str | None = None
    state: State = State.PREPARED
    fault: str | None = None  # how checking it goes wrong, if the deployment's fault struck it
    sticks: bool = False  # the next attempt to release it raises
    moved: int = 0  # descriptors
    rest: Any = None  # a handle for the second half, once the first has moved
    is_released: bool = False

    @property
    def rank(self) -> int | None:
        """The rank that it belongs to on the side that has several, or None if neither has."""
        return next((a.engine.index(a) for a in (self.agent, self.source) if a.engine[1:]), None)

    @property
    def target(self) -> Agent:
        """The one whose memory it writes."""
        return self.source if self.operation == "WRITE" else self.agent

    @property
    def block_owner(self) -> str | None:
        """The name of the request that has the first block that it writes."""
        engine = self.target.owner
        return engine.names.get(engine.block_owners.get(self.blocks(slice(1))[0], ""))

    def blocks(self, part: slice) -> list[int]:
        """The blocks that these of its descriptors write."""
        return self.blocks_of(self.target, part)

    def blocks_of(self, agent: Agent, part: slice) -> list[int]:
        """Those of either end."""
        end = int(agent is not self.agent)
        listed = self.agent.lists[id(self.sides[end])]
        addresses = descriptors.addresses(listed, self.descriptors[end][part])
        return list(dict.fromkeys(map(agent.block_at, addresses)))

    @property
    def last_handle(self) -> Any:
        return self.handle if self.rest is None else self.rest

    def move_half(self) -> None:
        if not self.moved and (half := len(self.descriptors[0]) // 2):
            self._move_silently(slice(half))
            self.moved = half
            if not self.is_released:
                self.rest = self._prepare(slice(half, None), self.notification)

    def move_rest(self) -> None:
        if self.is_released:  # nixl sends the notification only when the handle is checked.
            self._move_silently(slice(self.moved, None))
        else:
            self._move(self.last_handle, slice(self.moved, None), self.notification)
            self.network.observer.on_send(self.notification)
        self.state = State.DONE

    def fail(self) -> None:
        self.state = State.FAILED
        self.network.failed.add(self.request)

    def _prepare(self, part: slice, notification: bytes) -> Any:
        (local, remote), (ours, theirs) = self.sides, self.descriptors
        return self.agent.real.make_prepped_xfer(
            self.operation, local, ours[part], remote, theirs[part], notif_msg=notification
        )

    def _move_silently(self, part: slice) -> None:
        handle = self._prepare(part, b"")
        self._move(handle, part, b"")
        self.agent.real.release_xfer_handle(handle)

    def _move(self, handle: Any, part: slice, notification: bytes) -> None:
        real = self.agent.real
        self.network.observer.on_load(self, part)
        self.network.moved.add(self.request)
        real.transfer(handle)
        self.network.pump(int(bool(notification)), lambda: real.check_xfer_state(handle) == "PROC")


class Agent:
    owner: Engine  # once that has been built

    def __init__(self, network: NixlNetwork, real: Any, engine: list[Agent]) -> None:
        self.real, self.network, self.engine = real, network, engine
        engine.append(self)
        self.is_dead = False
        self.is_reset = False  # Its peers have seen their connections to it close.
        self._has_dropped_peer = False
        self.in_flight: list[Notification] = []
        self.unread: list[Notification] = []
        self.reads: dict[int, Read] = {}  # by the identity of a handle, until it is released
        self.abandoned: list[Read] = []  # released while they were under way
        self.cut_off: list[Read] = []  # those that it had when it last lost a connection
        self.registered: list[tuple[int, int]] = []  # addresses and lengths
        # How often its memory has been deregistered; and its peers', when their metadata was made.
        self.generation = 0
        self._generations_met: dict[str | bytes, int] = {}
        # These four are by the identity of a descriptor list's handle.
        self._generations: dict[int, int] = {}
        self.lists: dict[int, Any] = {}
        self._peers: dict[int, str | bytes] = {}
        self._released: set[int] = set()
        self.loaded: set[Agent] = set()  # the peers whose metadata nixl has

    @property
    def rank(self) -> int:
        return self.engine.index(self)

    @property
    def keeps_a_dead_peer(self) -> bool:
        """Whether nixl still has the metadata of one, or a list of its descriptors."""
        listed = (name for side, name in self._peers.items() if side not in self._released)
        peers = {self._peer(name) for name in listed if name != "NIXL_INIT_AGENT"}
        return any(each.is_dead for each in peers | self.loaded)

    def block_at(self, address: int) -> int:
        """A host buffer is registered by itself, and has one layer's blocks in order."""
        cache = self.owner.workers[self.rank].cache
        if not self.network.options.get("host_buffers"):
            if (block := cache.block_at(address)) is None:
                raise RigError("a transfer writes memory that is no block of the cache")
            return int(block)
        start, length = next((at, n) for at, n in self.registered if at <= address < at + n)
        return int((address - start) * cache.blocks // length)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def die(self) -> None:
        self.is_dead = True
        self.in_flight.clear()
        self.unread.clear()
        for read in self.reads.values():
            read.sticks = False  # A dead process releases nothing, but the rig's teardown does.

    # nixl's own methods.

    def get_reg_descs(self, ranges: Any, *args: Any, **keywords: Any) -> Any:
        self.registered += [(address, length) for address, length, *_ in ranges]
        return self.real.get_reg_descs(ranges, *args, **keywords)

    def deregister_memory(self, *args: Any, **keywords: Any) -> None:
        self.generation += 1
        self.real.deregister_memory(*args, **keywords)

    def get_agent_metadata(self) -> Any:
        """Over RDMA it has keys that change with each registration. Over loopback it has none."""
        return self.real.get_agent_metadata() + b"/%d" % self.generation

    def add_remote_agent(self, metadata: bytes) -> Any:
        self._raise(self.network.faults.strike("add_remote_agent"))
        self._has_dropped_peer = False
        metadata, _, generation = metadata.rpartition(b"/")
        name = self.real.add_remote_agent(metadata)
        self.loaded.add(self._peer(name))
        self._generations_met[name] = int(generation)
        return name

    def remove_remote_agent(self, name: str | bytes) -> None:
        self.loaded.discard(self._peer(name))
        self.real.remove_remote_agent(name)

    def check_remote_metadata(self, *args: Any) -> bool:
        if self._has_dropped_peer:  # Only now does D know, and it may have posted more since.
            self.cut_off = list(self.reads.values())
        return not self._has_dropped_peer and bool(self.real.check_remote_metadata(*args))

    def prep_xfer_dlist(self, agent: str | bytes, listed: Any, *args: Any, **keywords: Any) -> Any:
        is_local = agent == "NIXL_INIT_AGENT"
        if not is_local:  # Some releases prepare the local ones as they start.
            self._raise(self.network.faults.strike("prep_xfer_dlist"))
        side = self.real.prep_xfer_dlist(agent, listed, *args, **keywords)
        self._peers[id(side)], self.lists[id(side)] = agent, listed
        self._released.discard(id(side))
        self._generations[id(side)] = self.generation if is_local else self._generations_met[agent]
        return side

    def release_dlist_handle(self, side: Any) -> None:
        """That ends the connection, and the rig could no longer make the bytes move."""
        self.abandoned = [read for read in self.abandoned if side not in read.sides]
        self.real.release_dlist_handle(side)
        self._released.add(id(side))

    def make_prepped_xfer(
        self,
        operation: str,
        local: Any,
        ours: Any,
        remote: Any,
        theirs: Any,
        notif_msg: bytes = b"",
        **keywords: Any,
    ) -> Any:
        read = Read(
            self.network,
            self,
            self._peer(self._peers[id(remote)]),
            None,
            operation,
            (local, remote),
            (list(map(int, ours)), list(map(int, theirs))),
            notif_msg,
        )
        read.request = self.network.observer.reader_of(read)
        self._raise(self._strike("make_prepped_xfer", read))
        for side, agent in (local, self), (remote, read.source):
            if self._generations[id(side)] != agent.generation:  # Its keys have ended.
                raise self._error("nixlBackendError", "NIXL_ERR_BACKEND")
        read.handle = self.real.make_prepped_xfer(
            operation, local, ours, remote, theirs, notif_msg=notif_msg, **keywords
        )
        self.reads[id(read.handle)] = read
        return read.handle

    def transfer(self, handle: Any) -> str:
        read = self._read(handle)
        if read.source.is_reset:
            read.fail()
            raise self._disconnected()
        fault, self.network.next_post_fault = self.network.next_post_fault, None
        if fault:
            self.network.journal.record_fault([read.request])
        if fault := fault or self._strike("transfer", read, needs_peer=True):
            read.fail()
            self._raise(fault)
        read.state = State.POSTED
        read.fault = self._strike("check_xfer_state", read, needs_peer=True)
        # This fault begins with a failed transfer, after which nixl drops the peer's metadata.
        if self.network.faults.strike("check_remote_metadata"):
            read.fault, self._has_dropped_peer = "fails", True
            self.cut_off = list(self.reads.values())
        if read.fault:
            read.fail()
        return "PROC"

    def check_xfer_state(self, handle: Any) -> str:
        read = self._read(handle)
        if read.state is State.POSTED and read.source.is_dead:
            raise self._disconnected()
        if read.fault != "fails":
            self._raise(read.fault)
        if read.state in (State.POSTED, State.FAILED):
            return "PROC" if read.state is State.POSTED else "ERR"
        return str(self.real.check_xfer_state(read.last_handle))

    def get_xfer_telemetry(self, handle: Any) -> Any:
        read = self._read(handle)
        self._raise(self._strike("get_xfer_telemetry", read))
        return self.real.get_xfer_telemetry(read.last_handle)

    def release_xfer_handle(self, handle: Any) -> None:
        """It does not cancel a posted transfer: UCX cannot, and the bytes still land."""
        if (read := self.reads.get(id(handle))) and read.sticks:
            read.sticks = False
            raise self._error("nixlBackendError", "NIXL_ERR_BACKEND")
        if read:
            self._raise(self._strike("release_xfer_handle", read))
            del self.reads[id(handle)]
            read.is_released = True
            if read.state is State.POSTED:
                self.abandoned.append(read)
            if read.rest is not None:
                self.real.release_xfer_handle(read.rest)
        self.real.release_xfer_handle(handle)

    def send_notif(self, agent: str | bytes, notif_msg: bytes) -> None:
        if self.network.refuses(notif_msg):
            raise self._error("nixlBackendError", "NIXL_ERR_BACKEND")
        if self._peer(agent).is_reset:
            raise self._disconnected()
        named = functools.partial(self.network.concerned_by, notif_msg)
        self._raise(self.network.faults.strike("send_notif", named, needs_peer=True))
        self.network.observer.on_send(notif_msg)
        if not self._peer(agent).is_dead:
            self.real.send_notif(agent, notif_msg=notif_msg)
            self.network.pump(notifications=1)

    def get_new_notifs(self) -> dict[str, list[bytes]]:
        by_sender: dict[str, list[bytes]] = {}
        for notification in self.unread:
            by_sender.setdefault(notification.sender, []).append(notification.payload)
        self.unread.clear()
        return by_sender

    def _peer(self, name: str | bytes) -> Agent:
        return self.network.agents[name if isinstance(name, str) else name.decode()]

    def _read(self, handle: Any) -> Read:
        if id(handle) not in self.reads:  # nixl would follow a pointer that it has freed.
            detail = "nixl is given a transfer handle that was released, or never made"
            self.network.journal.report("NoCrash", "decode worker", detail)
            raise self._error("nixlInvalidParamError", "NIXL_ERR_INVALID_PARAM")
        return self.reads[id(handle)]

    def _strike(self, call: str, read: Read, needs_peer: bool = False) -> str | None:
        hurt = functools.partial(self.network.hurt_with, read)
        return self.network.faults.strike(call, hurt, needs_peer)

    def _raise(self, fault: str | None) -> None:
        if fault == "down":
            raise self._disconnected()
        if fault:
            raise self._error("nixlBackendError", "NIXL_ERR_BACKEND")

    def _disconnected(self) -> Exception:
        self.cut_off = list(self.reads.values())
        return self._error("nixlRemoteDisconnectError", "NIXL_ERR_REMOTE_DISCONNECT")

    def _error(self, kind: str, status: str) -> Exception:
        return injected(_nixl_error(self.real, kind, status))


@in_its_process
def _nixl_error(real: Any, kind: str, status: str) -> Exception:
    error: Exception = getattr(sys.modules[type(real.agent).__module__], kind)(status)
    return error
