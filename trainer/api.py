"""`train`, which does what `trainer run` does, and its result."""

import contextlib
import dataclasses
import functools
import inspect
import logging
import os
import random
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR
from keras.src.utils.rng_utils import GLOBAL_RANDOM_SEED
from tensorflow.python.eager import context
from tensorflow.python.framework import config as tf_config

from shardwright.reader.request import Location
from shardwright.schemas.errors import UsageError, literal, option
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage
from shardwright.trainer.display import summary
from shardwright.trainer.display.progress import IGNORED_WARNINGS, ConsoleCallbacks, SilentCallbacks
from shardwright.trainer.infer.export import export_model
from shardwright.trainer.infer.model import TrainedModel
from shardwright.trainer.infer.predictor import RowPredictor
from shardwright.trainer.infer.setup import InferenceSetup
from shardwright.trainer.models import building
from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.custom_source import OwnModel, model_digest, name_of, named_in
from shardwright.trainer.models.registry import FROM_PYTHON, is_custom
from shardwright.trainer.run.callbacks import Callbacks
from shardwright.trainer.run.folder import chosen_folder, folder_for, preferred_split, read_metadata
from shardwright.trainer.run.settings import Settings, read_overrides
from shardwright.trainer.training.fit import fit
from shardwright.trainer.training.setup import default_run_name, gains_from_one_dnn, open_run

_ONE_DNN = "TF_ENABLE_ONEDNN_OPTS"


def train(
    manifest: Location,
    *,
    run_dir: Location | None = None,
    model: str | keras.Model | Callable[[Blueprint], keras.Model] | None = None,
    name: str | None = None,
    config: Location | None = None,
    verbose: bool = True,
    **settings: Any,
) -> "TrainResult":
    """Train a model, as `trainer run` does. Call it again, or run that command, to resume.

    Args:
        manifest: A dataset's manifest.json or its folder, or a mixture.
        run_dir: The run's folder. By default it is in `runs`, and is named for the dataset and the model.
        model: A built-in model's name, FILE.py:FUNCTION, a function from a `Blueprint` to a Keras model, or a Keras
            model, of which a copy is trained. By default one is chosen to suit the features.
        name: The run's name, in place of `run_dir`.
        config: A TOML file of settings, which keywords override.
        verbose: Whether to show the progress.
        settings: Any other flag of `trainer run`, such as `epochs=3` or `init_from="runs/first"`.

    Raises:
        ShardwrightError: A setting or the dataset does not fit, or training diverged.
        KeyboardInterrupt: It was interrupted, and has saved the run.
    """
    if keras.backend.backend() != "tensorflow":
        raise UsageError("Training needs Keras on TensorFlow. Set KERAS_BACKEND=tensorflow before you import Keras.")
    if not (model is None or isinstance(model, str) or callable(model)):
        raise UsageError(f"{option('model')} is {literal(model)}. Give a name, a Keras model, or a function.")
    folder = chosen_folder(name, _plain(run_dir))
    given = _as_stored(model, folder)
    settings["model"] = name_of(given)
    explicit = {key: _plain(value) for key, value in settings.items() if value is not None}
    overrides, dataset = read_overrides(_plain(config), explicit), Dataset.open(manifest)
    folder = folder or folder_for(default_run_name(dataset, overrides))
    if given is None:
        given = named_in(overrides)
    callbacks, stopped_by = ConsoleCallbacks() if verbose else SilentCallbacks(), None
    with _leaving_the_process_as_it_was(), open_run(dataset, folder, overrides, callbacks) as setup:
        run, state = setup.run, setup.state
        if not setup.checkpoint:
            run = dataclasses.replace(run, metadata=run.metadata.replace(started_in_python=True))
        if setup.checkpoint and run.is_finished(state):
            if run.settings.model == FROM_PYTHON and given is not None:
                building.rebuild(run, run.settings, given)  # Another network must not pass for the finished one.
            callbacks.on_message(summary.run_already_finished(run, state))
        else:
            if gains_from_one_dnn(run) and not (run.metadata.started_in_python or _ONE_DNN in os.environ):
                callbacks.on_message(
                    f"note: to round as the run did on a CPU, set {_ONE_DNN}=1 before you import Keras"
                )
            state, stopped_by = fit(dataclasses.replace(setup, run=run), callbacks, given)
            callbacks.on_message((summary.run_interrupted if stopped_by else summary.run_finished)(run, state))
    if stopped_by:
        signal.raise_signal(stopped_by)  # The caller's own handler now gets what it missed.
    elif warning := summary.warning_about(run, state):
        callbacks.on_message(warning)
    return TrainResult(folder, run.settings.device, given if is_custom(run.settings.model) else None)


