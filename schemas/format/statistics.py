"""The manifest's statistics of one feature in one split. The statistics of parts of a split can be merged."""

import bisect
import itertools

from pydantic import Field, NonNegativeInt

from shardwright.schemas.io.stored import Stored

EXACT_LENGTHS = 512
"""Each length up to this one has its own histogram bin. Longer ones are rounded up by less than one sixteenth."""

MAX_VALUE_COUNTS = 1_000
"""A string feature with more distinct values than this has no `value_counts`."""

MAX_CLASSES = 100_000

MAX_MOMENTS = 65_536
"""A feature with more elements has moments only along its last axis, or one overall if that axis is too long too."""


class Lengths(Stored):
    """The lengths of a sequence feature in steps, after truncation and before padding.

    They also describe packed documents, audio in samples, and the sides of images.
    """

    min: NonNegativeInt
    max: NonNegativeInt
    total: NonNegativeInt
    truncated: NonNegativeInt = Field(description="The number of records that were cut to the maximum length.")
    histogram: tuple[tuple[int, int], ...] = Field(
        description="Pairs of a bin's maximum length and its number of records, in ascending order."
    )

    @property
    def median(self) -> int:
        running = list(itertools.accumulate(count for _, count in self.histogram))
        return min(self.histogram[bisect.bisect_left(running, running[-1] / 2)][0], self.max)


class Moments(Stored):
    """Each element's mean and population standard deviation, leaving out missing, padding and non-finite values."""

    count: tuple[NonNegativeInt, ...] = Field(
        description="The number of values for each element, or one number if all are equal."
    )
    mean: tuple[float, ...]
    std: tuple[float, ...]
    min: float | None = Field(default=None, description="The minimum over all elements. Absent if no value is finite.")
    max: float | None = None
    non_finite: NonNegativeInt = 0


class Packing(Stored):
    """What packed rows hold. The tokens and the padding add up to the number of rows times their length."""

    documents: NonNegativeInt
    tokens: NonNegativeInt = Field(description="They include the end tokens.")
    padding: NonNegativeInt
    cuts: NonNegativeInt = Field(description="The number of times that a document goes on in another row.")

    def __add__(self, other: "Packing") -> "Packing":
        return Packing(**{name: count + getattr(other, name) for name, count in self})

    @property
    def padding_share(self) -> float:
        return self.padding / max(self.tokens + self.padding, 1)


class Images(Stored):
    """The sizes of a feature's images, in pixels, as they are stored."""

    heights: Lengths
    widths: Lengths
    in_colour: NonNegativeInt = Field(description="The number of images that are not stored as grey.")


class LabelLists(Stored):
    """What tells a label that is a set of classes from one that has a class for each step of a sequence."""

    with_repeats: NonNegativeInt = Field(description="The number of records that list a class more than once.")
    unaligned: dict[str, NonNegativeInt] = Field(
        description="For each sequence feature, the number of records in which its length is not the label's."
    )

    def __add__(self, other: "LabelLists") -> "LabelLists":
        unaligned = {name: count + other.unaligned.get(name, 0) for name, count in self.unaligned.items()}
        return LabelLists(with_repeats=self.with_repeats + other.with_repeats, unaligned=unaligned)


class Statistics(Stored):
    missing: NonNegativeInt = Field(
        default=0, description="The number of zeros in the feature's `present` companion, or among its category ids."
    )
    lengths: Lengths | None = None
    packing: Packing | None = Field(default=None, description="Version 2.")
    images: Images | None = Field(default=None, description="Version 2.")
    codecs: dict[str, NonNegativeInt] | None = Field(
        default=None, description="For images and audio: the number of records by codec. Version 2."
    )
    moments: Moments | None = None
    narrowed: NonNegativeInt | None = Field(
        default=None, description="The number of values that were rounded to fit the feature's float type."
    )
    unknown_tokens: NonNegativeInt | None = None
    learned_tokens: NonNegativeInt | None = Field(
        default=None, description="The number of tokens on which the loss mask is true. Version 3."
    )
    left_out: NonNegativeInt | None = Field(
        default=None, description="The number of boxes that were empty, and are not stored. Version 3."
    )
    hashed: NonNegativeInt | None = Field(
        default=None, description="The number of category ids that are hash buckets. Version 2."
    )
    class_counts: dict[str, NonNegativeInt] | None = Field(
        default=None,
        description="For a label that is not a float: the number of values by class name or decimal value.",
    )
    label_lists: LabelLists | None = Field(default=None, description="Version 2.")
    value_counts: dict[str, NonNegativeInt] | None = Field(
        default=None, description="For a string scalar with few distinct values: the number of records by value."
    )
