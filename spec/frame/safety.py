"""The properties that read the same in every protocol. Each protocol states the other four."""

from model import invariant
from spec.vllm.engine import Cluster


@invariant
def RightKV(s: Cluster) -> bool:
    return not s.history.wrong_kv


@invariant
def NoUseAfterFree(s: Cluster) -> bool:
    return not s.history.use_after_free


@invariant
def ReportedOnce(s: Cluster) -> bool:
    return not s.history.unawaited_report


@invariant
def NoCrash(s: Cluster) -> bool:
    return not s.history.crashed


@invariant
def NoFailureWithoutFault(s: Cluster) -> bool:
    return not s.history.failure_without_fault
