"""A finding excuses only the violations that pass through its window, on releases that have it."""

import pytest

# The short way to the ditch is by the ford. DETOUR opens a longer one, by the hill.
ROADS = """
DRY = assumption("DRY", "Nobody takes the ford.")
DETOUR = param("DETOUR", {detour})
SIZE = param("SIZE", 1, range(1, 3))
Place = Enum("Place", "home ford hill top ditch inn")

class State(Record):
    at: Place

def go(s, start, end):
    require(s.at is start)
    s.at = end

@action
def wades(s):
    require(not (DRY and {guarded}))
    go(s, Place.home, Place.ford)

@action(fairness=WEAK)
def sinks(s):
    go(s, Place.ford, Place.ditch)

@action(fairness=WEAK)
def climbs(s):
    require(s.at in (Place.home, Place.hill))
    s.at = Place.hill if s.at is Place.home else Place.top

@action(fairness=WEAK)
def descends(s):
    go(s, Place.top, choose([Place.inn] + [Place.ditch] * int(DETOUR and {slips})))

@sometimes
def AtFord(s):
    return s.at is Place.ford
"""
ENDS = "@terminal\ndef Over(s): return s.at in (Place.inn, Place.ditch)"
KINDS = {
    "Safe": ENDS + "\n@invariant\ndef Safe(s): return s.at is not Place.ditch",
    "Arrives": ENDS + "\n@liveness\ndef Arrives(s): return leads_to(True, s.at is Place.inn)",
    "NoDeadlock": "@terminal\ndef Over(s): return s.at is Place.inn",
}
WINDOW, WET = 'window = "AtFord"', "set = { DRY = false }"


@pytest.fixture
def roads(write_spec, tmp_path):
    def write(*keys, prop="Safe", detour=False, slips="True", status="open", more="", version=1):
        lines = [f"format_version = {version}", "[[finding]]", 'name = "ford"', 'spec = "example"']
        lines += [f'status = "{status}"', 'summary = "x"', f'breaks = {{ {prop} = "x" }}', *keys]
        (tmp_path / "findings.toml").write_text("\n".join(lines))
        guarded = any("DRY" in key for key in keys)
        body = ROADS.format(detour=detour, slips=slips, guarded=guarded)
        return write_spec(body, KINDS[prop], more)

    return write


def broken(ran):
    return ran.status, {r["finding"] for r in ran.results if r["verdict"] == "violated"}


KNOWN, BOTH = (0, {"ford"}), (1, {"ford", None})


@pytest.mark.parametrize("prop", KINDS)
@pytest.mark.parametrize("keys", [[WINDOW], [WINDOW, WET]], ids=["always", "assumed-away"])
@pytest.mark.parametrize(("detour", "outcome"), [(False, KNOWN), (True, BOTH)])
def test_a_longer_violation_outside_the_window_is_new(check, roads, prop, keys, detour, outcome):
    slips = "not DRY" if WET in keys else "True"
    assert broken(check(roads(*keys, prop=prop, detour=detour, slips=slips), "--json")) == outcome


@pytest.mark.parametrize("engine", ["explore", "bmc"])
@pytest.mark.parametrize("prop", ["Safe", "NoDeadlock"])
@pytest.mark.parametrize(("detour", "outcome"), [("false", KNOWN), ("true", BOTH)])
def test_so_it_is_under_set_and_with_z3(check, roads, engine, prop, detour, outcome):
    settings = "--set", "DRY=false", "--set", f"DETOUR={detour}"
    path = roads(WINDOW, WET, prop=prop)
    assert broken(check(path, *settings, "--engine", engine, "--json")) == outcome


def test_the_new_trace_is_the_one_outside_the_window(check, roads):
    new = check(roads(WINDOW, detour=True)).out.partition("NEW: example-")[2]
    assert "descends" in new and "wades" not in new


def test_a_window_that_comes_after_the_violation_excuses_nothing(check, roads):
    onward = "@action\ndef crawls(s): go(s, Place.ditch, Place.ford)"
    assert broken(check(roads(WINDOW, detour=True, more=onward), "--json")) == BOTH


@pytest.mark.parametrize(("starts", "outcome"), [("ford", KNOWN), ("ford, Place.home", BOTH)])
def test_a_window_at_the_start_excuses_only_that_start(check, roads, starts, outcome):
    start = f"@initial\ndef start(s): s.at = choose([Place.{starts}])"
    path = roads(WINDOW, detour=True, more=start)
    assert broken(check(path, "--set", "SIZE=1", "--json")) == outcome


@pytest.mark.parametrize(("start", "status"), [("home", 1), ("ditch", 1), ("inn", 0)])
def test_induction_looks_past_a_known_violation_at_the_start(check, roads, start, status):
    more = f"""
        @initial
        def start(s):
            s.at = choose([Place.ford, Place.{start}])
        @invariant
        def Dry(s): return s.at not in (Place.ford, Place.ditch)
    """
    path = roads(WINDOW, prop="NoDeadlock", detour=True, more=more)
    catalogue = path.with_name("findings.toml")
    catalogue.write_text(catalogue.read_text().replace("NoDeadlock", "Dry"))
    assert check(path, "--engine", "induct", "--property", "Dry").status == status


