"""The file that lists the values of a dataset's categorical features, and the reference implementation of their ids."""

import functools
import re
from typing import Literal

from pydantic import PositiveInt

from shardwright.schemas.format import checksums
from shardwright.schemas.format.features import CategoryIds, Holds
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io.stored import Stored
from shardwright.schemas.text import cells, identity

MISSING_ID = 0
WHOLE_FLOAT = r"^(-?[0-9]+)\.0$"
BOOLEANS = ("True", "False", "TRUE", "FALSE")


def category_of(value: str, holds: Holds | None, decimal: str = ".") -> str:
    """The spelling under which a value is listed and hashed. It is empty if the value is missing."""
    if holds == "text":
        return identity.canonical(value.strip(identity.BLANKS))
    if holds == "numbers":
        value = identity.canonical(value.strip(identity.BLANKS), decimal)
        return "" if cells.is_missing_number(value) else value
    if whole := re.fullmatch(WHOLE_FLOAT, value):  # pandas writes 12 as 12.0 in a column that has a gap.
        return whole[1]
    return value.lower() if value in BOOLEANS else value


class CategoryList(Stored):
    """One feature's known values, the most frequent first. Their ids count from 1."""

    values: tuple[str, ...]
    buckets: PositiveInt

    @property
    def ids(self) -> CategoryIds:
        return CategoryIds(known=len(self.values), buckets=self.buckets)

    @functools.cached_property
    def _known(self) -> dict[str, int]:
        return {value: number for number, value in enumerate(("", *self.values))}

    @functools.cached_property
    def ids_by_identity(self) -> dict[str, int]:
        """For a list of release 0.1. Of a value's listed spellings, the most frequent gives any new one its id."""
        return {category_of(value, "text"): number for value, number in reversed(self._known.items())}

    def id_of(self, value: str, holds: Holds | None, decimal: str = ".") -> int:
        if (value := category_of(value, holds, decimal)) in self._known:
            return self._known[value]
        if holds is None and (number := self.ids_by_identity.get(category_of(value, "text"))):
            return number
        return 1 + len(self.values) + checksums.crc32c(value.encode()) % self.buckets

    def value_of(self, number: int) -> str | None:
        """A value that has this id. The rare values were not kept, so a bucket gets one that is made up."""
        if number > len(self.values):
            return _value_with_crc(number - len(self.values) - 1)
        return self.values[number - 1] if number > MISSING_ID else None

    def name_of(self, number: int) -> str:
        if number > len(self.values):
            return f"(bucket {number - len(self.values) - 1})"
        return self.values[number - 1] if number > MISSING_ID else "(missing)"


def _rare_value(digits: int) -> str:
    return f"(rare {digits:014o})"


@functools.cache
def _crc_basis() -> dict[int, tuple[int, int]]:
    """By the highest bit that it changes in a CRC: such a change, and the bits of the digits that make it.

    An octal digit's bits are bits of its character, and a CRC is linear in those, so this is Gaussian elimination.
    """
    basis: dict[int, tuple[int, int]] = {}
    for digits in (1 << bit for bit in range(3 * 14)):
        change = checksums.crc32c(_rare_value(digits).encode()) ^ checksums.crc32c(_rare_value(0).encode())
        while known := basis.get(change.bit_length()):
            change, digits = change ^ known[0], digits ^ known[1]
        if change:
            basis[change.bit_length()] = change, digits
    return basis


def _value_with_crc(crc: int) -> str:
    change, digits = crc ^ checksums.crc32c(_rare_value(0).encode()), 0
    while change:
        known = _crc_basis()[change.bit_length()]
        change, digits = change ^ known[0], digits ^ known[1]
    return _rare_value(digits)


class Categories(Stored):
    format_version: Literal[1] = 1
    features: dict[str, CategoryList]


def load_categories(dataset: Dataset) -> Categories | None:
    file = dataset.manifest.categories
    return Categories.model_validate_json(checksums.read_checked(dataset, file)) if file else None
