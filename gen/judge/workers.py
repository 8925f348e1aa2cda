"""Leaves a mark for each thing that a worker has done about a hand-off."""

from gen.judge.marks import Marks
from gen.judge.results import Results
from gen.judge.schedulers import crash
from gen.judge.streams import Stream


def read_worker(stream: Stream, marks: Marks, results: Results) -> None:
    index, own, add = stream.index, stream.start.nixl or stream.start.engine, marks.add
    for event in stream.read():
        if event is None:
            continue
        kind, t = event["event"], event["t"]
        if kind == "read_end":
            ending = event["transfers"], event["running_at"]
            add(event["peer"], index, t, kind, event["request"], *ending)
        elif "peer" in event:
            add(event["peer"], index, t, kind, event["request"], event.get("fault"), None)
        elif kind == "hear":
            late = set(event["late"])
            for each in event["heartbeats"]:
                add((own, each), index, t, "renew", each, each in late, None)
            for each in event["releases"]:
                add((own, each), index, t, "hear", each, each in late, None)
        elif kind == "heartbeat":
            for each in event["requests"]:
                add((event["engine"], each), index, t, kind, each, None, None)
        elif kind == "expire":
            request, at, polled_at = event["request"], event["at"], event["polled_at"]
            unpolled = None if polled_at is None else max(0, at - polled_at) / 1e9
            add((own, request), index, at, kind, request, event["unread"], unpolled)
        elif kind == "crash":
            results.add(crash(index, event))
