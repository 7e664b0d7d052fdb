"""A run's folder: what the run was started with, and whether a command may continue it."""

import hashlib
import os
import re
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, PositiveInt

from shardwright.reader import ordering
from shardwright.schemas.errors import ShardwrightError, UsageError, flag, quote
from shardwright.schemas.format import checksums, naming
from shardwright.schemas.format.manifest import Dataset, Manifest, read_manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage, stored
from shardwright.schemas.io.stored import Stored
from shardwright.trainer.models import registry
from shardwright.trainer.run.checkpoints import CheckpointFolder, TrainingState
from shardwright.trainer.run.settings import CHANGEABLE_ON_RESUME, Overrides, Settings, format_value, merge, to_toml

FORMAT_VERSION = 1
RECORD = "run.json"
CONFIG = "config.toml"
ARCHITECTURE = "model.json"
METRICS = "metrics.jsonl"
EVENTS = "tensorboard"
FEED = "feed.json"
_FILES = (RECORD, CONFIG, ARCHITECTURE, METRICS, FEED, naming.MANIFEST)

_START_ANOTHER = "or start another run with --name or --run-dir"


class RunMetadata(Stored):
    """run.json. docs/run-format.md gives the meaning of each field."""

    format_version: Literal[1]
    ordering_version: PositiveInt
    dataset: str = Field(description="The dataset's folder: absolute, or relative to the run's.")
    planned_steps: PositiveInt = Field(description="The length first asked for, which a cosine spans.")
    model_digest: str | None = Field(default=None, description="Of a user's model file and function name.")
    settings: Settings


def folder_for(name: str) -> str:
    """The folder of the run called `name`."""
    if name in ("", ".", "..") or "/" in name or not name.isprintable():
        raise UsageError(f"--name {quote(name)} is no name for a folder. For a path, use --run-dir.")
    return os.path.join("runs", name)


def default_name(dataset: Dataset, overrides: Overrides) -> str:
    model = registry.choose(dataset, overrides)
    if registry.is_custom(model):
        model = storage.name(registry.own_source(model)[0]).removesuffix(".py")
    return re.sub(r"[^\w.-]+", "_", f"{storage.name(storage.absolute(dataset.folder))}-{model}")


def refusal(folder: str, what: str, saved: Any, now: Any) -> ShardwrightError:
    return ShardwrightError(
        f"{folder}: the run began with {what} {saved}, and this is {now}. Give the first, {_START_ANOTHER}."
    )


def check_continues(folder: str, ordering_version: int, began: Manifest, now: Manifest) -> None:
    """Refuse to go on unless each batch will be what it would have been. Shards may have been appended."""
    if ordering_version != ordering.VERSION:
        raise ShardwrightError(
            f"{folder}: the run began with version {ordering_version} of the ordering, and this Shardwright "
            f"has version {ordering.VERSION}. Use the Shardwright that began it, {_START_ANOTHER}."
        )
    kept = began.generation == now.generation and all(
        name in now.splits and now.splits[name].shards[: len(split.shards)] == split.shards
        for name, split in began.splits.items()
    )
    if not kept:
        raise refusal(folder, "the dataset", *(f"{m.generation} ({m.rows.written:,} examples)" for m in (began, now)))


def check_unused(folder: str) -> None:
    """Refuse to start in a folder that holds files which are not a run's, since we would write among them."""
    clashing = [name for name in storage.files(folder) if name in _FILES]
    clashing += [storage.name(CheckpointFolder(folder).path(step)) for step in CheckpointFolder(folder).steps()]
    if clashing:
        raise ShardwrightError(
            f"{folder}: this folder has a {clashing[0]} that is not this command's. Choose another --run-dir."
        )


