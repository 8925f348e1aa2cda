"""`kvspec judge`, on made-up traffic."""

import gzip
import json
import subprocess
import sys

import pytest

from gen.events import log
from gen.judge.__main__ import main
from gen.judge.judging import judge
from gen.judge.results import PROPERTIES
from model.lang.errors import UsageError
from model.traces import itf
from spec.frame import glossary
from tests.judge import recordings, traffic
from tests.judge.recordings import HOUR

LEASE = "lease-expires-with-heartbeats-unread"
AHEAD = [0, HOUR, -HOUR]


def good(name="1"):
    return list(traffic.served(f"p{name}-0123abcd", f"d{name}-0123abcd", [1, 2]))


def late(on_d="late-0123abcd"):
    return list(traffic.read_too_late("early-0123abcd", on_d, [1, 2]))


def write(folder, steps, ahead=0, most_bytes=log.DEFAULT_BYTES):
    """Each stream in a folder of its name. P and D have a clock each."""
    for name, events in traffic.timed(steps, ahead).items():
        recordings.write(folder / name, events, name[0], most_bytes)
    return folder


def file_of(folder, stream):
    (path,) = (folder / stream).iterdir()
    return path


@pytest.fixture
def run(capsys):
    return lambda *arguments: (main(list(map(str, arguments))), capsys.readouterr().out)


@pytest.fixture
def result(run):
    def parsed(folder):
        status, output = run(folder, "--json")
        return json.loads(output) | {"status": status}

    return parsed


@pytest.mark.parametrize("ahead", AHEAD)
def test_good_traffic_is_shown_right_whatever_the_clocks(tmp_path, run, ahead):
    status, output = run(write(tmp_path, good() + good("2"), ahead))
    assert status == 0
    assert output.startswith("kvspec: shown right for 7 of 13 properties: 56 events of 4 requests")


@pytest.mark.parametrize("ahead", AHEAD)
def test_a_late_read_is_shown_wrong_whatever_the_clocks(tmp_path, result, ahead):
    found = result(write(tmp_path, good() + late() + good("2"), ahead))
    (incident,) = found["incidents"]
    assert (found["status"], incident["property"]) == (1, "NoUseAfterFree")
    assert incident["requests"] == ["late-0123abcd"]
    assert LEASE in incident["findings"]


@pytest.mark.parametrize("ahead", AHEAD)
@pytest.mark.parametrize(
    ("before", "status"),
    [([], 3), (good(), 1), ([*good(), 3600_000], 3)],
    ids=["no other hand-off", "a recent one", "one since which the clocks may have drifted"],
)
def test_only_messages_prove_an_order(tmp_path, result, ahead, before, status):
    """This hand-off is slow, so it does not show that D's read came after P's free."""
    ids, blocks = ("early-0123abcd", "late-0123abcd"), [1, 2]
    steps = [*before, *traffic.prefilled(ids[0], blocks), 30_000]
    steps += [*traffic.freed(ids[0], blocks, expires=True), 500]
    for step in (traffic.handed_off, traffic.posted, traffic.decoded):
        steps += step(*ids, blocks)
    assert result(write(tmp_path, steps, ahead))["status"] == status


def test_the_story_is_in_order_though_the_clocks_are_not(tmp_path, run):
    _, output = run(write(tmp_path, good() + late(), -HOUR))
    story = " ".join(output.split())
    steps = ["pins the blocks of a", "expires the lease of a", "posts the read of b", "[breaks NoU"]
    assert sorted(steps, key=story.index) == steps


def test_it_prints_the_formats_of_a_trace(tmp_path, run):
    folder = write(tmp_path / "logs", good() + late("<script>|*late-0123abcd"))
    outputs = {form: run(folder, "--format", form) for form in ("markdown", "html", "itf")}
    assert {status for status, _ in outputs.values()} == {1}
    assert "sequenceDiagram" in outputs["markdown"][1]
    assert "&lt;script&gt;|*late" in outputs["html"][1]
    assert "<script>|" not in outputs["html"][1]
    (tmp_path / "saved.itf.json").write_text(outputs["itf"][1])
    assert itf.read(tmp_path / "saved.itf.json").property == "NoUseAfterFree"


def test_a_request_can_be_asked_for(tmp_path, run):
    again = traffic.read_too_late("other-0123abcd", "wanted-0123abcd", [3])
    folder = write(tmp_path, [*good(), *late(), *again])
    assert "Requests: other-0123abcd is a" in run(folder, "--request", "wanted")[1]
    assert "no request with d1 in its id is seen to break" in run(folder, "--request", "d1")[1]


