"""De-duplication: finding the rows that equal another row, or one that an earlier job wrote.

Rows are grouped by their hashes, and the best row of each hash is kept. The kept rows are then grouped by partition,
and each partition gets a file with a bit for each of its rows. No worker holds more than one group's distinct hashes.

The dataset stores the hashes of the kept rows, and a later job sends them to the same groups. If an earlier job stored
none, its records are read back, and new rows are compared with those as they would be stored, in groups of their own.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.build import row_hashes
from shardwright.pipelines.build.infer import INFERRED, PROFILED_COUNTS, typed_reader
from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.row_reader import TIME_READING
from shardwright.pipelines.build.source_rows import SourceRows, num_partitions
from shardwright.pipelines.build.splitting import Assignment
from shardwright.pipelines.build.stage import (
    Selection,
    StoredRowWatcher,
    encoding_of,
)
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.core.row_counts import DUPLICATE, RowCounter
from shardwright.pipelines.dataset import output_folder, stored_rows
from shardwright.pipelines.dataset.draft import ManifestDraft
from shardwright.pipelines.dataset.identify import staging_folder
from shardwright.pipelines.engine.job import Artifact, Job, job_cache
from shardwright.pipelines.engine.step import Exchange, Payloads
from shardwright.pipelines.records import shuffling
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import LABEL_CONFLICTS, File, Shard
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.hashing import Hashes
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.cells import fold_name

_ROW_HASHES = "row-hashes"
"""The kind of job file that has the two words of each kept row's hash."""

_Entries = NDArray[np.uint64]
"""Three words for each row: two of its hash, and its rank. Of the rows with one hash, that of the lowest rank stays."""
_RANK = 2
_IN_TRAIN, _IS_NEW, _PARTITION_SHIFT = 1 << 63, 1 << 62, 40
"""A new row's rank holds whether it is in train, its partition, and its number there. An earlier row's rank is 0."""

ROWS_PER_KEY = 1 << 20
"""A group of this many takes about 150 MB. Groups grow beyond it only above two billion rows."""
_MAX_KEYS = 2048
_ASSUMED_ROW_BYTES = 32


@dataclass
class HashGroup:
    key: int
    hashes: File | None = None
    """The staged hashes of the new rows that stay."""
    label_conflicts: int = 0
    """The rows that stay though another row has their inputs, since its label differs."""


_HASH_GROUPS = Artifact("hash-groups", list[HashGroup])
"""The groups that have any row."""


@job_cache
def _earlier_rows(job: Job[DatasetPlan]) -> tuple[list[File], list[Sequence[Shard]]]:
    """The earlier jobs' files of hashes, and the shards that have none. Each file, or list of shards, is a task."""
    files: list[File] = []
    unhashed: list[Sequence[Shard]] = []
    for earlier in output_folder.earlier_jobs(job.plan.earlier.manifest) if job.plan.earlier else ():
        files += earlier.files.get(_ROW_HASHES, ())
        for shards in () if _ROW_HASHES in earlier.files else filter(None, earlier.shards.values()):
            unhashed += encoding_of(job).self_contained(shards)
    return files, unhashed


def _chosen_rows_path(job: Job, key: int) -> str:
    """The file has the group's rows that stay, or for stored values the complement (`~`) of each row that must go."""
    return job.path(f"duplicates/chosen/{key}")


