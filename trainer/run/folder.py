"""A run's folder: the files that describe the run, and the checks that guard them. See docs/run-format.md."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Final, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from shardwright.reader import ordering
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.format import checksums, naming
from shardwright.schemas.format.manifest import Dataset, File, Manifest, read_manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage, stored
from shardwright.schemas.io.local_store import PARTIAL_SUFFIX
from shardwright.schemas.io.stored import Stored
from shardwright.trainer.run.checkpoints import CheckpointFolder, TrainingState
from shardwright.trainer.run.settings import Overrides, Settings, format_value, to_toml

FORMAT_VERSION: Final = 3
"""Every field that a version added defaults to what the ones before did. An older run is rewritten when it resumes."""
_FEED_VERSION: Final = 2
METADATA_FILE = "run.json"
CONFIG_FILE = "config.toml"
ARCHITECTURE_FILE = "model.json"
METRICS_FILE = "metrics.jsonl"
FEED_FILE = "feed.json"
TENSORBOARD_FOLDER = "tensorboard"
_RESERVED_NAMES = (METADATA_FILE, CONFIG_FILE, ARCHITECTURE_FILE, METRICS_FILE, FEED_FILE, naming.MANIFEST)

_OR_START_ANOTHER = f"or start another run with {option('name')} or {option('run_dir')}"
_DEV_NAMES = ("dev", "validation", "valid", "val")


class RunMetadata(Stored):
    """The content of run.json."""

    format_version: Literal[1, 2, 3]
    ordering_version: PositiveInt
    dataset: str = Field(description="The dataset's folder, either absolute or relative to the run's folder.")
    planned_steps: PositiveInt = Field(description="The length first asked for. A cosine schedule decays over it.")
    dataset_name: str | None = Field(default=None, description="The file name of a mixture, for messages.")
    model_digest: str | None = Field(
        default=None, description="A hash of a custom model's file and function name, or of a network from Python."
    )
    started_in_python: bool = Field(default=False, description="`trainer run` then leaves oneDNN as `train` had it.")
    xla_on_cpu: bool = Field(
        default=False,
        description="Whether `xla` defaults to on for a CPU. It is kept because XLA changes dropout masks.",
    )
    settings: Settings


def folder_for(name: str) -> str:
    """Return the folder of the run called `name`."""
    if name in ("", ".", "..") or "/" in name or not name.isprintable():
        raise UsageError(
            f"{option('name')} {quote(name)} is not a valid folder name. To give a path, use {option('run_dir')}."
        )
    return os.path.join("runs", name)


def chosen_folder(name: str | None, run_dir: str | None) -> str | None:
    """Return the folder that one of the two options gives, if either does."""
    if name is not None and run_dir is not None:
        raise UsageError(f"{option('name')} and {option('run_dir')} both say where the run is. Give only one of them.")
    if run_dir == "":
        raise UsageError(f"{option('run_dir')} is empty. Give a folder.")
    return run_dir if name is None else folder_for(name)


def read_metadata(folder: str) -> RunMetadata | None:
    """Read the folder's run.json, or return None if it has none."""
    path = storage.join(folder, METADATA_FILE)
    if not storage.exists(path):
        return None
    remedy = "Restore it from a copy, or start a new run."
    return stored.load(RunMetadata, path, what="run description", newest=FORMAT_VERSION, remedy=remedy)


def count_steps(dataset: Dataset, settings: Settings) -> int:
    """Return the length of the whole run in steps."""
    steps_per_epoch = ordering.Order(dataset.split(TRAIN), settings.batch_size, lanes=settings.lanes).steps_per_epoch
    return settings.steps or (settings.epochs or 1) * steps_per_epoch


def mismatch_error(folder: str, what: str, saved: Any, current: Any) -> ShardwrightError:
    """Make the error for an attempt to resume with something other than what the run started with."""
    return ShardwrightError(
        f"{folder}: the run started with {what} {saved}, but now it is {current}. "
        f"Use the original, {_OR_START_ANOTHER}."
    )


def check_same_batches(folder: str, ordering_version: int, saved: Manifest, current: Manifest) -> None:
    """Raise unless resuming gives the batches that an uninterrupted run would get. Appended shards are allowed."""
    if ordering_version > ordering.VERSION:
        raise ShardwrightError(
            f"{folder}: the run started with version {ordering_version} of the ordering, but this Shardwright "
            f"knows up to {ordering.VERSION}. Use the Shardwright release that started it, {_OR_START_ANOTHER}."
        )
    unchanged = saved.generation == current.generation and all(
        name in current.splits and current.splits[name].shards[: len(split.shards)] == split.shards
        for name, split in saved.splits.items()
    )
    if not unchanged:
        descriptions = (f"{m.generation} ({m.num_examples:,} examples)" for m in (saved, current))
        raise mismatch_error(folder, "the dataset", *descriptions)


def check_unused(folder: str) -> None:
    """Raise if the folder already has a file with a name that a new run would use."""
    checkpoints = CheckpointFolder(folder)
    clashing = [name for name in storage.files(folder) if name in _RESERVED_NAMES]
    clashing += [storage.name(checkpoints.path(step)) for step in checkpoints.steps()]
    if clashing:
        raise ShardwrightError(
            f"{folder}: this folder already has a {clashing[0]} that this command did not write. "
            f"Choose another {option('run_dir')}."
        )


