"""What may be mutated. It is read off vLLM's source, and looks at no test and no coverage."""

import ast
import re

_NIXL = "vllm.distributed.kv_transfer.kv_connector.v1.nixl"
# The methods that a request passes through, from its arrival until its blocks are free.
FUNCTIONS = {
    ("vllm.v1.core.sched.scheduler", "Scheduler"): """
        add_request _enqueue_waiting_request schedule _holds_kv_blocks _needs_no_more_steps
        _build_kv_connector_meta _update_after_schedule _preempt_request reset_prefix_cache
        update_from_output _update_request_with_output finish_requests _connector_finished
        _free_request _free_blocks _request_blocks_can_be_freed _free_request_blocks
        _drain_deferred_frees _drain_deferred_loads _reserve_parked
        _inflight_prefill_reserved_blocks _unreserve_parked _handle_blocked_waiting_request
        _update_waiting_for_remote_kv _update_from_kv_xfer_finished _handle_failed_recving
        _handle_invalid_blocks _update_requests_with_invalid_blocks
        has_requests has_finished_requests should_schedule
    """,
    ("vllm.v1.core.sched.async_scheduler", "AsyncScheduler"): "_update_after_schedule",
    ("vllm.v1.engine.core", "EngineCore"): """
        add_request abort_requests _process_aborts_queue step step_with_batch_queue
    """,
    ("vllm.distributed.kv_transfer.kv_connector.utils", "KVOutputAggregator"): "aggregate",
    (f"{_NIXL}.connector", "NixlBaseConnector"): """
        on_new_request get_num_new_matched_tokens update_state_after_alloc build_connector_meta
        update_connector_output request_finished_all_groups get_transfer_results
        get_block_ids_with_load_errors
    """,
    (f"{_NIXL}.connector", "NixlPullConnector"): "start_load_kv",
    (f"{_NIXL}.base_scheduler", "NixlBaseConnectorScheduler"): """
        on_new_request _stop_heartbeat build_connector_meta update_connector_output
    """,
    (f"{_NIXL}.pull_scheduler", "NixlPullConnectorScheduler"): """
        get_num_new_matched_tokens update_state_after_alloc request_finished
    """,
    (f"{_NIXL}.base_worker", "NixlBaseConnectorWorker"): """
        _ensure_handshake _background_nixl_handshake _apply_prefix_caching _pair_blocks
        get_transfer_results _pop_done_transfers _handle_failed_transfer _try_release_xfer_handle
        get_block_ids_with_load_errors _step_housekeeping _reap_expired_send_leases
        _send_heartbeats _record_heartbeat_sent _handle_heartbeat
    """,
    (f"{_NIXL}.pull_worker", "NixlPullConnectorWorker"): """
        start_load_kv _read_blocks_for_req _read_blocks _is_remote_read_expired
        _get_lease_lapsed_recvs _get_new_notifs
    """,
}

# Words in the identifiers of what is no part of KV transfer's lifecycle, or is off in the rig.
LEFT_OUT = {
    "logs": "^logger$|^_?log_|timestamp",
    "statistics": "stats|metrics|iteration_|events?$|workload|_kv_fetch_|num_executed_steps"
    "|^connector_prefix_cache|^total_(failed|affected)|^num_affected|deferred_waiting",
    "speculative decoding": "spec_token|spec_decode|draft|lookahead|dynamic_sd|prefill_scheduled",
    "encoders and EC connectors": "encoder|(^|_)ec_|mrope|effective_computed",
    "LoRA": "lora",
    "Mamba, MLA and hybrid models": "mamba|mla|diverged|partial_tail|replay|window_loaded|zero"
    "|cow_|block_copies|boundary_state|hisparse|remove_skipped_blocks",
    "structured output": "structured|grammar|deferred_step|request_errors",
    "streaming sessions": "stream|resumable|continuing_reqs",
    "pooling": "pooling|pooler",
    "other outputs": "logprob|sampling_mask|nans|aux_output|watermark|weight_version",
    "pipeline and context parallelism": "(^|_)(pp|pcp|dcp)_|_wait_for_new_request|eligible_step",
    "data parallelism": "throttle|defer_prefills|capacity_bound|finished_req_ids_dict",
    "host buffers": "host_buffer|need_save|mixed_mem|dram|pending_recv_notif|direct_.*recv",
    "bidirectional transfer": "bidirectional|recompute_threshold|decoder_kv_blocks",
    "differing block sizes and layouts": "different_block|block_size_ratio|hetero|permute"
    "|post_process|by_region",
    "scheduling policies and limits": "^priority$|cache_aware|long_prefill|(?<!take_)async_kv"
    "|inflight_kv|aborted_kv_loads|skip_reading",
    "pause and sleep": "^paused_|generation",
}
_OFF = re.compile("|".join(LEFT_OUT.values()), re.IGNORECASE)
_ON = re.compile("^(UNPAUSED|enable_chunked_prefill|groups_match)$")
_LEAVES = ast.Return | ast.Continue | ast.Break | ast.Raise


