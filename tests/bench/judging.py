"""What the observer costs a step, and what `kvspec judge` takes for ten million events."""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from gen.events.hooks import Tap
from gen.events.log import FORMAT, Log, raw_clock
from gen.events.scheduler import watch_scheduler
from tests.bench.measuring import measure
from tests.judge import traffic

BLOCKS, POOL, LATE = 32, 1000, 100  # in a request; requests that fit; one in so many goes wrong
RUNNING, PROMPT, ANSWER, STEPS = 256, 2048, 64, 600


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
    from gen.rig import loading

    new_cluster = loading.load("nixl-pull")
    costs = {False: [], True: []}
    for is_observed in (False, True) * 3:
        with new_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
            scheduler = _scheduler(cluster)
            log = Log(Path(folder), "scheduler")
            if is_observed:
                watch_scheduler(scheduler, Tap(log.put, raw_clock, _raise, keeps_repeats=False))
            costs[is_observed].append(_step_seconds(scheduler))
            log.close()
    plain, observed = (1000 * statistics.median(costs[each]) for each in (False, True))
    print(f"a step of {RUNNING} requests: {plain:.2f} ms of CPU, and {observed:.2f} ms if observed")


def _raise(error):
    raise error


def _scheduler(cluster):
    from gen.rig.vllm import engine_core

    cluster.start()
    config = cluster.decode.settings.kv_transfer_config | cluster.network.kv_transfer_config()
    blocks = (RUNNING + 32) * (PROMPT + ANSWER + 32) // 32
    settings = engine_core.EngineSettings(config, blocks, max_batched_tokens=8192)
    with (
        mock.patch.object(engine_core, "MAX_NUM_SEQS", RUNNING),
        mock.patch("gen.rig.engine.record_events"),
        mock.patch("gen.rig.engine.ContentMonitor"),
    ):
        return cluster.add_engine("other1", settings).core.scheduler


def _step_seconds(scheduler):
    """Of the whole process, and so with the writing thread."""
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

    arrivals = RUNNING // ANSWER
    requests = [request(number) for number in range(arrivals * (ANSWER + STEPS))]
    for step in range(ANSWER + STEPS):
        if step == ANSWER:
            began = time.process_time()
        for _ in range(arrivals):
            scheduler.add_request(requests.pop())
        scheduled = scheduler.schedule()
        ids = list(scheduled.num_scheduled_tokens)
        received = set(scheduled.kv_connector_metadata.reqs_to_recv)
        output = ModelRunnerOutput(
            req_ids=ids,
            req_id_to_index={each: index for index, each in enumerate(ids)},
            sampled_token_ids=[[7] for _ in ids],
            kv_connector_output=KVConnectorOutput(finished_recving=received),
        )
        scheduler.update_from_output(scheduled, output)
    assert len(ids) > 0.9 * RUNNING
    return (time.process_time() - began) / STEPS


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
