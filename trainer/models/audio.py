"""Dilated residual convolutions over the frames of each clip's log-mel spectrogram, and then their mean and maximum."""

import keras
from keras import ops

from shardwright.trainer.models.blueprint import Blueprint, concatenate
from shardwright.trainer.models.layers import add_output_layer, apply_dropout
from shardwright.trainer.run.settings import Settings


def build(blueprint: Blueprint) -> keras.Model:
    summaries = [_summary(*blueprint.log_mel(name), blueprint.settings) for name in blueprint.audio]
    dropped = apply_dropout(concatenate(summaries), blueprint.settings)
    return add_output_layer(blueprint, concatenate([dropped, blueprint.vector()]))


def _summary(frames: keras.KerasTensor, mask: keras.KerasTensor, settings: Settings) -> keras.KerasTensor:
    """Every layer's padding is set to zero, so that a clip's result does not depend on how far it is padded."""

    def convolution(values: keras.KerasTensor, size: int, **options: int) -> keras.KerasTensor:
        values = keras.layers.Conv1D(settings.units, size, padding="same", **options)(values)
        return keras.layers.ReLU()(keras.layers.LayerNormalization()(values))

    is_real = ops.expand_dims(ops.cast(mask, keras.config.dtype_policy().compute_dtype), -1)
    # Whole bands are dropped, as in SpecAugment (Park et al., 2019).
    values = keras.layers.SpatialDropout1D(settings.dropout / 2)(frames) if settings.dropout else frames
    values = convolution(values, 5) * is_real
    for layer in range(settings.layers):
        values = values + convolution(values, 3, dilation_rate=2 ** (layer % 5 + 1)) * is_real
    count = ops.sum(ops.cast(is_real, "float32"), axis=1)
    values = ops.cast(values, "float32")
    return concatenate([ops.sum(values, axis=1) / count, ops.max(values, axis=1)])
