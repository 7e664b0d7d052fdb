"""The file that lists the values of a dataset's categorical features, and the plain definition of a value's id."""

import functools
import re
from typing import Literal

from pydantic import PositiveInt

from shardwright.schemas.format import checksums
from shardwright.schemas.format.features import CategoryIds
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io.stored import Stored

MISSING_ID = 0
WHOLE_FLOAT = r"^(-?[0-9]+)\.0$"
BOOLEANS = ("True", "False", "TRUE", "FALSE")


def canonical(value: str) -> str:
    """One spelling for what programs save in several ways. pandas writes 12 as 12.0 in a column that has a gap."""
    if whole := re.fullmatch(WHOLE_FLOAT, value):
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

    def id_of(self, value: str) -> int:
        if (value := canonical(value)) in self._known:
            return self._known[value]
        return 1 + len(self.values) + checksums.crc32c(value.encode()) % self.buckets

    def name_of(self, number: int) -> str:
        if number > len(self.values):
            return f"(bucket {number - len(self.values) - 1})"
        return self.values[number - 1] if number > MISSING_ID else "(missing)"


class Categories(Stored):
    format_version: Literal[1] = 1
    features: dict[str, CategoryList]


def load_categories(dataset: Dataset) -> Categories | None:
    file = dataset.manifest.categories
    return Categories.model_validate_json(checksums.read_checked(dataset, file)) if file else None
