"""`prep head`: read records from any position, through the index. It loads no compiled code, so it starts fast."""

import base64
import bisect
import functools
import itertools
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.reader import examples
from shardwright.reader.blocks import ShardReader
from shardwright.reader.media.codecs import MediaError, codec_of
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format import mixture
from shardwright.schemas.format.categories import CategoryList, load_categories
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import SOURCE, Dataset
from shardwright.schemas.format.schedule import stored_places
from shardwright.schemas.format.vocabulary import load_vocabulary
from shardwright.schemas.formatting import counted, size_text, table
from shardwright.schemas.text.vocabulary import Vocabulary

Record = dict[str, NDArray]
"""A record's stored values by feature, each in the feature's dtype and shape."""

MISSING = "(missing)"
_MAX_CHARACTERS = 400
_MAX_VALUES = 12
_MAX_BYTES = 16
_MIXED_BATCH = 256
_MAX_SEGMENTS = 8


def read_records(dataset: Dataset, split: str, start: int, count: int) -> Iterator[tuple[int, Record]]:
    """Up to `count` records with their positions. A negative `start` counts from the split's end."""
    total = dataset.split(split).num_examples
    if start >= total:
        raise ShardwrightError(
            f"The split {split} has {counted(total, 'record')}, numbered from 0, so there is no record {start:,}. "
            f"Pass a lower {option('start')}."
        )
    first = max(total + start, 0) if start < 0 else start
    positions = range(first, min(first + count, total))
    return _read_mixed(dataset, split, positions) if dataset.manifest.sources else read_at(dataset, split, positions)


def _read_mixed(dataset: Dataset, split: str, positions: range) -> Iterator[tuple[int, Record]]:
    stored = mixture.joined(dataset, [split])
    for start in range(0, len(positions), _MIXED_BATCH):
        batch = positions[start : start + _MIXED_BATCH]
        sources, places = stored_places(dataset.split(split), np.array(batch))
        records = dict(read_at(stored, split, np.unique(places).tolist()))
        for position, source, place in zip(batch, sources, places.tolist(), strict=True):
            yield position, records[place] | {SOURCE: np.array(source)}


def read_at(dataset: Dataset, split: str, positions: Iterable[int]) -> Iterator[tuple[int, Record]]:
    """Yield the records at the given positions, which must be ascending. No block is read twice."""
    shards = dataset.split(split).shards
    firsts = list(itertools.accumulate((shard.num_examples for shard in shards), initial=0))
    for shard_index, in_shard in itertools.groupby(positions, lambda position: bisect.bisect(firsts, position) - 1):
        shard, first = shards[shard_index], firsts[shard_index]
        reader = ShardReader(dataset, shard)
        entry, serialized = None, []
        for position in in_shard:
            block, row = divmod(position - first, shard.block_records)
            if entry is None or entry.number != block:
                entry = reader.entry(block)
                serialized = entry.examples(reader.data(entry))
            try:
                yield position, _parsed(serialized[row], dataset.manifest.features)
            except examples.ExampleError as error:
                raise ShardwrightError(
                    f"{dataset.path(shard)}: record {position - first:,}: {error}. Prepare the dataset again."
                ) from None


def _parsed(serialized: bytes, features: dict[str, Feature]) -> Record:
    stored = examples.parse(serialized)
    return {name: examples.as_array(name, feature, stored.get(name)) for name, feature in features.items()}


def as_json(record: Record) -> str:
    """A record as one line of JSON. As in protocol buffers' JSON, bytes are in base64 and NaN is the string "NaN"."""
    return json.dumps({name: _json_value(values.tolist()) for name, values in record.items()})


def _json_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


