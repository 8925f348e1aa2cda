"""What the bundled glossaries make of the committed traces."""

import re
import shlex

import pytest

from model import check
from model.lang import loader
from model.traces import itf
from model.traces.citation import cite, html, markdown
from model.traces.itf import Step
from spec.frame.glossary import GLOSSARIES
from tests.model.examples import ROOT

SAVED = itf.saved_in(loader.spec_folder() / "traces")


def cited(name):
    return cite(itf.read(SAVED[name]))


@pytest.mark.parametrize("name", SAVED)
def test_every_trace_is_explained_in_full(name):
    citation = cited(name)
    trace = citation.trace
    said = [each for step in trace.steps for each in step.sentences]
    bare = [e for e in said if not e.is_annotated and e.actor.split()[0] in ("P", "D", "engine")]
    assert not bare, "each `say` of an engine needs `at=`, or `by=` if no function does it"
    assert all(citation.blocks) and len(citation.blocks) == len(trace.steps)
    assert all(each.meaning for each in citation.facts["Breaks"])
    has_fault = any(step.state["history"].fault for step in trace.steps)
    assert (citation.facts["Faults"][0].meaning != "none") == has_fault
    tests = re.findall(r"pytest kvspec-tests/(\S+)::(\w+)", markdown(citation))
    assert len(tests) == (0 if trace.variant else 1)
    for file, test in tests:
        assert f"def {test}(" in (ROOT / "tests/generated" / file).read_text()


@pytest.mark.parametrize("name", ["abort-before-allocation", "second-load-waits-for-itself"])
def test_a_trace_that_was_saved_without_functions_is_cited_with_them(name):
    stored = itf.read(ROOT / f"tests/stored/version_1/bundled/traces/{name}{itf.SUFFIX}")
    assert not any(each.is_annotated for step in stored.steps for each in step.sentences)
    by_engines = [each for each in cite(stored).events if each.actor in ("P", "D")]
    assert by_engines and all(each.function for each in by_engines)


def test_the_properties_are_those_of_the_manual():
    rows = re.findall(
        r"\| `(\w+)` \| (?:safety|liveness) \| (.*) \|", (ROOT / "docs/checking.md").read_text()
    )
    assert GLOSSARIES["nixl-pull"].properties == dict(rows)


def test_functions_are_named_for_the_newest_vllm():
    """Which is the one that tests/releases/test_glossary.py finds installed."""
    *_, newest = loader.load(loader.find("nixl-pull")).releases
    assert all(each.named_for.startswith(f"vLLM {newest}") for each in GLOSSARIES.values())


def test_the_owners_follow_a_block_from_one_request_to_the_next():
    shown = [
        [(block.pool, block.owner, block.contents) for block in blocks if block.number == 0]
        for blocks in cited("lease-expires-with-heartbeats-unread").blocks
    ]
    owners_on_p = list(dict.fromkeys(blocks[0][1] for blocks in shown))
    assert owners_on_p == [None, "a, running", "a, finished", "other requests"]
    assert ("D", "a, loading", "other KV, copied from a block that had been freed") in [
        b for each in shown for b in each
    ]


def test_a_fault_is_named_with_its_step():
    citation = cited("second-reader")
    (retry,) = (each for each in citation.events if each.text.startswith("retries"))
    assert citation.facts["Faults"][0].meaning == f"router {retry.text} (step {retry.number})"


def test_the_command_finds_the_same_trace(tmp_path):

    citation = cited("abort-after-hold")
    check.main([*shlex.split(citation.commands[1])[3:], "--jobs", "1", "--out", str(tmp_path)])
    found = [itf.read(path).steps for path in itf.saved_in(tmp_path).values()]
    assert citation.trace.steps in found


def test_a_trace_whose_states_are_of_another_version_is_still_told():
    trace = itf.read(SAVED["abort-after-pin"])
    steps = [Step(**each.model_dump(), state={}) for each in trace.steps]
    citation = cite(trace.model_copy(update={"steps": steps}))
    assert "Faults" not in citation.facts and "EngineCore.abort_requests" in html(citation)