@dataclass(frozen=True)
class Run:
    folder: str
    metadata: RunMetadata
    dataset: Dataset
    """The shards that the run began with, wherever they are now."""

    @property
    def settings(self) -> Settings:
        return self.metadata.settings

    @property
    def checkpoints(self) -> CheckpointFolder:
        return CheckpointFolder(self.folder)

    @property
    def order(self) -> ordering.Order:
        settings = self.settings
        consecutive = registry.spec_of(settings.model).consecutive
        return ordering.Order(self.dataset.split(TRAIN), settings.batch_size, settings.seed, consecutive)

    @property
    def total_steps(self) -> int:
        return _total_steps(self.dataset, self.settings)

    @property
    def dataset_copy(self) -> Dataset:
        """The run's own copy of the manifest and vocabulary. It has no shards."""
        return Dataset(self.folder, self.dataset.manifest)

    def path(self, name: str) -> str:
        return storage.join(self.folder, name)

    def is_finished(self, state: TrainingState) -> bool:
        """Whether the run has reached its length, or is out of patience."""
        return state.step >= self.total_steps or 0 < self.settings.patience <= state.evaluations_since_best

    @classmethod
    def open(cls, folder: str) -> "Run":
        path = storage.join(folder, RECORD)
        if not storage.exists(path):
            raise ShardwrightError(f"{folder}: there is no run here. Give the folder that `trainer run` wrote.")
        record = _read_record(path)
        manifest = read_manifest(storage.join(folder, naming.MANIFEST))
        data = record.dataset if os.path.isabs(record.dataset) else storage.join(folder, record.dataset)
        return cls(folder, record, Dataset(data, manifest))

    @classmethod
    def plan(cls, folder: str, dataset: Dataset, overrides: Overrides) -> "Run":
        """The run in `folder` as `given` continues it, or else a new one. Nothing is written.

        A run that has no checkpoint has nothing to lose, and begins again with any settings.
        """
        if not storage.exists(path := storage.join(folder, RECORD)):
            check_unused(folder)
        elif _read_record(path) and CheckpointFolder(folder).steps():
            return cls.open(folder)._continued(dataset, overrides)
        settings = registry.resolve(dataset, overrides)
        record = RunMetadata(
            format_version=1,
            ordering_version=ordering.VERSION,
            dataset=storage.absolute(dataset.folder),
            planned_steps=_total_steps(dataset, settings),
            model_digest=model_digest(settings.model),
            settings=settings,
        )
        return cls(folder, record, dataset)

    def _continued(self, dataset: Dataset, overrides: Overrides) -> "Run":
        check_continues(self.folder, self.metadata.ordering_version, self.dataset.manifest, dataset.manifest)
        saved = self.settings
        if registry.is_custom(saved.model):
            self.check_own_model(overrides.get("model"))
            saved = saved.replace(model=overrides["model"])
        for name in Settings.model_fields:
            if name in overrides and name not in CHANGEABLE_ON_RESUME and overrides[name] != getattr(saved, name):
                registry.check(self.dataset, saved, overrides if name != "model" else {})
                raise refusal(
                    self.folder, flag(name), format_value(getattr(saved, name)), format_value(overrides[name])
                )
        settings = Settings(**merge(saved.model_dump(), overrides))
        registry.check(self.dataset, settings, overrides)
        record = self.metadata.replace(settings=settings, dataset=storage.absolute(dataset.folder))
        return Run(self.folder, record, Dataset(dataset.folder, self.dataset.manifest))

    def check_own_model(self, model: str | None) -> None:
        """A run folder is data, so the file that it names runs only if the user names it too."""
        if model is None:
            raise UsageError(
                f"{self.folder}: the run's model is code, which runs only if you name it. "
                f"If you trust it, pass --model {self.settings.model}."
            )
        if (digest := model_digest(model)) != self.metadata.model_digest:
            saved = (
                f"{self.settings.model} ({self.metadata.model_digest})"
                if self.metadata.model_digest
                else self.settings.model
            )
            raise refusal(self.folder, "--model", saved, f"{model} ({digest})" if digest else model)

    def write(self, architecture: bytes | None) -> None:
        """Write what describes the run. The record is first, since it marks the folder as a run's."""
        storage.write(self.path(RECORD), self.metadata.to_json())
        names = registry.spec_of(self.settings.model).setting_names
        storage.write(self.path(CONFIG), to_toml(self.settings, names))
        for name in storage.files(self.folder):
            if name.endswith(storage.PARTIAL_SUFFIX) and name[1:].startswith(_FILES):
                storage.delete(self.path(name))
        if self.checkpoints.steps():
            return
        storage.write(self.path(naming.MANIFEST), self.dataset.manifest.to_json())
        if vocabulary := self.dataset.manifest.vocabulary:
            for file in filter(None, (vocabulary, vocabulary.sidecar, vocabulary.tokenizer_json)):
                if storage.name(file.path) != file.path:
                    raise ShardwrightError(
                        f"{self.dataset.path(file)}: the vocabulary is not beside the manifest. "
                        "Prepare the dataset again."
                    )
                storage.write(self.path(file.path), checksums.read_checked(self.dataset, file))
        if architecture:
            storage.write(self.path(ARCHITECTURE), architecture)
        else:
            storage.delete(self.path(ARCHITECTURE))


def model_digest(model: str) -> str | None:
    if not registry.is_custom(model):
        return None
    _, function, source = registry.own_source(model)
    return "sha256:" + hashlib.sha256(function.encode() + b"\n" + source).hexdigest()[:16]


def _read_record(path: str) -> RunMetadata:
    remedy = "Restore it from a copy, or start a new run."
    return stored.load(RunMetadata, path, what="run record", newest=FORMAT_VERSION, remedy=remedy)


def _total_steps(dataset: Dataset, settings: Settings) -> int:
    steps_per_epoch = ordering.Order(dataset.split(TRAIN), settings.batch_size).steps_per_epoch
    return settings.steps or (settings.epochs or 1) * steps_per_epoch
