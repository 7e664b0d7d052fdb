"""Packed tokens: rows of one length, each with segments of several documents, which a companion feature lists."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas import columns
from shardwright.schemas.features.base import BatchMemory, DatasetView, FlatBatch, FlatValues, Part
from shardwright.schemas.features.tokens import Tokens
from shardwright.schemas.format.features import Feature, FeatureSpec, loss_mask_name, position_name, segment_name
from shardwright.schemas.formatting import counted
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.ndarrays import Flags, Ints, offsets_of

SPAN_WIDTH = 3
LENGTH, DOCUMENT, START = range(SPAN_WIDTH)
"""A span is a segment's length, its document's number, and its start in that document."""
_MAX_SHOWN_SEGMENTS, _MAX_SHOWN_CHARACTERS = 8, 200


def packed_features(name: str, length: int, has_loss_mask: bool = False) -> dict[str, Feature]:
    """Return the feature of a packed dataset's tokens, and then its companions."""
    spans, mask = f"{name}_spans", loss_mask_name(name) if has_loss_mask else None
    return {
        name: Feature(dtype="int64", shape=(length,), tokens=True, spans=spans, loss_mask=mask),
        spans: Feature(dtype="int64", shape=(None, SPAN_WIDTH)),
    } | ({mask: Feature(dtype="bool", shape=(length,))} if mask else {})


class PackedTokens(Tokens):
    """No column has this type. The stage that packs makes it from a feature of tokens."""

    name = "packed tokens"
    lengths_title = "Documents by length"
    length_phrase = "packed documents of length"
    is_padded_in_batches = False
    is_shown_decoded = True

    def describes(self, feature: Feature | FeatureSpec) -> bool:
        return isinstance(feature, Feature) and feature.spans is not None

    def layout_companions(self, feature: Feature) -> tuple[str, ...]:
        return (_spans_of(feature),)

    def derived(self, name: str, feature: Feature) -> dict[str, Feature]:
        return dict.fromkeys((segment_name(name), position_name(name)), Feature(dtype="int64", shape=feature.shape))

    def fill_derived(self, name: str, feature: Feature, memory: BatchMemory) -> None:
        keys = _spans_of(feature), segment_name(name), position_name(name)
        starts = np.stack([memory.starts_of(key) for key in keys], 1)
        _fill_segments(memory.words, starts, memory.steps_of(keys[0]), memory.num_rows, feature.width)

    def are_filled(self, feature: Feature, stored: Callable[[str], FlatValues]) -> Flags:
        spans, counts = stored(_spans_of(feature))
        ends = offsets_of(spans[LENGTH::SPAN_WIDTH])[offsets_of(counts // SPAN_WIDTH)]
        return (np.arange(feature.width) < np.diff(ends)[:, None]).ravel()

    def row_features(self, name: str, features: dict[str, Feature]) -> dict[str, Feature]:
        """The other features have a value for each segment."""
        spans = _spans_of(features[name])
        others = {key: each.replace(shape=()) for key, each in features.items() if key not in (name, spans)}
        return {name: features[name].replace(shape=(None,), spans=None)} | others

    def whole_rows(self, name: str, features: dict[str, Feature], batches: Iterator[FlatBatch]) -> Iterator[FlatBatch]:
        def segments(batch: FlatBatch) -> tuple[Ints, Ints, FlatBatch]:
            (ids, _), (spans, counts) = batch.pop(name), batch.pop(_spans_of(features[name]))
            are_filled = self.are_filled(features[name], lambda _: (spans.to_numpy(), counts))
            lengths, documents, starts = spans.to_numpy().reshape(-1, SPAN_WIDTH).T
            others = {key: (values, np.ones_like(lengths)) for key, (values, _) in batch.items()}
            return documents, starts, {name: (ids.filter(are_filled), lengths)} | others

        return columns.documents.rejoined(map(segments, batches), name)

    def parts(self, dataset: DatasetView, name: str, record: Mapping[str, NDArray]) -> Iterator[Part]:
        """Where each segment is from, and its text. The padding comes last."""
        spans, at = record[_spans_of(dataset.features[name])].tolist(), 0
        for span in spans[:_MAX_SHOWN_SEGMENTS]:
            yield from self._segment_parts(dataset, name, record, slice(at, at := at + span[LENGTH]), span)
        if more := spans[_MAX_SHOWN_SEGMENTS:]:
            num_tokens = sum(span[LENGTH] for span in more)
            yield Part(f"and {counted(len(more), 'more segment')}", counted(num_tokens, "token"))
        if padding := len(record[name]) - sum(span[LENGTH] for span in spans):
            yield Part("padding", counted(padding, "token"))

    def _segment_parts(
        self, dataset: DatasetView, name: str, record: Mapping[str, NDArray], tokens: slice, span: list[int]
    ) -> Iterator[Part]:
        (length, document, start), text = span, self.text(dataset, name, record[name][tokens], np.asarray(True))
        yield Part(f"document {document:,}, tokens {start:,} to {start + length - 1:,}", shortened(text))


def shortened(text: str) -> str:
    """The end of a text shows whether it was cut, so its middle is left out."""
    half = _MAX_SHOWN_CHARACTERS // 2
    return f"{text[:half]} [...] {text[-half:]}" if len(text) > _MAX_SHOWN_CHARACTERS else text


def _spans_of(feature: Feature) -> str:
    assert feature.spans is not None
    return feature.spans


@compiled
def _fill_segments(words: Ints, starts: Ints, num_spans: Ints, num_rows: int, row_length: int) -> None:
    """`starts` says, for each batch, where its spans, its segments and its positions are in `words`.

    `num_spans` is each batch's padded number of spans. One that is only padding has the length 0.
    """
    for batch in range(len(starts)):
        for row in range(num_rows):
            spans = words[starts[batch, 0] + row * num_spans[batch] * SPAN_WIDTH :]
            segments = words[starts[batch, 1] + row * row_length :][:row_length]
            positions = words[starts[batch, 2] + row * row_length :][:row_length]
            for number in range(num_spans[batch]):
                length = max(min(spans[number * SPAN_WIDTH], len(segments)), 0)
                for place in range(length):
                    segments[place], positions[place] = number + 1, place
                segments, positions = segments[length:], positions[length:]
            segments[:] = 0
            positions[:] = 0
