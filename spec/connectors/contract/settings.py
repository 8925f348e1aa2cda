"""What a scenario can change, and the rules. docs/contract.md states each rule."""

from model import param
from spec.frame.failure_policy import RECOMPUTES
from spec.frame.sizes import refuse

PAIR = param("PAIR", False, meaning="a P and a D, in place of one engine with a cache")
WARM = param("WARM", True, meaning="the cache may have prompts from the start")
BLOCKING_SAVES = param("BLOCKING_SAVES", True, meaning="a save may end within its step")
LOADS = param("LOADS", "async", ("async", "sync"), "how the connector answers a hit")
SYNC_LOADS_FAIL = param("SYNC_LOADS_FAIL", False, meaning="a synchronous load may fail")

refuse(SYNC_LOADS_FAIL and (PAIR or LOADS != "sync"), "SYNC_LOADS_FAIL with PAIR or LOADS=async")
refuse(RECOMPUTES and LOADS != "sync", "FAILURE_POLICY=recompute with LOADS=async")

RULES = (
    "lookup-is-answered",
    "lookup-is-repeatable",
    "hit-is-loadable",
    "async-needs-tokens",
    "zero-tokens-load-nothing",
    "unused-hit-is-released",
    "metadata-is-sent-once",
    "resume-uses-new-blocks",
    "finish-needs-no-lookup",
    "finish-forgets-request",
    "layer-waits-for-load",
    "report-follows-io",
    "load-is-reported-once",
    "aborted-load-is-reported",
    "aborted-load-is-received",
    "failed-load-is-reported",
    "failure-is-flagged",
    "bad-blocks-are-named",
    "one-completion-frees",
    "save-follows-layer",
    "save-keeps-blocks",
    "preemption-ends-saves",
    "held-blocks-are-reported",
    "sent-only-if-held",
    "hand-off-keeps-blocks",
    "abort-releases-peer",
    "hold-expires",
)
DROPPED = param("DROPPED", "none", ("none", *RULES), "the one rule that the connector breaks")
BREAKS = {rule: rule == DROPPED for rule in RULES}
