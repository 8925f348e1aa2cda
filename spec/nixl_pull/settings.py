"""The mechanisms that a scenario can enable, the switches of a release, and the assumptions."""

from model import assumption, param
from spec.sizes import BLOCKS

D_BLOCKS = param("D_BLOCKS", 1, range(1, BLOCKS + 1), "blocks in D's pool; BLOCKS is P's")
ABORTS = param("ABORTS", True, meaning="clients may leave")
READS_FAIL = param("READS_FAIL", False, meaning="nixl may fail a read")
OTHER_TRAFFIC = param("OTHER_TRAFFIC", False, meaning="the engines serve other requests too")
FAILURE_POLICY = param("FAILURE_POLICY", "fail", ("fail", "recompute"), "kv_load_failure_policy")

ABORT_WITHDRAWS_ID = param(
    "ABORT_WITHDRAWS_ID", True, meaning="request_finished adds an aborted id to _reqs_not_processed"
)
NOTIFS_BEFORE_EXPIRY = param(
    "NOTIFS_BEFORE_EXPIRY",
    False,
    meaning="_reap_expired_send_leases reads the notifications first (a proposed fix)",
)

PROMPT_PREFILL_STEPS = assumption(
    "PROMPT_PREFILL_STEPS", "no lease runs out while its heartbeat waits for P's step to end"
)
TIMELY_HEARTBEATS = assumption(
    "TIMELY_HEARTBEATS", "no lease runs out while its heartbeat is in the network"
)
ONE_READER = assumption("ONE_READER", "the router gives each hand-off to one request on D")
NO_ABORT_BEFORE_HANDSHAKE = assumption(
    "NO_ABORT_BEFORE_HANDSHAKE", "no request is aborted in D's queue before D has met P"
)
NO_ABORT_AFTER_PIN = assumption(
    "NO_ABORT_AFTER_PIN", "no client leaves between the end of the prefill and the hand-off"
)
