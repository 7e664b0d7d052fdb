"""A custom model. The user's function builds it for training, and later it is rebuilt from the run's model.json."""

import contextlib
import hashlib
import json
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, UsageError, one_line, option, quote, suggest
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.trainer.data.batches import Batch
from shardwright.trainer.models.base import ExampleLosses, ModelWithLoss, OwnFunctions, Scored
from shardwright.trainer.models.blueprint import Blueprint, PerExample
from shardwright.trainer.models.custom_source import OwnModel, read_source
from shardwright.trainer.models.features import InputFeatures
from shardwright.trainer.models.registry import FROM_PYTHON
from shardwright.trainer.models.supervised import SupervisedModel
from shardwright.trainer.models.target import BUILT_IN, check_metric
from shardwright.trainer.run.settings import Settings

_MODULE_NAME = "shardwright_own_model"
"""Exported .keras files record this as the module of the user's own layers, so it must not change."""
_CLASSES_THAT_RUN_CODE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_TRUSTED_MODULE_PREFIXES = ("keras.layers", "keras.src.ops.", "keras.ops", "keras.src.models.", "keras.src.layers.")
_TRUSTED_MODULES = {"keras", "keras.initializers", "keras.regularizers", "keras.constraints", "keras.activations"}
EMBEDDING = "embedding"


def build(dataset: Dataset, settings: Settings, given: OwnModel | None) -> ModelWithLoss:
    """Build the user's model, and check it. By default it is the FILE.py:FUNCTION that the settings name."""
    blueprint = Blueprint(dataset.manifest, settings)  # It joins no columns: the user is promised an input for each.
    given = settings.model if given is None else given
    if given == FROM_PYTHON:
        raise UsageError(f"{quote(given)} stands for a model from Python. Pass {option('model', 'FILE.py:FUNCTION')}.")
    if isinstance(given, str):
        path, network = _from_file(given, blueprint)
    elif isinstance(given, keras.Model):
        path, network = "The model", _on_features(given, blueprint)
    else:
        path, network = "The model", given(blueprint)
    _check_network(given if isinstance(given, str) else path, network, blueprint)
    own = _own_functions(blueprint, path)
    check_metric(settings.metric, blueprint.target, False, own.metrics)
    if blueprint.target is None:
        return UnlabelledModel(network, dataset.manifest, own)
    return SupervisedModel(network, dataset.manifest, settings, own=own)


def _from_file(model_name: str, blueprint: Blueprint) -> tuple[str, Any]:
    """Returns the file's path, and what its function does."""
    path, name, source = read_source(model_name)
    module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
    module.__file__ = path
    sys.path.insert(0, str(Path(path).absolute().parent))  # Let the file import modules in its folder.
    try:
        with _explain_errors(path):
            exec(compile(source, path, "exec"), vars(module))
            if not callable(function := getattr(module, name, None)):
                functions = [key for key, value in vars(module).items() if isinstance(value, types.FunctionType)]
                remedy = suggest(name, functions) if functions else "Define it."
                raise UsageError(f"{path}: there is no function {quote(name)}. {remedy}")
            return path, function(blueprint)
    finally:
        sys.path.pop(0)


def _on_features(model: keras.Model, blueprint: Blueprint) -> keras.Model:
    """Call a copy of a model on the features. Its variables then belong to the devices, and it has the run's seeds."""
    features = InputFeatures.of(blueprint.manifest, blueprint.settings.inputs)
    given = getattr(model, "input", None)
    inputs: Any
    if isinstance(given, dict):
        inputs = {key: blueprint.input(key) for key in given}
    elif isinstance(given, list) and len(given) > 1:
        inputs = [blueprint.input(tensor.name) for tensor in given]
    elif len(features.usable) == 1 and (features.images or not features.fixed):
        inputs = blueprint.input(features.usable[0])
        inputs = inputs if features.tokens else keras.ops.cast(inputs, "float32")
    elif (inputs := blueprint.vector()) is None:
        raise UsageError(f"The model has one input. Choose its feature with {option('inputs')}.")
    try:
        outputs = (copy := keras.models.clone_model(model))(inputs)
        if model.weights:
            copy.set_weights(model.get_weights())
    except (TypeError, ValueError, NotImplementedError) as error:
        shapes = keras.tree.map_structure(lambda tensor: str(tensor.shape), inputs)
        raise UsageError(
            f"The model cannot be copied and called on inputs of the shape {shapes}. Give it that shape, or pass a "
            f"function that builds it from a Blueprint. Keras said: {' '.join(str(error).split())[:300]}"
        ) from error
    return keras.Model(blueprint.inputs, outputs)


