"""What a feature type says about itself. The defaults are those of an array that is stored as it is."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas import columns
from shardwright.schemas.errors import UsageError, quote
from shardwright.schemas.format.categories import Categories, CategoryList, load_categories
from shardwright.schemas.format.features import DType, Feature, FeatureSpec, Shape
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.format.vocabulary import load_vocabulary
from shardwright.schemas.formatting import counted
from shardwright.schemas.kernels.ndarrays import Flags, Ints
from shardwright.schemas.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    import pyarrow as pa

MISSING = "(missing)"
_MAX_SHOWN_VALUES = 12
_MAX_SHOWN_BYTES = 16


class TokenEncoder(Protocol):
    vocabulary: Vocabulary

    def encode(self, array: pa.Array, max_length: int | None = None) -> tuple[pa.Array, Ints]:
        """The ids of strings or of lists of tokens, and how many each row has before any cut."""


class CategoryEncoder(Protocol):
    def encode(self, column: pa.Array) -> pa.Array: ...


@dataclass(frozen=True)
class Encoders:
    """Whatever gives ids. `prep` has compiled ones, and `Predictor` their reference implementations."""

    tokens: TokenEncoder | None = None
    categories: Mapping[str, CategoryEncoder] = field(default_factory=dict)
    known_ids: Mapping[str, Sequence[pa.Array]] = field(default_factory=dict)
    """For rows that come from a dataset, the ids that each feature of tokens had there, and any loss mask."""
    chats: TokenEncoder | None = None


class Summary(Protocol):
    """Accumulates some fields of a feature's statistics."""

    def add(self, values: pa.Array, is_valid: Flags | None) -> None:
        """The values are flat. Padding and fill values are not valid, and None means that all are."""

    def add_stored(self, other: Statistics) -> None: ...

    def fields(self) -> dict[str, Any]: ...


class DatasetView:
    """A dataset, with the files that give its ids their names. They are read only if they are needed."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self.manifest, self.features = dataset, dataset.manifest, dataset.manifest.features

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return load_vocabulary(self._dataset)

    @functools.cached_property
    def categories(self) -> dict[str, CategoryList]:
        categories = load_categories(self._dataset)
        return categories.features if categories else {}

    def statistics(self, name: str) -> list[Statistics]:
        return [split.statistics_of(name) for split in self.manifest.splits.values()]


class IdNames(NamedTuple):
    """What the ids of a feature stand for."""

    noun: str
    size: int
    name_of: Callable[[int], str]


def name_among(names: Sequence[str], number: int) -> str:
    return names[number] if 0 <= number < len(names) else f"(id {number})"


class Preview(NamedTuple):
    """A picture or a sound, as a browser takes it."""

    media_type: str
    data: bytes


class Part(NamedTuple):
    """One line of a value that is shown in several."""

    title: str
    text: str
    is_highlighted: bool = False


FlatValues = tuple[NDArray, Ints]
"""A feature's numbers in some records, end to end, and how many of them each record has."""


FlatBatch = dict[str, tuple["pa.Array", Ints]]
"""The same for each feature, of any dtype."""


class BatchMemory(NamedTuple):
    """Some batches while they are decoded. For a key, the functions give a number for each batch."""

    words: Ints
    starts_of: Callable[[str], Ints]
    """Where the key's array starts in `words`."""
    steps_of: Callable[[str], Ints]
    """Its padded length."""
    num_rows: int


