"""Chats: tokens with a companion feature that is true on those which a model is to predict.

Until the records are made, that flag is a bit of each id. Whatever pads or packs the ids thus keeps it aligned.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas import columns
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.features.base import DatasetView, Encoders, FlatBatch, Part, Summary
from shardwright.schemas.features.packed_tokens import PackedTokens, shortened
from shardwright.schemas.features.tokens import Tokens
from shardwright.schemas.format.categories import Categories
from shardwright.schemas.format.features import Feature, FeatureSpec, loss_mask_name
from shardwright.schemas.formatting import counted
from shardwright.schemas.kernels.ndarrays import Ints

if TYPE_CHECKING:
    import pyarrow as pa

LEARNED = 1 << 30
_MAX_SHOWN_PARTS = 8


class Chat(Tokens):
    name = "chat"
    may_be_cut = False
    is_shown_decoded = True
    lengths_title = "Conversations by length"

    def describes(self, feature: Feature | FeatureSpec) -> bool:
        return bool(feature.loss_mask)

    def encode(self, name: str, column: pa.Array, spec: FeatureSpec, encoders: Encoders) -> tuple[pa.Array, Ints]:
        if name in encoders.known_ids:
            return _with_known_ids(name, column, encoders)
        if encoders.chats is None:
            raise UsageError(
                f"{quote(name)} has a loss mask. Name its column with {option('chat')}, and give no schema."
            )
        return encoders.chats.encode(column)

    def entry(self, name: str, spec: FeatureSpec, categories: Categories | None) -> dict[str, Any]:
        return {"tokens": True, "loss_mask": loss_mask_name(name)}

    def with_companions(self, name: str, column: pa.Array) -> dict[str, pa.Array]:
        return {
            name: columns.nesting.map_numbers(column, lambda ids: ids & ~LEARNED),
            loss_mask_name(name): columns.nesting.map_numbers(column, lambda ids: ids >= LEARNED),
        }

    def summaries(self, feature: Feature, is_label: bool, unk_id: int | None) -> list[Summary]:
        return [*super().summaries(feature, is_label, unk_id), columns.summaries.Tally("learned_tokens", None)]

    def whole_rows(self, name: str, features: dict[str, Feature], batches: Iterator[FlatBatch]) -> Iterator[FlatBatch]:
        for batch in batches:
            (ids, counts), (mask, _) = batch[name], batch.pop(loss_mask_name(name))
            flags = mask.to_numpy(zero_copy_only=False)
            yield batch | {name: (columns.nesting.map_numbers(ids, (flags * LEARNED).__or__), counts)}

    def source_names(self, dataset: DatasetView, name: str) -> list[str]:
        return [*super().source_names(dataset, name), loss_mask_name(name)]

    def source_columns(self, dataset: DatasetView, name: str, stored: pa.Array) -> list[pa.Array]:
        ids, mask = self.with_companions(name, stored).values()
        return [columns.nesting.map_rows(ids, lambda row: dataset.vocabulary.decode(row.tolist())), ids, mask]

    def parts(self, dataset: DatasetView, name: str, record: Mapping[str, NDArray]) -> Iterator[Part]:
        padding = dataset.features[name].mask
        return self.parts_of_range(dataset, name, record, slice(int(record[padding].sum()) if padding else None))

    def parts_of_range(
        self, dataset: DatasetView, name: str, record: Mapping[str, NDArray], tokens: slice
    ) -> Iterator[Part]:
        """The given and the learned text in turn."""
        ids, mask = record[name][tokens], record[loss_mask_name(name)][tokens].astype(bool)
        edges = [0, *np.flatnonzero(np.diff(mask)) + 1, len(ids)]
        for start, stop in itertools.pairwise(edges[: _MAX_SHOWN_PARTS + 1]):
            text = shortened(self.text(dataset, name, ids[start:stop], np.asarray(True)))
            yield Part("learned" if mask[start] else "given", text, is_highlighted=bool(mask[start]))
        if more := edges[_MAX_SHOWN_PARTS + 1 :]:
            yield Part(f"and {counted(len(more), 'more part')}", counted(len(ids) - edges[_MAX_SHOWN_PARTS], "token"))

    def facts(self, dataset: DatasetView, name: str) -> Iterator[str]:
        yield from (fact for fact in super().facts(dataset, name) if fact != "0.00% unknown")
        parts = dataset.statistics(name)
        learned, total = sum(p.learned_tokens or 0 for p in parts), sum(p.lengths.total for p in parts if p.lengths)
        yield f"{learned / max(total, 1):.1%} of the tokens are learned"


class PackedChat(PackedTokens, Chat):
    name = "packed chat"
    lengths_title = Chat.lengths_title
    length_phrase = "packed conversations of length"

    def describes(self, feature: Feature | FeatureSpec) -> bool:
        return bool(feature.loss_mask) and super().describes(feature)

    def whole_rows(self, name: str, features: dict[str, Feature], batches: Iterator[FlatBatch]) -> Iterator[FlatBatch]:
        return super().whole_rows(name, features, Chat.whole_rows(self, name, features, batches))

    def _segment_parts(
        self, dataset: DatasetView, name: str, record: Mapping[str, NDArray], tokens: slice, span: list[int]
    ) -> Iterator[Part]:
        yield Part(f"conversation {span[1]:,}", counted(span[0], "token"))
        yield from self.parts_of_range(dataset, name, record, tokens)


def _with_known_ids(name: str, texts: pa.Array, encoders: Encoders) -> tuple[pa.Array, Ints]:
    """Rows that come from a dataset have no messages any more, so they keep their ids and their masks."""
    assert encoders.tokens is not None
    vocabulary, rows = encoders.tokens.vocabulary, []
    all_ids, masks = encoders.known_ids[name]
    for text, ids, mask in zip(texts.to_pylist(), all_ids.to_pylist(), masks.to_pylist(), strict=True):
        fits = isinstance(ids, list) and isinstance(mask, list) and len(ids) == len(mask)
        if not (fits and all(n in range(len(vocabulary.tokens)) for n in ids) and vocabulary.decode(ids) == text):
            raise ShardwrightError(
                f"The ids and the loss mask of {quote(name)} do not fit the text {quote(text)}. To change a "
                "conversation or its tokenizer, prepare the raw files again. CSV cannot hold them."
            )
        rows.append(np.array(ids, np.int64) | np.array(mask, np.bool_) * LEARNED)
    return columns.nesting.integer_lists(rows), np.array(list(map(len, rows)), np.int64)
