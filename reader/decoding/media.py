"""Fills a batch's rows with decoded images and audio. The codecs release the interpreter's lock, so threads help."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.decoding.columns import BatchError, single_strings
from shardwright.reader.decoding.rows import Destination
from shardwright.reader.layout import BatchLayout, FeatureGroup
from shardwright.reader.media import audio, crops, images
from shardwright.reader.media.codecs import MediaError
from shardwright.reader.media.request import MediaRequest
from shardwright.reader.media.resizing import resize_into
from shardwright.schemas.errors import quote
from shardwright.schemas.format.features import Feature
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
            files = single_strings(name, data, starts, sizes)
            for record, (file, own_draws) in enumerate(zip(files, draws.tolist(), strict=True)):
                target = _row_of(to, number, group, first_row + record)
                try:
                    if not len(file):  # The value is missing.
                        target[:] = 0
                    elif group.feature.is_variable:
                        length = to.lengths[layout.sequence_names.index(name), first_row + record]
                        _fill_samples(target, file.tobytes(), length)
                    else:
                        self._fill_pixels(target, file, self._features[name], own_draws)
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

    def _fill_pixels(self, target: Bytes, file: Bytes, stored: Feature, draws: Sequence[float]) -> None:
        target = target.reshape(*target.shape[:2], -1)
        if stored.is_numeric:
            if len(file) != stored.width:
                raise MediaError(f"it has {len(file):,} values, which do not fit {stored}")
            pixels = file.reshape(*stored.fixed_shape[:2], -1)
            crop = self._crop(pixels.shape, target.shape, draws)
        else:
            image = self._image_type(file.tobytes())
            crop = self._crop(image.size, target.shape, draws)
            pixels = image.pixels(crop.height / len(target))
            crop = crop.scaled(pixels.shape[0] / image.size[0], pixels.shape[1] / image.size[1])
        flip = self._request.flips and draws[3] < 0.5
        resize_into(target, images.with_channels(pixels, target.shape[2]), crop, flip)

    def _crop(self, size: Sequence[int], target: Sequence[int], draws: Sequence[float]) -> crops.Crop:
        return crops.random_crop(size, target, draws) if self._request.crops else crops.central_crop(size, target)


def _row_of(to: Destination, number: int, group: FeatureGroup, row: int) -> NDArray:
    batch, row = divmod(row, to.num_rows)
    size = int(to.steps[batch, number]) * group.step_bytes
    start = int(to.group_starts[batch, number]) + row * size
    values = to.memory[start : start + size].view(group.decoded_dtype)
    return values if group.feature.is_variable else values.reshape(group.step_shape)


def _fill_samples(target: NDArray, file: bytes, length: int) -> None:
    samples = audio.decode(file).samples
    if samples.shape != (length, 1):
        raise MediaError(f"it has {samples.size:,} samples, and the index says {length:,}")
    target[:length], target[length:] = samples[:, 0], 0
