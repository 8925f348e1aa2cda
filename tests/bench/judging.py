"""What the observer costs a step, and what `kvspec judge` takes for ten million events."""

import argparse
import gc
import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from gen.events import FORMAT
from gen.events.hooks import Tap
from gen.events.scheduler import watch_scheduler
from gen.events.worker import watch_worker
from tests.bench.measuring import measure
from tests.judge import traffic

BLOCKS, POOL, LATE = 32, 1000, 100  # in a request; requests that fit; one in so many goes wrong
RUNNING, PROMPT, ANSWER, STEPS = 256, 2048, 64, 600
LAYERS, HAND_OFFS, ARRIVALS = 80, 100, RUNNING // ANSWER


def write_logs(folder, events):
    """Returns how many requests read too late. Log would take longer than the judge does."""
    source, numbers = random.Random(0), dict.fromkeys(traffic.STREAMS, 0)
    files = {name: (folder / f"{name}.0.jsonl").open("w") for name in numbers}
    ahead = {name: 10**15 * (name[0] == "D") for name in numbers}

    def template(event):
        event = {"n": "@n", **event, "t": "@t"} | ({"at": "@t"} if "at" in event else {})
        text = json.dumps(event, separators=(",", ":")).replace('["@b"]', '"@b"')
        for key in "ntb":
            text = text.replace(f'"@{key}"', f"%({key})s")
        return text + "\n"

    def put(name, text, now, **values):
        files[name].write(text % {"n": numbers[name], "t": now + ahead[name], **values})
        numbers[name] += 1

    for name, file in files.items():
        header = {"kvspec_log": FORMAT, "stream": name, "first": 0, "host": name[0], "t": 0}
        print(
            json.dumps(header | {"clock": name[0], "wall": 0, "start": traffic.start(name)}),
            file=file,
        )
        put(name, template(traffic.start(name)), 0)
    ways = [
        [(name, template(each)) for name, each in way("%(p)s", "%(d)s", _Blocks())]
        for way in (traffic.served, traffic.read_too_late)
    ]
    tables = [json.dumps([*range(1 + n * BLOCKS, 1 + (n + 1) * BLOCKS)]) for n in range(POOL)]
    now = count = late = 0
    while sum(numbers.values()) < events:
        count += 1
        late += (is_late := count % LATE == 0)
        client = f"cmpl-{source.getrandbits(128):032x}-0"
        ids = {side: f"{client}-{source.getrandbits(32):08x}" for side in "pd"}
        for name, text in ways[is_late]:
            put(name, text, now := now + traffic.MILLISECOND, b=tables[count % POOL], **ids)
    for name, file in files.items():
        put(name, template({"event": "end"}), now)
        file.close()
    return late


class _Blocks(list):
    """Stands for a request's blocks in a template."""

    def __init__(self):
        super().__init__(["@b"])

    def __len__(self):
        return BLOCKS


def judge(events):
    with tempfile.TemporaryDirectory() as temporary:
        late = write_logs(folder := Path(temporary), events)
        size = sum(each.stat().st_size for each in folder.iterdir())
        cost = measure([sys.executable, "-m", "kvspec", "judge", folder, "--json"], status=1)
    result = json.loads(cost.output)
    (incident,) = result["incidents"]
    assert incident["is_certain"] and len(incident["requests"]) == late and not result["lacks"]
    print(f"{result['events']:,} events, {size / 2**20:,.0f} MiB, {late:,} violations: {cost}")


def observer():
    """A real scheduler of D with a full batch, whose workers answer at once."""
    from gen.events.log import Log, raw_clock
    from gen.rig import loading

    new_cluster = loading.load("nixl-pull")
    with new_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        cluster.start()
        plain, observed = _scheduler(cluster, "other1"), _scheduler(cluster, "other2")
        log = Log(Path(folder), "scheduler")
        watch_scheduler(observed, Tap(log.put, raw_clock, _raise, keeps_repeats=False))
        gc.freeze()  # As an engine does. Else one full collection would count for either side.
        # In turns, since the machine's speed varies.
        turns = zip(_steps(plain), _steps(observed), strict=True)
        costs = [sum(each[ANSWER:]) / STEPS for each in zip(*turns, strict=True)]
        writing = time.clock_gettime(time.pthread_getcpuclockid(log._thread.ident))
        log.close()
    added, writing = 1000 * (costs[1] - costs[0]), 1000 * writing / (ANSWER + STEPS)
    print(
        f"a scheduler's step of {RUNNING} requests: {1000 * costs[0]:.2f} ms, {added:.2f} ms more"
    )
    print(f"its writing thread: {writing:.2f} ms a step")
    with mock.patch("gen.rig.events.watch_worker"), new_cluster() as cluster:
        _workers(cluster)


