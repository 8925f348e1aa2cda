"""Finds what a spec declares and a run would leave out, so that nothing is dropped in silence."""

from collections.abc import Iterator, Sequence

from model.lang import loader
from model.lang.declarations import Declaration, Settings, Spec
from model.lang.errors import SpecError, UsageError

_MAX_CHOICES = 8  # of a parameter, from each end


def without_instances(specs: Sequence[Spec], *sections: str) -> list[Declaration]:
    """The declarations that have an instance in none of these configurations."""
    every = [each for spec in specs for each in spec.declarations]
    having = {(each.section, each.name) for each in every if not each.empty}
    lacking = {(each.section, each.name): each for each in every if each.empty}
    return [
        each
        for key, each in lacking.items()
        if key not in having and (not sections or each.section in sections)
    ]


def declared_names(specs: Sequence[Spec], section: str) -> list[str]:
    """With those that have no instance."""
    every = (each for spec in specs for each in spec.declarations)
    return list(dict.fromkeys(each.name for each in every if each.section == section))


def describe(declaration: Declaration) -> str:
    return f"{declaration.empty}= has no values"


def refuse_empty_proof(spec: Spec, invariant: str) -> None:
    if each := spec.without_instances.get(invariant):
        raise SpecError(f"there is nothing to prove of {each.name}: {describe(each)}", each.place)


def refuse_dropped(declared: Spec, checked: Sequence[Spec]) -> None:
    """`declared` has the defaults, and `checked` the configurations of a run."""
    source = loader.sources[declared]
    for spec in checked:
        for each in without_instances([spec], "initials") if not spec.initials else ():
            raise SpecError(f"there is no initial state, since {describe(each)}", each.place)
        for missed in sorted(_plan_of(spec) - _plan_of(declared)):
            problem = f"{missed} would never run: declare it whatever the parameters are"
            raise SpecError(problem, str(source.target))


def refuse_always_empty(
    declared: Spec, checked: Sequence[Spec], listed: Sequence[Settings]
) -> None:
    """Refuse a declaration that has no instance in this run, with `listed` or other settings."""
    lacking = without_instances(checked)
    others = _other_configurations(declared, listed)
    while lacking and (other := next(others, None)):
        having = {each.name for each in other.declarations if not each.empty}
        lacking = [each for each in lacking if each.name not in having]
    for each in lacking:
        raise SpecError(f"{each.name} would never be used, since {describe(each)}", each.place)


def _plan_of(spec: Spec) -> set[str]:
    return {
        *(f"scenario {name}" for name in spec.scenarios),
        *(f"release {name}" for name in spec.releases),
        *(f"the proof of {name}" for name, _ in spec.proofs),
    }


def _other_configurations(declared: Spec, listed: Sequence[Settings]) -> Iterator[Spec]:
    """Those, each scenario, release and proof, other values of the parameters, and then mixes."""
    settings = [*listed, *(each.settings for each in declared.scenarios.values())]
    settings += [*declared.releases.values(), *(each for _, each in declared.proofs)]
    parameters = declared.parameters.items()
    for name, parameter in parameters:
        ends = [*parameter.choices[:_MAX_CHOICES], *parameter.choices[-_MAX_CHOICES:]]
        settings += [{name: value} for value in dict.fromkeys(ends)]
    settings.append({name: each.choices[:_MAX_CHOICES][-1] for name, each in parameters})
    settings += [declared.settings_for(r, s) for r in declared.releases for s in declared.scenarios]
    for each in settings:
        try:
            yield loader.load(loader.sources[declared], each)
        except UsageError:
            continue  # The spec does not cover this mix.
