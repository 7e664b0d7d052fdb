"""`prep head`: read records from any position, through the index. It loads no compiled code, so it starts fast."""

import base64
import bisect
import itertools
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.reader import examples
from shardwright.reader.blocks import ShardReader
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.features.base import MISSING, DatasetView
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format import mixture
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import SOURCE, Dataset
from shardwright.schemas.format.mixture import stored_places
from shardwright.schemas.formatting import counted, table
from shardwright.schemas.media.codecs import MediaError

Record = dict[str, NDArray]
"""A record's stored values by feature, each in the feature's dtype and shape."""

_MAX_CHARACTERS = 400
_MIXED_BATCH = 256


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
    return {
        name: examples.as_array(name, feature, stored.get(feature.key or name)) for name, feature in features.items()
    }


def as_json(record: Record) -> str:
    """A record as one line of JSON. As in protocol buffers' JSON, bytes are in base64 and NaN is the string "NaN"."""
    return json.dumps({name: _json_value(values.tolist()) for name, values in record.items()})


def _json_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def record_lines(dataset: DatasetView, split: str, position: int, record: Record) -> Iterator[str]:
    """A record for people to read: ids as tokens, labels as class names, and long values shortened."""
    yield f"{split}[{position}]"
    rows = []
    for name in dataset.manifest.main_features:
        parts = type_of(dataset.features[name]).parts(dataset, name, record)
        texts = [f"{part.title}: {part.text}" for part in parts] or [text_of(dataset, name, record)]
        rows += [("" if number else name, text) for number, text in enumerate(texts)]
    yield from table(rows)


def text_of(dataset: DatasetView, name: str, record: Record) -> str:
    feature, values = dataset.features[name], record[name]
    is_present = np.asarray(record[feature.present] > 0 if feature.present else True)
    if is_present.size and not is_present.any():
        return MISSING
    if feature.mask:
        is_present = is_present[record[feature.mask] > 0] if is_present.shape else is_present
        values = values[record[feature.mask] > 0]
    try:
        return _shorten(type_of(feature).text(dataset, name, values, is_present)) if values.size else "(empty)"
    except MediaError as error:
        return f"({error})"


def _shorten(text: str) -> str:
    if len(text) <= _MAX_CHARACTERS:
        return text
    return f"{text[:_MAX_CHARACTERS]}... ({len(text):,} characters)"
