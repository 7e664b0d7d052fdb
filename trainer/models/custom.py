"""A user's own network: built by their function for training, and from its saved architecture afterwards."""

import json
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote, suggest
from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.custom_source import read_source

_MODULE = "shardwright_own_model"
_RUN_CODE = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_TRUSTED_MODULES = ("keras.layers", "keras.src.ops.", "keras.ops", "keras.src.models.", "keras.src.layers.")
_TRUSTED_PARTS = {"keras", "keras.initializers", "keras.regularizers", "keras.constraints", "keras.activations"}


def build(blueprint: Blueprint) -> keras.Model:
    """Run the function that the settings name as FILE.py:FUNCTION, and check what it returns."""
    model = blueprint.settings.model
    path, name, source = read_source(model)
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = path
    sys.path.insert(0, str(Path(path).absolute().parent))  # As for a script, so it can import its siblings.
    try:
        exec(compile(source, path, "exec"), vars(module))
        if not callable(function := getattr(module, name, None)):
            functions = [key for key, value in vars(module).items() if isinstance(value, types.FunctionType)]
            remedy = suggest(name, functions) if functions else "Define it."
            raise UsageError(f"{path}: there is no function {quote(name)}. {remedy}")
        network = function(blueprint)
    except ShardwrightError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        where = f"{path}:{lines[-1]}" if lines else path
        cause = " ".join(str(error).split())
        raise ShardwrightError(f"{where}: {type(error).__name__}: {cause}. Mend the model.") from error
    finally:
        sys.path.pop(0)
    _check(model, network, blueprint)
    return network


def _check(model: str, network: Any, blueprint: Blueprint) -> None:
    inputs = getattr(network, "input", None) if isinstance(network, keras.Model) else None
    if not isinstance(inputs, dict) or any(blueprint.inputs.get(key) is not inputs[key] for key in inputs):
        raise ShardwrightError(f"{model} must return keras.Model(blueprint.inputs, scores).")
    shape = getattr(network.output, "shape", "several outputs")
    if shape != (None, blueprint.outputs):
        raise ShardwrightError(
            f"{model} gives {shape}, and the label needs {(None, blueprint.outputs)}. "
            "End with keras.layers.Dense(blueprint.outputs)."
        )
    last = network.operations[-1]
    while isinstance(last, keras.Sequential):
        last = last.layers[-1]
    if type(last).__name__ == "Softmax" or getattr(last, "activation", None) is keras.activations.softmax:
        raise ShardwrightError(f"{model} ends in a softmax, and the loss applies its own. Leave it out.")


def serialize_architecture(network: keras.Model) -> bytes | None:
    """The network without its weights, as JSON; or None if rebuilding it would take the user's code."""
    try:
        text = json.dumps(keras.saving.serialize_keras_object(network))
    except (TypeError, ValueError, NotImplementedError):
        return None
    return None if any(_foreign(json.loads(text))) else text.encode()


def deserialize_architecture(architecture: bytes, path: str) -> keras.Model:
    """The network that `architecture` describes. A run folder is data, so only Keras's own parts are made."""
    try:
        config = json.loads(architecture)
        for name in _foreign(config):
            raise ValueError(f"{quote(name)} is no plain part of Keras")
        return keras.saving.deserialize_keras_object(config, safe_mode=True)
    except (TypeError, ValueError, KeyError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ShardwrightError(
            f"{path}: the model cannot be rebuilt: {cause}. Name its source with {option('model', 'FILE.py:FUNCTION')}."
        ) from None


def _foreign(config: Any) -> Iterator[str]:
    """The names of the parts of a serialized model that are code, or not from Keras."""
    if isinstance(config, dict):
        name, module = config.get("class_name"), config.get("module")
        if isinstance(name, str):
            trusted = isinstance(module, str) and (module in _TRUSTED_PARTS or module.startswith(_TRUSTED_MODULES))
            if name in _RUN_CODE or name == "function" or not (trusted or name.startswith("__")):
                yield name
        config = list(config.values())
    if isinstance(config, list):
        for part in config:
            yield from _foreign(part)