class Wording:
    """Formats records for people to read: ids as tokens, labels as class names, and long values shortened."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._features = dataset.manifest.features
        self._names = dataset.manifest.main_features

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return load_vocabulary(self._dataset)

    @functools.cached_property
    def categories(self) -> dict[str, CategoryList]:
        categories = load_categories(self._dataset)
        return categories.features if categories else {}

    def lines(self, split: str, position: int, record: Record) -> Iterator[str]:
        yield f"{split}[{position}]"
        rows = []
        for name in self._names:
            texts = (
                map(": ".join, self.segments(name, record)) if self._features[name].spans else [self.text(name, record)]
            )
            rows += [("" if number else name, text) for number, text in enumerate(texts)]
        yield from table(rows)

    def segments(self, name: str, record: Record) -> Iterator[tuple[str, str]]:
        """For a packed row, where each segment is from and its text. The padding comes last."""
        ids, spans, at = record[name].tolist(), record[self._features[name].spans or ""].tolist(), 0
        for length, document, start in spans[:_MAX_SEGMENTS]:
            text = self._decoded(ids[at : (at := at + length)])
            if len(text) > _MAX_CHARACTERS // 2:  # Its end shows whether it was cut.
                text = f"{text[: _MAX_CHARACTERS // 4]} [...] {text[-_MAX_CHARACTERS // 4 :]}"
            yield f"document {document:,}, tokens {start:,} to {start + length - 1:,}", text
        if more := spans[_MAX_SEGMENTS:]:
            yield f"and {counted(len(more), 'more segment')}", counted(sum(span[0] for span in more), "token")
        if padding := len(ids) - sum(span[0] for span in spans):
            yield "padding", counted(padding, "token")

    def _decoded(self, ids: list[int]) -> str:
        tokens = self.vocabulary.tokens
        if all(0 <= number < len(tokens) for number in ids):
            return self.vocabulary.decode(ids)
        return " ".join(_name_of(tokens, number) for number in ids)

    def text(self, name: str, record: Record) -> str:
        feature, values = self._features[name], record[name]
        is_present = np.asarray(record[feature.present] > 0 if feature.present else True)
        if is_present.size and not is_present.any():
            return MISSING
        if feature.media and not feature.is_numeric:
            return _describe_file(values.item(), feature.media.sample_rate)
        if feature.mask:
            is_present = is_present[record[feature.mask] > 0] if is_present.shape else is_present
            values = values[record[feature.mask] > 0]
        if not values.size:
            return "(empty)"
        if feature.categories:
            return _shorten(", ".join(map(self.categories[name].name_of, values.reshape(-1).tolist())))
        if feature.tokens and self.vocabulary.tokenizer.keeps_whitespace:
            return _shorten(self._decoded(values.reshape(-1).tolist()))
        if feature.tokens:
            tokens = [_name_of(self.vocabulary.tokens, number) for number in values.reshape(-1).tolist()]
            return _shorten(("" if self.vocabulary.tokenizer.name == "char" else " ").join(tokens))
        if not values.shape:
            return _shorten(_format_scalar(feature, values[()]))
        return _shorten(_format_tensor(feature, values, np.broadcast_to(is_present, values.shape)))


def _describe_file(file: bytes, sample_rate: int | None) -> str:
    from shardwright.reader.media import audio, images  # Only media should wait for the codecs to load.

    try:
        if sample_rate:
            extent = f"{audio.length_of(file) / sample_rate:,.2f} s"
        else:
            extent = "{1:,} wide, {0:,} high".format(*images.header_of(file).size)
    except MediaError as error:
        return f"({error})"
    return f"{codec_of(file)}, {extent}, {size_text(len(file))}"


def _name_of(names: tuple[str, ...], number: int) -> str:
    return names[number] if 0 <= number < len(names) else f"(id {number})"


def _shorten(text: str) -> str:
    if len(text) <= _MAX_CHARACTERS:
        return text
    return f"{text[:_MAX_CHARACTERS]}... ({len(text):,} characters)"


def _format_scalar(feature: Feature, value: Any) -> str:
    if feature.classes is not None:
        return _name_of(feature.classes, int(value))
    if isinstance(value, bytes):
        more = "..." * (len(value) > _MAX_BYTES)
        return f"{value[:_MAX_BYTES]!r}{more} ({counted(len(value), 'byte')})"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else str(value)


def _format_tensor(feature: Feature, values: NDArray, is_present: NDArray) -> str:
    pairs = zip(values.flat[:_MAX_VALUES], is_present.flat, strict=False)
    words = [_format_scalar(feature, value) if has_value else MISSING for value, has_value in pairs]
    size = " x ".join(f"{size:,}" for size in values.shape)
    if values.size <= _MAX_VALUES:
        return f"[{', '.join(words)}]" + (f" ({size})" if values.ndim > 1 else "")
    summary = f"{size} values"
    if feature.is_numeric and feature.classes is None and (finite := values[is_present & np.isfinite(values)]).size:
        summary += f" from {finite.min()!s} to {finite.max()!s}, mean {finite.mean(dtype=np.float64):.4g}"
    return f"[{', '.join(words[: _MAX_VALUES // 2])}, ...] ({summary})"
