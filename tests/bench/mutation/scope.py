"""What may be mutated. It is read off vLLM's source, and looks at no test and no coverage."""

import ast
import re
from dataclasses import dataclass

# The methods of vLLM's core that a request passes through, until its blocks are free.
CORE = {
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
}


@dataclass(frozen=True)
class Connector:
    specs: tuple[str, ...]  # Their tests run, with those of the factory's configs for them.
    modules: tuple[str, ...]  # Their classes' methods are mutated, but for `NO_REQUESTS`.


def _within(package: str, names: str) -> tuple[str, ...]:
    return tuple(f"vllm.{package}.{name}" for name in names.split())


_V1 = "distributed.kv_transfer.kv_connector.v1"
CONNECTORS = {
    "nixl": Connector(
        ("nixl-pull", "nixl-push"),
        _within(f"{_V1}.nixl", "connector base_scheduler pull_scheduler push_scheduler")
        + _within(f"{_V1}.nixl", "base_worker pull_worker push_worker"),
    ),
    "offloading": Connector(
        ("offloading",),
        _within(_V1, "offloading_connector offloading.scheduler offloading.state offloading.worker")
        + _within(f"{_V1}.offloading.store_triggers", "on_compute on_handoff on_preemption")
        + _within("v1.kv_offload", "cpu.manager tiering.manager"),
    ),
}
# The methods that no request passes through, or that need an engine to sleep.
NO_REQUESTS = re.compile("^__|shutdown|checkpoint_(prepare|restore)|(unregister|restore)_kv_caches")

# Words in the identifiers of what only reports, and changes no KV, block or answer.
REPORTING = {
    "logs": "^logger$|^_?log_|timestamp|^config_info$",
    "statistics": "stats|metrics|iteration_|workload|^connector_prefix_cache|deferred_waiting"
    "|^total_(failed|affected)_tokens|hit_sources",
    "events": "events$|(?<!ready)(?<!stop)_event$",
}
# And of what cannot run, by what it needs that the rig lacks.
LEFT_OUT = {
    "an encoder": "(^|_)ec_|mrope|effective_computed|encoder_decoder",
    "other models": "replay|hisparse|csa_linear|pooling|pooler|prompt_embeds|dynamic_sd",
    "a tokenizer": "structured|grammar|deferred_step|request_errors",
    "logits or weights": "logprob|sampling_mask|nans|aux_output|watermark|weight_version",
    "pipeline or context parallelism": "(^|_)(pp|pcp|dcp)_|_wait_for_new_request|eligible_step",
    "data parallelism": "finished_req_ids_dict",
    "two kinds of memory": "mixed_mem|dram|pending_recv_notif|direct_.*recv|_mixed$",
    "a GPU's attention backends": "heterogeneous_attn|permute|packed_cache",
    "a GPU's allocator, to sleep": "generation|sleep_mode",
}
_OFF = re.compile("|".join([*REPORTING.values(), *LEFT_OUT.values()]), re.IGNORECASE)
_LEAVES = ast.Return | ast.Continue | ast.Break | ast.Raise


def is_in_scope(method: ast.FunctionDef) -> bool:
    """For a connector's own. A property or an overload has no one function to replace."""
    is_plain = {*map(ast.unparse, method.decorator_list)} <= {
        "staticmethod",
        "classmethod",
        "override",
    }
    return is_plain and not (NO_REQUESTS.search(method.name) or _OFF.search(method.name))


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
            if _OFF.search(word):
                return False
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
