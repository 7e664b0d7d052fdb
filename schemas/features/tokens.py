"""Tokens: text, or lists of tokens, that are stored as ids in the dataset's vocabulary."""

from __future__ import annotations

import itertools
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
    TokenEncoder,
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


class Tokens(FeatureType):
    name = "tokens"
    dtype = "int64"
    may_have_gaps = False
    stores_ids = loses_values = True
    is_shown_decoded = False
    """Whether people are shown the decoded text, and not the tokens, even if the tokenizer drops whitespace."""

    def describes(self, feature: Feature | FeatureSpec) -> bool:
        return bool(feature.tokens)

    def inferred_shape(self, spec: FeatureSpec, has_lists: bool) -> Shape:
        return (None,)

    def row_shape(self, spec: FeatureSpec, depth: int) -> Shape:
        return (None,) if depth else ()

    def cast(self, leaves: pa.Array, spec: FeatureSpec, decimal: str) -> columns.casting.Cast:
        return columns.casting.to_text(leaves)

    def encode(self, name: str, column: pa.Array, spec: FeatureSpec, encoders: Encoders) -> tuple[pa.Array, Ints]:
        """Any end token follows each row that has tokens."""
        assert encoders.tokens is not None
        if name in encoders.known_ids and columns.nesting.is_text(column):
            return _with_known_ids(column, encoders.known_ids[name][0], spec, encoders.tokens)
        return _tokenized(column, spec, encoders.tokens)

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

    def source_names(self, dataset: DatasetView, name: str) -> list[str]:
        """The feature `ids` was made from a column `text`, and any other from a column of its own name."""
        names = ["text", name] if name == "ids" else [name, f"{name}_ids"]
        return [each if each == name or each not in dataset.features else f"{each}_of_{name}" for each in names]

    def source_columns(self, dataset: DatasetView, name: str, stored: pa.Array) -> list[pa.Array]:
        return [columns.nesting.map_rows(stored, lambda ids: dataset.vocabulary.text_of(ids.tolist())), stored]

    def text(self, dataset: DatasetView, name: str, values: NDArray, is_present: NDArray) -> str:
        vocabulary, ids = dataset.vocabulary, values.reshape(-1).tolist()
        is_decoded = self.is_shown_decoded or vocabulary.tokenizer.keeps_whitespace
        if is_decoded and all(0 <= number < len(vocabulary.tokens) for number in ids):
            return vocabulary.decode(ids)
        return ("" if vocabulary.tokenizer.name == "char" else " ").join(name_among(vocabulary.tokens, n) for n in ids)

    def facts(self, dataset: DatasetView, name: str) -> Iterator[str]:
        yield from super().facts(dataset, name)
        parts = dataset.statistics(name)
        if total := sum(part.lengths.total for part in parts if part.lengths):
            yield f"{sum(part.unknown_tokens or 0 for part in parts) / total:.2%} unknown"

    def extent(self, dataset: DatasetView, name: str) -> str:
        return counted(self.id_names(dataset, name).size, "token")

    def id_names(self, dataset: DatasetView, name: str) -> IdNames:
        return IdNames("token", len(dataset.vocabulary.tokens), dataset.vocabulary.tokens.__getitem__)


def _tokenized(column: pa.Array, spec: FeatureSpec, encoder: TokenEncoder) -> tuple[pa.Array, Ints]:
    (ids, lengths), vocabulary = encoder.encode(column, spec.longest), encoder.vocabulary
    if vocabulary.eos_id is None or not (vocabulary.ending or columns.nesting.is_list(column.type)):
        return ids, lengths
    return columns.nesting.with_last_item(ids, vocabulary.eos_id), lengths + (lengths > 0)


def _with_known_ids(
    texts: pa.Array, known: pa.Array, spec: FeatureSpec, encoder: TokenEncoder
) -> tuple[pa.Array, Ints]:
    """A row keeps its ids if they still spell its text. Tokenizing that again could give others, as after a cut."""
    vocabulary, nested = encoder.vocabulary, columns.nesting.flatten(known, untyped=False)
    if nested.depth != 1 or not str(nested.leaves.type).startswith("int"):
        return _tokenized(texts, spec, encoder)
    rows = np.split(nested.leaves.fill_null(-1).to_numpy(), nested.offsets[1:-1])

    def spells(ids: Ints, text: str) -> bool:
        is_valid = len(ids) > 0 and ids.min() >= 0 and ids.max() < len(vocabulary.tokens)
        # The tokenizer's own cut keeps the closing tokens.
        loses_its_end = vocabulary.closing and len(ids) > (spec.longest or len(ids))
        return is_valid and not loses_its_end and vocabulary.text_of(ids.tolist()) == text

    is_kept = np.array(list(map(spells, rows, texts.to_pylist())), np.bool_)
    ending = np.array([] if vocabulary.eos_id is None else [vocabulary.eos_id], np.int64)
    ended = [ids if ids[-1] in ending else np.append(ids, ending) for ids in itertools.compress(rows, is_kept)]
    ids, lengths = columns.nesting.integer_lists(ended), np.zeros(len(rows), np.int64)
    lengths[is_kept] = list(map(len, ended))
    if is_kept.all():
        return ids, lengths
    others, lengths[~is_kept] = _tokenized(texts.filter(~is_kept), spec, encoder)
    return columns.nesting.interleaved(is_kept, ids, others.cast(ids.type)), lengths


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
