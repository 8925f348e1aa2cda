"""A finding that only a deployment shows excuses its own failures, and no others."""

import json

import pytest

from gen.render import reproductions as rendering
from gen.rig.deployment import Deployment
from gen.rig.journal import Violation
from gen.run import findings, releases
from gen.run.deployments import orderings
from gen.run.deployments.saved import TEST_FILE, Reproduction
from gen.run.record import Record

ENTRY = {
    "name": '"bug"',
    "connector": '"ExampleConnector"',
    "summary": '"It breaks."',
    "breaks": '{ RightKV = "worker" }',
    "message": '"not its own"',
    "needs": '{ model = ["mla", "mamba"], block_size = [[32, 64]], fault = "save_file" }',
    "also": '{ BlocksFreed = "decode scheduler" }',
    "steps": '["router.abort"]',
}
NEEDED = {"model": "mla", "block_size": (32, 64), "fault": ("save_file", 2, "raises")}
WRONG = Violation("RightKV", "decode worker", 3, "a attends to KV that is not its own")
LEAK = Violation("BlocksFreed", "decode scheduler", None, "a block is lost")
STEPS = ["cluster.start()", "router.abort('a')", "cluster.settle()"]
EXAMPLE = {"kv_connector": "ExampleConnector"}


@pytest.fixture
def listed(tmp_path, monkeypatch):
    releases.table()
    monkeypatch.setattr(releases, "SPEC_FOLDER", tmp_path)
    (folder := tmp_path / "connectors" / "any").mkdir(parents=True)

    def read(**changes):
        lines = (f"{key} = {value}\n" for key, value in (ENTRY | changes).items())
        (folder / "findings.toml").write_text("[[deployment_finding]]\n" + "".join(lines))
        findings.catalogue.cache_clear()
        return findings.catalogue()[0]

    yield read
    findings.catalogue.cache_clear()


def explains(finding, violation, *others, steps=STEPS, windows=(), **changes):
    record = Record(steps=steps, violations=[violation, *others], windows=[*windows])
    return finding.explains(Deployment(**NEEDED | changes), record, violation)


def test_everything_that_it_names_must_match(listed):
    finding = listed()
    assert explains(finding, WRONG)
    assert not explains(finding, WRONG, model="full")
    assert not explains(finding, WRONG, block_size=(64, 32))
    assert not explains(finding, WRONG, fault=None)
    assert not explains(finding, WRONG, steps=STEPS[::2])
    for key, value in {"property": "NoCrash", "component": "coworker", "detail": "x"}.items():
        assert not explains(finding, Violation(**vars(WRONG) | {key: value}))


def test_a_step_that_it_lists_twice_must_be_taken_twice(listed):
    finding = listed(steps='["router.abort", "router.abort"]')
    assert not explains(finding, WRONG)
    assert explains(finding, WRONG, steps=[*STEPS, "router.abort('b')"])


def test_with_a_window_it_excuses_only_a_run_that_reaches_that(listed):
    finding = listed(window='"ReadFails"')
    assert not explains(finding, WRONG, windows=["AnswerDropped"])
    assert explains(finding, WRONG, windows=["AnswerDropped", "ReadFails"])


def test_it_is_open_only_if_its_cause_is(listed):
    path = listed().folder / "findings.toml"
    cause = '[[finding]]\nname = "known"\nstatus = "trade-off"\n'
    path.write_text(f'{path.read_text()}cause = "known"\n{cause}')
    findings.catalogue.cache_clear()
    with pytest.raises(releases.TableError, match="would count as an open bug"):
        findings.catalogue()


def test_what_follows_from_it_is_excused_only_beside_it(listed):
    assert explains(listed(), LEAK, WRONG)
    assert not explains(listed(), LEAK)


def test_it_belongs_to_its_connector_and_its_releases(listed):
    finding = listed(until='"0.36.0"')
    multi = {"kv_connector": "MultiConnector"}
    multi["kv_connector_extra_config"] = {"connectors": [EXAMPLE]}
    assert (
        findings.found("x", "0.35.0", EXAMPLE) == findings.found("x", "0.35.0", multi) == [finding]
    )
    assert not findings.found("x", "0.36.0", EXAMPLE)
    assert not findings.found("x", "0.35.0", EXAMPLE | {"kv_connector_module_path": "mine"})
    assert not findings.found("nixl-pull", "0.35.0")


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("message", '""', "message"),
        ("connector", '"Exmaple"', "unknown connector"),
        ("needs", "{ modle = 1 }", "unknown key of needs"),
        ("since", '"9"', "unknown release"),
        ("until", '"0.35.0"', "has no release"),
        ("cause", '"nothing"', "is no finding"),
        ("scenario", '"S"', "scenario"),
    ],
)
def test_a_mistake_is_refused(listed, key, value, said):
    with pytest.raises(releases.TableError, match=f"bug: .*{said}"):
        listed(**{key: value})


def test_its_test_takes_the_saved_steps(listed):
    finding = listed()
    with pytest.raises(releases.TableError, match=r"bug\.json"):
        rendering.render()
    deployment = Deployment(**NEEDED, options={"tiers": ("fs",)})
    saved = Reproduction("nixl-pull", deployment, tuple(STEPS))
    finding.reproduction.write_text(saved.dumps())
    exec(rendering.render()[TEST_FILE], names := {})
    assert orderings.listed(names["test_bug"]) == (deployment, saved.steps)
    finding.reproduction.write_text(json.dumps(json.loads(saved.dumps()) | {"steps": ["a b"]}))
    with pytest.raises(releases.TableError, match="it is no reproduction"):
        rendering.render()


def test_each_open_bug_has_a_patch():
    roots = (each for each in findings.catalogue() if each.status == "open" and not each.cause)
    assert not [each.name for each in roots if not each.patch.exists()]