class FeatureType:
    """A type has no state, so there is one instance of each.

    A `FeatureSpec` says how a feature is made from columns, and a `Feature` is its entry in a manifest.
    """

    name: ClassVar[str]
    declaration: ClassVar[FeatureSpec | None] = None
    """What `--type COLUMN=<name>` stands for, if the type can be given by its name."""
    dtype: ClassVar[DType | None] = None
    """The dtype in which it is stored, if that does not depend on the column."""
    reads_numbers: ClassVar[bool] = False
    """Whether cells are parsed as numbers, which have a decimal mark, a unit, and words for a missing one."""
    stores_missing: ClassVar[bool] = False
    """Whether it has a value of its own for a missing one, and so needs no `_present` flags."""
    may_have_gaps: ClassVar[bool] = True
    """Whether single elements of a row may be missing."""
    stores_ids: ClassVar[bool] = False
    """Whether its stored numbers only stand for the source's values, which `source_values` gives."""
    loses_values: ClassVar[bool] = False
    """Whether different values may get the same ids, so that a column which is also kept needs a copy."""
    may_be_cut: ClassVar[bool] = True
    """Otherwise a row that is too long for a record is dropped, and counted."""
    is_given_by_default: ClassVar[bool] = True
    """Whether a batch has it without being asked for it by name."""
    may_become_tokens: ClassVar[bool] = False
    """Whether a vocabulary may choose its column, if the user names no text."""
    is_padded_in_batches: ClassVar[bool] = True
    """Whether a maximum length would trade lost steps against padding, which the report then shows."""
    lengths_title: ClassVar[str] = "Records by length"
    length_phrase: ClassVar[str] = "length"
    length_unit: ClassVar[str | None] = None

    def describes(self, feature: Feature | FeatureSpec) -> bool:
        return feature.type == self.name

    # Making a feature from columns.

    def inferred_shape(self, spec: FeatureSpec, has_lists: bool) -> Shape | None:
        """None leaves the shape to be inferred from the lengths of the column's lists."""
        return spec.shape

    def with_notation(self, spec: FeatureSpec, holds_numbers: bool) -> FeatureSpec:
        """Add what depends on whether all the column's cells are numbers."""
        return spec

    def as_label(self, spec: FeatureSpec) -> FeatureSpec | None:
        """If a label cannot have this type, the strings that its classes are made from."""
        return None

    def with_class_names(self, spec: FeatureSpec, names: Sequence[str]) -> FeatureSpec:
        """For a label whose file names its classes. A type that the user chose stays."""
        return spec if spec.dtype or self.dtype else spec.replace(classes=tuple(names))

    def note_on_lists(self, name: str, example: str) -> str | None:
        """What a user may not expect to happen to a column of lists of strings, one of which is `example`."""
        return None

    def row_shape(self, spec: FeatureSpec, depth: int) -> Shape:
        """The shape that each row must have, in a column whose lists are nested to `depth`."""
        return spec.shape or ()

    def cast(self, leaves: pa.Array, spec: FeatureSpec, decimal: str) -> columns.casting.Cast:
        """Check a column's flat values, and give them the form in which rows are compared and counted."""
        return columns.casting.to_numbers(leaves, np.dtype(spec.dtype), spec.unit, decimal)

    def encode(
        self, name: str, column: pa.Array, spec: FeatureSpec, encoders: Encoders
    ) -> tuple[pa.Array, Ints | None]:
        """Turn a column that was cast into the stored values. If this cuts any row, also return the whole lengths."""
        return column, None

    def with_companions(self, name: str, column: pa.Array) -> dict[str, pa.Array]:
        """The stored columns of an encoded one, if that also holds the values of a companion feature."""
        return {name: column}

    def entry(self, name: str, spec: FeatureSpec, categories: Categories | None) -> dict[str, Any]:
        """The type's own fields of a `Feature`."""
        return {"type": spec.type}

    def summaries(self, feature: Feature, is_label: bool, unk_id: int | None) -> list[Summary]:
        """Its statistics, besides the lengths and the missing values that are counted for every type."""
        return [columns.summaries.Moments(feature)] if feature.is_numeric else []

    def with_statistics(self, feature: Feature, parts: Sequence[Statistics]) -> Feature:
        """The entry, with whatever is known only once every split is written."""
        return feature

    def indexed_lengths(self, feature: Feature, column: pa.Array) -> Ints:
        """What a shard's index holds for a feature that `has_lengths`."""
        return np.diff(column.offsets.to_numpy()) // feature.width

    def adopted(self, name: str, spec: FeatureSpec, has_vocabulary: bool) -> FeatureSpec:
        """What the user's declaration means for records that another program wrote. It raises if it cannot apply."""
        if spec.type:
            raise UsageError(f"Adopted records are read as they are. Give {quote(name)} the type of its stored values.")
        return spec

    def adopted_statistics(self, statistics: Statistics, num_unknown: int) -> Statistics:
        """Adopted records are counted as plain numbers, and `num_unknown` of them are the unknown token's id."""
        return statistics

    # As a label.

    def class_names(self, feature: Feature | FeatureSpec) -> tuple[str, ...]:
        """The names that the stored values are indices into. Without any, a class is named by its stored value."""
        return ()

    def classes(self, feature: Feature, seen: Iterable[str]) -> Sequence[str]:
        """All the classes in their order. `seen` are those that the statistics count."""
        return sorted(seen, key=int if feature.is_numeric else str)

    def class_values(self, feature: Feature, seen: Iterable[str]) -> dict[str, int | str]:
        """What the records store for each of those."""
        return {name: int(name) if feature.is_numeric else name for name in seen}

    def label_value(self, feature: Feature, stored: Any) -> Any:
        """One stored value, as a prediction gives it."""
        return stored.decode() if isinstance(stored, bytes) else stored

    # Reading batches.

    def layout_companions(self, feature: Feature) -> tuple[str, ...]:
        """The stored features that say how its rows are divided. They are decoded with it, but not given by default."""
        return ()

    def derived(self, name: str, feature: Feature) -> dict[str, Feature]:
        """The arrays of int64 that a batch has beside it, though no record does."""
        return {}

    def fill_derived(self, name: str, feature: Feature, memory: BatchMemory) -> None:
        """Work those out, once the stored features are decoded."""

    def are_filled(self, feature: Feature, stored: Callable[[str], FlatValues]) -> Flags | None:
        """Which of its flat values in some records are not padding, if its `layout_companions` say so."""
        return None

    def padding(self, pad_id: int) -> int:
        """What fills a sequence up to its batch's length. `pad_id` is that of the dataset's vocabulary."""
        return 0

    def has_pixels(self, feature: Feature) -> bool:
        """Whether the reader can resize, crop and flip it."""
        return False

    def is_decoded_by_default(self, feature: Feature) -> bool:
        return False

    def decoded_shape(self, feature: Feature, size: tuple[int, int] | None) -> Shape:
        """The shape of a row in a batch, if pixels are resized to `size`."""
        return (*(size or feature.shape[:2]), *feature.shape[2:])

    def source_values(self, dataset: DatasetView, name: str, values: pa.Array) -> pa.Array:
        """What flat stored values stand for, such as the names of classes. A value that was not kept is null."""
        return values

    # Giving it back as a table.

    def source_names(self, dataset: DatasetView, name: str) -> list[str]:
        """The names of its `source_columns`. `prep` makes the feature from the first."""
        return [name]

    def source_columns(self, dataset: DatasetView, name: str, stored: pa.Array) -> list[pa.Array]:
        """Columns from which `prep` makes the same stored values. Those have nulls where missing, and no padding."""
        return [stored]

    def row_features(self, name: str, features: dict[str, Feature]) -> dict[str, Feature]:
        """If it makes records hold parts of several rows, what the dataset's features are for a whole row."""
        return features

    def whole_rows(self, name: str, features: dict[str, Feature], batches: Iterator[FlatBatch]) -> Iterator[FlatBatch]:
        """Turn all the records of a split into rows of those features."""
        return batches

    # Showing it to people.

    def text(self, dataset: DatasetView, name: str, values: NDArray, is_present: NDArray) -> str:
        """One record's values, without padding, for `prep head` and the report. Long ones are cut afterwards."""
        if not values.shape:
            return self.scalar_text(dataset.features[name], values[()])
        is_present, size = np.broadcast_to(is_present, values.shape), " x ".join(f"{n:,}" for n in values.shape)
        pairs = zip(values.flat[:_MAX_SHOWN_VALUES], is_present.flat, strict=False)
        words = [self.scalar_text(dataset.features[name], value) if has else MISSING for value, has in pairs]
        if values.size <= _MAX_SHOWN_VALUES:
            return f"[{', '.join(words)}]" + (f" ({size})" if values.ndim > 1 else "")
        summary = f"{size} values"
        if self.reads_numbers and (finite := values[is_present & np.isfinite(values)]).size:
            summary += f" from {finite.min()!s} to {finite.max()!s}, mean {finite.mean(dtype=np.float64):.4g}"
        return f"[{', '.join(words[: _MAX_SHOWN_VALUES // 2])}, ...] ({summary})"

    def parts(self, dataset: DatasetView, name: str, record: Mapping[str, NDArray]) -> Iterator[Part]:
        """If it yields any, they are shown in place of `text`."""
        return iter(())

    def length_text(self, feature: Feature, length: int) -> str:
        return f"{length:,}"

    def scalar_text(self, feature: Feature, value: Any) -> str:
        if isinstance(value, bytes):
            more = "..." * (len(value) > _MAX_SHOWN_BYTES)
            return f"{value[:_MAX_SHOWN_BYTES]!r}{more} ({counted(len(value), 'byte')})"
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else str(value)

    def preview(self, feature: Feature, values: NDArray) -> Preview | None:
        return None

    def facts(self, dataset: DatasetView, name: str) -> Iterator[str]:
        """Phrases for a dataset's summary, from its manifest alone."""
        if lengths := [part.lengths for part in dataset.statistics(name) if part.lengths]:
            total, records = sum(part.total for part in lengths), sum(n for part in lengths for _, n in part.histogram)
            shortest, longest = min(part.min for part in lengths), max(part.max for part in lengths)
            yield f"{self.length_phrase} {shortest:,} to {longest:,}, mean {total / records:,.1f}"
        if cut := sum(part.truncated for part in lengths):
            yield f"{cut:,} cut"

    def extent(self, dataset: DatasetView, name: str) -> str | None:
        """What its values are, in the report's table of features. None shows the lowest and the highest."""
        return None

    def id_names(self, dataset: DatasetView, name: str) -> IdNames | None:
        """If this is given, the report ranks the most common ids."""
        return None

    def are_inexact(self, feature: Feature, values: pa.Array) -> Flags | None:
        """Which stored values may stand for different raw ones, so that the report cannot call their rows equal."""
        return None
