"""Staging the tables that a caller holds in memory, so that workers anywhere can read them."""

import dataclasses
from collections.abc import Callable

from shardwright.pipelines.core.request import InputTable, Request
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers.staged import arrow, frames
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage

TABLE = "table"
"""The format of a staged table, and the start of its name."""


def stage_tables(request: Request, folder: Callable[[], str]) -> Request:
    """Replace each table among the inputs by a file. `folder` is called only if there is a table."""
    inputs = list(request.inputs)
    for number, given in enumerate(inputs):
        if isinstance(given, InputTable):
            shown = type(given.table).__name__ + (f" for {given.split}" if given.split else "")
            shown += f" (input {number + 1})" if sum(other.split == given.split for other in inputs) > 1 else ""
            path = storage.join(folder(), f"table-{number}")
            staged = frames.write_frames(path, arrow.even_batches(arrow.batches_of(given.table, shown)))
            inputs[number] = Source(
                path=path,
                shown=shown,
                name=f"{TABLE}-{staged.crc:08x}",
                num_bytes=staged.num_bytes,
                format=TABLE,
                is_staged=True,
                split=given.split or TRAIN,
            )
    return dataclasses.replace(request, inputs=tuple(inputs))