def truth(node: ast.expr) -> bool | None:
    """An expression's value if those features alone decide it."""
    match node:
        case ast.BoolOp(op, values):
            decisive, found = isinstance(op, ast.Or), {truth(value) for value in values}
            return decisive if decisive in found else None if None in found else not decisive
        case ast.UnaryOp(ast.Not(), operand):
            return None if (value := truth(operand)) is None else not value
        case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
            return None if (value := truth(left)) is None else value != isinstance(op, ast.Is)
        case ast.Compare(left, [op, *_], comparators):
            known = [value for value in map(truth, [left, *comparators]) if value is not None]
            return known[0] != isinstance(op, ast.IsNot | ast.NotEq | ast.NotIn) if known else None
        case ast.Call(ast.Name("all"), [ast.GeneratorExp(inner)]):
            return truth(inner)
        case ast.Call(inner) | ast.Subscript(inner) | ast.NamedExpr(value=inner):
            return truth(inner)
        case ast.Name(word) | ast.Attribute(attr=word):
            if _ON.search(word) or _OFF.search(word):
                return bool(_ON.search(word))
            return truth(node.value) if isinstance(node, ast.Attribute) else None
    return None


def kept(block: list[ast.stmt]) -> list[ast.stmt]:
    """The statements of a block that are in the pool, or that hold one that is."""
    statements = []
    for statement in block:
        if _is_kept(statement):
            statements.append(statement)
        match statement:
            case ast.If(test, [*_, last]) if truth(test) and isinstance(last, _LEAVES):
                break
    return statements


def blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The blocks directly inside a statement, but for those that only such a feature enters."""
    match statement:
        case ast.If(test, body, orelse) | ast.While(test, body, orelse):
            return {True: [body], False: [orelse], None: [body, orelse]}[truth(test)]
        case ast.For(_, items, body, orelse):
            return [] if truth(items) is False else [body, orelse]
        case ast.Try(body, handlers, orelse, final):
            return [body, *(handler.body for handler in handlers), orelse, final]
        case ast.With(body=body) | ast.FunctionDef(body=body):
            return [body]
    return []


def _is_kept(statement: ast.stmt) -> bool:
    match statement:
        case ast.Return() | ast.Continue() | ast.Break():
            return True
        case ast.Expr(ast.Call(_, arguments) as call):
            return not (_are_off([call]) or _are_off(arguments))
        case ast.Assign(targets, value):
            return not (_are_off(targets) or _are_off([value]))
        case ast.AugAssign(target, _, value) | ast.AnnAssign(target, _, ast.expr() as value):
            return not (_are_off([target]) or _are_off([value]))
        case ast.Delete(targets):
            return not _are_off(targets)
    return any(map(kept, blocks(statement)))  # So not assert, raise, import or a docstring.


def _are_off(nodes: list[ast.expr]) -> bool:
    return bool(nodes) and all(truth(node) is False for node in nodes)
