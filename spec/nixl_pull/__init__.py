"""NixlConnector in pull mode: P pins a request's blocks under a lease, and D reads them."""

from model import prove, scenario
from spec import safety
from spec.nixl_pull import lemmas, properties, releases
from spec.nixl_pull.state import State

__all__ = ["State", "lemmas", "properties", "releases", "safety"]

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
scenario("retry", "two short requests; with ONE_READER off, the router may retry one", RETRIES=1)

# With every mechanism on and no assumption, at a size that is far too large to explore.
prove(
    safety.ReportedOnce,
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
)
