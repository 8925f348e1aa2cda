"""The mechanisms that a scenario can enable, the switches of a release, and the assumptions."""

from model import param
from spec.frame.children import CHILDREN, HAS_CHILDREN, SHARE_PARAMS
from spec.frame.releases import assumption, switch
from spec.frame.router import STREAMS, rejection_of
from spec.frame.sizes import BLOCKS, MAX_TOKENS, NAMES, REQUESTS, RETRIES, refuse

WRITES_FAIL = param("WRITES_FAIL", True, meaning="the transfer engine may fail a write")
STALLS = param("STALLS", False, meaning="time may pass while the outside world holds a request up")
ONE_STALL = param("ONE_STALL", False, meaning="STALLS is for one tick, and never for the network")
RECOMPUTES = param("RECOMPUTES", False, meaning="kv_load_failure_policy is recompute, not fail")

refuse(MAX_TOKENS > 1 or RETRIES, "MAX_TOKENS or RETRIES")
LAYERWISE = param("LAYERWISE", False, meaning="transfer_mode is layerwise, not request")
CONNECTIONS_LOST = param("CONNECTIONS_LOST", False, meaning="a pull's TCP connection may break")
LEAVES_EARLY = param("LEAVES_EARLY", True, meaning="a client may leave D before its KV is written")
P_BLOCKS = param("P_BLOCKS", BLOCKS, range(1, BLOCKS + 1), "blocks in P's pool, if not BLOCKS")
NUM_WORKERS = param("NUM_WORKERS", 10, range(1, 11), "the option num_workers, on P")
SENDER_TASKS = 2 * NUM_WORKERS

# Each request's own pull, and then the release that follows each one's rejection.
PULL_NAMES = (*NAMES[: len(REQUESTS)], *[rejection_of(r) for r in REQUESTS if not STREAMS])
PULLS = range(len(PULL_NAMES))
REJECTIONS = PULLS[len(REQUESTS) :]
IDS_MAY_BE_SHARED = STREAMS and not LAYERWISE  # The model covers no other case.

# Switches.
REPORTS_FAILED_PULL = switch(
    "REPORTS_FAILED_PULL", "_handle_failed_recv tells D's scheduler of a failure", since="0.30.0"
)
REPORTS_EMPTY_PULL = switch(
    "REPORTS_EMPTY_PULL", "process_pulling_result reports a pull with no blocks", until="0.32.0"
)
FAILS_OMITTED_PULL = switch(
    "FAILS_OMITTED_PULL", "D fails a pull that P's last answer leaves open", since="0.33.0"
)
REMEMBERS_EXPIRED = switch(
    "REMEMBERS_EXPIRED", "P refuses a pull that is in _expired_transfer_ids", since="0.34.0"
)
SWEEPS_ON_A_TIMER = switch(
    "SWEEPS_ON_A_TIMER", "_expire_sends runs each second, and not in P's steps", since="0.35.0"
)
ABORT_NEEDS_ENTRY = switch(
    "ABORT_NEEDS_ENTRY", "record_send_reqs raises for an abort that has no entry", until="0.35.0"
)
WATCHES_CONNECTION = switch(
    "WATCHES_CONNECTION", "D fails a pull as soon as its connection is lost", since="0.35.0"
)
REMEMBERS_ABORTED = switch(
    "REMEMBERS_ABORTED", "record_send_reqs puts an abort in _expired_transfer_ids", since="0.36.0"
)
HOLD_NEEDS_ENTRY = switch(
    "HOLD_NEEDS_ENTRY", "record_send_reqs raises for a hold that has no entry", until="0.36.0"
)
PROMPTS_HAVE_OWN_IDS = switch(
    "PROMPTS_HAVE_OWN_IDS", "the API server numbers the transfer ids of a list", since="0.36.0"
)
CHILDREN_SHARE_AN_ID = SHARE_PARAMS and not (CHILDREN == "prompts" and PROMPTS_HAVE_OWN_IDS)
HAS_TRANSFER_MODE = switch(
    "HAS_TRANSFER_MODE", "the connector has the option transfer_mode", since="0.36.0"
)

