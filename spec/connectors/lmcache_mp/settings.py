"""The mechanisms that a scenario can enable, the switches of a release, and the assumptions."""

from model import param
from spec.frame.releases import assumption, switch
from spec.frame.sizes import BLOCKS, IDS, MAX_TOKENS, refuse

refuse(MAX_TOKENS > 1 and MAX_TOKENS * len(IDS) > BLOCKS, "MAX_TOKENS with so few BLOCKS")

# Every release has this table, and every request stays in it. Left on, it would be the shortest
# way to break CleanAtRest in each run, and hide all the others.
SENT_IDS = param("SENT_IDS", False, meaning="the model includes the worker's _returned_finished")

BLOCKING_LOOKUP = switch(
    "BLOCKING_LOOKUP",
    "get_num_new_matched_tokens waits for the server's replies",
    until="lmcache-0.5.7.post1",
)
BLOCKING_TRANSFERS = switch(
    "BLOCKING_TRANSFERS",
    "DataTransferContext copies before it returns",
    until="lmcache-0.5.7.post1",
)
FINISH_DROPS_LOOKUP = switch(
    "FINISH_DROPS_LOOKUP",
    "request_finished calls cleanup_lookup_result",
    since="lmcache-0.5.7.post1",
)
REPORTS_FAILED_LOADS = switch(
    "REPORTS_FAILED_LOADS",
    "get_finished marks a failed retrieve's blocks invalid",
    since="lmcache-0.5.7.post1",
)
FREE_FOLLOWS_SESSION = switch(
    "FREE_FOLLOWS_SESSION",
    "the server's free_lookup_locks collects the job, and unlocks only what it found",
    since="lmcache-0.5.7.post1",
)
READS_RESUMED_REQ_IDS = switch(
    "READS_RESUMED_REQ_IDS",
    "_process_cached_requests reads resumed_req_ids, which this vLLM lacks",
    since="0.36.0",
)

# Proposals, which no release has.
FINISH_FREES_LOCKS = param(
    "FINISH_FREES_LOCKS",
    "never",
    ("never", "known-hit", "whole-prompt", "any-state"),
    "request_finished frees a PREFETCHING request's known hit or whole prompt, or any hit",
)
LOAD_REPLACES_SENT = param(
    "LOAD_REPLACES_SENT",
    False,
    meaning="a request that finishes before its load is reported is not reported as sent",
)

# For mutants.
LOOKUP_LOCKS = param("LOOKUP_LOCKS", True, meaning="a lookup read-locks the chunk that it finds")
LOAD_UNLOCKS = param("LOAD_UNLOCKS", True, meaning="a retrieve frees its read lock")

NO_ABORT_BEFORE_ANSWER = assumption(
    "NO_ABORT_BEFORE_ANSWER", "no client leaves before a hit's answer, or a miss's query"
)
NO_ABORT_AFTER_ANSWER = assumption(
    "NO_ABORT_AFTER_ANSWER", "no client leaves between its lookup's answer and its allocation"
)
NO_ABORT_DURING_LOAD = assumption(
    "NO_ABORT_DURING_LOAD", "no client leaves between the start of its load and the report"
)
LOADS_BEFORE_EXPIRY = assumption(
    "LOADS_BEFORE_EXPIRY", "queues and steps never keep a load waiting for a read lock's whole TTL"
)
