"""The spec as the checker loads it: its state, properties, releases and scenarios."""

from model import prove, scenario, touring, view
from spec.connectors.nixl_pull import actions, lemmas, windows, witnesses
from spec.connectors.nixl_pull.protocol import PROTOCOL
from spec.connectors.nixl_pull.state import State
from spec.frame.properties import ReportedOnce, declare_properties
from spec.frame.releases import Settings, declare_releases

__all__ = ["State", "lemmas", "windows", "witnesses"]

declare_properties(PROTOCOL, actions.time_passes)
view(PROTOCOL.view)

RELEASES = declare_releases("nixl-pull")

scenario("aborts", "two chunked requests compete for one block on each side", CHUNKS=2)
scenario("queueing", "one request waits on D while the other loads", BLOCKS=2)
scenario("failed-reads", "a failed read ends its request", READS_FAIL=True)
scenario(
    "recompute",
    "a failed read is recomputed",
    READS_FAIL=True,
    FAILURE_POLICY="recompute",
    CHUNKS=2,
)
scenario(
    "busy-engines",
    "other traffic makes long steps and reuses blocks",
    REQUESTS=1,
    BLOCKS=2,
    D_BLOCKS=2,
    OTHER_TRAFFIC="any",
)
# If the step after the prefill may be long, the shortest traces spend the whole lease in it.
scenario(
    "slow-router",
    "the same, but the lease runs down outside a step",
    REQUESTS=1,
    BLOCKS=2,
    OTHER_TRAFFIC="later",
)
scenario("retry", "two short requests, and the router may retry one", RETRIES=1)

_RECENT = RELEASES.since("0.29.0")
_PROMPT: Settings = {"SLOW_WORLD": False}  # for two requests, where the mechanism is not about time
_RECOMPUTE: Settings = {"READS_FAIL": True, "FAILURE_POLICY": "recompute"}
_ONE: Settings = {"REQUESTS": 1}

