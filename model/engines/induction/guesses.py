"""Guesses why a state is unreachable: a few of its values that no sample has together.

Many such guesses are true by accident, such as how the timers of two requests relate, and each of
those takes dozens more to prove. So plain guesses come first. They are short, are about one index
of the arrays, and are rough: of a number they say only whether it is None, or else its lowest.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from model.compiler import ir
from model.engines.induction.causes import slots_in
from model.engines.induction.samples import Cube, Samples
from model.lang.records import ArrayShape, Codes, RecordShape, Shape

MAX_SHORTEST = 5  # Past this many slots a guess is short, but need not be the shortest.

_Values = dict[int, tuple[int, ...]]  # a Cube, by slot


class Guesser:
    def __init__(self, program: ir.Program, samples: Samples) -> None:
        self._samples, self._scalars = samples, program.slots
        self._indexes = list(_indexes(program.spec.state, _owners(program)))

    def plain(self, state: Codes, cause: Sequence[int]) -> Cube | None:
        """A cube that has the state and no sample: any two slots, or three of `cause`."""
        for slots, most in ((list(self._samples.sizes), 2), (cause, 3)):
            rough = {slot: self._like(slot, state[slot]) for slot in slots}
            if cube := self._shortest(self._by_index(rough), most):
                return self._widened(cube, is_rough=True)
        return None

    def any(self, state: Codes, cause: Sequence[int]) -> Cube | None:
        """Like `plain`, over `cause` and of any size. None only if a sample agrees on all of it."""
        rough = {slot: self._like(slot, state[slot]) for slot in cause}
        if cube := self._shortest(self._by_index(rough), MAX_SHORTEST):
            return self._widened(cube, is_rough=True)
        exact: _Values = {slot: (state[slot],) for slot in cause}
        cube = self._shortest(self._by_index(exact), 3) or self._shortest([exact], None)
        return self._widened(cube, is_rough=False) if cube else None

    def _shortest(self, parts: list[_Values], most: int | None) -> _Values | None:
        best = None
        for part in parts:
            if most != 0 and (slots := _fewest(self._samples, part, most)):
                best, most = {slot: part[slot] for slot in slots}, len(slots) - 1
        return best

    def _like(self, slot: int, code: int) -> tuple[int, ...]:
        scalar = self._scalars[slot]
        lowest = 0 if scalar.optional else 1
        if scalar.kind is int and lowest <= code < scalar.none_code:
            return tuple(range(lowest, scalar.none_code))
        return (code,)

    def _by_index(self, values: _Values) -> list[_Values]:
        return [
            {slot: codes for slot, codes in values.items() if self._indexes[slot] in (index, None)}
            for index in sorted({self._indexes[slot] or 0 for slot in values})
        ]

    def _widened(self, cube: _Values, is_rough: bool) -> Cube:
        """Widen each slot in turn to every code that brings no sample into the cube."""
        for slot in cube:
            others = tuple(each for each in cube.items() if each[0] != slot)
            codes = tuple(range(self._samples.sizes[slot]))
            for batch in self._samples.batches:
                if len(codes) > len(cube[slot]) and (inside := batch.inside(others)):
                    codes = tuple(code for code in codes if not inside & batch.having[slot][code])
            if is_rough:
                codes = tuple(code for code in codes if set(self._like(slot, code)) <= set(codes))
            cube[slot] = codes
        return tuple(sorted(cube.items()))


def outside(cube: Cube, sizes: dict[int, int]) -> ir.Expr:
    """The lemma that no state is in the cube."""
    parts = []
    for slot, codes in cube:
        has = [ir.eq(ir.var(slot, sizes[slot] - 1), ir.const(code)) for code in range(sizes[slot])]
        others = [each for code, each in enumerate(has) if code not in codes]
        parts += [ir.not_(has[codes[0]])] if len(codes) == 1 else others
    return ir.any_of(parts)


def _indexes(shape: Shape, owners: list[int | None]) -> Iterator[int | None]:
    """For each slot, its index in the outermost array that goes by the actions' arguments."""
    if isinstance(shape, RecordShape):
        for name, field in shape.fields.items():
            yield from _indexes(field, owners[shape.offset(name) :])
    elif not isinstance(shape, ArrayShape):
        yield None
    elif all(owners[place] in (None, place // shape.item.size) for place in range(shape.size)):
        yield from (place // shape.item.size for place in range(shape.size))
    else:
        for index in range(shape.length):
            yield from _indexes(shape.item, owners[index * shape.item.size :])


def _owners(program: ir.Program) -> list[int | None]:
    """For a slot that only one of an action's several instances writes, that one's number."""
    numbers: dict[str, set[int]] = defaultdict(set)
    writers: dict[tuple[str, int], set[int]] = defaultdict(set)
    for transition in program.transitions:
        action = program.spec.actions[transition.action]
        for number in [each for each in action.arguments.values() if type(each) is int][:1]:
            numbers[action.family].add(number)
            for slot in transition.updates:
                writers[action.family, slot].add(number)
    owners: list[int | None] = [None] * len(program.slots)
    for (family, slot), found in writers.items():
        if len(found) == 1 < len(numbers[family]):
            (owners[slot],) = found
    return owners


def _fewest(samples: Samples, cube: _Values, most: int | None) -> list[int] | None:
    """The fewest slots that keep all samples out of the cube, if `most` are enough.

    They include a slot from each sample's differences, so the near samples narrow them down.
    """
    if samples.has(tuple(cube.items())):
        return None
    differences: list[int] = []
    chosen, size = 0, 1
    while difference := _near_sample(samples, cube, slots_in(chosen)):
        differences.append(difference)
        differences.sort(key=int.bit_count)
        while size <= MAX_SHORTEST and not (hitting := _hitting(differences, size)):
            if size == most:
                return None
            size += 1
        chosen = hitting if size <= MAX_SHORTEST else chosen | difference & -difference
    fewest = slots_in(chosen)
    for slot in list(fewest) if size > MAX_SHORTEST else ():
        others = [each for each in fewest if each != slot]
        if not samples.has(tuple((each, cube[each]) for each in others)):
            fewest = others
    return fewest


def _near_sample(samples: Samples, cube: _Values, fixed: Sequence[int]) -> int:
    """The slots in which a sample is outside the cube, of one that is inside it in `fixed`."""
    part = tuple((slot, cube[slot]) for slot in fixed)
    for batch in samples.batches:
        if inside := batch.inside(part):
            difference = 0
            for slot, codes in cube.items():
                if fewer := inside & batch.having_any(slot, codes):
                    inside = fewer
                else:
                    difference |= 1 << slot
            return difference
    return 0


def _hitting(sets: list[int], size: int) -> int:
    """At most `size` bits, with one from each of these sets; or 0."""
    if size == 1:
        common = -1
        for each in sets:
            common &= each
        return common & -common
    options, tried = sets[0], 0
    while options:
        bit = options & -options
        rest = [each & ~tried for each in sets if not each & bit]
        if not rest:
            return bit
        if others := _hitting(rest, size - 1):
            return bit | others
        options, tried = options ^ bit, tried | bit
    return 0
