"""tests/classics/two_phase.py for SPIN and for TLC, each in the form that it searches fastest.

Both leave out the steps that change nothing, which kvspec is not spared. The states are the same.
"""

import re
import subprocess
import sys

from tests.bench.measuring import measure

# One process whose only control state is its loop, bit sets, and a d_step for each action.
PROMELA = """
#define EVERYONE {everyone}
#define WORKING(m) (!((prepared | committed | aborted) & (m)))
#define BECOME(set, m) prepared = prepared & ~(m); set = set | (m)
{sets}; byte decision;

active proctype commit() {{
end: do
  :: d_step {{ committed && aborted -> assert(false) }}
  :: d_step {{ !decision && seen == EVERYONE -> decision = 1 }}
  :: d_step {{ !decision -> decision = 2 }}
{managers}
  od
}}
"""
PROMELA_MANAGER = """\
  :: d_step {{ !decision && (sent & ~seen & {m}) -> seen = seen | {m} }}
  :: d_step {{ WORKING({m}) -> prepared = prepared | {m}; sent = sent | {m} }}
  :: d_step {{ WORKING({m}) -> aborted = aborted | {m} }}
  :: d_step {{ decision == 1 && !(committed & {m}) -> BECOME(committed, {m}) }}
  :: d_step {{ decision == 2 && !(aborted & {m}) -> BECOME(aborted, {m}) }}
"""
# tests/bench/counter.py
PROMELA_COUNTER = """
int count;

active proctype counter() {{
end: do
  :: d_step {{ count > {n} -> assert(false) }}
  :: d_step {{ count < {n} -> count++ }}
  :: d_step {{ count == {n} -> count = 0 }}
  od
}}
"""
# Narrow sets make a short vector, and wide ones spread better under SPIN's hash.
LAYOUTS = ["unsigned {name} : {n}", "short {name}", "int {name}"]
GCC = ["gcc", "-O2", "-march=native", "-w", "-DSAFETY", "-DNOREDUCE", "-DNOBOUNDCHECK", "-DNOCOMP"]

# Small integers and sets of them: no records, no strings, and no type invariant.
TLA = r"""---- MODULE Commit ----
EXTENDS Naturals
CONSTANT N
VARIABLES phase, sent, seen, decision
M == 1..N
Init == phase = [m \in M |-> 0] /\ sent = {} /\ seen = {} /\ decision = 0
Next ==
  \/ /\ decision = 0
     /\ \/ \E m \in sent \ seen : seen' = seen \cup {m} /\ UNCHANGED decision
        \/ seen = M /\ decision' = 2 /\ UNCHANGED seen
        \/ decision' = 3 /\ UNCHANGED seen
     /\ UNCHANGED <<phase, sent>>
  \/ /\ \E m \in M :
          \/ /\ phase[m] = 0
             /\ \/ phase' = [phase EXCEPT ![m] = 1] /\ sent' = sent \cup {m}
                \/ phase' = [phase EXCEPT ![m] = 3] /\ UNCHANGED sent
          \/ /\ decision # 0 /\ phase[m] # decision
             /\ phase' = [phase EXCEPT ![m] = decision] /\ UNCHANGED sent
     /\ UNCHANGED <<seen, decision>>
Consistent == (\A m \in M : phase[m] # 2) \/ (\A m \in M : phase[m] # 3)
====
"""


def spin(n, states, folder):
    """The search alone, in its quickest layout. Making the verifier is not counted."""
    return min((_spin(n, states, folder, each) for each in LAYOUTS), key=lambda cost: cost.wall)


def _spin(n, states, folder, layout):
    names = ("prepared", "committed", "aborted", "sent", "seen")
    sets = "; ".join(layout.format(name=name, n=n) for name in names)
    managers = "".join(PROMELA_MANAGER.format(m=1 << m) for m in range(n))
    model = PROMELA.format(sets=sets, everyone=2**n - 1, managers=managers)
    return _pan(model, states, folder)


def spin_counter(steps, folder):
    return _pan(PROMELA_COUNTER.format(n=steps), steps + 1, folder, f"-m{steps + 9}")


def _pan(model, states, folder, *options):
    (folder / "model.pml").write_text(model)
    for command in (["spin", "-a", "model.pml"], [*GCC, "-o", "pan", "pan.c"]):
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    # A table that never has to grow. -E, as a state with only idle steps has no step here.
    cost = measure(["./pan", "-E", "-n", f"-w{(2 * states).bit_length()}", *options], folder)
    _agree("SPIN", cost, r"errors: 0\b.*?([\d.e+]+) states, stored", states)
    return cost


def tlc(n, states, folder, jar, workers):
    (folder / "Commit.tla").write_text(TLA)
    (folder / "Commit.cfg").write_text(f"CONSTANT N = {n} INIT Init NEXT Next INVARIANT Consistent")
    (folder / ".tlaplus").mkdir(exist_ok=True)
    (folder / ".tlaplus/esc.txt").write_text("NO_STATISTICS\n")  # Else TLC looks up a host.
    java = ["java", f"-Duser.home={folder}", "-XX:+UseParallelGC", "-Xms2g", "-Xmx2g", "-cp", jar]
    options = ["-workers", workers, "-deadlock", "-checkpoint", 0]
    cost = measure([*java, "tlc2.TLC", *options, "Commit.tla"], folder)
    _agree("TLC", cost, r"No error has been found.*?(\d+) distinct states found, 0 states", states)
    return cost


def _agree(peer, cost, pattern, states):
    found = re.search(pattern, cost.output, re.DOTALL)
    if not found or float(found[1]) != states:
        sys.exit(f"{peer} does not confirm the invariant on {states} states:\n{cost.output}")