scenario(
    "preemption",
    "two requests on D need a second block each, and there are two in all",
    _RECENT,
    **_PROMPT | _RECOMPUTE,
    MAX_TOKENS=2,
    BLOCKS=2,
    D_BLOCKS=2,
)
scenario(
    "reset",
    "an operator preempts a prefill or a recomputation",
    _RECENT,
    **_PROMPT | _RECOMPUTE,
    PREEMPTS=True,
    CHUNKS=2,
)
scenario(
    "async-prefill",
    "P schedules ahead of its worker",
    _RECENT,
    **_PROMPT,
    ASYNC="prefill",
    CHUNKS=2,
    PREEMPTS=True,
)
scenario(
    "async-decode",
    "D schedules ahead of its worker",
    _RECENT,
    **_PROMPT,
    ASYNC="decode",
    BLOCKS=2,
    READS_FAIL=True,
)
scenario(
    "slow-async-prefill", "the same with one request and time", _RECENT, **_ONE, ASYNC="prefill"
)
scenario("slow-async-decode", "the same for D", _RECENT, **_ONE | _RECOMPUTE, ASYNC="decode")
scenario(
    "deferred-load",
    "a load waits for the pass in flight",
    RELEASES.since("0.33.0"),
    **_PROMPT,
    ASYNC="decode",
    DEFERS_LOADS=True,
    BLOCKS=2,
    D_BLOCKS=2,
)
scenario("tp-1-to-2", "two ranks read from one", _RECENT, **_ONE, D_RANKS=2, READS_FAIL=True)
scenario(
    "tp-2-to-1",
    "one rank reads from two, with a handle for each",
    _RECENT,
    **_ONE,
    P_RANKS=2,
    READS_FAIL=True,
)
scenario(
    "refused-post",
    "nixl refuses the first of a read's two handles",
    _RECENT,
    **_PROMPT,
    P_RANKS=2,
    POSTS_FAIL=True,
)
scenario(
    "tp-2-to-2",
    "two ranks on each side, and traffic that reuses their blocks",
    _RECENT,
    **_ONE | _RECOMPUTE,
    P_RANKS=2,
    D_RANKS=2,
    OTHER_TRAFFIC="later",
)
scenario(
    "stuck-handle",
    "a failed handle cannot be released at first",
    RELEASES.since("0.30.0"),
    **_ONE | _PROMPT,
    READS_FAIL=True,
    HANDLES_STICK=True,
)
scenario(
    "renewals",
    "heartbeats come at the last moment, and renewed leases end",
    _RECENT,
    BLOCKS=2,
    ABORTS=False,
    MARKS_RENEWALS=True,
)
scenario(
    "partial-hit",
    "D has the first block of each prompt",
    _RECENT,
    **_PROMPT | _RECOMPUTE,
    PREFIX_HIT="partial",
    BLOCKS=2,
    D_BLOCKS=2,
)
# Older releases always load the last token.
scenario("full-hit", "D has all that P has computed", RELEASES.since("0.35.0"), PREFIX_HIT="full")
# On 0.29.0 that leads to release-leaves-metadata.
scenario(
    "rejected",
    "D's API server rejects requests, which have one id",
    RELEASES.since("0.30.0"),
    **_PROMPT,
    REJECTS=True,
    REUSES_ID=True,
    BLOCKS=2,
)
scenario(
    "not-streamed",
    "D's API server follows an abort or an error with a rejection",
    RELEASES.since("0.30.0"),
    **_PROMPT,
    STREAMS=False,
    READS_FAIL=True,
)
scenario(
    "refused-notifications",
    "nixl raises as it is given a heartbeat or a release",
    _RECENT,
    **_ONE,
    NOTIFS_FAIL=True,
    OTHER_TRAFFIC="later",
)
scenario("handshakes", "a handshake is slow, or fails", _RECENT, HANDSHAKES_FAIL=True)
scenario(
    "lost-notifications",
    "notifications are late, or lost",
    _RECENT,
    **_ONE,
    NOTIFS_GET_LOST=True,
    OTHER_TRAFFIC="later",
)
scenario(
    "half-read",
    "a read stops halfway, while P may reuse its source",
    _RECENT,
    **_ONE | _RECOMPUTE,
    HALF_READS=True,
    BLOCKS=2,
    D_BLOCKS=2,  # so that D can have a long step, and miss its heartbeats
    OTHER_TRAFFIC="later",
)
scenario("reused-id", "a client gives two requests one id", **_PROMPT, REUSES_ID=True, BLOCKS=2)
scenario(
    "worker-processes",
    "workers poll between steps, and an engine takes input in one",
    RELEASES.since("0.34.0"),
    **_ONE,
    WORKER_PROCESSES=True,
    READS_FAIL=True,
)
scenario(
    "async-worker-processes",
    "the same for two requests, while D schedules ahead",
    RELEASES.since("0.34.0"),
    **_PROMPT,
    WORKER_PROCESSES=True,
    ASYNC="decode",
    BLOCKS=2,
)
scenario("dead-peer", "P or D disappears", _RECENT, **_PROMPT, PEERS_DIE=True, BLOCKS=2)

touring(
    not_on=RELEASES.until("0.11.0"),  # There the rig has only the scheduler half.
    also_on=["0.13.0", "0.29.0"],
    incidental=["prefill_blocks", "decode_blocks", "failure_policy"],
    must_finish=["router_retries"],  # `settle` would let a release overtake the second read.
)

# With the mechanisms of the first seven scenarios and no assumption, far too large to explore.
prove(
    ReportedOnce,
    REQUESTS=3,
    RETRIES=1,
    BLOCKS=2,
    D_BLOCKS=2,
    CHUNKS=2,
    READS_FAIL=True,
    OTHER_TRAFFIC="any",
    PROMPT_PREFILL_STEPS=False,
    TIMELY_HEARTBEATS=False,
    ONE_READER=False,
    NO_ABORT_BEFORE_HANDSHAKE=False,
    NO_ABORT_AFTER_PIN=False,
    NO_ABORT_AFTER_DRAIN=False,
    NO_ID_REUSE_WHEN_REJECTED=False,
)
