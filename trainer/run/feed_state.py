"""feed.json, which lets a named `trainer feed` resume with the next batch."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from shardwright.reader import ordering
from shardwright.schemas.errors import option
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Dataset, read_manifest
from shardwright.schemas.io import storage, stored
from shardwright.schemas.io.stored import Stored
from shardwright.trainer.run.folder import FEED_FILE, FORMAT_VERSION, check_same_batches, check_unused, mismatch_error
from shardwright.trainer.run.settings import Overrides, format_value


class FeedState(Stored):
    """The arguments that determine the order of the batches, and the number of batches read so far."""

    format_version: Literal[1, 2] = FORMAT_VERSION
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
    state = stored.load(FeedState, path, what="feed state", newest=FORMAT_VERSION, remedy=remedy)
    if state.step == 0:
        return dataset, FeedState(**overrides)
    saved_manifest = read_manifest(storage.join(folder, naming.MANIFEST))
    check_same_batches(folder, state.ordering_version, saved_manifest, dataset.manifest)
    for name, value in overrides.items():
        if value != getattr(state, name):
            raise mismatch_error(folder, option(name), format_value(getattr(state, name)), format_value(value))
    return Dataset(dataset.folder, saved_manifest), state.replace(format_version=FORMAT_VERSION)
