"""python -m gen.matrix: builds each release's environment."""

import argparse

from gen.matrix.environments import Environments, default_cache, recipe
from gen.matrix.errors import RunError
from gen.matrix.processes import Processes
from gen.rig.releases import table
from model import command
from model.errors import UsageError, unknown


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m gen.matrix", description=__doc__)
    add = parser.add_argument
    add("--release", action="append", metavar="R", help="default: all; may be repeated")
    add("--build", action="store_true", required=True, help="install, and print each Python")
    options = parser.parse_args(arguments)
    releases = table().releases
    for name in options.release or []:
        if name not in releases:
            raise UsageError(unknown("release", name, releases))
    recipes = [recipe(table(), releases[name]) for name in options.release or releases]
    environments = Environments(default_cache(), Processes(timeout=900))
    environments.cache.mkdir(parents=True, exist_ok=True)
    environments.check_can_build(recipes)
    for each in recipes:
        try:
            print(environments.python(each, environments.cache / f"{each.name}.log"), flush=True)
        except RunError as error:
            print(f"{error}\n{error.log_tail()}")
            return 1
    return 0


if __name__ == "__main__":
    command.run(main)