@pytest.mark.parametrize("stream", traffic.STREAMS)
def test_no_lost_line_or_cut_gives_a_pass_or_an_alarm(tmp_path, stream):
    path = file_of(write(tmp_path, good() + good("2")), stream)
    lines = path.read_bytes().splitlines(keepends=True)
    for at, line in enumerate(lines):
        for kept in (lines[:at], lines[:at] + lines[at + 1 :], [*lines[:at], line[:-3]]):
            path.write_bytes(b"".join(kept))
            results = judge([tmp_path]).results
            assert (results.verdict, recordings.alarms(results)) == ("not shown", set())


@pytest.mark.parametrize(
    ("gone", "lack"),
    [
        (["P"], "engine P: its scheduler's log is missing"),
        (["D worker"], "engine D: there are logs of 0 workers, not 1"),
        (["P", "P worker"], "engine P: requests name it, and it has no log"),
        (["D", "D worker"], "has no log on D"),
    ],
)
def test_a_missing_log_is_named(tmp_path, run, gone, lack):
    write(tmp_path, good())
    for stream in gone:
        file_of(tmp_path, stream).unlink()
    status, output = run(tmp_path)
    assert status == 3
    assert lack in output


def test_a_violation_is_shown_in_what_rotation_has_left(tmp_path, result):
    steps = [step for number in range(40) for step in good(number)]
    found = result(write(tmp_path, steps + late(), most_bytes=16_000))
    assert found["status"] == 1
    assert found["properties"]["BlocksFreed"] == "not shown"
    assert any("scheduler's log lacks" in each for each in found["lacks"])


def test_a_turn_that_p_reads_back_is_beyond_a_log(tmp_path, result):
    steps = good()
    next(e for name, e in steps if name == "D")["params"]["do_remote_decode"] = True
    assert result(write(tmp_path, steps))["properties"]["NoUseAfterFree"] == "beyond a log"


def last_on_d(steps, kind):
    return [event for name, event in steps if (name, event["event"]) == ("D", kind)][-1]


def test_a_request_that_only_a_shutdown_ends_is_not_shown_to_end(tmp_path, result):
    last_on_d(steps := good(), "finish")["reason"] = "aborted"
    assert result(write(tmp_path, steps))["properties"]["RequestEnds"] == "not shown"


def test_a_failed_block_of_no_reported_load_is_not_passed(tmp_path, result):
    last_on_d(steps := good(), "report")["other_invalid"] = 1
    assert result(write(tmp_path, steps))["properties"]["NoFailureWithoutFault"] == "not shown"


@pytest.mark.parametrize(("reprefillable", "status"), [(0, 3), (3, 0)])
def test_d_may_compute_a_drafters_lookahead_again(tmp_path, result, reprefillable, status):
    last_on_d(steps := good(), "run")["computed"] = 32 - 3
    for name, events in traffic.timed(steps).items():
        events[0]["reprefillable"] = reprefillable
        recordings.write(tmp_path / name, events)
    assert result(tmp_path)["status"] == status


def test_every_property_gets_a_verdict():
    assert set(PROPERTIES) >= glossary._ONLY_IN_THE_RIG.keys() | {
        each.__name__ for each in glossary.PROPERTIES
    }


def test_servers_that_had_no_request_show_nothing(tmp_path, result):
    found = result(write(tmp_path, []))
    assert (found["status"], found["lacks"]) == (3, ["no request came"])


def test_files_may_be_compressed_copied_twice_or_saved_on_windows(tmp_path, result):
    whole = result(write(tmp_path, good() + late()))
    paths = [file_of(tmp_path, each) for each in traffic.STREAMS]
    paths[0].with_suffix(".jsonl.gz").write_bytes(gzip.compress(paths[0].read_bytes()))
    paths[0].unlink()
    paths[1].with_name("copy.jsonl").write_bytes(paths[1].read_bytes())
    paths[2].write_text(paths[2].read_text(), "utf-16", newline="\r\n")
    paths[3].write_text(paths[3].read_text(), "utf-8-sig")
    (tmp_path / "notes.txt").write_text("not a log")
    assert result(tmp_path) == whole


