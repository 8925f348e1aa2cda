"""A parameter of only those specs that import it, whose rig must then be told its value."""

from model import param

FAILURE_POLICY = param("FAILURE_POLICY", "fail", ("fail", "recompute"), "kv_load_failure_policy")
RECOMPUTES = FAILURE_POLICY == "recompute"
