"""The mechanisms that a scenario can enable, the switches of a release, and the assumptions."""

from model import param
from spec.frame.releases import assumption, switch
from spec.frame.sizes import MAX_TOKENS, RETRIES, refuse

WRITES_FAIL = param("WRITES_FAIL", True, meaning="the transfer engine may fail a write")
STALLS = param("STALLS", False, meaning="time may pass while the outside world holds a request up")
RECOMPUTES = param("RECOMPUTES", False, meaning="kv_load_failure_policy is recompute, not fail")

refuse(MAX_TOKENS > 1 or RETRIES, "MAX_TOKENS or RETRIES")
LAYERWISE = param("LAYERWISE", False, meaning="transfer_mode is layerwise, not request")
CONNECTIONS_LOST = param("CONNECTIONS_LOST", False, meaning="a pull's TCP connection may break")

# Switches.
REPORTS_FAILED_PULL = switch(
    "REPORTS_FAILED_PULL", "_handle_failed_recv tells D's scheduler of a failure", since="0.30.0"
)
REPORTS_EMPTY_PULL = switch(
    "REPORTS_EMPTY_PULL", "process_pulling_result reports a pull with no blocks", until="0.32.0"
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
HAS_TRANSFER_MODE = switch(
    "HAS_TRANSFER_MODE", "the connector has the option transfer_mode", since="0.36.0"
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
SAME_ORDER = assumption("SAME_ORDER", "D gets the requests in the order that P does")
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
    "RELEASES_GO_ALONE", "in layerwise mode, an abort in D's queue has a step to itself"
)

if LAYERWISE and not HAS_TRANSFER_MODE:
    raise ValueError("this release has no layerwise mode")
refuse(LAYERWISE and not UNIQUE_TRANSFER_IDS, "LAYERWISE without UNIQUE_TRANSFER_IDS")
refuse(CONNECTIONS_LOST and not WATCHES_CONNECTION, "CONNECTIONS_LOST without WATCHES_CONNECTION")


def transfer_of(r: int) -> int:
    return r if UNIQUE_TRANSFER_IDS else 0
