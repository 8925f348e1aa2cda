"""Induction on each spec that has lemmas, and on nixl-pull at a size that cannot be explored."""

from tests.bench.measuring import check

LARGE = ["nixl-pull", "--scenario=failed-reads"]
LARGE += [f"--set={each}" for each in ("REQUESTS=3", "BLOCKS=2", "D_BLOCKS=2")]
SAFETY = "CleanAtRest RightKV NoUseAfterFree ReportedOnce NoCrash NoFailureWithoutFault"
INDUCT = ["--engine=induct", *(f"--property={name}" for name in SAFETY.split())]
INCONCLUSIVE = 3


def main():
    print(f"{'nixl-pull, 3 requests':44}{check(*LARGE, *INDUCT)}")
    explored = check(*LARGE, status=INCONCLUSIVE)
    first = explored.results[0]
    print(f"{'  explored instead':44}{explored}  {first['states']:,} states, {first['reason']}")
    for name in ("lmcache-mp", "ascend-mooncake"):
        print(f"{name + ', every scenario':44}{check(name, *INDUCT)}")
