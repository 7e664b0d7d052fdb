"""The files that list each row that a stage dropped, with its line, the reason, and the row that it repeats.

The lists hold no text, since a row may have been dropped to keep its text out of the dataset. Only the report's few
examples do, and a transform's drops give none.

A *location* names a row in one integer, so that it can travel through an exchange beside a hash. Its low bits are the
row's position, and its high bits say in which file: a source, an input of the earlier dataset, or a stage's own file.
"""

import collections
import functools
import json
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.build.source_rows import Dropped, SourceRows
from shardwright.pipelines.dataset.drops import MAX_EXAMPLES, DropExample
from shardwright.pipelines.dataset.identify import APPENDED
from shardwright.pipelines.dataset.inputs import all_inputs
from shardwright.pipelines.engine.job import Job, job_cache
from shardwright.pipelines.readers import registry
from shardwright.pipelines.readers.base import Reader
from shardwright.schemas.format.manifest import Input
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints

POSITION_BITS = 40
POSITION_MASK = (1 << POSITION_BITS) - 1
_EARLIER, _OF_A_STAGE = 1 << 22, 1 << 21
"""Flags on a file's number, which leave room for two million inputs."""
UNKNOWN = -1
"""The location of a row whose job recorded none."""


def locations_of(rows: SourceRows, positions: Ints | None = None) -> Ints:
    positions = rows.batch.positions if positions is None else positions
    files, lines = rows.joined.locate(positions) if rows.joined else (np.int64(0), np.maximum(positions, 0))
    return (files + rows.source) << POSITION_BITS | lines


def in_stage_file(number: int, positions: Ints) -> Ints:
    """The locations of rows in one of the plan's `stage_files`."""
    return (_OF_A_STAGE | number) << POSITION_BITS | positions


def for_later_jobs(job: Job[DatasetPlan], locations: Ints) -> Ints:
    """The same rows, as a later job on the dataset will know them."""
    files = locations >> POSITION_BITS
    if job.plan.base:
        sources, inverse = np.unique(files, return_inverse=True)
        files = np.array([APPENDED.load(job).new[source] for source in sources.tolist()], np.int64)[inverse]
    return (_EARLIER | files) << POSITION_BITS | locations & POSITION_MASK


@job_cache
def _earlier_inputs(job: Job[DatasetPlan]) -> list[Input]:
    return all_inputs(job.plan.earlier) if job.plan.earlier else []


class DropList:
    """Lists one partition's dropped rows as JSON Lines, and keeps the first few of each reason as examples."""

    def __init__(self, job: Job[DatasetPlan], write: Callable[[bytes], object]) -> None:
        self._job, self._write, self._counts = job, write, collections.Counter[str]()
        self._reader_of = functools.lru_cache(64)(self._new_reader)
        self.examples: list[DropExample] = []

    def _new_reader(self, source: int) -> Reader:
        return registry.reader_for(self._job.plan.sources[source], self._job.plan.read_context())

    def add(self, rows: SourceRows) -> None:
        lines = [self._lines(rows, dropped) for dropped in rows.dropped]
        order = np.argsort(np.concatenate([dropped.positions for dropped in rows.dropped]), kind="stable")
        data, offsets = buffers.string_buffers(pa.concat_arrays(lines).take(order))
        self._write(data[: offsets[-1]].tobytes())

    def _lines(self, rows: SourceRows, dropped: Dropped) -> pa.Array:
        locations = locations_of(rows, dropped.positions)
        fields = [self._fields(locations, "")]
        if (dropped.positions < 0).any():
            span = f', "line": {rows.span[0]}, "last_line": {rows.span[1]}' * rows.reader.has_positions
            fields.append(pa.array([span if position < 0 else "" for position in dropped.positions.tolist()]))
        fields.append(f', "reason": {json.dumps(dropped.reason)}')
        if dropped.counterparts is not None:
            is_benchmark = dropped.counterparts[0] >> POSITION_BITS & (_EARLIER | _OF_A_STAGE) == _OF_A_STAGE
            fields.append(self._fields(dropped.counterparts, "matched_" if is_benchmark else "kept_"))
        if dropped.similarities is not None:
            fields += [', "similarity": ', pa.array(dropped.similarities.astype(np.float64).round(3))]
        lines = pc.utf8_replace_slice(_joined([*fields, "}\n"]), 0, len(", "), "{")
        for number in range(min(MAX_EXAMPLES - self._counts[dropped.reason], len(lines))):
            text, other_text = dropped.example(number) if dropped.example else (None, None)
            self.examples.append(DropExample(json.loads(lines[number].as_py()), text, other_text))
        self._counts[dropped.reason] += len(lines)
        return lines

    def _fields(self, locations: Ints, prefix: str) -> pa.Array:
        """The file and the line of each location, as fields of a JSON object that each follow a comma."""
        files, lines = locations >> POSITION_BITS, locations & POSITION_MASK
        distinct, inverse = np.unique(files, return_inverse=True)
        names: list[str | None] = []
        for file in distinct.tolist():
            name, has_lines = self._name_of(file)
            names.append(name)
            if not has_lines:
                lines[files == file] = 0
        for number, file in enumerate(distinct.tolist()):
            if 0 <= file < _OF_A_STAGE and type(reader := self._reader_of(file)).origin is not Reader.origin:
                for row in np.flatnonzero(inverse == number).tolist():
                    origin, lines[row] = reader.origin(int(lines[row]))
                    inverse[row] = len(names)
                    names.append(origin.name)
        spelled = pa.array([f', "{prefix}file": {json.dumps(name)}' if name else "" for name in names])
        line_fields = _joined([f', "{prefix}line": ', pa.array(lines, mask=lines == 0)]).fill_null("")
        return _joined([spelled.take(inverse), line_fields])

    def _name_of(self, file: int) -> tuple[str | None, bool]:
        """A file's name, and whether its positions mean anything to the user."""
        if file == UNKNOWN:
            return None, False
        if file & _EARLIER:
            entry = _earlier_inputs(self._job)[file ^ _EARLIER]
            return entry.name, entry.num_files is None
        if file & _OF_A_STAGE:
            return self._job.plan.stage_files[file ^ _OF_A_STAGE][1].name, True
        return (reader := self._reader_of(file)).source.name, reader.has_positions


def _joined(parts: list[pa.Array | str]) -> pa.Array:
    texts = [(pa.scalar(part) if isinstance(part, str) else part).cast(pa.large_string()) for part in [*parts, ""]]
    return pc.binary_join_element_wise(*texts)
