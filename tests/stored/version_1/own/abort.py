from enum import Enum

from model import (
    WEAK,
    LeadsTo,
    Record,
    action,
    assumption,
    drive,
    initial,
    leads_to,
    liveness,
    require,
    say,
    terminal,
)

WARM = assumption("WARM", "D has served a request from P before")

Phase = Enum("Phase", "unsent queued aborted over")


class State(Record):
    phase: Phase
    pinned: bool


@initial
def start(s: State) -> None:
    drive("start")
    if WARM:
        drive("warm_up")


@action
def prefill(s: State) -> None:
    require(s.phase is Phase.unsent)
    drive("router.submit", "a")
    drive("prefill.step")
    drive("router.hand_off", "a")
    say("P", "prefills a, and pins its block for D")
    s.phase, s.pinned = Phase.queued, True


@action
def abort(s: State) -> None:
    require(s.phase is Phase.queued)
    drive("router.abort", "a")
    say("router", "aborts a")
    s.phase = Phase.aborted


@action(fairness=WEAK)
def step_decode(s: State) -> None:
    require(s.phase in (Phase.queued, Phase.aborted))
    drive("decode.step")
    if s.phase is Phase.aborted and not WARM:
        say("D", "goes idle without releasing a")
    else:
        say("D", "has P free a's block")
        s.pinned = False
    s.phase = Phase.over


@terminal
def Over(s: State) -> bool:
    return s.phase is Phase.over


@liveness
def FreedWithoutTimeout(s: State) -> LeadsTo:
    return leads_to(s.pinned, not s.pinned)
