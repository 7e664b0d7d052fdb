"""`trainer feed`: the input pipeline with no model, and a place in it that a name can keep."""

import base64
import contextlib
import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from shardwright.reader import ordering
from shardwright.reader.blocks import check_files
from shardwright.schemas.errors import flag
from shardwright.schemas.format import naming
from shardwright.schemas.format.features import length_name
from shardwright.schemas.format.manifest import Dataset, Manifest, read_manifest
from shardwright.schemas.io import storage, stored
from shardwright.schemas.io.locking import sole_writer
from shardwright.schemas.io.stored import Stored
from shardwright.trainer.cli import quiet
from shardwright.trainer.cli.progress import Progress
from shardwright.trainer.cli.signals import interruptible
from shardwright.trainer.run import folder as runs
from shardwright.trainer.run.settings import Overrides, format_value

_SAVE_SECONDS = 1


class FeedState(Stored):
    """feed.json: an order, and how many of its batches were given."""

    format_version: Literal[1] = 1
    ordering_version: PositiveInt = ordering.VERSION
    split: str = "train"
    batch_size: PositiveInt = 100
    seed: NonNegativeInt = 0
    shuffle: bool = True
    consecutive: bool = False
    step: NonNegativeInt = 0


@dataclass(frozen=True)
class FeedResult:
    steps: range
    examples: int
    seconds: float
    signal: int | None

    def __str__(self) -> str:
        if not self.steps:
            return f"already at step {self.steps.start:,}. To go on, raise --epochs or --steps."
        return (
            f"steps {self.steps.start + 1:,} to {self.steps.stop:,}: {self.examples:,} examples in "
            f"{self.seconds:.2f} s, {self.examples / self.seconds:,.0f} examples/s"
        )


def feed(
    dataset: Dataset,
    overrides: Overrides,
    *,
    epochs: int = 1,
    steps: int | None = None,
    folder: str | None = None,
    checkpoint_every: int | None = None,
    show: Callable[[str], None] | None = None,
) -> FeedResult:
    """Read batches until `steps`, or else `epochs`, are done in all, and `show` each as a line of JSON.

    `given` has fields of a `Place`. With a `folder`, reading goes on from the place that is kept there.
    """
    with sole_writer(folder) if folder else contextlib.nullcontext():
        dataset, place = _resume(folder, dataset, overrides) if folder else (dataset, FeedState(**overrides))
        seed = place.seed if place.shuffle else None
        order = ordering.Order(dataset.split(place.split), place.batch_size, seed, place.consecutive)
        wanted = range(place.step, steps or epochs * order.steps_per_epoch)
        check_files(dataset, order.split)
        step, examples = place.step, 0
        if folder and step == 0:
            storage.write(storage.join(folder, runs.FEED_FILE), place.to_json())
            storage.write(storage.join(folder, naming.MANIFEST), dataset.manifest.to_json())

        def save() -> None:
            if folder and step > place.step:
                storage.write(storage.join(folder, runs.FEED_FILE), place.replace(step=step).to_json())

        quiet.load_tensorflow()
        started = saved_at = time.monotonic()
        with interruptible() as interruption, Progress(step, wanted.stop, silent=bool(show)) as progress:
            try:
                for batch in _batches(dataset, order, wanted):
                    count = len(next(iter(batch.values())))
                    if show:
                        where = {"step": step + 1, "epoch": step // order.steps_per_epoch + 1}
                        show(json.dumps(where | {"features": _plain(batch, dataset.manifest)}))
                    step, examples = step + 1, examples + count
                    progress.advance(step, count)
                    if interruption.signal:
                        break
                    due = checkpoint_every and step % checkpoint_every == 0
                    if due or time.monotonic() > saved_at + _SAVE_SECONDS:
                        save()
                        saved_at = time.monotonic()
            finally:
                save()
    signal = interruption.signal if step < wanted.stop else None
    return FeedResult(range(place.step, step), examples, time.monotonic() - started, signal)


def _resume(folder: str, dataset: Dataset, overrides: Overrides) -> tuple[Dataset, FeedState]:
    path = storage.join(folder, runs.FEED_FILE)
    if not storage.exists(path):
        runs.check_unused(folder)
        return dataset, FeedState(**overrides)
    remedy = "Restore it from a copy, or feed under another name."
    place = stored.load(FeedState, path, what="feed's place", newest=runs.FORMAT_VERSION, remedy=remedy)
    if place.step == 0:
        return dataset, FeedState(**overrides)
    began = read_manifest(storage.join(folder, naming.MANIFEST))
    runs.check_same_batches(folder, place.ordering_version, began, dataset.manifest)
    for name, value in overrides.items():
        if value != getattr(place, name):
            raise runs.mismatch_error(folder, flag(name), format_value(getattr(place, name)), format_value(value))
    return Dataset(dataset.folder, began), place


def _batches(dataset: Dataset, order: ordering.Order, steps: range) -> Iterator[dict[str, Any]]:
    from shardwright.trainer.data.loading import Batches, Share

    batches = Batches(dataset, order, steps)
    with batches.plain_errors():
        yield from batches.dataset(Share(), lambda batch: batch.features)


def _plain(batch: dict[str, Any], manifest: Manifest) -> dict[str, list[Any]]:
    """The stored values of each feature, without the batch's padding. Bytes are in base64."""
    columns = {}
    for name, feature in manifest.features.items():
        rows = batch[name].numpy().tolist()
        if feature.is_variable:
            rows = [row[:length] for row, length in zip(rows, batch[length_name(name)].numpy(), strict=True)]
        columns[name] = _spelled(rows, feature.dtype)
    return columns


def _spelled(value: Any, dtype: str) -> Any:
    if isinstance(value, list):
        return [_spelled(item, dtype) for item in value]
    if isinstance(value, bytes):
        return value.decode() if dtype == "string" else base64.b64encode(value).decode()
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
