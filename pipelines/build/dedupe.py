"""The passes that find which rows repeat another row's inputs.

Rows are grouped by a hash of their inputs, and the best row of each hash is kept. The kept rows are then grouped by
unit, and each unit gets a file with a bit for each of its rows. No worker holds more than one group's distinct hashes.

Rows are compared as a model gets them: tokenized and cut. If the job builds its vocabulary, that is known only after
the split. Then rows are compared twice, first as they were read.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.pipelines.build import kept_rows, sequences, tokens
from shardwright.pipelines.build.count import split_plan_of
from shardwright.pipelines.build.infer import INFERRED, PROFILED_COUNTS, typed_reader
from shardwright.pipelines.build.plans import DatasetPlan
from shardwright.pipelines.build.rows import RowReader
from shardwright.pipelines.build.source_rows import SourceRows, num_units
from shardwright.pipelines.build.splitting import Splitter
from shardwright.pipelines.core.schema import Schema
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.engine.step import Exchange, Payloads, Steps
from shardwright.pipelines.records import shuffling
from shardwright.schemas.errors import option
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import buffers, hashing, ndarrays
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.ndarrays import Ints

_Entries = NDArray[np.uint64]
"""Three words for each row: two of its hash, and its rank. Of the rows with one hash, that of the lowest rank stays."""
_RANK = 2
_IN_TRAIN, _UNIT_SHIFT = 1 << 63, 40
"""A rank holds whether the row is in train, then its unit, and then its number among that unit's good rows."""

ROWS_PER_KEY = 1 << 20
"""A group of this many takes about 150 MB. Groups grow beyond it only above two billion rows."""
_MAX_KEYS = 2048
_ASSUMED_ROW_BYTES = 32


