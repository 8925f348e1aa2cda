"""Prints a review as Markdown for GitHub, or as JSON."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gen.review import citing, shares
from gen.review.cases import SampledTest
from gen.review.causes import Cause
from gen.review.child import Stopped
from gen.review.differences import Kind
from gen.review.observations import Observation
from gen.review.review import Judged, Review
from gen.review.serving import OnServers
from gen.run.verdicts import Status
from model.traces.citation.escaping import code, fenced, prose

LISTED = 5  # names or symptoms in one list
CITED = 10  # entries with a trace: GitHub takes 65,536 characters in a comment
_CONNECTORS = "vllm.distributed.kv_transfer."
_NEAREST = (_CONNECTORS, "vllm.v1.")  # A long list of modules starts with these.


def errors(review: Review) -> list[str]:
    return (
        [
            f"the rig cannot drive the {side} in {_counted(len(stopped), 'test')}, such as "
            f"{stopped[0].test.id}: {cause}"
            for (side, cause), stopped in review.comparison.errors.items()
        ]
        + _needs(review)
        + _lost_on_servers(review)
    )


def _lost_on_servers(review: Review) -> list[str]:
    lost = review.on_servers.lost if review.on_servers else {}
    return [f"on real servers the head does not pass {test}: {why}" for test, why in lost.items()]


def _needs(review: Review) -> list[str]:
    return [
        f"{name} {review.untested[name]}; give --python for an environment that can test it"
        for name in review.needed
    ]


def as_markdown(review: Review, again: str) -> str:
    parts = [f"## KV connectors: {_verdict(review)}", "\n".join(_overview(review))]
    if lines := [f"{name}: {why}" for name, why in review.unstarted.items()]:
        parts += ["### Newly broken: it starts only on the base", fenced("text", lines)]
    if lines := errors(review):
        parts += ["### Could not run", fenced("text", lines)]
    for number, cause in enumerate(review.causes):
        parts += [f"### {cause.shown.kind.capitalize()}: {_title(cause)}", _evidence(cause)]
        if number < CITED:
            parts.append(citing.trace(cause, again))
    return "\n\n".join(
        [*parts, *shares.not_run(review.evidence, review.base.tree, review.head.tree)]
    )


def stop_as_markdown(stop: Stopped) -> str:
    verdict = "not shown: nothing could be compared"
    if stop.broken:
        verdict = f"newly broken: {stop.broken}"
    return f"## KV connectors: {verdict}\n\n{fenced('text', str(stop).splitlines())}"


def stop_as_json(stop: Stopped) -> str:
    error: dict[str, object] = {"side": None, "cause": str(stop), "tests": []}
    return json.dumps({"verdict": stop.status.verdict, "differences": [], "errors": [error]})


def as_json(review: Review, again: str) -> str:
    compared = review.comparison
    document = {
        "verdict": review.status.verdict,
        "base": _side(review.base),
        "head": _side(review.head),
        "changed_modules": review.changed,
        "unimported": review.unimported,
        "only": review.only or None,
        "tested": review.tested,
        "sampled": review.sampled,
        "untouched": review.untouched,
        "untested": review.untested,
        "unstarted": review.unstarted,
        "tests": compared.compared,
        "on_servers": review.on_servers,
        "differences": [_entry(cause, again) for cause in review.causes],
        "evidence": shares.as_json(review.evidence),
        "known_findings": list(compared.known),
        "head_only_findings": _head_only(review),
        "changed_as_modelled": compared.as_modelled,
        "failed_before": compared.failed_before,
        "not_compared": {why: [s.test.id for s in seen] for why, seen in compared.left_out.items()},
        "errors": [
            {"side": side, "cause": cause, "tests": [seen.test.id for seen in stopped]}
            for (side, cause), stopped in compared.errors.items()
        ]
        + [
            {"side": "head", "cause": cause, "tests": []}
            for cause in _needs(review) + _lost_on_servers(review)
        ],
    }
    return json.dumps(document, default=dataclasses.asdict)


def _side(side: Judged) -> dict[str, object]:
    releases = {name: alike[-1] for name, alike in side.releases.items()}
    return {"path": str(side.tree.folder), "releases": releases}


def _entry(cause: Cause, again: str) -> dict[str, object]:
    shown, test = cause.shown, cause.shown.side.seen.test
    return {
        "kind": shown.kind,
        "connectors": _connectors(cause),
        "findings": cause.findings,
        "violations": [dataclasses.asdict(v) | {"test": test} for v, test in cause.violations],
        "deployment": repr(test.case.deployment) if isinstance(test, SampledTest) else None,
        "disagreement": shown.mismatch,
        "missed": shown.side.seen.missed,
        "tests": [each.side.seen.test.id for each in cause.differences],
        "steps": shown.side.seen.steps[: shown.step],
        "schedules_tried": cause.tried,
        "neighbour": shown.neighbour and shown.neighbour.record.steps,
        "markdown": citing.trace(cause, again),
    }


def _verdict(review: Review) -> str:
    counts = Counter(cause.shown.kind for cause in review.causes)
    words = [f"{counts[kind]} {kind}" for kind in Kind if counts[kind]]
    words += [f"{code(name)} newly broken: it no longer starts" for name in review.unstarted]
    has_stopped = review.comparison.errors or review.lost or _lost_on_servers(review)
    words += ["some tests could not run"] if has_stopped else []
    words += [f"{_names(review.needed, None)} could not be tested"] if review.needed else []
    if review.status is Status.NOT_SHOWN:
        words += [] if review.evidence.is_complete else ["some of the change was not exercised"]
        return f"not shown: {', '.join(words)}"
    if words:
        return ", ".join(words)
    if review.is_one_source:
        return "no change in behaviour: the trees have the same source, so no test was run"
    edits = review.evidence.edits
    if edits.unrelated and not (edits.needs or edits.scopes):
        return "the diff changes nothing that KV transfer uses"
    if review.comparison.as_modelled or review.comparison.left_out:
        return "nothing newly broken or fixed"
    if (review.tested or review.sampled) and (review.untested or review.only):
        return "nothing differs in what was tested"
    return "no change in behaviour"


def _overview(review: Review) -> Iterator[str]:
    compared = review.comparison
    for name, side in (("Base", review.base), ("Head", review.head)):
        line = f"- **{name}:** {code(str(side.tree.folder))}"
        if not review.is_one_source:
            judged = "; ".join(_judged_as(*each) for each in side.releases.items())
            line += f", judged as {judged or code(side.vllm_release)}"
        yield line
    names = _names([*review.tested, *review.sampled], None)
    tested = f"{_counted(compared.compared, 'test')} of {names}"
    unseen = sorted(review.unimported, key=lambda name: [not name.startswith(p) for p in _NEAREST])
    why_not = (f"{code(name)} {prose(why)}" for name, why in review.untested.items())
    left_out = (
        f"{_counted(len(seen), 'test')} {prose(why)} ({_by_connector(seen)})"
        for why, seen in compared.left_out.items()
    )
    changed = _counted(len(review.changed), "module")
    if review.unimported:
        changed += f", of which the tests import {len(review.changed) - len(review.unimported)}"
    edit = f"; of what the tests import, only {code(review.edit)}" if review.edit else ""
    servers = review.on_servers or OnServers()
    lines = {
        "Changed": changed + edit,
        **shares.overview(review.evidence),
        "Narrowed to": review.only and f"{code(review.only)}, which may leave a release in doubt",
        "Compared": tested if names else "",
        "Also under deployments": _names(review.sampled, None),
        "Passing on real servers": _tests(servers.passed),
        "Failing on real servers, on both trees": _tests([*servers.failed_before]),
        "Not touched by the diff": _names(review.untouched, None),
        "Not tested": "; ".join(why_not),
        "Changed, and imported by no test": _names(n.removeprefix(_CONNECTORS) for n in unseen),
        "Not compared": "; ".join(left_out),
        "Changed as the model of the head's release expects": _tests(compared.as_modelled),
        "Failing on both, and not as a known finding": _tests(compared.failed_before),
        "Known findings of the head, in tests that the base cannot take": _names(
            _head_only(review), None
        ),
        "Known findings on both trees": _names(compared.known, None),
    }
    yield from (f"- **{heading}:** {text}" for heading, text in lines.items() if text)


def _by_connector(observations: Iterable[Observation]) -> str:
    counts = Counter(seen.test.connector for seen in observations)
    return ", ".join(f"{count} of {code(name)}" for name, count in counts.items())


def _head_only(review: Review) -> list[str]:
    """Without those that another test has compared."""
    compared = {*review.comparison.known, *(name for c in review.causes for name in c.findings)}
    return [name for name in review.comparison.head_only if name not in compared]


def _judged_as(package: str, alike: list[str]) -> str:
    others = f" (these tests cannot tell it from {', '.join(alike[:-1])})" if alike[1:] else ""
    return code(alike[-1]) + (f" for {code(package)}" if package != "vllm" else "") + others


def _title(cause: Cause) -> str:
    shown = cause.shown
    what = (
        _names(row.key for row in shown.mismatch.rows) if shown.mismatch else "the order of events"
    )
    if shown.violations:
        what = f"{code(shown.violations[0].property)} in the {prose(shown.violations[0].component)}"
    return what + (f" ({_names(cause.findings, None)})" if cause.findings else "")


def _evidence(cause: Cause) -> str:
    """What the real code did."""
    shown, seen = cause.shown, cause.shown.side.seen
    lines = [str(each) for each in shown.violations]
    if shown.mismatch:
        step, rows = shown.mismatch.step, shown.mismatch.rows
        lines.append(f"After the test's step {step}, {seen.steps[step - 1]}:")
        old, new = ("base", "head") if shown.mismatch.against == "base" else ("model", "code")
        lines += [f"  {row.key}: {row.model} in the {old}, {row.code} in the {new}" for row in rows]
    if seen.error:
        lines.append(f"The rig could not go on at step {len(seen.steps)}: {seen.error}")
    for violation, test in [each for each in cause.violations if each[1] != seen.test.id][:LISTED]:
        lines += [f"In {test}:", f"  {violation}"]
    is_sampled = isinstance(seen.test, SampledTest)
    is_on_base = shown.kind is Kind.FIXED if is_sampled else shown.kind.is_gone
    side = "The base had" if is_on_base else "The head has"
    tests = f"{_counted(len(cause.differences), 'test')} of {_names(_connectors(cause), None)}"
    return f"{side} this in {tests}:\n\n" + fenced("text", lines or [seen.missed or ""])


def _connectors(cause: Cause) -> list[str]:
    return list(dict.fromkeys(each.side.seen.test.connector for each in cause.differences))


def _tests(tests: Sequence[str]) -> str:
    return f"{_counted(len(tests), 'test')}, such as {code(tests[0])}" if tests else ""


def _names(names: Iterable[str | None], most: int | None = LISTED) -> str:
    distinct = list(dict.fromkeys(filter(None, names)))
    more = len(distinct) - len(distinct[:most])
    return ", ".join(map(code, distinct[:most])) + (f" and {more} more" if more else "")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