def _signature_with_settings() -> inspect.Signature:
    """Notebooks and `help` then show each keyword."""
    *own, _ = (signature := inspect.signature(train)).parameters.values()
    names = (name for name in Settings.model_fields if name not in signature.parameters)
    return signature.replace(parameters=[*own, *(own[1].replace(name=name, annotation=Any) for name in names)])


train.__signature__ = _signature_with_settings()  # type: ignore[attr-defined]


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_stored(model: OwnModel | None, folder: str | None) -> OwnModel | None:
    """A run that was started with FILE.py:FUNCTION also goes on with that function, imported."""
    if folder and inspect.isfunction(model) and (metadata := read_metadata(folder)):
        path = model.__code__.co_filename
        source = f"{path}:{model.__name__}"
        if path.endswith(".py") and storage.exists(path) and model_digest(source) == metadata.model_digest:
            return source
    return model


class TrainResult:
    """A run that `train` has finished. It uses the checkpoint that was best on the dev split.

    Attributes:
        run_dir: The run's folder, which every command of `trainer` takes.
    """

    def __init__(self, run_dir: str, device: str, model: OwnModel | None) -> None:
        self.run_dir, self._device, self._given = run_dir, device, model
        self._folder = storage.absolute(run_dir)

    def __repr__(self) -> str:
        return f"TrainResult(run_dir={self.run_dir!r})"

    def evaluate(self, split: str | None = None, *, manifest: Location | None = None) -> dict[str, Any]:
        """Return what `trainer evaluate --json` prints.

        Args:
            split: By default it is dev, else test, else train.
            manifest: A dataset to use in place of the run's.
        """
        with _leaving_the_process_as_it_was():
            dataset = self._trained.run.dataset if manifest is None else Dataset.open(manifest)
            split = split or preferred_split(dataset.manifest, ("dev", "test", "train"))
            return self._trained.evaluate(dataset, split)

    def predict(self, rows: Iterable[Mapping[str, Any]]) -> Any:
        """Do as `Predictor.predict` does, for a pandas DataFrame or for dicts."""
        with _leaving_the_process_as_it_was():
            return self._predictor.predict(rows)

    def export(self, folder: Location, *, overwrite: bool = False) -> None:
        """Do as `trainer export` does."""
        with _leaving_the_process_as_it_was():
            export_model(self._load("cpu"), os.fspath(folder), overwrite)

    def _load(self, device: str) -> TrainedModel:
        return TrainedModel.load(InferenceSetup.resolve(self._folder, Callbacks(), device=device, model=self._given))

    @functools.cached_property
    def _trained(self) -> TrainedModel:
        return self._load(self._device)

    @functools.cached_property
    def _predictor(self) -> RowPredictor:
        self._trained.check_predicts()
        return RowPredictor.of(self._trained)


@contextlib.contextmanager
def _leaving_the_process_as_it_was() -> Iterator[None]:
    """Building a model seeds every global generator, and a run may ask for deterministic kernels."""
    python_state, numpy_state, tensorflow = random.getstate(), np.random.get_state(), context.context()
    tensorflow_state = {key: vars(tensorflow).get(key) for key in ("_seed", "_rng")}
    keras_state = {key: global_state.get_global_attribute(key) for key in (GLOBAL_RANDOM_SEED, GLOBAL_SEED_GENERATOR)}
    handlers, absl_level = list(logging.root.handlers), logging.getLogger("absl").level  # Keras's export sets both.
    was_deterministic = tf_config.is_op_determinism_enabled()
    try:
        with warnings.catch_warnings():
            for pattern in IGNORED_WARNINGS:
                warnings.filterwarnings("ignore", pattern)
            yield
    finally:
        logging.root.handlers[:] = handlers
        logging.getLogger("absl").setLevel(absl_level)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        vars(tensorflow).update(tensorflow_state)
        for key, value in keras_state.items():
            global_state.set_global_attribute(key, value)
        if not was_deterministic:
            tf_config.disable_op_determinism()