class FindDuplicates(Exchange[DatasetPlan, int, HashGroup]):
    name, title, result_type = "duplicates", "Hashing rows", int
    gather_title, gathered_type = "Finding duplicates", HashGroup

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.options.dedupe

    def num_tasks(self) -> int:
        if not self.plan.options.dedupe:
            return 0
        files, unhashed = _earlier_rows(self.job)
        return num_partitions(self.job) + len(files) + len(unhashed)

    @functools.cached_property
    def _num_groups(self) -> int:
        rows = sum(counts.rows for counts in PROFILED_COUNTS.load(self.job))
        rows = rows or self.plan.sources.num_bytes // _ASSUMED_ROW_BYTES
        rows += self.plan.earlier.manifest.rows.written if self.plan.earlier else 0
        return min(rows // ROWS_PER_KEY + 1, _MAX_KEYS)

    @property
    def _compares_stored_values(self) -> bool:
        return bool(_earlier_rows(self.job)[1])

    @property
    def num_keys(self) -> int:
        return self._num_groups * (1 + self._compares_stored_values)

    def scatter(self, task: int) -> Payloads[int]:
        if task < num_partitions(self.job):
            return (yield from self._scatter_partition(task))
        assert self.plan.earlier is not None
        dataset, (files, unhashed) = self.plan.earlier, _earlier_rows(self.job)
        if (task := task - num_partitions(self.job)) < len(files):
            hashes = np.frombuffer(checksums.read_checked(dataset, files[task]), "<u8").reshape(-1, 2)
            yield from self._payloads([np.pad(hashes, ((0, 0), (0, 1)))])
            return 0
        shards = unhashed[task - len(files)]
        blocks = (block for each in shards for block in stored_rows.read_blocks(dataset, each, range(each.num_blocks)))
        hashes = encoding_of(self.job).hash_stored(blocks, self._stored_names)
        yield from self._payloads([np.column_stack([hashes, hashes, np.zeros_like(hashes)])], are_stored=True)
        return 0

    def _scatter_partition(self, partition: int) -> Payloads[int]:
        job, inferred, count = self.job, INFERRED.load(self.job), 0
        times_are_dates = bool(self.plan.options.time) and TIME_READING.load(job) != "number"
        as_read: list[_Entries] = []
        as_stored: list[_Entries] = []

        def add_stored(_: SourceRows, picked: Ints, hashes: Hashes) -> None:
            as_stored.append(np.column_stack([hashes, as_read[-1][picked, 1:]]))

        encoder = None
        if self._compares_stored_values:
            watcher = StoredRowWatcher(add_stored, names=self._stored_names)
            encoder = encoding_of(job).encoder(partition, RowCounter(), watcher)
        for rows in typed_reader(job, encodes_media=encoder is not None, before=Dedupe).read(partition):
            numbers, rest = np.arange(len(rows.batch)), rows.batch.rest
            if encoder and rest:
                rows.batch.rest, rest = itertools.tee(rest)
            first_rank = _IS_NEW | _IN_TRAIN * (rows.split == TRAIN) | partition << _PARTITION_SHIFT | count
            hashes = row_hashes.hash_rows(rows, inferred.schema, self.plan, times_are_dates)
            as_read.append(np.column_stack([hashes, numbers.astype(np.uint64) + np.uint64(first_rank)]))
            if encoder:
                rows.batch.rest = rest
                for _ in encoder.encode(rows, Assignment({TRAIN: numbers}, numbers, count)):
                    pass
            count += len(numbers)
            if sum(map(len, as_read)) >= ROWS_PER_KEY:
                yield from itertools.chain(self._payloads(as_read), self._payloads(as_stored, are_stored=True))
                as_read.clear()
                as_stored.clear()
        yield from itertools.chain(self._payloads(as_read), self._payloads(as_stored, are_stored=True))
        return count

    @functools.cached_property
    def _stored_names(self) -> set[str]:
        """The features that are compared as they are stored: those that both the new and the earlier rows have."""
        assert self.plan.earlier is not None
        schema, time = INFERRED.load(self.job).schema, fold_name(self.plan.options.time or "")
        names = {*row_hashes.compared_inputs(schema), schema.label}
        names |= {name for name, spec in schema.features.items() if fold_name(spec.columns(name)[0]) == time}
        names |= {f"{name}_present" for name in names}
        return {name for name in self.plan.earlier.manifest.features if name in names}

    def _payloads(self, parts: list[_Entries], are_stored: bool = False) -> Iterator[tuple[int, bytes]]:
        if parts and len(entries := _best(np.concatenate(parts))):
            for key, rows in shuffling.group_by_hash(entries[:, 0], self._num_groups):
                yield key + self._num_groups * are_stored, entries[rows].astype("<u8").tobytes()

    def gather(self, key: int, payloads: Iterable[bytes]) -> HashGroup:
        parts, num_new = [np.zeros((0, 3), np.uint64)], 0
        for payload in payloads:
            parts.append(np.frombuffer(payload, "<u8").reshape(-1, 3))
            if (num_new := num_new + len(parts[-1])) > max(ROWS_PER_KEY, len(parts[0])):
                parts, num_new = [_best(np.concatenate(parts))], 0
        entries = _best(np.concatenate(parts))
        is_new, rows = entries[:, _RANK] > 0, (entries[:, _RANK] & np.uint64(_IS_NEW - 1)).astype("<i8")
        if key >= self._num_groups:
            is_stored = is_new & np.isin(entries[:, 0], entries[~is_new, 0])
            storage.write(_chosen_rows_path(self.job, key), (~np.sort(rows[is_stored])).tobytes())
            return HashGroup(key)
        order = np.flatnonzero(is_new)[np.argsort(rows[is_new])]
        storage.write(_chosen_rows_path(self.job, key), rows[order].tobytes())
        group = HashGroup(key)
        if len(order):
            data = entries[order, :_RANK].astype("<u8").tobytes()
            group.hashes = checksums.write_checked(staging_folder(self.job), f"{_ROW_HASHES}-{key}.bin", data)
        if INFERRED.load(self.job).schema.label:
            _, counts = np.unique(entries[is_new | bool(self.plan.base), 0], return_counts=True)
            group.label_conflicts = int(counts[counts > 1].sum())
        return group

    def finalize(self) -> None:
        _HASH_GROUPS.save(self.job, list(self.gathered()))
        Dedupe.save_counts(self.job, self.task_results())
        if self.plan.options.dedupe and self._compares_stored_values:
            note = "The earlier rows have no hashes, so the new rows were compared with them as both are stored."
            self.job.note("dedupe", [note])


class MarkKeptRows(Exchange[DatasetPlan, int, int]):
    name, title, result_type = "kept", "Listing kept rows", int
    gather_title, gathered_type = "Marking kept rows", int

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.options.dedupe

    def num_tasks(self) -> int:
        return len(_HASH_GROUPS.load(self.job))

    @property
    def num_keys(self) -> int:
        return num_partitions(self.job)

    def scatter(self, task: int) -> Payloads[int]:
        chosen = np.frombuffer(storage.read(_chosen_rows_path(self.job, _HASH_GROUPS.load(self.job)[task].key)), "<i8")
        edges = np.searchsorted(np.maximum(chosen, ~chosen), np.arange(self.num_keys + 1) << _PARTITION_SHIFT).tolist()
        for partition in range(self.num_keys):
            if (
                edges[partition] < edges[partition + 1] or task == 0
            ):  # A partition that keeps no row needs its file too.
                yield partition, chosen[edges[partition] : edges[partition + 1]].tobytes()
        return len(chosen)

    def gather(self, key: int, payloads: Iterable[bytes]) -> int:
        bits = np.zeros((2, 0), np.uint8)
        for chosen in filter(len, (np.frombuffer(payload, "<i8") for payload in payloads)):
            rows = np.maximum(chosen, ~chosen) - (key << _PARTITION_SHIFT)
            bits = np.pad(bits, ((0, 0), (0, max(rows[-1] // 8 + 1 - bits.shape[1], 0))))
            np.bitwise_or.at(bits[int(chosen[0] < 0)], rows // 8, (0x80 >> rows % 8).astype(np.uint8))
        stays, goes = bits
        Dedupe.save_kept(self.job, key, (stays & ~goes).tobytes())
        return key

    def finalize(self) -> None:
        """Later passes read the partitions' files."""


class Dedupe(Selection):
    steps, reason = (FindDuplicates, MarkKeptRows), DUPLICATE

    @classmethod
    def applies(cls, plan: RowPlan) -> bool:
        return plan.options.dedupe

    @classmethod
    def may_apply(cls, request: Request) -> bool:
        return bool(request.options.dedupe or request.append or request.like)

    def record(self, draft: ManifestDraft) -> None:
        groups = _HASH_GROUPS.load(self.job)
        draft.add_job_files(_ROW_HASHES, [group.hashes for group in groups if group.hashes])
        draft.add_job_fact(LABEL_CONFLICTS, sum(group.label_conflicts for group in groups))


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
