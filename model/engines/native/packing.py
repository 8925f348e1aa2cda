"""Packs the codes of a state into 64-bit words. No slot straddles two words."""

from collections.abc import Iterable
from dataclasses import dataclass

from model.lang.records import Codes, Scalar


@dataclass(frozen=True)
class BitField:
    word: int
    shift: int
    bits: int

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1


class Packing:
    def __init__(self, slots: list[Scalar]) -> None:
        used = [0]
        self.fields: list[BitField] = []
        for slot in slots:
            bits = slot.max_code.bit_length()
            if min(used) + bits > 64:
                used.append(0)
            word = next(i for i, taken in enumerate(used) if taken + bits <= 64)
            self.fields.append(BitField(word, used[word] if bits else 0, bits))
            used[word] += bits
        self.words, self.used = len(used), used  # The bits in use are each word's lowest.

    def pack(self, codes: Codes) -> list[int]:
        words = [0] * self.words
        for field, code in zip(self.fields, codes, strict=True):
            words[field.word] |= code << field.shift
        return words

    def unpack(self, packed: Iterable[int]) -> Codes:
        words = [int(word) for word in packed]
        return tuple(words[field.word] >> field.shift & field.mask for field in self.fields)
