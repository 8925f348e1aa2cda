"""An assumption may hide only its finding's window, and no broken mechanism of the system."""

import pytest

# A reader needs its lease renewed. The finding is a heartbeat that is late.
LEASE = """
TIMELY = assumption("TIMELY", "No heartbeat is late.")
RENEWS = param("RENEWS", True)
QUEUE = param("QUEUE", False)
scenario("plain", "one reader")
scenario("queue", "a reader that may be dropped from a queue", QUEUE=True)

class State(Record):
    lease: Annotated[int, Range(0, 2)] = 2
    beat: bool
    dropped: bool
    was_late: bool

@action(fairness=WEAK)
def tick(s):
    require(s.lease > 0 and not (TIMELY and s.lease == 1 and {guard}))
    s.was_late = s.beat and s.lease == 1
    s.lease, s.beat = s.lease - 1, True

@action(fairness=WEAK)
def heartbeat_arrives(s):
    require(s.beat and s.lease > 0)
    s.lease, s.beat, s.dropped = 2 if RENEWS and not s.dropped else s.lease, False, False

@action
def queue_drops(s):
    require(QUEUE)
    s.dropped = {drops}

@action
def idles(s):
    pass

@sometimes
def Late(s):
    return s.lease == 0 and s.was_late

@invariant
def Held(s):
    return s.lease > 0
"""
EXACT, WIDE = "s.beat", "True"
FINDING = """
[[finding]]
name = "late"
status = "limit"
summary = "x"
scenario = "plain"
set = { TIMELY = false }
window = "Late"
breaks = { Held = "x" }
"""
MUTANT = """
[[mutant]]
name = "no-renewal"
summary = "x"
scenario = "plain"
set = { RENEWS = false }
covers = ["TIMELY"]
"""
LISTED = '[assumptions]\nTIMELY = "why"\n'


@pytest.fixture
def lease(check, write_spec, tmp_path):
    def run(*entries, guard=EXACT, drops=False, more="", options=()):
        head = 'format_version = 2\nspec = "example"\n'
        (tmp_path / "findings.toml").write_text(head + "".join(entries))
        ran = check(write_spec(LEASE.format(guard=guard, drops=drops), more), *options)
        ran.out = ran.out and " ".join(ran.out.split())
        return ran

    return run


def test_an_exact_assumption_with_a_mutant_passes(lease):
    ran = lease(FINDING, MUTANT)
    assert ran.status == 0 and "mutant: it breaks Held" in ran.out and "Wider" not in ran.out


def test_an_assumption_that_hides_a_broken_mechanism_fails_and_the_mutant_is_named(lease):
    ran = lease(FINDING, MUTANT, guard=WIDE, options=["--json"])
    assert (ran.status, ran.verdicts["no-renewal"]) == (1, "violated")


def test_one_that_holds_back_a_fair_action_needs_a_mutant(lease):
    ran = lease(FINDING, MUTANT.replace('"TIMELY"', ""))
    assert ran.status == 1 and "TIMELY: it holds back tick" in ran.out


@pytest.mark.parametrize(("drops", "status"), [(False, 0), (True, 1)])
def test_what_it_excludes_outside_the_window_is_searched_in_each_scenario(lease, drops, status):
    ran = lease(FINDING, guard=WIDE, drops=drops)
    assert (ran.status, "--scenario queue --set TIMELY=false" in ran.out) == (status, drops)


@pytest.mark.parametrize("listed", [LISTED, ""])
@pytest.mark.parametrize(("drops", "status"), [(False, 0), (True, 1)])
def test_a_wide_one_is_searched_where_its_finding_is_not_applicable(lease, listed, drops, status):
    finding = FINDING + 'not_applicable = [{ until = "2", reason = "x" }]\n'
    more, options = 'release("1")\nrelease("2")', ["--release", "1"]
    ran = lease(listed, finding, guard=WIDE, drops=drops, more=more, options=options)
    assert (ran.status, "--set TIMELY=false" in ran.out) == (status, drops)
    assert "nothing was searched past their windows: late" in ran.out


