"""Decides what a run will be, from a dataset, the user's settings and its folder. Nothing is written."""

import contextlib
import json
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass

from shardwright.reader import ordering
from shardwright.reader.blocks import check_files
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage
from shardwright.schemas.io.lease import Lease, sole_writer
from shardwright.trainer.models.custom_source import check_same_source, model_digest, read_source
from shardwright.trainer.models.defaults import check_settings, choose_model, resolve_settings
from shardwright.trainer.models.registry import FROM_PYTHON, is_custom, spec_of
from shardwright.trainer.run.callbacks import Callbacks
from shardwright.trainer.run.checkpoints import Checkpoint, CheckpointFolder, TrainingState
from shardwright.trainer.run.folder import (
    FORMAT_VERSION,
    Run,
    RunMetadata,
    check_same_batches,
    check_unused,
    count_steps,
    dev_split,
    mismatch_error,
    read_metadata,
)
from shardwright.trainer.run.settings import (
    CHANGEABLE_ON_RESUME,
    SHAPING_THE_NETWORK,
    Overrides,
    Settings,
    format_value,
    inactive_settings,
    merge,
)

_MIN_STEPS_FOR_XLA = 200
"""Steps in an epoch. Compiling takes 1 to 3 seconds and saves 1 to 3 ms a step, so ten such epochs repay it."""


def default_run_name(dataset: Dataset, overrides: Overrides) -> str:
    """Join the names of the dataset, of the model, and of any run that it starts from."""
    model_name = choose_model(dataset, _with_inherited(overrides))
    if is_custom(model_name) and model_name != FROM_PYTHON:
        path, _, _ = read_source(model_name)
        model_name = storage.name(path).removesuffix(".py")
    earlier = f"-from-{storage.name(overrides['init_from'].rstrip('/'))}" if overrides.get("init_from") else ""
    return re.sub(r"[^\w.-]+", "_", f"{dataset.title}-{model_name}{earlier}")


def _with_inherited(overrides: Overrides) -> Overrides:
    """Add the settings that give a new run the network of the one that it starts from."""
    if not overrides.get("init_from"):
        return overrides
    earlier = Run.named(overrides["init_from"])
    if is_custom(name := earlier.settings.model) and "model" not in overrides:
        check_same_source(earlier, None)
    if (model := overrides.get("model", name)) != name and not (is_custom(model) and is_custom(name)):
        raise UsageError(
            f"{earlier.folder} is a run of {name}, so {model} cannot start from it. Leave out {option('model')}."
        )
    inherited = earlier.settings.model_dump(include=set(SHAPING_THE_NETWORK.intersection(spec_of(name).setting_names)))
    return {name: value for name, value in inherited.items() if value is not None} | dict(overrides)


def plan_run(folder: str, dataset: Dataset, overrides: Overrides) -> Run:
    """Return the run in `folder` with `overrides` applied, or a new run if there is nothing to resume.

    A run without a checkpoint has nothing to lose, so it starts again with whatever settings are given.
    """
    if read_metadata(folder) is None:
        check_unused(folder)
    elif CheckpointFolder(folder).steps():
        return _plan_resume(Run.open(folder), dataset, overrides)
    settings = resolve_settings(dataset, _with_inherited(overrides))
    steps_per_epoch = dataset.split(TRAIN).num_examples / settings.batch_size
    metadata = RunMetadata(
        format_version=FORMAT_VERSION,
        ordering_version=ordering.VERSION,
        dataset=storage.absolute(dataset.folder),
        dataset_name=dataset.name if dataset.manifest.sources else None,
        planned_steps=count_steps(dataset, settings),
        model_digest=model_digest(settings.model),
        xla_on_cpu=spec_of(settings.model).xla_on_cpu and steps_per_epoch >= _MIN_STEPS_FOR_XLA,
        settings=settings,
    )
    return Run(folder, metadata, dataset)