def _workers(cluster):
    """Real workers. A hand-off costs the rig far more than it does the observer, which is timed."""
    from gen.events.log import Log, raw_clock

    spent = Counter()

    class Timed(Tap):
        def guarded(self, observe):
            def timed(*args, **keywords):
                began = time.thread_time()
                observe(*args, **keywords)
                spent[self.sink] += time.thread_time() - began

            return timed

    cluster.start()
    connectors = [engine.workers[0].connector for engine in cluster.engines]
    plain = _idle_step_seconds(connectors[1])
    with tempfile.TemporaryDirectory() as folder:
        logs = [Log(Path(folder), "worker") for _ in connectors]
        for connector, log in zip(connectors, logs, strict=True):
            watch_worker(connector, Timed(log.put, raw_clock, _raise))
        added = _idle_step_seconds(connectors[1]) - plain
        spent.clear()
        for _ in range(HAND_OFFS // ARRIVALS):
            for _ in range(ARRIVALS):
                cluster.submit_another_request()
            cluster.run_to_rest()
        assert len(cluster.decode.answers) == HAND_OFFS
        on_p, on_d = (1000 * spent[log.put] * ARRIVALS / HAND_OFFS for log in logs)
        for log in logs:
            log.close()
    print(f"a worker's step of {LAYERS} layers: {1000 * added:.2f} ms more")
    print(f"{ARRIVALS} hand-offs, in all their steps: {on_p:.2f} ms on P, {on_d:.2f} ms on D")


def _idle_step_seconds(connector):
    began = time.thread_time()
    for _ in range(STEPS):
        for _ in range(LAYERS):
            connector.wait_for_layer_load("")
            connector.save_kv_layer("", None, None)
        connector.get_transfer_results(set())
    return (time.thread_time() - began) / STEPS


def _raise(error):
    raise error


def _scheduler(cluster, name):
    from gen.rig.vllm import engine_core

    config = cluster.decode.settings.kv_transfer_config | cluster.network.kv_transfer_config()
    blocks = (RUNNING + 32) * (PROMPT + ANSWER + 32) // 32
    settings = engine_core.EngineSettings(config, blocks, max_batched_tokens=8192)
    with (
        mock.patch.object(engine_core, "MAX_NUM_SEQS", RUNNING),
        mock.patch("gen.rig.engine.record_events"),
        mock.patch("gen.rig.engine.ContentMonitor"),
        mock.patch.object(cluster, "_salts"),
    ):
        return cluster.add_engine(name, settings).core.scheduler


def _steps(scheduler):
    """The CPU time of each."""
    from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
    from vllm.v1.request import Request

    from gen.rig.vllm import frontend

    def request(number):
        params = {
            "do_remote_prefill": True,
            "remote_block_ids": [list(range(PROMPT // 32))],
            "remote_engine_id": "P",
            "remote_request_id": f"cmpl-{number:032x}-0-00000000",
            "remote_host": "127.0.0.1",
            "remote_port": 0,
        }
        made = frontend.new_request(f"cmpl-{number:032x}-0", [7] * PROMPT, params, ANSWER, 0, False)
        return Request.from_engine_core_request(made, None)

    requests = [request(number) for number in range(ARRIVALS * (ANSWER + STEPS))]
    for _ in range(ANSWER + STEPS):
        began = time.thread_time()
        for _ in range(ARRIVALS):
            scheduler.add_request(requests.pop())
        scheduled = scheduler.schedule()
        ids = list(scheduled.num_scheduled_tokens)
        received = set(scheduled.kv_connector_metadata.reqs_to_recv)
        output = ModelRunnerOutput(
            req_ids=ids,
            sampled_token_ids=[[7] for _ in ids],
            kv_connector_output=KVConnectorOutput(finished_recving=received),
        )
        scheduler.update_from_output(scheduled, output)
        yield time.thread_time() - began
    assert len(ids) > 0.9 * RUNNING


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.judging", description=__doc__)
    parser.add_argument("--only", choices=["judge", "observer"], help="run this part only")
    parser.add_argument("--events", type=int, default=10**7, help="default: %(default)s")
    options = parser.parse_args()
    if options.only != "observer":
        judge(options.events)
    if options.only != "judge":  # Last, since a child's peak memory starts from this process's.
        observer()


if __name__ == "__main__":
    main()
