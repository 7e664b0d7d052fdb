"""Fills a batch's rows with decoded images and audio. The codecs release the interpreter's lock, so threads help."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.decoding.columns import BatchError, single_string_spans
from shardwright.reader.decoding.rows import Destination
from shardwright.reader.decoding.targets import move_targets, places_of_rows
from shardwright.reader.layout import BatchLayout, MediaRequest
from shardwright.schemas import media
from shardwright.schemas.errors import quote
from shardwright.schemas.features.files import Augmentation, FileType
from shardwright.schemas.features.registry import of_type
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.kernels.ndarrays import Bytes, Ints
from shardwright.schemas.media.codecs import MediaError
from shardwright.schemas.media.crops import crop_of, enclosing_crop


class MediaDecoder:
    """Decodes the features that a request names. Threads may share one."""

    def __init__(self, manifest: Manifest, request: MediaRequest) -> None:
        self._features, self._request, self._types = manifest.features, request, of_type(FileType, manifest.features)
        self._is_foreign = bool(manifest.adopted or manifest.sources)  # A mixture does not say what its sources are.

    def decode(
        self,
        data: Bytes,
        starts: Ints,
        sizes: Ints,
        layout: BatchLayout,
        to: Destination,
        first_row: int,
        draws: NDArray,
    ) -> None:
        """Like `RowDecoder.decode`. `draws` has a row from `crops.draws_for` for each record.

        Raises:
            BatchError: A record lacks a feature, or its file cannot be decoded.
        """
        changes = list(map(self._augmentation, draws.tolist()))
        by_feature: dict[str, list[Augmentation]] = {}
        for image, size in self._request.frames.items():
            framed = self._framed(image, size, data, starts, sizes, changes)
            by_feature |= dict.fromkeys([image, *(self._features[image].followers or ())], framed)
            move_targets(self._features, image, size, framed, layout, to, first_row)
        for number, group in enumerate(layout.groups):
            if (name := group.names[0]) not in layout.media:
                continue
            spans, own = self._spans_of(name, data, starts, sizes), by_feature.get(name, changes)
            places, nbytes = places_of_rows(to, number, group, first_row + np.arange(len(spans)))
            if self._features[name].is_numeric:
                self._fill_from_arrays(name, to.memory, places, group.step_shape, data, spans, own)
                continue
            for record, ((start, stop), change) in enumerate(zip(spans.tolist(), own, strict=True)):
                file, target = data[start:stop].tobytes(), to.memory[places[record] :][: nbytes[record]]
                row = target.view(group.decoded_dtype).reshape((-1,) * group.feature.is_variable + group.step_shape)
                length = len(row)
                if group.feature.is_variable:
                    length = to.lengths[layout.sequence_names.index(name), first_row + record]
                row[length if file else 0 :] = self._types[name].blank  # Padding, or the whole of a missing value.
                try:
                    if file:
                        self._types[name].decode_into(row[:length], file, self._is_foreign, change)
                except MediaError as error:
                    raise BatchError(record, f"{quote(name)}: {error}") from None

    def _spans_of(self, name: str, data: Bytes, starts: Ints, sizes: Ints) -> Ints:
        return single_string_spans(self._features[name].key or name, data, starts, sizes)

    def _framed(
        self, image: str, target: tuple[int, int], data: Bytes, starts: Ints, sizes: Ints, changes: list[Augmentation]
    ) -> list[Augmentation]:
        """Give each record the crop that its image and its targets share."""
        framed, spans = [], self._spans_of(image, data, starts, sizes).tolist()
        for record, ((start, stop), change) in enumerate(zip(spans, changes, strict=True)):
            try:
                size = self._features[image].fixed_shape or media.images.header_of(data[start:stop].tobytes()).size
            except MediaError as error:
                raise BatchError(record, f"{quote(image)}: {error}") from None
            framed.append(change._replace(crop=enclosing_crop(size, target, change.crop_draws)))
        return framed

    def whole(self, name: str, file: bytes) -> NDArray:
        """Decode one file at its own size."""
        return self._types[name].decode(self._features[name], file, self._is_foreign)

    def _fill_from_arrays(
        self,
        name: str,
        memory: Bytes,
        places: Ints,
        shape: Sequence[int],
        data: Bytes,
        spans: Ints,
        changes: list[Augmentation],
    ) -> None:
        """One call resizes them all. With a call for each, the threads would mostly wait for the interpreter's lock."""
        stored, sizes = self._features[name], spans[:, 1] - spans[:, 0]
        for record in np.flatnonzero((sizes > 0) & (sizes != stored.width)).tolist():
            raise BatchError(record, f"{quote(name)}: it has {sizes[record]:,} values, which do not fit {stored}")
        size = stored.fixed_shape
        crops = [c.crop.scaled(*size[:2]) if c.crop else crop_of(size, shape, c.crop_draws) for c in changes]
        boxes = np.array(crops, np.float64)
        flips = np.array([each.is_flipped for each in changes], np.bool_)
        media.resizing.resize_each(memory, places, shape, data, spans, size, boxes, flips)

    def _augmentation(self, draws: Sequence[float]) -> Augmentation:
        return Augmentation(draws if self._request.crops else None, self._request.flips and draws[3] < 0.5)
