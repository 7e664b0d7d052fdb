"""Decodes one record at a time. Where its values go depends only on its lengths, so that is worked out only once."""

import functools
from typing import Any, NamedTuple

import numpy as np

from shardwright.reader.decoding.chunk import ChunkBuffer, batches_of, strings_of
from shardwright.reader.decoding.media import MediaDecoder
from shardwright.reader.decoding.rows import RowDecoder, decode_one
from shardwright.reader.layout import BatchLayout, MediaRequest
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format.features import DType
from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

Record = dict[str, Any]

_CACHED_PLACEMENTS = 4096
_BYTE = np.dtype(np.uint8)
_START = np.array([FRAMING_BEFORE])


class _Placement(NamedTuple):
    num_bytes: int
    plan: Bytes
    arrays: list[tuple[tuple[str, ...], DType, tuple[int, ...], np.dtype, int]]
    """For each wanted group: its features and their dtype, and the shape, the dtype and the offset of its array."""


class RecordDecoder:
    """Threads may share it."""

    def __init__(self, manifest: Manifest, layout: BatchLayout, media: MediaRequest) -> None:
        self._layout, self._rows = layout, RowDecoder(manifest.features, layout)
        self._media = MediaDecoder(manifest, media)
        # Without an `image_size`, each image has its own size, so it is decoded after the rest of its record.
        self._whole = [name for name, each in layout.features.items() if type_of(each).is_decoded_by_default(each)]
        self._is_as_stored = all(group.is_stored for group in layout.groups) and not layout.moves_targets
        self._keys = dict.fromkeys(layout.features)
        self._has_strings, self._decode_one = layout.has_strings, decode_one.target
        self._placement = functools.lru_cache(_CACHED_PLACEMENTS)(self._place)

    def decode(self, framed: bytes, lengths: tuple[int, ...], sources: Ints | None) -> Record | None:
        """`lengths` are those of the layout's `sequence_names`. Returns None if the record does not have its features.

        Raises:
            BatchError, MediaError: An image or a clip cannot be decoded.
        """
        values = self._as_stored(framed, lengths) if self._is_as_stored else self._as_batch(framed, lengths, sources)
        if values is not None:
            for name in self._whole:
                values[name] = self._media.whole(name, values[name])
        return values

    def _buffer(self, lengths: tuple[int, ...], record_bytes: int) -> ChunkBuffer:
        by_name = dict(zip(self._layout.sequence_names, lengths, strict=True))
        steps = np.array([[by_name.get(group.names[0], 1) for group in self._layout.groups]], np.int64)
        buffer = ChunkBuffer(self._layout, steps, 1, record_bytes, lambda size: np.empty(size, np.uint8))
        buffer.destination.lengths[:, 0] = lengths
        return buffer

    def _as_batch(self, framed: bytes, lengths: tuple[int, ...], sources: Ints | None) -> Record | None:
        layout, buffer = self._layout, self._buffer(lengths, len(framed))
        spans = np.frombuffer(framed, np.uint8), _START, np.array([len(framed) - FRAMING])
        if self._rows.decode(*spans, buffer.destination) is not None:
            return None
        if layout.media or layout.moves_targets:
            self._media.decode(*spans, layout, buffer.destination, 0, np.zeros((1, 4)))
        [batch] = batches_of(buffer.finish(1, np.zeros((1, 1), np.int64), np.zeros(1, np.bool_), sources), layout)
        return {name: batch[name][0] for name in layout.features}

    def _place(self, lengths: tuple[int, ...]) -> _Placement:
        to, arrays = self._buffer(lengths, 0).destination, []
        groups = zip(self._layout.groups, to.group_starts[0].tolist(), to.steps[0].tolist(), strict=True)
        for group, start, steps in groups:
            if group.names[0] in self._keys:
                shape = len(group.names), *[steps] * group.feature.is_variable, *group.step_shape
                arrays.append((group.names, group.feature.dtype, shape, group.decoded_dtype, start))
        return _Placement(len(to.memory), self._rows.plan_for_one(to), arrays)

    def _as_stored(self, framed: bytes, lengths: tuple[int, ...]) -> Record | None:
        """What `_as_batch` gives if nothing is to be derived or resized, in a fraction of its time."""
        num_bytes, plan, arrays = self._placement(lengths)
        memory = np.empty(num_bytes + len(framed) * self._has_strings, _BYTE)
        if not self._decode_one(framed, plan, memory):
            return None
        values: Record = self._keys.copy()
        for names, kind, shape, dtype, start in arrays:
            array = np.ndarray(shape, dtype, memory, start)
            if kind in ("string", "bytes"):
                array = strings_of(array, memory[num_bytes:].tobytes())
            elif kind == "bool":
                array = array != 0
            for place, name in enumerate(names):
                values[name] = array[place]
        return values
