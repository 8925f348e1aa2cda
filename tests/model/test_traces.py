"""Trace files, and `python -m model.trace`."""

import json

import itf_py
import pytest

import model.trace
from model.lang import loader
from model.traces import itf
from tests.model.examples import COUNTER, WRAPS

PARCEL = """
class Place(Enum):
    DEPOT = auto()
    DOOR = auto()

class Parcel(Record):
    place: Place
    weight: Annotated[int, Range(-2, 2)] | None

class State(Record):
    parcels: Annotated[list[Parcel], Size(2)]
    rang: bool

@action(p=[1])
def deliver(s, p):
    s.parcels[p] = Parcel(place=Place.DOOR, weight=-2)
    say("courier", f"leaves parcel {p} at the {s.parcels[p].place.name.lower()}")
    drive("courier.deliver", p, signed=False)
    elapse(30)

@invariant
def Rings(s):
    return s.rang or all(parcel.place is Place.DEPOT for parcel in s.parcels)
"""


@pytest.fixture
def save(check, write_spec, tmp_path):
    def save(*parts):
        assert check(write_spec(*parts), "--out", tmp_path / "out").status == 1
        (path,) = (tmp_path / "out").iterdir()
        return path

    return save


def test_a_trace_is_valid_itf(save):
    document = json.loads(save(PARCEL).read_text())
    assert document["#meta"]["format"] == "ITF" and "loop" not in document
    assert document["vars"] == ["parcels", "rang"]
    assert [state.pop("#meta")["index"] for state in document["states"]] == [0, 1]
    assert document["states"][1] == {
        "parcels": [
            {"place": "DEPOT", "weight": "None"},
            {"place": "DOOR", "weight": {"#bigint": "-2"}},
        ],
        "rang": False,
    }
    assert itf_py.trace_from_json(document).states[1].values["parcels"][1].weight == -2


def test_different_traces_of_the_same_actions_do_not_share_a_file(check, write_spec, tmp_path):
    spec = write_spec(
        COUNTER.replace("s.n + 1", "s.n + TOP"),
        "scenario('a', '', TOP=2, LIMIT=1)\nscenario('b', '', TOP=3, LIMIT=1)",
    )
    check(spec, "--out", tmp_path)
    saved = map(itf.read, itf.saved_in(tmp_path).values())
    assert {(each.scenario, each.steps[1].state["n"]) for each in saved} == {("a", 2), ("b", 3)}


def test_a_step_keeps_its_narration(save):
    step = itf.read(save(PARCEL)).steps[1]
    assert (step.action, step.seconds, step.breaks) == ("deliver(1)", 30, ["Rings"])
    assert [(r.actor, r.text) for r in step.sentences] == [
        ("courier", "leaves parcel 1 at the door")
    ]
    (call,) = step.calls
    assert repr((call.step, call.arguments, call.keywords)) == repr(
        ("courier.deliver", (1,), {"signed": False})  # As text, since 1 == True.
    )


@pytest.mark.parametrize("parts", [[PARCEL], [COUNTER, WRAPS.replace("s.n == 0", "False")]])
def test_a_trace_is_written_back_byte_for_byte(save, run, parts):
    path = save(*parts)
    ran = run(model.trace, path, "--format", "itf")
    assert (ran.status, ran.out) == (0, path.read_text())


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_line_endings_and_the_order_of_keys_change_nothing(run, tmp_path, form):
    path, other = loader.spec_folder() / "traces/abort-after-pin.itf.json", tmp_path / "other.json"
    text = json.dumps(json.loads(path.read_text()), sort_keys=True, indent="\t")
    other.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert itf.read(other) == itf.read(path)
    assert run(model.trace, other, "--format", form) == run(model.trace, path, "--format", form)


def test_a_whole_number_with_a_point_is_no_truth_value(tmp_path):
    path, other = loader.spec_folder() / "traces/abort-after-pin.itf.json", tmp_path / "other.json"
    other.write_text(path.read_text().replace(": 1,", ": 1.0,"))
    assert itf.dumps(itf.read(other)) == path.read_text()


def test_a_trace_is_shown_in_the_words_of_its_spec(save, run):
    shown = run(model.trace, save(PARCEL)).out
    assert "courier" in shown and "leaves parcel 1 at the door" in shown and "breaks Rings" in shown


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[: len(text) // 2], "not valid JSON"),
        (lambda text: "", ":1: not valid JSON"),
        (lambda text: "[1, 2]", "not in the Informal Trace Format"),
        (lambda text: "null", "not in the Informal Trace Format"),
        (lambda text: "[" * 100_000, "not in the Informal Trace Format"),
        (lambda text: text.replace('"-2"', '"two"'), "not in the Informal Trace Format"),
        (lambda text: text.replace('"kvspec"', '"other"'), "it has no 'kvspec'"),
        (lambda text: text.replace('"states"', '"steps"'), "it has no 'states'"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 9'), "format 9"),
        (lambda text: text.replace('"rang": false', '"rung": false'), "it has no 'rang'"),
        (lambda text: '{"#meta": {"kvspec": {"format_version": 2}}}', "reads 1, so upgrade it"),
        (lambda text: text + " " * 2**24, "larger than the limit of 16 MiB"),
        (lambda text: text.replace('"seconds": 30', '"seconds": []'), "steps.1.seconds"),
        (lambda text: text.replace('"states"', '"loop": 7, "states"'), "loop must be 0..1"),
        (lambda text: text.replace('"id": "', '"id": "../'), "id: "),
        (lambda text: text.replace("courier", "courrier \xe9"), "not UTF-8"),
    ],
)
def test_a_broken_trace_file_is_refused(save, run, damage, words):
    path = save(PARCEL)
    path.write_text(damage(path.read_text()), encoding="latin-1")
    message = run(model.trace, path).refusal()
    assert message.startswith(f"error: {path}") and words in message


def test_a_missing_trace_is_refused(run, tmp_path):
    assert "No such file" in run(model.trace, tmp_path / "gone.itf.json").refusal()
    message = run(model.trace, "no-such-finding").refusal()
    assert "unknown trace 'no-such-finding'; choose from: " in message


@pytest.mark.parametrize("typed", ["lease-expires", "lease_expires_with_heartbeats_unread"])
def test_a_mistyped_finding_is_answered_with_those_like_it(run, typed):
    message = run(model.trace, typed).refusal()
    assert "did you mean: lease-expires-with-heartbeats-unread" in message
    assert "second-reader" not in message
