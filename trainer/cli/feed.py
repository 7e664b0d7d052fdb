"""`trainer feed`: runs the reader without a model, to print its batches or measure its throughput."""

import base64
import contextlib
import json
import math
import time
from typing import Any

from shardwright.reader import ordering
from shardwright.reader.batches import NumpyBatches
from shardwright.reader.blocks import check_files
from shardwright.reader.chunks import ChunkReader
from shardwright.schemas.console import say, show
from shardwright.schemas.features.registry import derived_names
from shardwright.schemas.format import naming
from shardwright.schemas.format.features import length_name
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.io import storage
from shardwright.schemas.io.lease import sole_writer
from shardwright.trainer.cli.options import with_flags
from shardwright.trainer.display.progress import ConsoleCallbacks
from shardwright.trainer.run.folder import FeedState, resume_feed
from shardwright.trainer.run.settings import Overrides

_SAVE_INTERVAL_SECONDS = 1


def run_feed(
    dataset: Dataset,
    overrides: Overrides,
    folder: str | None,
    epochs: int,
    steps: int | None,
    checkpoint_every: int | None,
    print_batches: bool,
) -> int | None:
    """Read batches until `steps` steps, or else `epochs` epochs, are done, counting those of earlier calls.

    `overrides` holds fields of `FeedState`. With a `folder`, the position is saved there and resumed from there.
    Returns the signal that stopped the feed before its last step, if any.
    """
    callbacks = ConsoleCallbacks(with_flags, show_progress=not print_batches)
    with sole_writer(folder, callbacks.on_message) if folder else contextlib.nullcontext() as lease:
        dataset, state = resume_feed(folder, dataset, overrides) if folder else (dataset, FeedState(**overrides))
        split, seed = dataset.split(state.split), state.seed if state.shuffle else None
        order = ordering.Order(
            split, state.batch_size, seed, state.consecutive, lanes=state.lanes, version=state.ordering_version
        )
        remaining = range(state.step, steps or epochs * order.steps_per_epoch)
        check_files(dataset, split)
        step, examples = state.step, 0
        if folder and step == 0:
            state.save(folder)
            storage.write(storage.join(folder, naming.MANIFEST), dataset.manifest.to_json())

        def save() -> None:
            if folder and step > state.step:
                if lease:
                    lease.renew()
                state.replace(step=step).save(folder)

        started = saved_at = time.monotonic()
        with callbacks.watch_for_stop() as stop_request, callbacks.track_progress(step, remaining.stop):
            try:
                for batch in NumpyBatches(ChunkReader(dataset, order), remaining):
                    count = len(next(iter(batch.values())))
                    if print_batches:
                        position = {"step": step + 1, "epoch": step // order.steps_per_epoch + 1}
                        show(json.dumps(position | {"features": _unpadded(batch, dataset.manifest)}))
                    step, examples = step + 1, examples + count
                    callbacks.on_step(step, count)
                    if stop_request.signal:
                        break
                    due = checkpoint_every and step % checkpoint_every == 0
                    if due or time.monotonic() > saved_at + _SAVE_INTERVAL_SECONDS:
                        save()
                        saved_at = time.monotonic()
            finally:
                save()
    seconds, report = time.monotonic() - started, say if print_batches else show
    if step == state.step:
        report(f"already at step {step:,}. To continue, raise --epochs or --steps.")
    else:
        speed = f"{examples:,} examples in {seconds:.2f} s, {examples / seconds:,.0f} examples/s"
        report(f"steps {state.step + 1:,} to {step:,}: {speed}")
    return stop_request.signal if step < remaining.stop else None


def _unpadded(batch: dict[str, Any], manifest: Manifest) -> dict[str, list[Any]]:
    """Return each feature's stored values, without the batch's padding. Bytes, such as image files, are in base64."""
    columns, derived = {}, derived_names(manifest.features)
    for name in (name for name in (*manifest.features, *derived) if name in batch):
        feature = manifest.features[derived.get(name, name)]
        rows = batch[name].tolist()
        if feature.is_variable:
            rows = [row[:length] for row, length in zip(rows, batch[length_name(name)], strict=True)]
        columns[name] = _json_value(rows, feature.dtype)
    return columns


def _json_value(value: Any, dtype: str) -> Any:
    if isinstance(value, list):
        return [_json_value(item, dtype) for item in value]
    if isinstance(value, bytes):
        return value.decode() if dtype == "string" else base64.b64encode(value).decode()
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