@pytest.mark.parametrize("limit", [["--engine", "bmc", "--depth", 2], ["--max-states", 20]])
def test_a_search_that_ends_early_does_not_vouch_for_the_rest(check, write_spec, roads, limit):
    roads(WINDOW)
    path = write_spec("""
        class State(Record):
            n: Annotated[int, Range(0, 5000)]
            bad: bool
        @action
        def counts(s): s.n = min(s.n + 1, 5000)
        @action
        def breaks(s): s.bad = s.n in (0, 5000)
        @sometimes
        def AtFord(s): return s.bad and s.n == 0
        @invariant
        def Safe(s): return not s.bad
    """)
    assert broken(check(path, "--property", "Safe", "--json", *limit)) == (3, {"ford"})
    assert broken(check(path, "--json")) == BOTH


@pytest.mark.parametrize("options", [[], ["--set", "DRY=false"]])
def test_with_no_window_its_assumption_stands_for_one(check, roads, options):
    path = roads("set = { DRY = false, SIZE = 2 }", detour=True, slips="SIZE == 2")
    options = [*options, "--set", "SIZE=2"] if options else []
    assert broken(check(path, *options, "--json")) == BOTH


def test_with_neither_a_finding_still_passes_and_the_report_says_what_that_costs(check, roads):
    ran = check(roads())
    assert ran.status == 0 and "With no window" in ran.out


def test_two_findings_of_one_property_each_keep_their_own_trace(check, roads, tmp_path):
    second = ["[[finding]]", 'name = "hill"', 'spec = "example"', 'status = "open"']
    second += ['summary = "x"', 'window = "OnTop"', 'breaks = { Safe = "x" }']
    top = "@sometimes\ndef OnTop(s): return s.at is Place.top"
    path = roads(WINDOW, *second, detour=True, more=top)
    assert broken(check(path, "--json", "--out", tmp_path / "out")) == (0, {"ford", "hill"})
    assert "descends" in (tmp_path / "out/hill.itf.json").read_text()
    ran = check(roads(WINDOW, *second, more=top))
    assert ran.status == 1 and "NO LONGER breaks Safe" in ran.out


RELEASES = "release('1')\nrelease('2')"


@pytest.mark.parametrize(
    ("keys", "more", "version"),
    [
        ([], "", 1),
        ([WINDOW, WET], "", 1),
        ([WINDOW, 'release = "1"'], RELEASES, 1),
        ([WINDOW, WET, 'release = "1"'], RELEASES, 1),
        ([WET, 'until = "2"'], RELEASES, 2),
        ([WINDOW, 'since = "1"'], RELEASES, 2),
        ([WINDOW, "set = { DRY = false, SIZE = 2 }"], "", 1),
        ([WINDOW, "set = { DRY = false, RAIN = true }"], RELEASES + "\nparam('RAIN', False)", 2),
    ],
)
def test_a_fixed_finding_that_still_shows_is_new(check, roads, keys, more, version):
    ran = check(roads(*keys, status="fixed", more=more, version=version), "--json")
    assert ran.status == 1 and None in broken(ran)[1]


def test_a_fixed_finding_may_be_gone_or_be_brought_back_by_a_switch(check, roads):
    dry = "@initial\ndef start(s): s.at = Place.hill"
    assert check(roads(status="fixed", more=dry), "--set", "SIZE=1").status == 0
    path = roads("set = { DETOUR = true }", status="fixed", more=dry)
    assert broken(check(path, "--set", "DETOUR=true", "--json")) == KNOWN


@pytest.mark.parametrize(
    "keys",
    [
        ['until = "2"'],
        ['not_applicable = [{ since = "2", reason = "x" }]', 'release = "1"'],
        ['also = { NoDeadlock = "x" }', 'breaks_on = [{ since = "2", breaks = ["NoDeadlock"] }]'],
    ],
)
def test_set_exposes_a_finding_only_on_releases_that_have_it(check, roads, keys):
    path = roads(WINDOW, WET, *keys, more=RELEASES, version=2)
    outcomes = [broken(check(path, "--set", "DRY=false", "--release", r, "--json")) for r in "12"]
    assert outcomes == [KNOWN, (1, {None})]


@pytest.mark.parametrize("key", ['scenario = "rain"', 'window = "Ford"', 'cause = "flood"'])
def test_a_misspelt_name_is_refused(check, roads, key):
    assert f"unknown {key.split()[0]}" in check(roads(key)).refusal()


def test_a_finding_that_the_newest_release_cannot_show_runs_on_an_older_one(check, roads):
    skipped = 'not_applicable = { "2" = "x" }'
    assert broken(check(roads(WINDOW, WET, skipped, more=RELEASES), "--json")) == KNOWN


@pytest.mark.parametrize(("fix", "is_new"), [([], True), (["fix = { SIZE = 1 }"], False)])
def test_a_fixed_findings_number_is_a_size_unless_its_fix_changes_it(check, roads, fix, is_new):
    more = "@initial\ndef start(s): s.at = Place.hill if SIZE == 1 else Place.home"
    ran = check(roads("set = { SIZE = 2 }", *fix, status="fixed", more=more), "--json")
    safe = [r for r in ran.results if (r["property"], r["verdict"]) == ("Safe", "violated")]
    assert {r["finding"] for r in safe} == {None if is_new else "ford"}
