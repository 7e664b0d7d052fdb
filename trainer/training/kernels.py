"""Chooses between XLA, cuDNN and packed GRUs, and explains what a device cannot run."""

import contextlib
import re
from collections.abc import Iterator

import keras
import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.trainer.models.base import ModelWithLoss
from shardwright.trainer.models.packed_gru import with_packed_grus
from shardwright.trainer.models.registry import is_custom, spec_of
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.settings import Settings
from shardwright.trainer.training.devices import Devices
from shardwright.trainer.training.step import StackedTrainStep, TrainStep, is_plain_step

_NOT_THE_CAUSE = "Graph execution error|Detected at node|<stack trace|.*root error"


def make_train_step(model: ModelWithLoss, run: Run, devices: Devices) -> TrainStep:
    """Prepare the model for its devices, and return the fastest loop for it. Call it inside the strategy's scope."""
    settings = run.settings
    can_stack = (
        not devices.on_gpu
        and not is_custom(settings.model)  # Padding rows would change the statistics of a batch normalization.
        and is_plain_step(model, settings, devices)
        and all(None not in tensor.shape[1:] for tensor in model.network.inputs)
        and not (model.target and model.manifest.features[model.target.name].is_variable)
    )
    xla = _uses_xla(model, settings, devices, can_stack and run.metadata.xla_on_cpu)
    if xla:
        for layer in _all_layers(model.network):
            if isinstance(layer, keras.layers.GRU | keras.layers.LSTM):
                layer.use_cudnn = False  # XLA cannot compile cuDNN's op, which Keras picks whenever it sees a GPU.
    elif not (devices.on_gpu or is_custom(settings.model)) and settings.precision == "float32":
        model.runnable = with_packed_grus(model.network)
    return (StackedTrainStep if xla and can_stack else TrainStep)(model, run, devices, xla)


def _uses_xla(model: ModelWithLoss, settings: Settings, devices: Devices, wanted_on_cpu: bool) -> bool:
    spec, unsupported = spec_of(settings.model), None
    if any(tensor.dtype == "string" for tensor in model.network.inputs):
        unsupported = "a model that looks up strings"
    elif spec.consecutive and devices.share.replicas > 1:
        unsupported = f"{settings.model} on several devices"
    elif spec.consecutive and settings.accumulate > 1:
        unsupported = f"{settings.model} with {option('accumulate')}"
    elif settings.deterministic and any(map(_is_max_pooling, _all_layers(model.network))):
        unsupported = f"max pooling with {option('deterministic', True)}"
    if settings.xla is None:
        return not unsupported and (spec.xla_on_gpu and not settings.deterministic if devices.on_gpu else wanted_on_cpu)
    if settings.xla and unsupported:
        raise UsageError(f"XLA cannot compile {unsupported}. Pass {option('xla', False)}.")
    return settings.xla


def _is_max_pooling(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.MaxPooling1D | keras.layers.MaxPooling2D | keras.layers.MaxPooling3D)


def _all_layers(layer: keras.Layer) -> Iterator[keras.Layer]:
    yield layer
    if isinstance(layer, keras.layers.Bidirectional):
        yield from (layer.forward_layer, layer.backward_layer)
    elif isinstance(layer, keras.Model):
        for inner in layer.layers:
            yield from _all_layers(inner)


@contextlib.contextmanager
def explain_device_errors(settings: Settings, xla: bool) -> Iterator[None]:
    """Replace the errors that a change of settings cures. Each shows only when a step first runs."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        raise ShardwrightError(
            f"The device ran out of memory. Pass {option('accumulate', 2 * settings.accumulate)}, which computes each "
            "batch in more parts, or train a smaller model."
        ) from error
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError, tf.errors.NotFoundError) as error:
        suspects = [option("xla", False)] * xla + [option("deterministic", False)] * settings.deterministic
        suspects += [option("precision", "float32")] * (settings.precision != "float32")
        if not suspects:
            raise
        raise ShardwrightError(
            f"TensorFlow cannot run this model with these settings: {_cause(error)} Try {', or '.join(suspects)}."
        ) from error


def _cause(error: tf.errors.OpError) -> str:
    """Return what the kernel said, without the Python stack that TensorFlow puts before it."""
    lines = [line for line in error.message.splitlines() if line.strip() and not line.startswith((" ", "\t"))]
    said = [line for line in lines if not re.match(_NOT_THE_CAUSE, line)]
    return (said or [type(error).__name__])[0][:400].rstrip(". ") + "."
