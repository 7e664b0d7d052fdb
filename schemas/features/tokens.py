"""Tokens: text, or lists of tokens, that are stored as ids in the dataset's vocabulary."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas import columns
from shardwright.schemas.errors import UsageError, option, quote
from shardwright.schemas.features.base import (
    DatasetView,
    Encoders,
    FeatureType,
    IdNames,
    Summary,
    name_among,
)
from shardwright.schemas.format.categories import Categories
from shardwright.schemas.format.features import Feature, FeatureSpec, Shape
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.formatting import counted
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    import pyarrow as pa

    from shardwright.schemas.columns.casting import Cast


class Tokens(FeatureType):
    name = "tokens"
    dtype = "int64"
    may_have_gaps = False
    stores_ids = True

    def describes(self, feature: Feature | FeatureSpec) -> bool:
        return bool(feature.tokens)

    def inferred_shape(self, spec: FeatureSpec, has_lists: bool) -> Shape:
        return (None,)

    def row_shape(self, spec: FeatureSpec, depth: int) -> Shape:
        return (None,) if depth else ()

    def cast(self, leaves: pa.Array, spec: FeatureSpec, decimal: str) -> Cast:
        return columns.casting.to_text(leaves)

    def encode(self, name: str, column: pa.Array, spec: FeatureSpec, encoders: Encoders) -> tuple[pa.Array, Ints]:
        """Any end token follows each row that has tokens."""
        assert encoders.tokens is not None
        (ids, lengths), vocabulary = encoders.tokens.encode(column, spec.longest), encoders.tokens.vocabulary
        if vocabulary.eos_id is None or not (vocabulary.ending or columns.nesting.is_list(column.type)):
            return ids, lengths
        return columns.nesting.with_last_item(ids, vocabulary.eos_id), lengths + (lengths > 0)

    def entry(self, name: str, spec: FeatureSpec, categories: Categories | None) -> dict[str, Any]:
        return {"tokens": True}

    def summaries(self, feature: Feature, is_label: bool, unk_id: int | None) -> list[Summary]:
        return [columns.summaries.Tally("unknown_tokens", None if unk_id is None else lambda ids: ids == unk_id)]

    def adopted(self, name: str, spec: FeatureSpec, has_vocabulary: bool) -> FeatureSpec:
        if not has_vocabulary:
            raise UsageError(f"The schema says that {quote(name)} holds tokens. Add {option('vocab', 'FILE')}.")
        return spec.replace(dtype="int64", shape=(None,))

    def note_on_lists(self, name: str, example: str) -> str | None:
        if " " not in example:
            return None
        return (
            f"Each string in the lists of {quote(name)} becomes one token, even {quote(example)}. To tokenize them, "
            f"join them into one text with a {option('transform')}."
        )

    def adopted_statistics(self, statistics: Statistics, num_unknown: int) -> Statistics:
        return statistics.replace(unknown_tokens=num_unknown)

    def padding(self, pad_id: int) -> int:
        return pad_id

    def text(self, dataset: DatasetView, name: str, values: NDArray, is_present: NDArray) -> str:
        vocabulary, ids = dataset.vocabulary, values.reshape(-1).tolist()
        if self._is_spelled(vocabulary) and all(0 <= number < len(vocabulary.tokens) for number in ids):
            return vocabulary.decode(ids)
        return ("" if vocabulary.tokenizer.name == "char" else " ").join(name_among(vocabulary.tokens, n) for n in ids)

    def _is_spelled(self, vocabulary: Vocabulary) -> bool:
        """Whether people are shown the decoded text, or else the tokens."""
        return vocabulary.tokenizer.keeps_whitespace

    def facts(self, dataset: DatasetView, name: str) -> Iterator[str]:
        yield from super().facts(dataset, name)
        parts = dataset.statistics(name)
        if total := sum(part.lengths.total for part in parts if part.lengths):
            yield f"{sum(part.unknown_tokens or 0 for part in parts) / total:.2%} unknown"

    def extent(self, dataset: DatasetView, name: str) -> str:
        return counted(self.id_names(dataset, name).size, "token")

    def id_names(self, dataset: DatasetView, name: str) -> IdNames:
        return IdNames("token", len(dataset.vocabulary.tokens), dataset.vocabulary.tokens.__getitem__)


class ReferenceTokenEncoder:
    """Encodes each row in plain Python, and so needs no compiled loop."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    def encode(self, array: pa.Array, max_length: int | None = None) -> tuple[pa.Array, Ints]:
        vocabulary = self.vocabulary
        rows = [
            vocabulary.encode(row, max_length) if isinstance(row, str) else list(vocabulary.ids_of(row))
            for row in array.to_pylist()
        ]
        return columns.nesting.integer_lists(rows), np.array(list(map(len, rows)), np.int64)
