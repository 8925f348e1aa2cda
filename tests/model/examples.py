"""Small specs that several test files use."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
TWO_PHASE = ROOT / "tests/classics/two_phase.py"

COUNTER = """
TOP = param("TOP", 3, range(1, 10**9))
LIMIT = param("LIMIT", 10**9, range(10**9 + 1))

class State(Record):
    n: Annotated[int, Range(0, TOP)]

@action(fairness=WEAK)
def count(s):
    s.n = (s.n + 1) % (TOP + 1)

@invariant
def Small(s):
    return s.n < LIMIT
"""

WRAPS = """
@liveness
def Wraps(s):
    return leads_to(s.n > 0, s.n == 0)
"""


def marked(path):
    """`file:line` of the line that ends in `# here`."""
    lines = path.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith("# here"))
    return f"{path}:{number}"
