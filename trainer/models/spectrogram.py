"""Audio as the logarithms of its mel bands, in Keras operations."""

import keras
import numpy as np
import tensorflow as tf
from keras import ops

_WINDOW_SECONDS, _HOP_SECONDS = 0.025, 0.010
_BANDS, _LOWEST_HERTZ = 40, 20
_FLOOR = 1e-6
"""Added to each band's power, so that silence has a logarithm."""
_SPREAD = 3.0
"""Roughly the standard deviation of the logarithms in speech."""


def log_mel(
    samples: keras.KerasTensor, lengths: keras.KerasTensor, sample_rate: int
) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """Return [batch, frames, bands], and a mask that is false for the frames that start after a clip's end.

    Each clip's mean is subtracted, so its loudness does not matter. Masked frames are zero.
    """
    window, hop = round(_WINDOW_SECONDS * sample_rate), round(_HOP_SECONDS * sample_rate)
    size = 1 << (window - 1).bit_length()
    real, imaginary = ops.stft(ops.pad(samples, [[0, 0], [0, size]]), window, hop, size, center=False)
    bands = keras.layers.Dense(_BANDS, use_bias=False, trainable=False, dtype="float32")
    power = bands(ops.square(real) + ops.square(imaginary))
    weights = tf.signal.linear_to_mel_weight_matrix(_BANDS, size // 2 + 1, sample_rate, _LOWEST_HERTZ, sample_rate / 2)
    bands.set_weights([np.asarray(weights)])

    starts = (ops.cumsum(ops.ones_like(power[:, :, 0], dtype="int64"), axis=1) - 1) * hop
    mask = ops.less(starts, ops.maximum(ops.expand_dims(lengths, -1), 1))
    is_real = ops.expand_dims(ops.cast(mask, "float32"), -1)
    logarithms = ops.log(power + _FLOOR) * is_real
    mean = ops.sum(logarithms, axis=(1, 2), keepdims=True) / (ops.sum(is_real, axis=1, keepdims=True) * _BANDS)
    return (logarithms - mean) * is_real / _SPREAD, mask
