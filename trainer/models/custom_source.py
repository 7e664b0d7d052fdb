"""The file that defines a custom model, and whether it is the one that a run used. Nothing here executes the file."""

import hashlib
from collections.abc import Callable
from typing import Any

from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.io import storage
from shardwright.trainer.models.registry import FROM_PYTHON, is_custom
from shardwright.trainer.run.folder import Run, mismatch_error
from shardwright.trainer.run.settings import Overrides

OwnModel = str | Callable[..., Any]
"""FILE.py:FUNCTION, a function from a `Blueprint` to a Keras model, or a Keras model."""


def name_of(model: OwnModel | None) -> str | None:
    return model if model is None or isinstance(model, str) else FROM_PYTHON


def named_in(overrides: Overrides) -> str | None:
    """The model that the user named. A run's config.toml may have `FROM_PYTHON`, which names nothing to build."""
    return None if overrides.get("model") == FROM_PYTHON else overrides.get("model")


def read_source(model_name: str) -> tuple[str, str, bytes]:
    """Return the path, the function's name and the code for FILE.py:FUNCTION. The default function is `build`."""
    path, _, function_name = (f"{model_name}:build" if model_name.endswith(".py") else model_name).rpartition(":")
    return path, function_name, storage.read(path)


def model_digest(model_name: str) -> str | None:
    """Return a hash of a custom model's function name and file, or None for a built-in model."""
    if not is_custom(model_name) or model_name == FROM_PYTHON:
        return None
    _, function_name, code = read_source(model_name)
    return "sha256:" + hashlib.sha256(function_name.encode() + b"\n" + code).hexdigest()[:16]


def check_same_source(run: Run, model_name: str | None) -> None:
    """Raise unless the user named a model whose digest is the one that the run recorded.

    A run folder may come from someone else, so a file is never executed only because the run names it.
    """
    saved_name, saved_digest = run.settings.model, run.metadata.model_digest
    if saved_name == FROM_PYTHON and model_name and is_custom(model_name):
        return  # The networks are compared once this one is built.
    if model_name is None:
        raise UsageError(
            f"{run.folder}: the run's model is Python code, which runs only if you name it. "
            f"If you trust it, pass {option('model', 'FILE.py:FUNCTION' if saved_name == FROM_PYTHON else saved_name)}."
        )
    if (digest := model_digest(model_name)) != saved_digest:
        saved = f"{saved_name} ({saved_digest})" if saved_digest else saved_name
        raise mismatch_error(run.folder, option("model"), saved, f"{model_name} ({digest})" if digest else model_name)
