"""Checks the arguments that `read_batches`, `TorchBatches` and `load_dataset` share."""

import os
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.reader.layout import Augmentation, ImageSize, MediaRequest, media_request
from shardwright.reader.manifests import open_dataset
from shardwright.reader.ordering import Order
from shardwright.reader.ordering.lanes import part_edges
from shardwright.schemas.errors import UsageError, literal, quote, spell_options, suggest
from shardwright.schemas.features.registry import derived_names
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.kernels.ndarrays import Ints

Location = str | os.PathLike[str]


def whole_number(name: str, value: Any, minimum: int | None = None) -> int:
    """Return an argument as an int. A seed is hashed by its repr, so a NumPy integer would give another order."""
    try:
        number = int(value)
    except (OverflowError, TypeError, ValueError):
        number = None
    if number is None or (isinstance(value, float) and number != value):
        raise UsageError(f"{name} is {literal(value)}. It must be a whole number.")
    if minimum is not None and number < minimum:
        raise UsageError(f"{name} is {number}. It must be at least {minimum}.")
    return number


def chosen_columns(dataset: Dataset, columns: Iterable[str] | None) -> list[str] | None:
    if columns is None:
        return None
    names, features = [columns] if isinstance(columns, str) else list(columns), dataset.manifest.features
    derived = derived_names(features)
    names = [derived.get(name, name) for name in names]
    check_columns(dataset, names, features, "feature")
    return names


def check_columns(dataset: Dataset, names: list[str], known: Collection[str], noun: str) -> None:
    if not names:
        raise UsageError(f"columns is empty. Name at least one {noun}, or leave it out to read them all.")
    for name in (name for name in names if name not in known):
        raise UsageError(f"{dataset.display_path}: there is no {noun} {quote(name)}. {suggest(str(name), known)}")


@dataclass(frozen=True)
class RankRows:
    """Chooses one rank's rows of a global batch."""

    rank: int
    world_size: int

    def __call__(self, batch_size: int) -> Ints:
        return np.arange(*part_edges(batch_size, self.world_size)[self.rank : self.rank + 2])[None]


@dataclass(frozen=True)
class ReadRequest:
    dataset: Dataset
    order: Order
    steps: range
    columns: list[str] | None
    rows: RankRows
    media: MediaRequest


def open_request(
    manifest: Location,
    split: str,
    *,
    batch_size: int,
    shuffle_seed: int | None,
    columns: Iterable[str] | None,
    lanes: int,
    rank: int,
    world_size: int,
    drop_remainder: bool,
    epoch: int = 0,
    epochs: int = 1,
    start_step: int = 0,
    consecutive: bool = False,
    image_size: ImageSize | None = None,
    augment: Augmentation = False,
) -> ReadRequest:
    """Open the manifest and check the arguments. Call it directly from a public function, which any warning names."""
    batch_size, lanes = whole_number("batch_size", batch_size, 1), whole_number("lanes", lanes, 1)
    epoch, epochs = whole_number("epoch", epoch, 0), whole_number("epochs", epochs, 0)
    rows = RankRows(whole_number("rank", rank, 0), whole_number("world_size", world_size, 1))
    if rows.rank >= rows.world_size:
        raise UsageError(f"rank is {rank}, and world_size is {world_size}. Ranks count from 0 up to world_size - 1.")
    if batch_size < rows.world_size:
        raise UsageError(
            f"batch_size is {batch_size}, which leaves some of the {world_size} ranks no example. "
            "It is the size of the global batch, so multiply it by world_size."
        )
    seed = None if shuffle_seed is None else whole_number("shuffle_seed", shuffle_seed)
    dataset = open_dataset(manifest)
    order = Order(
        dataset.split(split),
        batch_size,
        seed,
        consecutive,
        lanes=lanes,
        drop_remainder=bool(drop_remainder),
        min_batch_size=rows.world_size,
    )
    if order.split.num_examples < rows.world_size:
        raise UsageError(
            f"{os.fspath(manifest)}: the split {quote(split)} has {order.split.num_examples:,} examples, which leaves "
            f"some of the {world_size} ranks none. Read it on one rank, with rank=0 and world_size=1."
        )
    if not order.steps_per_epoch:
        raise UsageError(
            f"{os.fspath(manifest)}: the split {quote(split)} has {order.split.num_examples:,} examples, so "
            f"drop_remainder leaves no batch of {batch_size:,}. Lower batch_size."
        )
    steps = range(epoch * order.steps_per_epoch, (epoch + epochs) * order.steps_per_epoch)
    if (start_step := whole_number("start_step", start_step, 0)) > len(steps):
        raise UsageError(f"start_step is {start_step}, but there are only {len(steps)} steps. Increase epochs.")
    if rows.rank == 0 and (note := order.sharing_note(rows.world_size, "ranks")):
        warnings.warn(spell_options(f"{os.fspath(manifest)}: {note}"), stacklevel=3)
    names = chosen_columns(dataset, columns)
    media = media_request(dataset, names, image_size, augment)
    return ReadRequest(dataset, order, steps[start_step:], names, rows, media)