class FindRepeats(Exchange[DatasetPlan, int, int]):
    name, title, receipt_type = "repeats", "Hashing rows", int
    gather_title, gathered_type = "Finding repeats", int
    keys = Artifact("repeats", list[int])
    """The groups that have any row."""

    @classmethod
    def best_rows_path(cls, job: Job, key: int) -> str:
        return job.path(f"{cls.name}/best/{key}")

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.options.dedupe

    def num_tasks(self) -> int:
        return num_units(self.job) if self.may_have_tasks(self.plan) else 0

    @property
    def num_keys(self) -> int:
        rows = sum(counts.rows for counts in PROFILED_COUNTS.load(self.job))
        return min((rows or self.plan.sources.num_bytes // _ASSUMED_ROW_BYTES) // ROWS_PER_KEY + 2, _MAX_KEYS)

    def scatter(self, task: int) -> Payloads[int]:
        schema, pending, count = INFERRED.load(self.job).schema, [], 0
        for rows, in_train in self.batches(task):
            ranks = np.arange(len(rows.batch), dtype=np.uint64) + np.uint64(task << _UNIT_SHIFT | count)
            ranks[in_train] |= np.uint64(_IN_TRAIN)
            pending.append(np.column_stack([_hash_inputs(rows, schema), ranks]))
            count += len(ranks)
            if sum(map(len, pending)) >= ROWS_PER_KEY:
                yield from self._payloads(pending)
                pending = []
        yield from self._payloads(pending) if pending else ()
        return count

    def batches(self, unit: int) -> Iterator[tuple[SourceRows, Ints]]:
        """The rows in the form in which they are compared, and which of them are in train."""
        inferred, options = INFERRED.load(self.job), self.plan.options
        for rows in RowReader(self.job, inferred.schema, inferred.decimal, encodes_media=True).read(unit):
            if not (options.pack or options.counts_tokens):
                self._finish(rows)
            yield rows, np.arange(len(rows.batch) * (rows.split == TRAIN))

    def _finish(self, rows: SourceRows) -> None:
        """Padding would tell no rows apart."""
        schema = INFERRED.load(self.job).schema
        specs = {name: spec.replace(max_length=spec.longest, pad_to=None) for name, spec in schema.features.items()}
        sequences.finish(rows.typed, schema.replace(features=specs), tokens.encoder_for(self.job))

    def _payloads(self, parts: list[_Entries]) -> Iterator[tuple[int, bytes]]:
        entries = _best(np.concatenate(parts))
        for key, rows in shuffling.partition(entries[:, 0], self.num_keys):
            yield key, entries[rows].astype("<u8").tobytes()

    def gather(self, key: int, payloads: Iterable[bytes]) -> int:
        parts, num_new = [np.zeros((0, 3), np.uint64)], 0
        for payload in payloads:
            parts.append(np.frombuffer(payload, "<u8").reshape(-1, 3))
            if (num_new := num_new + len(parts[-1])) > max(ROWS_PER_KEY, len(parts[0])):
                parts, num_new = [_best(np.concatenate(parts))], 0
        rows = np.sort(_best(np.concatenate(parts))[:, _RANK] & np.uint64(_IN_TRAIN - 1))
        storage.write(self.best_rows_path(self.job, key), rows.astype("<u8").tobytes())
        return key

    def conclude(self) -> None:
        self.keys.save(self.job, list(self.gathered()))
        kept_rows.FIRST_ROWS.save(self.job, list(itertools.accumulate(self.receipts(), initial=0)))
        if self.plan.base and self.may_have_tasks(self.plan):
            note = f"{option('dedupe', True)} compares the new rows with each other, and not with the dataset's own."
            self.job.note("dedupe", [note])


class MarkKeptRows(Exchange[DatasetPlan, int, int]):
    name, title, receipt_type = kept_rows.AS_READ, "Listing kept rows", int
    gather_title, gathered_type = "Marking kept rows", int
    finding: ClassVar[type[FindRepeats]] = FindRepeats

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return cls.finding.may_have_tasks(plan)

    def num_tasks(self) -> int:
        return len(self.finding.keys.load(self.job))

    @property
    def num_keys(self) -> int:
        return num_units(self.job)

    def scatter(self, task: int) -> Payloads[int]:
        path = self.finding.best_rows_path(self.job, self.finding.keys.load(self.job)[task])
        rows = np.frombuffer(storage.read(path), "<i8")
        edges = np.searchsorted(rows, np.arange(self.num_keys + 1) << _UNIT_SHIFT).tolist()
        for unit in range(self.num_keys):
            if edges[unit] < edges[unit + 1] or task == 0:  # A unit that keeps no row needs its file too.
                yield unit, (rows[edges[unit] : edges[unit + 1]] - (unit << _UNIT_SHIFT)).astype("<i8").tobytes()
        return len(rows)

    def gather(self, key: int, payloads: Iterable[bytes]) -> int:
        bits = np.zeros(0, np.uint8)
        for rows in filter(len, (np.frombuffer(payload, "<i8") for payload in payloads)):
            bits = np.pad(bits, (0, max(rows[-1] // 8 + 1 - len(bits), 0)))
            np.bitwise_or.at(bits, rows // 8, (0x80 >> rows % 8).astype(np.uint8))
        storage.write(kept_rows.path_of(self.job, self.name, key), bits.tobytes())
        return key

    def conclude(self) -> None:
        """Later passes read the units' files."""


class FindRepeatedTokens(FindRepeats):
    name, title, keys = "repeated-tokens", "Hashing tokens", Artifact("repeated-tokens", list[int])

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.dedupes_again

    def batches(self, unit: int) -> Iterator[tuple[SourceRows, Ints]]:
        splitter = Splitter(self.plan, split_plan_of(self.job), unit)
        for rows in typed_reader(self.job, encodes_media=True).read(unit):
            in_train = splitter.assign(rows).splits.get(TRAIN, np.zeros(0, np.int64))
            self._finish(rows)
            yield rows, in_train

    def conclude(self) -> None:
        self.keys.save(self.job, list(self.gathered()))


class MarkKeptTokens(MarkKeptRows):
    name, finding = kept_rows.AS_TOKENS, FindRepeatedTokens


BEFORE_SPLITTING: Steps = (FindRepeats, MarkKeptRows)
AFTER_COUNTING_TOKENS: Steps = (FindRepeatedTokens, MarkKeptTokens)


def _hash_inputs(rows: SourceRows, schema: Schema) -> hashing.Hashes:
    names = [name for name, spec in schema.features.items() if name != schema.label and spec.input is not False]
    states = np.zeros((len(rows.batch), 2), np.uint64)
    for name in names or schema.features:
        _absorb_column(states, rows.typed.columns[name])
        if schema.features[name].missing != "never":
            _absorb_column(states, rows.typed.columns[f"{name}_present"])
    for part in rows.batch.rest or ():
        _absorb_column(states, pa.array([part], pa.large_string()))
    return states


def _absorb_column(states: hashing.Hashes, column: pa.Array) -> None:
    values, offsets = buffers.list_parts(column)
    if pa.types.is_primitive(values.type):
        numbers = buffers.numbers_of(values)
    else:
        data, edges = buffers.string_buffers(values)
        hashing.absorb(states, data, ndarrays.frozen(edges[offsets]))
        numbers = ndarrays.frozen(np.diff(edges))  # They tell ["ab", "c"] from ["a", "bc"].
    hashing.absorb(states, numbers.view(np.uint8), ndarrays.frozen(offsets * numbers.itemsize))


def _best(entries: _Entries) -> _Entries:
    """The entry of the lowest rank for each hash. It overwrites `entries`."""
    return entries[: _keep_best(entries, np.full(2 << len(entries).bit_length(), -1, np.int32))]


@compiled
def _keep_best(entries: _Entries, slots: NDArray[np.int32]) -> int:
    count, mask = 0, len(slots) - 1
    for row in range(len(entries)):
        first, second, rank = entries[row, 0], entries[row, 1], entries[row, _RANK]
        slot = np.int64(second & np.uint64(mask))
        while slots[slot] >= 0 and (entries[slots[slot], 0] != first or entries[slots[slot], 1] != second):
            slot = (slot + 1) & mask
        if slots[slot] >= 0:
            entries[slots[slot], _RANK] = min(entries[slots[slot], _RANK], rank)
        else:
            entries[count, 0], entries[count, 1], entries[count, _RANK] = first, second, rank
            slots[slot], count = count, count + 1
    return count
