"""The part of a report that says how much of the change ran, and lists the rest by function."""

from collections.abc import Iterator

from gen.review.evidence import Evidence
from gen.review.needs import Need, Unit
from gen.review.reach import is_named_for_it
from gen.review.trees import Tree
from model.traces.citation.escaping import code, prose

FUNCTIONS, LINES, WIDTH = 30, 4, 120  # GitHub takes 65,536 characters in a comment.
_CONNECTORS = "vllm.distributed.kv_transfer."


def overview(evidence: Evidence) -> dict[str, str]:
    """Lines of the report's overview, by their headings."""
    edits = evidence.edits
    renames = [f"{code(each.old)} to {code(each.new)}" for each in edits.renames]
    unrelated = _first([code(name.removeprefix("vllm.")) for name in edits.unrelated])
    why = (
        "no test ran the changed code, it does not name KV transfer, and nothing that does names it"
    )
    is_same = not (edits.needs or edits.unreadable)
    return {
        "Ran on the head": _shares(evidence, "head", "changed")
        or ("no statement that KV transfer uses has changed" if is_same else ""),
        "Ran on the base": _shares(evidence, "base", "removed or replaced"),
        "Renamed": _first(renames),
        "Not used by KV transfer": unrelated and f"{unrelated}: {why}",
    }


def not_run(evidence: Evidence, base: Tree, head: Tree) -> Iterator[str]:
    if evidence.is_complete:
        return
    yield "### Not exercised"
    lines = [f"- {code(path)} {prose(why)}" for path, why in evidence.edits.unreadable.items()]
    scopes = sorted(evidence.by_scope().items(), key=lambda each: not is_named_for_it(each[0][0]))
    del lines[FUNCTIONS:]
    for (module, scope), needs in scopes[:FUNCTIONS]:
        lines.append(f"- {code(f'{module.removeprefix(_CONNECTORS)}:{scope}'.rstrip(':'))}")
        lines += [f"  - {_line(n, head if n.side == 'head' else base)}" for n in needs[:LINES]]
        lines += [f"  - and {len(needs) - LINES} more"] if needs[LINES:] else []
    if more := len(scopes[FUNCTIONS:]) + len([*evidence.edits.unreadable][FUNCTIONS:]):
        lines.append(f"- and {more} more, which `--json` has")
    yield "\n".join(lines)


def as_json(evidence: Evidence) -> dict[str, object]:
    shares = {
        side: {"statements": evidence.share(side, Unit.STATEMENT)}
        | {"branches": evidence.share(side, Unit.BRANCH)}
        for side in ("head", "base")
    }
    return shares | {
        "not_run": [
            {"module": module, "function": scope}
            | {"lines": [{"side": n.side, "line": n.line, "why": _why(n)} for n in needs]}
            for (module, scope), needs in evidence.by_scope().items()
        ],
        "unreadable": evidence.edits.unreadable,
        "unrelated": evidence.edits.unrelated,
        "renamed": {each.old: each.new for each in evidence.edits.renames},
    }


def _shares(evidence: Evidence, side: str, which: str) -> str:
    nouns = {Unit.STATEMENT: f"{which} statements", Unit.BRANCH: "branches"}
    found = {noun: evidence.share(side, unit) for unit, noun in nouns.items()}
    return " and ".join(
        f"{each.ran} of {each.total} {noun} ({each.ran * 100 // each.total}%)"
        for noun, each in found.items()
        if each.total
    )


def _line(need: Need, tree: Tree) -> str:
    source = tree.texts[need.module].splitlines()[need.line - 1].decode(errors="replace")
    text = need.subject or source.strip()
    text = text if len(text) <= WIDTH else f"{text[:WIDTH]}..."
    where = f"line {need.line}" + (" of the base" if need.side == "base" else "")
    return f"{where}: {code(text)} {prose(need.unmet)}"


def _why(need: Need) -> str:
    return f"{need.subject} {need.unmet}".lstrip()


def _first(items: list[str], most: int = 5) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")