def network_digest(network: keras.Model) -> str:
    """A hash of the operations, their plain settings and the weights' shapes. Keras's names differ at each build."""

    def described(operation: Any) -> list[Any]:
        if isinstance(operation, keras.Model):
            return list(map(described, getattr(operation, "operations", operation.layers)))
        config = {}
        with contextlib.suppress(NotImplementedError):
            config = operation.get_config()
        plain = {key: value for key, value in config.items() if isinstance(value, int | float | str)}
        return [type(operation).__name__, {key: plain[key] for key in plain.keys() - {"name", "dtype"}}]

    text = json.dumps([described(network), [tuple(each.shape) for each in network.variables]], sort_keys=True)
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()[:16]


@contextlib.contextmanager
def _explain_errors(path: str) -> Iterator[None]:
    try:
        yield
    except ShardwrightError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        where = f"{path}:{lines[-1]}" if lines else path
        cause = one_line(error)
        raise ShardwrightError(f"{where}: {type(error).__name__}: {cause}. Fix the model.") from error


def _own_functions(blueprint: Blueprint, path: str) -> OwnFunctions:
    rank, each = (2, "step of each example") if blueprint.tagged else (1, "example")

    def checked(function: PerExample, what: str) -> PerExample:
        def call(labels: Any, outputs: Any) -> tf.Tensor:
            with _explain_errors(path):
                values = tf.cast(function(labels, outputs), tf.float32)
            if values.shape.rank != rank:
                raise ShardwrightError(
                    f"{path}: {what} has the shape {values.shape}. Return one number for each {each}."
                )
            return values

        return call

    for name in BUILT_IN.union(["examples"]).intersection(blueprint.metrics):
        raise ShardwrightError(f"{path}: {quote(name)} is the name of a built-in metric. Give yours another.")
    settings, target = blueprint.settings, blueprint.target
    if blueprint.loss and target and target.kind == "multi-label" and settings.class_weight != "none":
        raise UsageError(
            f"{path}: its loss is not by class. Weigh the classes there, and leave out {option('class_weight')}."
        )
    if settings.sample_weight and not target:
        raise UsageError(
            f"{path}: without a label, weigh the rows in its loss, and leave out {option('sample_weight')}."
        )
    metrics = {name: checked(metric, f"the metric {quote(name)}") for name, metric in blueprint.metrics.items()}
    return OwnFunctions(checked(blueprint.loss, "the loss") if blueprint.loss else None, metrics)


def _check_network(model_name: str, network: Any, blueprint: Blueprint) -> None:
    inputs = getattr(network, "input", None) if isinstance(network, keras.Model) else None
    if not isinstance(inputs, dict) or any(blueprint.inputs.get(key) is not inputs[key] for key in inputs):
        raise ShardwrightError(f"{model_name} must return keras.Model(blueprint.inputs, logits).")
    if blueprint.target is None:
        embedding = network.output.get(EMBEDDING) if isinstance(network.output, dict) else network.output
        if blueprint.loss is None or len(getattr(embedding, "shape", ())) != 2:
            raise ShardwrightError(
                f"The dataset has no label, so {model_name} must set blueprint.loss, and output a vector, or a dict "
                f'with one under "{EMBEDDING}". To predict a column, prepare it with `prep to-tfrecord --label COLUMN`.'
            )
        return
    steps = [blueprint.manifest.features[name].shape[0] for name in blueprint.tagged[:1]]
    shape, needed = getattr(network.output, "shape", "several outputs"), (None, *steps, blueprint.outputs)
    if shape != needed and not (blueprint.tagged and shape == (None, None, blueprint.outputs)):
        raise ShardwrightError(
            f"{model_name} outputs {shape}, but the label needs {needed}. "
            "End with keras.layers.Dense(blueprint.outputs)."
        )
    if _ends_in(network, "softmax"):
        raise ShardwrightError(f"{model_name} ends in a softmax, but the loss applies its own. Remove it.")


