"""Fills a batch's rows with decoded images and audio. The codecs release the interpreter's lock, so threads help."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.decoding.columns import BatchError, single_string_spans
from shardwright.reader.decoding.rows import Destination
from shardwright.reader.layout import BatchLayout, FeatureGroup
from shardwright.reader.media import audio, crops, images
from shardwright.reader.media.codecs import MediaError
from shardwright.reader.media.request import MediaRequest
from shardwright.reader.media.resizing import resize_each, resize_into
from shardwright.schemas.errors import quote
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.kernels.ndarrays import Bytes, Ints


class MediaDecoder:
    """Decodes the features that a request names. Threads may share one."""

    def __init__(self, manifest: Manifest, request: MediaRequest) -> None:
        self._features, self._request = manifest.features, request
        is_foreign = manifest.adopted or manifest.sources  # A mixture does not say whether its sources were adopted.
        self._image_type = images.AnyImage if is_foreign else images.StoredImage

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
        for number, group in enumerate(layout.groups):
            if (name := group.names[0]) not in layout.media:
                continue
            spans = single_string_spans(name, data, starts, sizes)
            places, nbytes = _places_of_rows(to, number, group, first_row + np.arange(len(spans)))
            if self._features[name].is_numeric:
                self._fill_from_arrays(name, to.memory, places, group.step_shape, data, spans, draws)
                continue
            for record, ((start, stop), own_draws) in enumerate(zip(spans.tolist(), draws.tolist(), strict=True)):
                file, target = data[start:stop].tobytes(), to.memory[places[record] :][: nbytes[record]]
                try:
                    if not file:  # The value is missing.
                        target[:] = 0
                    elif group.feature.is_variable:
                        length = to.lengths[layout.sequence_names.index(name), first_row + record]
                        _fill_samples(target.view(group.decoded_dtype), file, length)
                    else:
                        self._fill_from_file(target.reshape(group.step_shape), file, own_draws)
                except MediaError as error:
                    raise BatchError(record, f"{quote(name)}: {error}") from None

    def whole(self, name: str, file: bytes) -> NDArray:
        """Decode one file at its own size."""
        media = self._features[name].media
        assert media is not None
        if media.kind == "audio":
            return audio.decode(file).samples[:, 0] if file else np.zeros(0, np.float32)
        if not file:
            return np.zeros((0, 0, media.channels), np.uint8)
        return np.require(images.with_channels(self._image_type(file).pixels(), media.channels), requirements="W")

    def _fill_from_arrays(
        self, name: str, memory: Bytes, places: Ints, shape: Sequence[int], data: Bytes, spans: Ints, draws: NDArray
    ) -> None:
        """One call resizes them all. With a call for each, the threads would mostly wait for the interpreter's lock."""
        stored, sizes = self._features[name], spans[:, 1] - spans[:, 0]
        for record in np.flatnonzero((sizes > 0) & (sizes != stored.width)).tolist():
            raise BatchError(record, f"{quote(name)}: it has {sizes[record]:,} values, which do not fit {stored}")
        size = stored.fixed_shape
        boxes = np.array([self._crop(size, shape, own_draws) for own_draws in draws.tolist()], np.float64)
        resize_each(memory, places, shape, data, spans, size, boxes, self._flips(draws[:, 3]))

    def _fill_from_file(self, target: Bytes, file: bytes, draws: Sequence[float]) -> None:
        image = self._image_type(file)
        crop = self._crop(image.size, target.shape, draws)
        pixels = image.pixels(crop.height / len(target))
        crop = crop.scaled(pixels.shape[0] / image.size[0], pixels.shape[1] / image.size[1])
        resize_into(target, images.with_channels(pixels, target.shape[2]), crop, self._flips(draws[3]))

    def _crop(self, size: Sequence[int], target: Sequence[int], draws: Sequence[float]) -> crops.Crop:
        return crops.random_crop(size, target, draws) if self._request.crops else crops.central_crop(size, target)

    def _flips(self, draws: Any) -> Any:
        """For one draw, or for an array of them."""
        return self._request.flips & (draws < 0.5)


def _places_of_rows(to: Destination, number: int, group: FeatureGroup, rows: Ints) -> tuple[Ints, Ints]:
    """Where some rows of a group start in `to.memory`, and their sizes in bytes."""
    batches, rows = np.divmod(rows, to.num_rows)
    sizes = to.steps[batches, number] * group.step_bytes
    return to.group_starts[batches, number] + rows * sizes, sizes


def _fill_samples(target: NDArray, file: bytes, length: int) -> None:
    samples = audio.decode(file).samples
    if samples.shape != (length, 1):
        raise MediaError(f"it has {samples.size:,} samples, and the index says {length:,}")
    target[:length], target[length:] = samples[:, 0], 0
