"""What the manifest says about one feature's values in one split. All of it can be merged."""

from pydantic import Field, NonNegativeInt

from shardwright.schemas.io.stored import Stored

EXACT_LENGTHS = 512
"""Lengths up to this have a histogram bin each. Longer ones are rounded up by less than one sixteenth."""

MAX_VALUE_COUNTS = 1_000
"""A string feature with more distinct values than this has no `value_counts`."""

MAX_CLASSES = 100_000

MAX_MOMENTS = 65_536
"""A wider feature has moments along its last axis alone, or one overall if that is too wide as well."""


class Lengths(Stored):
    """The lengths of a sequence, in steps, after any cut and before any padding."""

    min: NonNegativeInt
    max: NonNegativeInt
    total: NonNegativeInt
    truncated: NonNegativeInt = Field(description="Records that were cut to the maximum length.")
    histogram: tuple[tuple[int, int], ...] = Field(description="Rising [longest length, records] pairs.")


class Moments(Stored):
    """Mean and population deviation of each element, over finite values that are present and not padding."""

    count: tuple[NonNegativeInt, ...] = Field(description="Per element, or one number if all are equal.")
    mean: tuple[float, ...]
    std: tuple[float, ...]
    min: float | None = Field(default=None, description="Over all elements; absent if none is finite.")
    max: float | None = None
    non_finite: NonNegativeInt = 0


class Statistics(Stored):
    missing: NonNegativeInt = Field(default=0, description="Zeros in the feature's `present` companion.")
    lengths: Lengths | None = None
    moments: Moments | None = None
    narrowed: NonNegativeInt | None = Field(
        default=None, description="Values that were rounded to fit the feature's float type."
    )
    unknown_tokens: NonNegativeInt | None = None
    class_counts: dict[str, NonNegativeInt] | None = Field(
        default=None, description="For a label that is no float: records by class name, or by decimal value."
    )
    value_counts: dict[str, NonNegativeInt] | None = Field(
        default=None, description="For a string scalar with few distinct values: records by value."
    )
