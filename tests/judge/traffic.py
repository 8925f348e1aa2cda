"""Made-up traffic through a P and a D, with the events that real ones give for it.

tests/judge/test_rig.py holds `served` against a real hand-off.
"""

START = {"event": "start", "connector": "NixlConnector", "children": [], "vllm": "0.36.0"}
MILLISECOND = 10**6
STREAMS = ("P", "P worker", "D", "D worker")


def start(stream):
    engine, _, worker = stream.partition(" ")
    if worker:
        return START | {"t": 0, "half": "worker", "engine": engine, "rank": 0, "nixl": engine}
    own = {"workers": 1, "block_size": 16, "has_mamba": False, "has_one_pool": True}
    return START | {"t": 0, "half": "scheduler", "engine": engine, "reprefillable": 0, **own}


def _event(kind, request=None, **fields):
    return {"event": kind} | ({"request": request} if request else {}) | fields


def _report(stream, request, kind, state):
    lists = {"received": [], "sent": [], "failed": []} | {kind: [request]}
    yield f"{stream} worker", _event("done", rank=0, **lists)
    yield stream, _event("report", **lists, invalid=[], other_invalid=0, states={request: state})


def _offer(on_p, blocks):
    roles = {"do_remote_prefill": True, "do_remote_decode": False}
    return roles | {"remote_engine_id": "P", "remote_request_id": on_p, "remote_block_ids": blocks}


def prefilled(on_p, blocks):
    length, params = 16 * len(blocks), {"do_remote_prefill": False, "do_remote_decode": True}
    yield "P", _event("add", on_p, length=length, params=params, state=None, differs_from=None)
    yield "P", _event("lookup", on_p, length=length, computed=0, hit=0, is_async=False)
    yield "P", _event("take", blocks=blocks)
    yield "P", _event("alloc", on_p, blocks=blocks, external=0)
    yield "P", _event("run", on_p, computed=0)
    yield "P", _event("finish", on_p, reason="length_capped")
    yield "P", _event("answer", on_p, holds=True, params=_offer(on_p, blocks))


def handed_off(on_p, on_d, blocks):
    length, params = 16 * len(blocks), _offer(on_p, blocks)
    yield "D", _event("add", on_d, length=length, params=params, state=None, differs_from=None)


def posted(on_p, on_d, blocks):
    length = 16 * len(blocks)
    yield "D", _event("lookup", on_d, length=length, computed=0, hit=length, is_async=True)
    yield "D", _event("take", blocks=blocks)
    yield "D", _event("alloc", on_d, blocks=blocks, external=length)
    yield "D worker", _event("read", on_d, rank=0, peer=["P", on_p], blocks=blocks)


def freed(on_p, blocks, *, expires=False):
    if expires:
        yield "P worker", _event("expire", on_p, rank=0, at=None, polled_at=None, unread=True)
    else:
        yield "P worker", _event("hear", rank=0, heartbeats=[], releases=[on_p], late=[])
    yield from _report("P", on_p, "sent", "finished")
    yield "P", _event("free", on_p, blocks=blocks, state="finished")


def decoded(on_p, on_d, blocks):
    ending = {"peer": ["P", on_p], "transfers": 1, "running_at": None}
    yield "D worker", _event("read_end", on_d, rank=0, **ending)
    yield from _report("D", on_d, "received", "loading")
    yield "D", _event("alloc", on_d, blocks=blocks, external=0)
    yield "D", _event("run", on_d, computed=16 * len(blocks) - 1)
    yield "D", _event("finish", on_d, reason="length_capped")
    yield "D", _event("answer", on_d, holds=False, params=None)
    yield "D", _event("free", on_d, blocks=blocks, state="finished")


def served(on_p, on_d, blocks):
    yield from prefilled(on_p, blocks)
    yield from handed_off(on_p, on_d, blocks)
    yield from posted(on_p, on_d, blocks)
    yield from freed(on_p, blocks)
    yield from decoded(on_p, on_d, blocks)


def read_too_late(on_p, on_d, blocks):
    yield from prefilled(on_p, blocks)
    yield from handed_off(on_p, on_d, blocks)
    yield from freed(on_p, blocks, expires=True)
    yield from posted(on_p, on_d, blocks)
    yield from decoded(on_p, on_d, blocks)


def timed(steps, ahead=0):
    """By stream, from its start to its end. A step is a millisecond, or a number of them to wait.

    D's clock is so many nanoseconds `ahead` of P's.
    """
    streams, now = {name: [] for name in STREAMS}, 0
    begun = [(name, start(name)) for name in STREAMS]
    for step in [*begun, *steps, *((name, _event("end")) for name in STREAMS)]:
        now += MILLISECOND * (step if isinstance(step, int) else 1)
        if not isinstance(step, int):
            name, event = step
            times = dict.fromkeys({"t", "at"} & {"t", *event}, now + ahead * (name[0] == "D"))
            streams[name].append(event | times)
    return streams