def _plan_resume(run: Run, dataset: Dataset, overrides: Overrides) -> Run:
    check_same_batches(run.folder, run.metadata.ordering_version, run.dataset.manifest, dataset.manifest)
    saved = run.settings
    if saved.model == FROM_PYTHON and is_custom(overrides.get("model", FROM_PYTHON)):
        overrides = {**overrides, "model": FROM_PYTHON}
    elif is_custom(saved.model):
        check_same_source(run, overrides.get("model"))
        saved = saved.replace(model=overrides["model"])  # The file may have moved.
    for name in Settings.model_fields:
        if name in overrides and name not in CHANGEABLE_ON_RESUME and overrides[name] != getattr(saved, name):
            # If the setting belongs to another model, that is the more useful error.
            check_settings(run.dataset, saved, overrides if name != "model" else {})
            values = format_value(getattr(saved, name)), format_value(overrides[name])
            raise mismatch_error(run.folder, option(name), *values)
    settings = Settings(**merge(saved.model_dump(), overrides))
    check_settings(run.dataset, settings, overrides)
    metadata = run.metadata.replace(
        format_version=FORMAT_VERSION, settings=settings, dataset=storage.absolute(dataset.folder)
    )
    return Run(run.folder, metadata, Dataset(dataset.folder, run.dataset.manifest, dataset.name))


def gains_from_one_dnn(run: Run) -> bool:
    """TensorFlow turns oneDNN on only for recent CPUs, but convolutions and GRUs gain from it on older ones too."""
    return platform.machine() == "x86_64" and run.settings.model in ("cnn", "gru", "resnet", "audio")


def training_order(run: Run) -> ordering.Order:
    """Return the order in which the run reads its train split."""
    settings, split, version = run.settings, run.dataset.split(TRAIN), run.metadata.ordering_version
    consecutive = spec_of(settings.model).consecutive
    return ordering.Order(split, settings.batch_size, settings.seed, consecutive, lanes=settings.lanes, version=version)


@dataclass(frozen=True)
class Cluster:
    num_workers: int = 1
    rank: int = 0

    @property
    def is_chief(self) -> bool:
        """Only the chief writes to the run folder."""
        return self.rank == 0

    @classmethod
    def from_environment(cls) -> "Cluster":
        try:
            config = json.loads(os.environ.get("TF_CONFIG") or "{}")
            if not config.get("cluster"):
                return cls()
            jobs, task = config["cluster"], config["task"]
            tasks = [(job, index) for job in ("chief", "worker") for index in range(len(jobs.get(job, ())))]
            if set(jobs) - {"chief", "worker"}:
                raise ValueError
            return cls(len(tasks), tasks.index((task["type"], int(task["index"]))))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise UsageError(
                "TF_CONFIG must describe a cluster of workers, with at most one chief, that includes this process. "
                'It should look like {"cluster": {"worker": ["a:2222", "b:2222"]}, '
                '"task": {"type": "worker", "index": 0}}.'
            ) from None


@dataclass(frozen=True)
class TrainingSetup:
    run: Run
    checkpoint: Checkpoint | None
    """The checkpoint to resume from, or None for a new run."""
    cluster: Cluster
    lease: Lease | None = None
    """The chief's lease, if the run is in an object store."""

    @property
    def state(self) -> TrainingState:
        """The state that training starts from."""
        return self.checkpoint.state if self.checkpoint else TrainingState()


@contextlib.contextmanager
def open_run(dataset: Dataset, folder: str, overrides: Overrides, callbacks: Callbacks) -> Iterator[TrainingSetup]:
    """Plan a new or resumed run and load its checkpoint. The chief holds the folder's lock until the block ends."""
    cluster = Cluster.from_environment()
    # Locking creates the folder, so check everything first: an error must not leave an empty folder behind.
    run = plan_run(folder, dataset, overrides)
    for split in filter(None, (TRAIN, dev_split(run.dataset.manifest))):
        check_files(run.dataset, run.dataset.split(split))
    with sole_writer(folder, callbacks.on_message) if cluster.is_chief else contextlib.nullcontext() as lease:
        run = plan_run(folder, dataset, overrides)  # Another process may have written before we had the lock.
        if appended := dataset.manifest.num_examples - run.dataset.manifest.num_examples:
            callbacks.on_message(
                f"note: the run continues without the {appended:,} examples that were appended since it started"
            )
        for name, (other, value) in inactive_settings(run.settings).items():
            if name in overrides:
                callbacks.on_message(f"warning: {option(name)} has no effect without {option(other, value)}")
        yield TrainingSetup(run, run.checkpoints.latest(callbacks.on_message), cluster, lease)