def test_bad_input_is_refused(tmp_path):
    with pytest.raises(UsageError, match="no such folder"):
        judge([tmp_path / "missing"])
    with pytest.raises(UsageError, match="KVSPEC_OBSERVE"):
        judge([tmp_path])
    first, second = (file_of(write(tmp_path / "a", good()), "P"), file_of(tmp_path / "a", "D"))
    for before in (first.read_text(), first.read_text().rpartition('{"n"')[0]):  # ended, or not
        first.write_text(before + second.read_text())
        with pytest.raises(UsageError, match="another stream begins here"):
            judge([tmp_path])
    second.write_text(second.read_text().replace('"kvspec_log":1', '"kvspec_log":2'))
    with pytest.raises(UsageError, match="upgrade kvspec"):
        judge([tmp_path])


def test_a_terminal_shows_progress(tmp_path, capsys, as_on_a_terminal):
    as_on_a_terminal()
    assert main([str(write(tmp_path, good()))]) == 0
    shown = capsys.readouterr().err
    assert " events/s" in shown and " hand-offs/s" in shown


def test_the_command_needs_no_vllm(tmp_path):
    without = "import sys; sys.modules['torch'] = sys.modules['vllm'] = None"
    script = f"{without}; from kvspec.__main__ import main; main()"
    command = [sys.executable, "-c", script, "judge", write(tmp_path, good() + late())]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "")
    assert LEASE in done.stdout


def as_connector(folder, steps, **start):
    for name, events in traffic.timed(steps).items():
        events[0] |= start
        recordings.write(folder / name, events)


@pytest.mark.parametrize(
    "start",
    [
        {"connector": "MultiConnector", "children": ["NixlConnector"]},
        {"connector": "MooncakeConnector", "nixl": None},
    ],
)
def test_a_missing_d_is_missed_with_any_connector(tmp_path, result, start):
    is_nixl = "nixl" not in start
    steps = [(name, e) for name, e in good() if is_nixl or "worker" not in name]
    as_connector(tmp_path, steps, **start)
    assert result(tmp_path)["status"] == 0
    for stream in ("D", "D worker"):
        file_of(tmp_path, stream).unlink()
    assert result(tmp_path)["status"] == 3


def hears(**ids):
    nothing = {"heartbeats": [], "releases": [], "late": []}
    return "P worker", {"event": "hear", "rank": 0, **nothing, **ids}


def test_a_release_that_no_log_has_sent_shows_a_missing_d(tmp_path, result):
    steps = [*good(), hears(releases=["p1-0123abcd"], late=["p1-0123abcd"])]
    assert result(write(tmp_path, steps))["lacks"] == ["engine P: a reader has no log on D"]


@pytest.mark.parametrize(("is_renewed", "status"), [(False, 1), (True, 3)])
def test_a_lease_is_not_blamed_if_an_unknown_reader_renews_it(tmp_path, result, is_renewed, status):
    name = "dropped-0123abcd"
    steps = [*good(), *traffic.prefilled(name, [3])]
    steps += [("P", {"event": "abort", "request": name, "state": "finished"})]
    steps += [hears(heartbeats=[name])] * is_renewed
    steps += [60_000, *traffic.freed(name, [3], expires=True)]
    assert result(write(tmp_path, steps))["status"] == status


def test_no_damaged_byte_gives_a_pass_or_an_alarm(tmp_path):
    path = file_of(write(tmp_path, good()), "D")
    text = path.read_bytes()
    for at in range(0, len(text), 11):
        path.write_bytes(text[:at] + b"\xff" + text[at + 1 :])
        assert judge([tmp_path]).results.verdict == "not shown", at
    path.unlink()
    packed = bytearray(gzip.compress(text.replace(b"d1-", b"d2-", 1)))
    packed[-8:] = gzip.compress(text)[-8:]  # the checksum
    path.with_suffix(".jsonl.gz").write_bytes(packed)
    assert judge([tmp_path]).results.verdict == "not shown"


def test_no_link_or_archive_is_passed_over(tmp_path, result):
    write(tmp_path / "logs", good())
    (link := tmp_path / "logs/link").symlink_to(write(tmp_path / "elsewhere", late()))
    assert result(tmp_path / "logs")["events"] > result(tmp_path / "elsewhere")["events"]
    assert result(tmp_path / "logs")["status"] != 0
    link.unlink()
    (tmp_path / "logs/site.tar.gz").write_bytes(gzip.compress(b"more"))
    assert "unpack" in result(tmp_path / "logs")["lacks"][0]
