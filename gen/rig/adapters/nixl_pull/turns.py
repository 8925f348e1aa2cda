"""Conversations for bidirectional transfer, in which P reads the first turn's KV from D."""

from gen.rig.cluster import Cluster
from gen.rig.deployment import Deployment
from gen.rig.model import prompt_for
from gen.rig.prompts import NO_KEYS, ExtraKeys

# In tokens. P computes fewer than the threshold itself, in place of reading them.
THRESHOLD, _ANSWER, _QUESTION = 4, 8, 4


def converse(cluster: Cluster) -> None:
    """The cluster is at rest, and both engines are up."""
    shape, has_drafts = cluster.setup.shape, cluster.decode.settings.draft_tokens
    longest = len(shape.prompt("")) - _ANSWER - _QUESTION
    # One of three answers in a row ends on a draft that was accepted.
    plans = [(_prompt_turn, _ANSWER - less) for less in range(3 if has_drafts else 1)]
    for second_turn, answer in (*plans, (_late_turn, _ANSWER), (_failed_turn, _ANSWER)):
        if cluster.journal.go_on():
            second_turn(cluster, _first_turn(cluster, longest, answer, shape.keys))
            _let_expire(cluster)
    if cluster.journal.go_on():
        first = _first_turn(cluster, THRESHOLD - 2, 1, NO_KEYS)
        _second_turn(cluster, first, "a second turn too short to read")
        _let_expire(cluster)


def check_released(cluster: Cluster) -> None:
    """Once P is done with a second turn, D must not keep the first one's blocks."""
    decode, excused = cluster.decode, cluster.journal.excused
    for name, route in cluster.router.routes.items():
        first = decode.request_id(route.follows or name)
        if route.follows and first in decode.held and excused.isdisjoint([name, route.follows]):
            detail = f"the blocks of {first} outlast its next turn, until a timeout"
            cluster.journal.report("FreedWithoutTimeout", "decode scheduler", detail)


def _prompt_turn(cluster: Cluster, first: str) -> None:
    second, prefill = _second_turn(cluster, first, "a second turn"), cluster.prefill
    if not _can_be_read(cluster.deployment):
        return
    route = cluster.router.routes[first]
    start = prefill.calls[prefill.request_id(second)].computed_from
    computed_by_decode = len(route.prompt) + route.decode_tokens - 1
    is_excused = {first, second} & cluster.journal.excused
    if start is not None and start < computed_by_decode and not is_excused:
        detail = f"{prefill.request_id(second)} is prefilled again, not loaded from D"
        cluster.journal.report("NoFailureWithoutFault", "prefill scheduler", detail)


def _can_be_read(deployment: Deployment | None) -> bool:
    """D stages no answer in a host buffer, and drafts may take a Mamba state past its end."""
    assert deployment
    has_drafted_state = deployment.model == "mamba" and deployment.speculative_method
    return not (deployment.options.get("host_buffers") or has_drafted_state)


def _late_turn(cluster: Cluster, first: str) -> None:
    """D has given the blocks to others. The turn may fail, but must not use what it finds there."""
    _let_expire(cluster)
    cluster.decode.submit_other_traffic()
    cluster.run_to_rest()
    _second_turn(cluster, first, "a second turn after D's expiry", may_fail=True)


def _failed_turn(cluster: Cluster, first: str) -> None:
    cluster.network.fail_next_post()
    _second_turn(cluster, first, "a second turn whose read fails")


def _first_turn(cluster: Cluster, tokens: int, answer: int, keys: ExtraKeys) -> str:
    shape, router = cluster.setup.shape, cluster.router
    prompt = prompt_for(f"{shape.seed}{router.unused_name()}", tokens)
    name = router.send(prompt, keys, answer, "a first turn")
    cluster.run_to_rest()
    return name


def _second_turn(cluster: Cluster, first: str, what: str, may_fail: bool = False) -> str:
    if first not in cluster.decode.answers_by_name:  # The deployment's fault has ended it on P.
        return first
    unused = _ANSWER - cluster.router.routes[first].decode_tokens
    question = prompt_for(what, _QUESTION + unused)  # So the prompt has the deployment's length.
    second = cluster.router.send(question, NO_KEYS, 1, what, follows=first)
    if may_fail:
        cluster.journal.record_fault([second])
    cluster.run_to_rest()
    is_answered = second in cluster.prefill.answers_by_name
    if is_answered and second in cluster.journal.excused and second in cluster.router.stranded:
        cluster.router.abort(second)  # The client has had P's error.
    return second


def _let_expire(cluster: Cluster) -> None:
    check_released(cluster)
    cluster.settler.wait_out_leases(1)