@dataclass(frozen=True)
class Run:
    """A training run, whether or not its folder has been written yet."""

    folder: str
    metadata: RunMetadata
    dataset: Dataset
    """The manifest that the run started with, at the dataset's current location."""

    @classmethod
    def open(cls, folder: str) -> "Run":
        metadata = read_metadata(folder)
        if metadata is None:
            raise ShardwrightError(f"{folder}: there is no run here. Give the folder that `trainer run` wrote.")
        manifest = read_manifest(storage.join(folder, naming.MANIFEST))
        data = metadata.dataset if os.path.isabs(metadata.dataset) else storage.join(folder, metadata.dataset)
        return cls(folder, metadata, Dataset(data, manifest, metadata.dataset_name or naming.MANIFEST))

    @classmethod
    def named(cls, folder_or_name: str) -> "Run":
        is_name = "/" not in folder_or_name and read_metadata(folder_or_name) is None
        return cls.open(folder_for(folder_or_name) if is_name else folder_or_name)

    @property
    def settings(self) -> Settings:
        return self.metadata.settings

    @property
    def checkpoints(self) -> CheckpointFolder:
        return CheckpointFolder(self.folder)

    @property
    def total_steps(self) -> int:
        return count_steps(self.dataset, self.settings)

    @property
    def dataset_copy(self) -> Dataset:
        """The copy of the manifest, the vocabulary and the categories in the run's folder. It has no shards."""
        manifest = self.dataset.manifest
        vocabulary = manifest.vocabulary and manifest.vocabulary.with_paths(storage.name)
        categories = manifest.categories and manifest.categories.replace(path=storage.name(manifest.categories.path))
        return Dataset(self.folder, manifest.replace(vocabulary=vocabulary, categories=categories))

    def path(self, name: str) -> str:
        return storage.join(self.folder, name)

    def is_finished(self, state: TrainingState) -> bool:
        """Whether the run has reached its last step, or early stopping has ended it."""
        if state.unevaluated:
            return False
        return state.step >= self.total_steps or 0 < self.settings.patience <= state.evaluations_since_best

    def write(self, setting_names: Iterable[str], architecture: bytes | None) -> None:
        """Write the files that describe the run. run.json comes first, because it marks the folder as a run.

        Args:
            setting_names: The settings that apply to the run's model. Only these go into config.toml.
            architecture: The content of model.json, or None if the run has none.
        """
        storage.write(self.path(METADATA_FILE), self.metadata.to_json())
        storage.write(self.path(CONFIG_FILE), to_toml(self.settings, setting_names))
        for name in storage.files(self.folder):
            if name.endswith(PARTIAL_SUFFIX) and name[1:].startswith(_RESERVED_NAMES):
                storage.delete(self.path(name))
        if self.checkpoints.steps():
            return  # The remaining files never change once there is a checkpoint.
        storage.write(self.path(naming.MANIFEST), self.dataset.manifest.to_json())
        for file in copied_files(self.dataset.manifest):
            if storage.name(file.path) != file.path and not self.dataset.manifest.sources:
                raise ShardwrightError(
                    f"{self.dataset.path(file)}: the vocabulary is not in the same folder as the manifest. "
                    "Prepare the dataset again."
                )
            storage.write(self.path(storage.name(file.path)), checksums.read_checked(self.dataset, file))
        if architecture:
            storage.write(self.path(ARCHITECTURE_FILE), architecture)
        else:
            storage.delete(self.path(ARCHITECTURE_FILE))


def copied_files(manifest: Manifest) -> list[File]:
    """Return the dataset's files, besides its manifest, of which a run keeps a copy."""
    vocabulary = manifest.vocabulary
    files = (vocabulary, vocabulary.sidecar, vocabulary.tokenizer_json) if vocabulary else ()
    return list(filter(None, (*files, manifest.categories)))


def dev_split(manifest: Manifest) -> str | None:
    """Return the name of the split that is evaluated during training, if any. It is never the test split."""
    return next((name for name in _DEV_NAMES if name in manifest.splits), None)


def preferred_split(manifest: Manifest, preferences: tuple[str, ...]) -> str:
    """Return the first of `preferences` that exists, or else the first split. "dev" stands for `dev_split`."""
    names = (dev_split(manifest) if name == "dev" else name for name in preferences)
    return next(name for name in (*names, *manifest.splits) if name is not None and name in manifest.splits)


class FeedState(Stored):
    """The arguments that determine the order of the batches, and the number of batches read so far."""

    format_version: Literal[1, 2] = _FEED_VERSION
    ordering_version: PositiveInt = ordering.VERSION
    split: str = "train"
    batch_size: PositiveInt = 100
    seed: NonNegativeInt = 0
    shuffle: bool = True
    consecutive: bool = False
    lanes: PositiveInt = 1
    step: NonNegativeInt = 0

    def save(self, folder: str) -> None:
        storage.write(storage.join(folder, FEED_FILE), self.to_json())


def resume_feed(folder: str, dataset: Dataset, overrides: Overrides) -> tuple[Dataset, FeedState]:
    """Return the dataset as the feed first saw it and the saved state, or a new state if nothing was read yet."""
    path = storage.join(folder, FEED_FILE)
    if not storage.exists(path):
        check_unused(folder)
        return dataset, FeedState(**overrides)
    remedy = "Restore it from a copy, or start again under another name."
    state = stored.load(FeedState, path, what="feed state", newest=_FEED_VERSION, remedy=remedy)
    if state.step == 0:
        return dataset, FeedState(**overrides)
    saved_manifest = read_manifest(storage.join(folder, naming.MANIFEST))
    check_same_batches(folder, state.ordering_version, saved_manifest, dataset.manifest)
    for name, value in overrides.items():
        if value != getattr(state, name):
            raise mismatch_error(folder, option(name), format_value(getattr(state, name)), format_value(value))
    return Dataset(dataset.folder, saved_manifest), state.replace(format_version=_FEED_VERSION)