def check_new_network(model_name: str, model: ModelWithLoss) -> None:
    """Refuse what a stored run may already have, and must go on with."""
    if model.target and model.target.classes and _ends_in(model.network, "sigmoid"):
        raise ShardwrightError(f"{model_name} ends in a sigmoid, but its outputs are taken as logits. Remove it.")


def _ends_in(network: keras.Model, activation: str) -> bool:
    last = network.operations[-1]
    while isinstance(last, keras.Model) and last.layers:
        last = getattr(last, "operations", last.layers)[-1]
    is_function = getattr(last, "activation", None) is keras.activations.get(activation)
    return is_function or type(last).__name__ == activation.title()


def serialize_architecture(network: keras.Model) -> bytes | None:
    """Return the network's configuration as JSON, or None if rebuilding it would need the user's code."""
    try:
        text = json.dumps(keras.saving.serialize_keras_object(network))
    except (TypeError, ValueError, NotImplementedError):
        return None
    return None if any(_untrusted_classes(json.loads(text))) else text.encode()


def deserialize_architecture(architecture: bytes, path: str) -> keras.Model:
    """Rebuild a network from model.json. The file may be untrusted, so only Keras's built-in classes are allowed."""
    try:
        config = json.loads(architecture)
        for name in _untrusted_classes(config):
            raise ValueError(f"{quote(name)} is not an allowed built-in class of Keras")
        return keras.saving.deserialize_keras_object(config, safe_mode=True)
    except (TypeError, ValueError, KeyError) as error:
        cause = one_line(error)[:200]
        raise ShardwrightError(
            f"{path}: the model cannot be rebuilt: {cause}. Name its source with {option('model', 'FILE.py:FUNCTION')}."
        ) from None


def _untrusted_classes(config: Any) -> Iterator[str]:
    """Yield the names of the classes in a serialized model that run arbitrary code or are not part of Keras."""
    if isinstance(config, dict):
        name, module = config.get("class_name"), config.get("module")
        if isinstance(name, str):
            trusted = isinstance(module, str) and (
                module in _TRUSTED_MODULES or module.startswith(_TRUSTED_MODULE_PREFIXES)
            )
            if name in _CLASSES_THAT_RUN_CODE or name == "function" or not (trusted or name.startswith("__")):
                yield name
        config = list(config.values())
    if isinstance(config, list):
        for part in config:
            yield from _untrusted_classes(part)


class UnlabelledModel(ModelWithLoss):
    """The network outputs an embedding, or a dict with one under `EMBEDDING`."""

    has_accuracy = False

    def __init__(self, network: keras.Model, manifest: Manifest, own: OwnFunctions) -> None:
        super().__init__(network, manifest)
        self.own = own

    def compute_loss(self, batch: Batch, step: tf.Tensor, training: bool) -> ExampleLosses:
        assert self.own.loss is not None
        features, outputs = self.select_inputs(batch.features), self.forward(batch.features, training)
        weight = tf.cast(batch.real, tf.float32)
        metrics = {} if training else {name: metric(features, outputs) for name, metric in self.own.metrics.items()}
        loss = self.own.loss(features, outputs) * weight
        return ExampleLosses(loss, tf.zeros_like(weight), weight, Scored(batch.real, (), metrics))

    def serving_model(self) -> keras.Model:
        outputs = self.network.output
        embedding = outputs[EMBEDDING] if isinstance(outputs, dict) else outputs
        return keras.Model(self.network.input, {EMBEDDING: keras.ops.cast(embedding, "float32")})