@pytest.mark.parametrize(("entries", "status"), [([MUTANT], 1), ([LISTED, MUTANT], 0), ([], 0)])
def test_one_with_no_finding_hides_nothing_on_a_release_unless_listed(lease, entries, status):
    ran = lease(*entries, more='release("1")\nrelease("2")', options=["--release", "1"])
    assert (ran.status, "--set TIMELY=false" in ran.out) == (status, bool(status))


# A second finding, whose window every behaviour passes through at once.
GENTLE = """
GENTLE = assumption("GENTLE", "No lease is revoked.")

@action
def revokes(s):
    require(s.beat and not GENTLE)
    s.lease, s.was_late = 0, False

@sometimes
def Revoked(s):
    return {}
"""
REVOKED = (
    FINDING.replace('"late"', '"revoked"').replace("TIMELY", "GENTLE").replace("Late", "Revoked")
)


@pytest.mark.parametrize(("drops", "status"), [(False, 0), (True, 1)])
def test_a_wide_window_does_not_cut_short_the_search_behind_another(lease, drops, status):
    ran = lease(FINDING, REVOKED, guard=WIDE, drops=drops, more=GENTLE.format("s.beat"))
    assert (ran.status, "--scenario queue --set TIMELY=false" in ran.out) == (status, drops)


@pytest.mark.parametrize(("window", "status"), [("s.beat", 1), ("not (s.lease or s.was_late)", 0)])
def test_a_window_that_is_reached_with_its_assumption_on_fails(lease, window, status):
    ran = lease(FINDING, REVOKED, MUTANT, more=GENTLE.format(window))
    assert (ran.status, "reaches the window Revoked with it on" in ran.out) == (status, status == 1)


def test_set_keeps_an_assumption_on(lease):
    assert lease(FINDING, guard=WIDE, drops=True, options=["--set", "TIMELY=true"]).status == 0


@pytest.mark.parametrize(
    ("more", "excess"),
    [
        ("@action\ndef hurries(s):\n require(not TIMELY)\n s.beat = True", "hurries at the start"),
        ("@action\ndef hurries(s):\n s.beat = s.beat or TIMELY", "hurries at the start"),
        ("@initial\ndef start(s):\n s.beat = not TIMELY", "the initial states"),
        ("@invariant\ndef Calm(s): return TIMELY or not s.dropped", "a property"),
    ],
)
def test_a_change_outside_the_window_fails_unless_it_is_accounted_for(lease, more, excess):
    ran = lease(FINDING, MUTANT, more=more)
    assert ran.status == 1 and f"outside the window of late it changes {excess}" in ran.out
    assert lease(LISTED, FINDING, MUTANT, more=more).status == 0


def test_one_with_no_finding_must_be_accounted_for_once_any_is(lease):
    assert lease(MUTANT, options=["--json"]).verdicts["TIMELY"] == "violated"
    assert lease(LISTED, MUTANT, options=["--json"]).verdicts["TIMELY"] == "holds"
    assert "Assumed, with no finding: TIMELY" in lease().out


def test_a_needless_entry_fails(lease):
    ran = lease(LISTED, FINDING, MUTANT)
    assert ran.status == 1 and "needs no entry" in ran.out


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("RENEWS = false", "TIMELY = false", "TIMELY is off"),
        ("RENEWS = false", "RENEW = false", "unknown parameter"),
        ('"TIMELY"', '"RENEWS"', "unknown assumption"),
        ('"plain"', '"plane"', "unknown scenario"),
    ],
)
def test_a_wrong_mutant_is_refused(lease, old, new, words):
    assert words in lease(FINDING, MUTANT.replace(old, new)).refusal()


def test_an_error_that_only_an_assumption_prevents_is_not_shown(lease):
    overflow = "@action\ndef extends(s):\n require(QUEUE and not TIMELY)\n s.lease += 1"
    ran = lease(FINDING, more=overflow, options=["--scenario", "queue"])
    assert ran.status == 3 and "with TIMELY changed, the spec fails" in ran.out
