"""Differences on the installed vLLM, edited in memory, and what their neighbours make of them."""

import functools
import importlib
import runpy

import pytest

from gen.review import citing
from gen.review.causes import causes
from gen.review.confirming import confirm
from gen.review.differences import Comparison, Kind, Side
from gen.review.observations import Observation, Request
from gen.rig import loading
from gen.run.neighbours import search
from gen.run.recorder import Recorder
from gen.run.releases import table
from tests.review.simulated import described
from tests.rig.sabotage import RELEASES_LATE, rewrite

load = functools.cache(loading.load)


def edited(*edit):
    return lambda patch: rewrite(patch, *edit)


def fixed(switch):
    def apply(_):
        fixes = importlib.import_module("gen.rig.adapters.nixl_pull.fixes")  # It imports vLLM.
        return fixes.connector_with(switch)

    return apply


@pytest.fixture
def review(monkeypatch):
    """Gives the entries for the first of the tests with this name that differs in a property."""

    def run(connector, name, *, head=(), base=(), most=search.SCHEDULES):
        monkeypatch.setattr("gen.run.neighbours.search.SCHEDULES", most)
        new_cluster, changes = load(connector), {"head": head, "base": base}

        def run_test(side, body):
            with pytest.MonkeyPatch.context() as patch, new_cluster() as cluster:
                for change in changes[side]:
                    cluster.connector_class = change(patch) or cluster.connector_class
                with (recorder := Recorder(cluster)).running():
                    body(cluster)
            return recorder.record

        def ask(side, searches):
            sent = Request.model_validate_json(
                Request(searches=searches).model_dump_json()
            ).searches
            return [each.run(functools.partial(run_test, side)) for each in sent]

        for test in (each for each in described(connector) if name in each.id):
            body, comparison = runpy.run_path(str(test.path))[test.name], Comparison()
            records = [run_test(side, body) for side in ("base", "head")]
            comparison.add(
                *(Side(Observation(test=test, **vars(r)), table().newest) for r in records)
            )
            if any(each.violations for each in comparison.differences):
                break
        confirm(comparison, ask, lambda head, _: head)
        return causes(comparison.differences, is_one_edit=False)

    return run


def test_a_delay_that_hides_a_finding_has_not_fixed_it(review):
    (entry,) = review("nixl-pull", "::test_second_reader", head=[edited(*RELEASES_LATE)])
    assert (entry.shown.kind, entry.findings) == (Kind.STILL_BROKEN, ["second-reader"])
    assert "def test_neighbour(cluster):" in citing.trace(entry, "again")


def test_nor_has_taking_the_delay_out_brought_it(review):
    (entry,) = review("nixl-pull", "::test_second_reader", base=[edited(*RELEASES_LATE)])
    assert (entry.shown.kind, entry.findings) == (Kind.SLID, ["second-reader"])


def test_a_real_fix_stands_though_another_finding_is_one_step_away(review):
    """An abort before P's answer is taken leaves the same blocks pinned."""
    head = [fixed("STEPS_UNTIL_RELEASED")]
    (entry,) = review("nixl-pull", "::test_release_unsent_when_idle", head=head, most=40)
    assert (entry.shown.kind, entry.tried) == (Kind.FIXED, 40)
    assert "40 neighbouring schedules" in citing.trace(entry, "again")


def test_a_fix_that_breaks_a_neighbour_is_newly_broken(review):
    crashes_if_kept_waiting = edited(
        "scheduler.schedule",
        "    token_budget = self.max_num",
        "    self.turns = vars(self).get('turns', 0) + 1 if not self.requests else 0\n"
        "    assert self.turns < 5\n"
        "    token_budget = self.max_num",
    )
    head = [fixed("STEPS_UNTIL_RELEASED"), crashes_if_kept_waiting]
    (entry,) = review("nixl-pull", "::test_release_unsent_when_idle", head=head, most=25)
    assert (entry.shown.kind, entry.shown.violations[0].property) == (Kind.BROKEN, "NoCrash")
    assert "in a neighbour of" in citing.trace(entry, "again")


def test_a_delay_that_moves_an_abort_into_a_finding_is_not_the_changes_fault(review):
    reads = "    done_sending = self._get_new_notifs()\n"
    polls = "    done_recving, newly_failed = self._pop_done_transfers(self._recving_transfers)\n"
    reads_last = edited("base_worker.get_transfer_results", reads + polls, polls + reads)
    (entry,) = review("nixl-push", "nixl_push_concurrent", head=[reads_last])
    assert (entry.shown.kind, entry.findings) == (Kind.SLID, ["queued-abort-tells-nobody"])
    heard = [
        n
        for n, each in enumerate(entry.shown.side.seen.signals, 1)
        if "decode hears a received" in each
    ]
    lines = citing.trace(entry, "again").splitlines()
    assert [
        int(each.partition(".")[0]) for each in lines if "decode hears a received" in each
    ] == heard


def test_a_race_that_is_widened_is_newly_broken(review):
    """On the base an abort one step later leaves the same blocks pinned."""
    ignores_aborts = edited(
        "core._process_aborts_queue", "self.abort_requests(request_ids)", "pass"
    )
    (entry,) = review("nixl-pull", "::test_abort_in_final_step", head=[ignores_aborts], most=20)
    assert (entry.shown.kind, entry.tried) == (Kind.BROKEN, 20)


@pytest.mark.parametrize(
    ("new", "kinds"),
    [
        ("vars(self).setdefault('_gone', set()).update(self._recving_metadata)", [Kind.BROKEN]),
        ("pass", []),
    ],
)
def test_a_new_cause_shows_beside_a_finding_that_breaks_the_same(review, new, kinds):
    line = "done_sending = self._get_new_notifs()"
    head = [edited("base_worker.get_transfer_results", line, f"{line}; {new}")]
    found = review("nixl-push", "::test_queued_abort_tells_nobody_clean", head=head, most=5)
    assert [(each.shown.kind, each.findings) for each in found] == [(kind, []) for kind in kinds]


def test_loads_that_reserve_nothing_wait_for_each_other(review):
    head = [edited("scheduler.schedule", "reserved_blocks=reserved_blocks", "reserved_blocks=0")]
    (entry,) = review("offloading", "::test_loads_wait_for_each_other", head=head, most=5)
    assert (entry.shown.kind, entry.findings) == (Kind.BROKEN, ["loads-wait-for-each-other"])
