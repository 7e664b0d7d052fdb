"""Decoding the images and audio of `Predictor`'s rows with `prep`'s decoders, which read more than a graph can."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.reader.media import audio, crops, depth, images
from shardwright.reader.media.codecs import MediaError
from shardwright.reader.media.resizing import resize_into
from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.format.features import length_name
from shardwright.trainer.infer.file_inputs import resampled
from shardwright.trainer.infer.media_rules import MediaRule


class FileDecoder:
    """Turns the files in a batch into the inputs of an export's `serve_decoded`.

    Args:
        description: The fields of export.json.
    """

    def __init__(self, description: Mapping[str, Any]) -> None:
        self._rules = {key: MediaRule.model_validate(rule) for key, rule in description.get("media", {}).items()}
        self._shapes = {key: description["decoded_inputs"][key]["shape"][1:] for key in self._rules}

    def decode(self, batch: Mapping[str, np.ndarray], first: int) -> dict[str, np.ndarray]:
        """`first` is the number of the batch's first row."""
        decoded = dict(batch)
        for key, rule in self._rules.items():
            values = []
            for number, file in enumerate(batch[key].tolist(), first):
                try:
                    values.append(
                        _samples(file, rule.sample_rate) if rule.sample_rate else _pixels(file, rule, self._shapes[key])
                    )
                except MediaError as error:
                    raise ShardwrightError(f"Row {number}: {quote(key)}: {error}. Give another file.") from None
            if rule.sample_rate:
                decoded[length_name(key)] = lengths = np.array(list(map(len, values)), np.int64)
                values = [np.pad(samples, (0, max(lengths.max(), 1) - len(samples))) for samples in values]
            decoded[key] = np.stack(values)
        return decoded


def _pixels(file: bytes, rule: MediaRule, shape: Sequence[int]) -> np.ndarray:
    target = np.zeros(shape, np.uint8)
    if file:
        image = images.AnyImage(file, lambda deep: depth.checked_range(deep, rule.pixel_range))
        *_, height, width = crops.central_crop(rule.visible_size(*image.size), shape)
        crop = crops.in_the_middle(image.size, height, width)
        pixels = image.pixels(crop.height / shape[0])
        crop = crop.scaled(pixels.shape[0] / image.size[0], pixels.shape[1] / image.size[1])
        resize_into(target, images.with_channels(pixels, shape[2]), crop)
    return target


def _samples(file: bytes, sample_rate: int) -> np.ndarray:
    if not file:
        return np.zeros(0, np.float32)
    clip = audio.decode_any(file)
    samples, _ = audio.to_mono(clip, sample_rate)
    if clip.sample_rate == sample_rate:
        return samples
    return resampled(tf.constant(samples), tf.constant(clip.sample_rate / sample_rate, tf.float64)).numpy()
