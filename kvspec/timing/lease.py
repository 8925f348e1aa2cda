"""One request's lease as a transition system over real numbers. P pins its blocks at time 0."""

from typing import Any, NamedTuple

import z3

from kvspec.timing.deployment import Deployment

Term = Any  # of z3


class State(NamedTuple):
    now: Term
    step_began: Term  # on P
    expiry: Term  # _reqs_to_send
    estimate: Term  # _remote_leases
    last_sent: Term  # D's newest heartbeat, or 0
    oldest_sent: Term  # of those in flight
    has_sent: Term
    in_flight: Term
    unread: Term
    is_freed: Term

    @staticmethod
    def fresh() -> "State":
        return State(*(z3.FreshReal() for _ in range(6)), *(z3.FreshBool() for _ in range(4)))


class Moment(NamedTuple):
    """Time passes, and then these happen in order. Moments may share their time."""

    at: Term
    was_idle: Term  # P has only had steps without tokens, which take no time
    sends: Term  # D, a heartbeat
    arrives: Term  # all that is in flight
    turns: Term  # P ends a step and begins the next

    @staticmethod
    def fresh() -> "Moment":
        return Moment(z3.FreshReal(), *(z3.FreshBool() for _ in range(4)))


def _later(first: Term, second: Term) -> Term:
    return z3.If(first > second, first, second)


def initial(d: Deployment) -> State:
    zero, lease, no = z3.RealVal(0), z3.RealVal(d.kv_lease_duration), z3.BoolVal(False)
    return State(zero, zero, lease, lease, zero, zero, no, no, no, no)


def allows(d: Deployment, s: State, m: Moment, longest_step: Term | None) -> Term:
    rules = [
        m.at >= s.now,
        z3.Implies(s.in_flight, m.at <= s.oldest_sent + z3.RealVal(d.network_delay)),
        z3.Implies(m.arrives, z3.Or(s.in_flight, m.sends)),
        # An idle P would have read a heartbeat, or ended the lease, at once.
        z3.Implies(
            m.was_idle,
            z3.And(m.turns, s.step_began == s.now, z3.Not(s.unread), m.at <= s.expiry),
        ),
    ]
    if longest_step is not None:
        rules.append(z3.Or(m.was_idle, m.at <= s.step_began + longest_step))
    if d.hand_off is not None:
        rules.append(z3.Or(s.has_sent, m.at <= z3.RealVal(d.hand_off)))
    if d.heartbeat_lag is not None:
        period = z3.RealVal(d.heartbeat_interval + d.heartbeat_lag)
        rules.append(z3.Implies(s.has_sent, m.at <= s.last_sent + period))
    return z3.And(rules)


def is_throttled(d: Deployment, s: State, m: Moment) -> Term:
    """True of a lone request. Others shift the rounds, so the proof does not assume it."""
    return z3.Implies(z3.And(m.sends, s.has_sent), m.at >= s.last_sent + d.heartbeat_interval)


def after(d: Deployment, s: State, m: Moment) -> State:
    renewed = m.at + d.extension
    counts = z3.And(m.sends, m.at + z3.RealVal(d.margin) <= s.estimate)  # _record_heartbeat_sent
    unread = z3.Or(s.unread, m.arrives)
    polls = z3.BoolVal(False)  # _take_transfer_results, as the step ends
    if d.polling_window is not None:
        polls = z3.And(z3.Not(m.was_idle), m.at <= s.step_began + z3.RealVal(d.polling_window))
    expiry = _later(s.expiry, renewed)  # _handle_heartbeat
    # The next step runs _reap_expired_send_leases, and only then _get_new_notifs.
    reaps = z3.And(m.turns, m.at >= z3.If(z3.And(polls, unread), expiry, s.expiry))
    return State(
        now=m.at,
        step_began=z3.If(m.turns, m.at, s.step_began),
        expiry=z3.If(z3.And(m.turns, unread), expiry, s.expiry),
        estimate=z3.If(counts, _later(s.estimate, renewed), s.estimate),
        last_sent=z3.If(m.sends, m.at, s.last_sent),
        oldest_sent=z3.If(s.in_flight, s.oldest_sent, m.at),
        has_sent=z3.Or(s.has_sent, m.sends),
        in_flight=z3.And(z3.Or(s.in_flight, m.sends), z3.Not(m.arrives)),
        unread=z3.And(unread, z3.Not(m.turns)),
        is_freed=z3.Or(s.is_freed, reaps),
    )


def trusts_a_read(d: Deployment, s: State) -> Term:
    """not _is_remote_read_expired"""
    return s.now + z3.RealVal(d.margin) < s.estimate


def is_unsafe(d: Deployment, s: State) -> Term:
    return z3.And(s.is_freed, trusts_a_read(d, s))