# A proposal.
REMEMBERS_SENT = param(
    "REMEMBERS_SENT", False, meaning="P puts a transfer that it has sent in _expired_transfer_ids"
)

# Mechanisms that every release has. A mutant in findings.toml takes each away.
HOLDS_EXPIRE = param("HOLDS_EXPIRE", True, meaning="_expire_sends frees a hold that is overdue")
WRITES_KEEP_THE_HOLD = param(
    "WRITES_KEEP_THE_HOLD", True, meaning="_expire_sends spares a hold that is being written"
)
WAITS_TIME_OUT = param("WAITS_TIME_OUT", True, meaning="P refuses a pull that has waited too long")
QUEUED_ABORT_RELEASES = param(
    "QUEUED_ABORT_RELEASES", True, meaning="D sends a release for a request that never had blocks"
)
KEEPS_PLACEHOLDER = param(
    "KEEPS_PLACEHOLDER", True, meaning="a prefill takes over the entry that an early pull waits on"
)

PULLS_SUCCEED = assumption(
    "PULLS_SUCCEED", "no write fails, and no pull times out on a slow P", until="0.30.0"
)
PULLS_COME_IN_TIME = assumption(
    "PULLS_COME_IN_TIME", "no pull is held up until P has forgotten its transfer"
)
ANSWERS_COME_IN_TIME = assumption(
    "ANSWERS_COME_IN_TIME", "P's answer to a pull is not held up until D stops waiting"
)
PREFILL_GETS_REQUEST = assumption("PREFILL_GETS_REQUEST", "P gets each request that D gets")
PREFILL_ENDS_BY_LENGTH = assumption(
    "PREFILL_ENDS_BY_LENGTH", "the token that P samples is not EOS or a stop token"
)
UNIQUE_TRANSFER_IDS = assumption("UNIQUE_TRANSFER_IDS", "each request has its own transfer id")
SAME_ORDER = assumption(
    "SAME_ORDER", "requests that would fill D's pool do not overtake ones that would fill P's"
)
FEW_PULLS_OVERTAKE = assumption(
    "FEW_PULLS_OVERTAKE", "nor do as many as P has sender tasks overtake ones that fill its pool"
)
REJECTIONS_BEAT_THE_WRITE = assumption(
    "REJECTIONS_BEAT_THE_WRITE", "in request mode, a rejection reaches P before its transfer ends"
)
NO_CANCELLED_PREFILL = assumption(
    "NO_CANCELLED_PREFILL", "in request mode, the router aborts none on P that it has sent to D"
)
NO_ABORT_AFTER_HOLD = assumption(
    "NO_ABORT_AFTER_HOLD", "no client leaves after the prefill, unless D has the request"
)
NO_ABORT_IN_PREFILL_QUEUE = assumption(
    "NO_ABORT_IN_PREFILL_QUEUE", "none is aborted in P's queue", until="0.35.0"
)
NO_ABORT_IN_DECODE_QUEUE = assumption(
    "NO_ABORT_IN_DECODE_QUEUE", "none is aborted in D's queue", until="0.32.0"
)
CONNECTIONS_OUTLAST_WRITES = assumption(
    "CONNECTIONS_OUTLAST_WRITES", "no connection is lost while P has yet to write one of its pulls"
)
LAYER_WRITES_SUCCEED = assumption("LAYER_WRITES_SUCCEED", "in layerwise mode, no write fails")
RELEASES_GO_ALONE = assumption(
    "RELEASES_GO_ALONE", "in layerwise mode, an abort in D's queue shares no step with a pull"
)
REJECTIONS_GO_ALONE = assumption(
    "REJECTIONS_GO_ALONE", "in layerwise mode, a rejection before the ack has a step to itself"
)
NO_PREEMPTION = assumption("NO_PREEMPTION", "nobody makes a layerwise P preempt")

if LAYERWISE and not HAS_TRANSFER_MODE:
    raise ValueError("this release has no layerwise mode")
refuse(LAYERWISE and HAS_CHILDREN, "LAYERWISE with CHILDREN")
refuse(CONNECTIONS_LOST and not WATCHES_CONNECTION, "CONNECTIONS_LOST without WATCHES_CONNECTION")


def request_of(p: int) -> int:
    return p % len(REQUESTS)
