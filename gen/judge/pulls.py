"""Judges a hand-off that did not plainly go well.

A violation is certain only on events that the log has, in an order that the clocks prove. Where it
rests on something not having happened, the streams that would have had it must have no gap there.
"""

import functools
from collections.abc import Collection, Mapping

from gen.judge import ids, known
from gen.judge.clocks import SECOND
from gen.judge.hand_offs import Family, HandOff
from gen.judge.lives import Life
from gen.judge.marks import Mark
from gen.judge.results import Incident, Results
from gen.judge.schedulers import failure

_SIBLINGS = frozenset({known.PROMPTS_SHARE, known.SAMPLES_SHARE})
_WAITS = "the blocks of {} wait out their lease"


class PullJudge:
    def __init__(
        self, hand_off: HandOff, families: Mapping[Family, list[Mark]], results: Results
    ) -> None:
        self._hand_off, self._families, self._results = hand_off, families, results
        self._marks, self._precedes = hand_off.marks, hand_off.clocks.precedes
        self._is_told = False  # how P came to free the blocks

    def judge(self) -> None:
        hand_off, holder = self._hand_off, self._hand_off.holder
        by_id = {each.request: each for each in hand_off.readers}
        for reader in hand_off.readers:
            if first := by_id.get(reader.differs_from or ""):
                self._judge_prompts(first, reader)
            if reader.failure:
                self._judge_failure(reader)
            if holder and reader.used is not None:
                self._judge_read(holder, reader)
        if holder:
            self._judge_lease(holder)
        elif lives := hand_off.holders or hand_off.readers:
            reason = "may share its id with another" if hand_off.holders else "has no log on P"
            for prop in ("NoUseAfterFree", "FreedWithoutTimeout"):
                self._results.cannot_judge(prop, reason, lives[0].request)

    def _judge_prompts(self, first: Life, second: Life) -> None:
        """The two have different prompts, and P computed only one."""
        assert first.peer
        window = ids.relation(first.request, second.request)
        computed = ids.Id.of(first.peer[1]).prompt if window == known.PROMPTS_SHARE else None
        others = [each for each in (first, second) if ids.Id.of(each.request).prompt != computed]
        if computed and len(others) == 1:
            rule = "{} decodes from the KV of another prompt"
        else:
            others = [first, second]
            rule = "{} and a request with another prompt decode from the same KV, so one is wrong"
        # Under a MultiConnector another child may have loaded it.
        if all(
            e.used is not None and e.loaded > 1 and self._hand_off.of(e, "read") for e in others
        ):
            last = others[-1]
            at = last.at(last.used)
            self._add("RightKV", rule, at, last, True, {window}, also="NoUseAfterFree")

    def _judge_read(self, holder: Life, reader: Life) -> None:
        hand_off, precedes = self._hand_off, self._precedes
        reads, ends = hand_off.of(reader, "read"), hand_off.of(reader, "read_end")
        is_seen = len(ends) >= max(len(reads), hand_off.engine_of[reader.stream].start.workers)
        if reads and reader.peer_blocks != holder.offered_blocks:
            rule = "{} is sent to read other blocks than P has offered under that id"
            possible = {known.PROMPTS_SHARE, known.ID_REUSED}
            at = reader.at(reader.used)
            self._add("NoUseAfterFree", rule, at, reader, False, (), possible, "RightKV")
        if hand_off.is_released_by_its_reader:
            return
        if known.PROMPTS_SHARE in hand_off.sharing(reader):
            reason = "shares a hand-off with another prompt"
            self._results.cannot_judge("NoUseAfterFree", reason, reader.request)
        if holder.freed is None or not reads:
            if not (is_seen and hand_off.engine_of[holder.stream].is_whole):
                self._unordered(reader)
            return
        freed = holder.at(holder.freed)
        if any(precedes(freed, each) for each in reads):
            rule, is_certain = "{} uses blocks that it read after P had freed them", True
        elif any(self._outlasts(each, freed, holder) for each in ends):
            rule, is_certain = "{} uses blocks that P freed while it was reading them", True
        elif is_seen and all(precedes(each, freed) for each in ends):
            return
        elif self._is_race(holder, reader, ends):
            rule = (
                "{} uses blocks that P freed before D saw its read end; "
                "the log does not show when the bytes moved"
            )
            is_certain = False
        else:
            self._unordered(reader)
            return
        retaken = self._marks["retake"]
        may_be_wrong = retaken and not (is_seen and all(precedes(e, retaken[0]) for e in ends))
        seen, possible = self._why_freed(holder, reader)
        at, also = reader.at(reader.used), "RightKV" if may_be_wrong else None
        self._add("NoUseAfterFree", rule, at, reader, is_certain, seen, possible, also)
        self._is_told = True

    def _outlasts(self, end: Mark, freed: Mark, holder: Life) -> bool:
        """nixl may still call a read running just after its own release has reached P."""
        if end.b is None or not self._precedes(freed, running := Mark(end.stream, end.b)):
            return False
        others = (e for kind in ("release", "read_end") for e in self._marks[kind])
        return (
            holder.sent is None
            or len(self._marks["expire"]) >= self._hand_off.engine_of[holder.stream].start.workers
            or any(e.request != end.request and self._precedes(e, running) for e in others)
        )

    def _is_race(self, holder: Life, reader: Life, ends: list[Mark]) -> bool:
        hand_off, freed = self._hand_off, holder.at(holder.freed)
        is_early = any(not each.a and self._precedes(freed, each) for each in self._marks["hear"])
        has_cause = self._marks["expire"] or hand_off.sharing(reader) or holder.sent is None
        is_whole = all(hand_off.engine_of[each.stream].is_whole for each in (holder, reader))
        return bool(has_cause or is_early) and (
            is_whole or any(self._precedes(freed, each) for each in ends)
        )

    def _why_freed(self, holder: Life, reader: Life) -> tuple[set[str], set[str]]:
        """The windows that the log has, and those that it has a part of."""
        if expiries := self._marks["expire"]:
            is_unread = any(each.a for each in expiries)
            seen = {known.LEASE_ENDS_UNREAD} | ({known.HEARTBEAT_UNREAD} if is_unread else set())
            return seen, {known.HEARTBEAT_IS_LATE} if self._marks["heartbeat"] else set()
        if holder.sent is None:
            return set(holder.windows), set()
        sharing = set(self._hand_off.sharing(reader))
        if any(not each.a for each in self._marks["hear"]):
            return sharing, set()
        return set(), sharing | {known.HEARTBEAT_UNREAD, known.HEARTBEAT_IS_LATE}

    def _judge_failure(self, reader: Life) -> None:
        hand_off, holder = self._hand_off, self._hand_off.holder
        assert reader.failure
        if hand_off.of(reader, "fault"):
            return
        siblings, declines = hand_off.sharing(reader) & _SIBLINGS, hand_off.of(reader, "decline")
        releases = [each for each in self._marks["hear"] if not each.a]
        if (
            holder
            and siblings
            and any(self._precedes(heard, each) for heard in releases for each in declines)
            and self._sees_workers(reader, declines[0])
        ):
            rule = (
                "the load of {} fails, since a sibling has released the blocks that both were given"
            )
            at = reader.at(reader.failure[0])
            self._add("NoFailureWithoutFault", rule, at, reader, True, siblings)
        else:
            self._results.add(failure(reader, functools.partial(hand_off.story, reader), siblings))

    def _judge_lease(self, holder: Life) -> None:
        hand_off, marks = self._hand_off, self._marks
        if hand_off.has_unknown_reader:
            lack = f"engine {hand_off.engine_of[holder.stream].id}: a reader has no log on D"
            self._results.lacks += [lack] * (lack not in self._results.lacks)
        if not marks["expire"]:
            return
        expiry = marks["expire"][0]._replace(request=holder.request)
        if not self._is_told and any(each.a for each in marks["expire"]):
            rule = "P frees the blocks of {} while D counts their lease as renewed"
            self._add("NoUseAfterFree", rule, expiry, None, False, {known.HEARTBEAT_UNREAD})
        if holder.is_for_next_turn and not hand_off.readers:
            return
        own, engine = ids.Id.of(holder.request), hand_off.engine_of[holder.stream]
        families = {each for each in _SIBLINGS if (engine, *own.family(each)) in self._families}
        if holder.aborted_as == "finished" and not hand_off.readers:
            rule, windows = f"{_WAITS}, though P has had its abort", {known.ANSWER_DROPPED}
            # An abort can cross P's answer, and the router may then still hand that on.
            engines = self._results.engines
            has_d = len(engines) > 1 and not hand_off.has_unknown_reader
            if has_d and all(each.is_whole for each in engines):
                self._add("FreedWithoutTimeout", rule, expiry, None, True, windows)
            else:
                rule += "; a reader that the logs lack would excuse that"
                self._add("FreedWithoutTimeout", rule, expiry, None, False, (), windows)
        elif families and not hand_off.readers:
            rule = f"{_WAITS}, since D's requests were all given a sibling's"
            shared = self._families[(engine, *own.family(min(families)))]
            incident = Incident(
                "FreedWithoutTimeout",
                self._sees(holder),
                rule,
                expiry._replace(kind="incident"),
                lambda: hand_off.story() + shared,
                frozenset(families),
            )
            self._results.add(incident)
        elif not marks["fault"] and not any(self._is_silent(e, expiry) for e in hand_off.readers):
            self._suspect_lease(holder, expiry)

    def _sees(self, holder: Life) -> bool:
        """Whether every scheduler's log has the time of this lease."""
        since, until = holder.at(holder.answered), self._marks["expire"][0]
        return all(
            engine.schedulers
            and all(self._hand_off.clocks.covers(each, since, until) for each in engine.schedulers)
            for engine in self._results.engines
        )

    def _is_silent(self, reader: Life, expiry: Mark) -> bool:
        """Report a reader that needs the blocks no more, and has not told P."""
        hand_off, precedes = self._hand_off, self._precedes
        engine = hand_off.engine_of[reader.stream]
        has_left = reader.aborted_as == "waiting" and not reader.loaded
        is_loaded = reader.loaded and not (reader.is_loading or reader.has_load_failed)
        is_served_by_another = is_loaded and engine.start.children and not self._marks["read"]
        if not (has_left or is_served_by_another):
            return False
        marks = self._marks["read"] + self._marks["release"]
        told = [each for each in marks if hand_off.engine_of[each.stream] is engine]
        if not all(precedes(expiry, each) for each in told):
            return False
        queued, ready = hand_off.of(reader, "handshake"), hand_off.of(reader, "ready")
        if queued:
            why, seen = (
                "D's release stays queued behind a handshake",
                {known.ABORT_BEFORE_HANDSHAKE},
            )
            seen = seen if has_left else {known.OFFLOADING_WINS}
            if len(ready) < len(queued):
                return False
        elif not has_left:
            return False
        elif same_id := hand_off.of(reader, "same_id"):
            why, seen = "another request with its id took the place", {known.ID_REJECTED_TWICE}
            why, ready = f"{why} of D's release", same_id
        elif engine.is_whole and not told:
            why, seen, ready = "D sends no release", set(), [reader.at(reader.aborted)]
        else:
            return False
        # A release that could have gone only at the last moment is late, not lost.
        is_in_time = all(precedes(each, expiry, by=SECOND) for each in ready)
        is_covered = self._sees_workers(reader, expiry)
        rule = f"{_WAITS}: {why}"
        if not (is_certain := is_in_time and is_covered):
            rule += "; the log does not show that it was due before the lease ended"
        seen, possible = (seen, set()) if is_covered else (set(), seen)
        self._add("FreedWithoutTimeout", rule, expiry, reader, is_certain, seen, possible)
        return True

    def _suspect_lease(self, holder: Life, expiry: Mark) -> None:
        if self._is_told or any(each.a for each in self._marks["expire"]):
            self._results.cannot_judge("FreedWithoutTimeout", "lost its lease", holder.request)
        elif self._hand_off.readers:
            rule = f"{_WAITS}; a slow peer or a lost message would excuse that"
            self._add("FreedWithoutTimeout", rule, expiry, None, False)
        else:
            rule = f"{_WAITS}, and no log has a reader; a router that failed would excuse that"
            self._add("FreedWithoutTimeout", rule, expiry, None, False, (), {known.ANSWER_DROPPED})

    def _sees_workers(self, reader: Life, until: Mark) -> bool:
        """Whether the log has all that its workers did since it came."""
        engine, covers = self._hand_off.engine_of[reader.stream], self._hand_off.clocks.covers
        since = reader.at(reader.added)
        return engine.shows_all_pulls and all(covers(e, since, until) for e in engine.workers)

    def _unordered(self, reader: Life) -> None:
        reason = "has a read that the logs do not put before or after P's free"
        self._results.cannot_judge("NoUseAfterFree", reason, reader.request)

    def _add(
        self,
        prop: str,
        rule: str,
        at: Mark,
        reader: Life | None,
        is_certain: bool,
        seen: Collection[str] = (),
        possible: Collection[str] = (),
        also: str | None = None,
    ) -> None:
        story = functools.partial(self._hand_off.story, reader)
        at, windows = at._replace(kind="incident"), (frozenset(seen), frozenset(possible))
        culprit = reader.stream if reader else None
        self._results.add(Incident(prop, is_certain, rule, at, story, *windows, also, culprit))
