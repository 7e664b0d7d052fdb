"""De-duplication: finding the rows that equal another row, or one that an earlier job wrote.

Rows are grouped by their hashes, and the best row of each hash is kept. The others are then grouped by their place in
the input. A task passes on only the best of its own equal rows, so a row that repeats a billion times costs no group
more than any other.

The dataset stores the hashes of the kept rows, and a later job sends them to the same groups. If an earlier job stored
none, its records are read back, and new rows are compared with those as they would be stored, in groups of their own.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.build import hash_groups, row_hashes
from shardwright.pipelines.build.drop_lists import POSITION_MASK, UNKNOWN, for_later_jobs, locations_of
from shardwright.pipelines.build.hash_groups import IS_NEW
from shardwright.pipelines.build.infer import INFERRED, typed_reader
from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.row_reader import TIME_READING
from shardwright.pipelines.build.source_rows import SourceRows, num_partitions
from shardwright.pipelines.build.splitting import Assignment
from shardwright.pipelines.build.stage import DROP, Selection, StoredRowWatcher, encoding_of
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.core.row_counts import DUPLICATE
from shardwright.pipelines.dataset import output_folder, stored_rows
from shardwright.pipelines.dataset.draft import ManifestDraft
from shardwright.pipelines.dataset.identify import staging_folder
from shardwright.pipelines.engine.job import Artifact, Job, job_cache
from shardwright.pipelines.engine.step import Exchange, Payloads
from shardwright.pipelines.records import shuffling
from shardwright.schemas.format import checksums
from shardwright.schemas.format.features import names_by_key
from shardwright.schemas.format.manifest import LABEL_CONFLICTS, File, Shard
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.hashing import Hashes
from shardwright.schemas.kernels.ndarrays import Ints, offsets_of
from shardwright.schemas.text.cells import fold_name

_ROW_HASHES, _ROW_LOCATIONS = "row-hashes", "row-locations"
"""Two kinds of job file. One has the two words of each kept row's hash, and the other its location."""

_Entries = NDArray[np.uint64]
"""Four words for each row: two of its hash, its rank and its location. Of equal rows, that of the lowest rank stays."""
_RANK, _LOCATION, _WIDTH = 2, 3, 4


@dataclass
class HashGroup:
    key: int
    hashes: File | None = None
    locations: File | None = None
    """The staged hashes and locations of the new rows that stay."""
    label_conflicts: int = 0
    """The rows that stay though another row has their inputs, since its label differs."""


_HASH_GROUPS = Artifact("hash-groups", list[HashGroup])
"""The groups that have any row."""


@job_cache
def _earlier_rows(job: Job[DatasetPlan]) -> tuple[list[tuple[File, File | None]], list[Sequence[Shard]]]:
    """The earlier jobs' hashes with any locations, and the shards that have none. Each item is a task."""
    files: list[tuple[File, File | None]] = []
    unhashed: list[Sequence[Shard]] = []
    for earlier in output_folder.earlier_jobs(job.plan.earlier.manifest) if job.plan.earlier else ():
        files += itertools.zip_longest(earlier.files.get(_ROW_HASHES, []), earlier.files.get(_ROW_LOCATIONS, []))
        for shards in () if _ROW_HASHES in earlier.files else filter(None, earlier.shards.values()):
            unhashed += encoding_of(job).self_contained(shards)
    return files, unhashed


def _losers_path(job: Job, key: int) -> str:
    """The file has two words for each row that lost in a group: its rank, and the location of the row that won."""
    return job.path(f"duplicates/losers/{key}")


def _own_losers_path(job: Job, partition: int, block: int) -> str:
    """The file has three for each row that lost within its block: its number, and the winner's number and location."""
    return job.path(f"duplicates/own-losers/{partition}-{block}")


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
        return hash_groups.num_groups(self.job)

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
            hashes, located = (file and checksums.read_checked(dataset, file) for file in files[task])
            words = np.frombuffer(hashes or b"", "<u8").reshape(-1, 2)
            yield from self._payloads(_of_earlier_rows(words, np.frombuffer(located, "<i8") if located else UNKNOWN))
            return 0
        shards = unhashed[task - len(files)]
        blocks = (block for each in shards for block in stored_rows.read_blocks(dataset, each, range(each.num_blocks)))
        stored = encoding_of(self.job).hash_stored(blocks, self._stored_names)
        yield from self._payloads(_of_earlier_rows(np.column_stack([stored, stored]), UNKNOWN), are_stored=True)
        return 0

    def _scatter_partition(self, partition: int) -> Payloads[int]:
        count = 0
        for block, entries in enumerate(hash_groups.in_blocks(self._hashed(partition))):
            best, count = _best_of(entries), count + len(entries)
            is_best, numbers = best == np.arange(len(best)), entries[:, _RANK] & POSITION_MASK
            lost = np.column_stack([numbers[~is_best], numbers[best[~is_best]], entries[best[~is_best], _LOCATION]])
            storage.write(_own_losers_path(self.job, partition, block), lost.tobytes())
            yield from self._payloads((winners := entries[is_best])[:, :_WIDTH])
            if self._compares_stored_values:
                winners[:, 0] = winners[:, _WIDTH]
                yield from self._payloads(winners[winners[:, 0] > 0, :_WIDTH], are_stored=True)
        return count

    def _hashed(self, partition: int) -> Iterator[_Entries]:
        """If stored values are compared, each entry has their hash as a fifth word, or 0 if nothing is stored."""
        job, inferred, count = self.job, INFERRED.load(self.job), 0
        times_are_dates = bool(self.plan.options.time) and TIME_READING.load(job) != "number"

        def add_stored(_: SourceRows, picked: Ints, hashes: Hashes) -> None:
            entries[picked, _WIDTH] = hashes

        encoder = None
        if self._compares_stored_values:
            encoder = encoding_of(job).encoder(partition, StoredRowWatcher(add_stored, names=self._stored_names))
        for rows in typed_reader(job, encodes_media=encoder is not None, before=Dedupe).read(partition):
            numbers, rest = np.arange(len(rows.batch)), rows.batch.rest
            if encoder and rest:
                rows.batch.rest, rest = itertools.tee(rest)
            entries = np.zeros((len(numbers), _WIDTH + bool(encoder)), np.uint64)
            entries[:, :_RANK] = row_hashes.hash_rows(rows, inferred.schema, self.plan, times_are_dates)
            entries[:, _RANK] = hash_groups.ranks(rows, partition, count + numbers)
            entries[:, _LOCATION] = locations_of(rows)
            if encoder:
                rows.batch.rest = rest
                for _ in encoder.encode(rows, Assignment({TRAIN: numbers}, numbers, count)):
                    pass
            count += len(numbers)
            yield entries

    @functools.cached_property
    def _stored_names(self) -> set[str]:
        """The keys of the features that are compared as they are stored: those of both the new and the earlier rows."""
        assert self.plan.earlier is not None
        schema, time = INFERRED.load(self.job).schema, fold_name(self.plan.options.time or "")
        names = {*row_hashes.compared_inputs(schema), schema.label}
        names |= {name for name, spec in schema.features.items() if fold_name(spec.columns(name)[0]) == time}
        names |= {f"{name}_present" for name in names}
        return {key for key, name in names_by_key(self.plan.earlier.manifest.features).items() if name in names}

    def _payloads(self, entries: _Entries, are_stored: bool = False) -> Iterator[tuple[int, bytes]]:
        for key, rows in shuffling.group_by_hash(entries[:, 0], self._num_groups):
            yield key + self._num_groups * are_stored, entries[rows].astype("<u8").tobytes()

    def gather(self, key: int, payloads: Iterable[bytes]) -> HashGroup:
        are_stored = key >= self._num_groups
        with (
            hash_groups.reduced(payloads, _WIDTH, _winners) as (winners, chunks),
            storage.create(_losers_path(self.job, key)) as file,
        ):
            is_new = winners[:, _RANK] >= IS_NEW
            for chunk in chunks:
                if are_stored:
                    has_lost, best = np.isin(chunk[:, 0], winners[~is_new, 0]), _of_earlier_rows(chunk[:, :2], UNKNOWN)
                else:
                    best = (both := np.concatenate([winners, chunk]))[_best_of(both)[len(winners) :]]
                    has_lost = best[:, _RANK] != chunk[:, _RANK]
                has_lost &= chunk[:, _RANK] >= IS_NEW
                file.write(np.column_stack([chunk[has_lost, _RANK], best[has_lost, _LOCATION]]).tobytes())
        group = HashGroup(key)
        if are_stored:
            return group
        if len(new := winners[is_new]):
            new, folder = new[np.argsort(new[:, _RANK] & IS_NEW - 1)], staging_folder(self.job)
            locations = for_later_jobs(self.job, new[:, _LOCATION].astype(np.int64)).astype("<i8")
            hashes = new[:, :_RANK].astype("<u8")
            group.hashes = checksums.write_checked(folder, f"{_ROW_HASHES}-{key}.bin", hashes.tobytes())
            group.locations = checksums.write_checked(folder, f"{_ROW_LOCATIONS}-{key}.bin", locations.tobytes())
        if INFERRED.load(self.job).schema.label:
            _, counts = np.unique(winners[is_new | bool(self.plan.base), 0], return_counts=True)
            group.label_conflicts = int(counts[counts > 1].sum())
        return group

    def finalize(self) -> None:
        _HASH_GROUPS.save(self.job, list(self.gathered()))
        Dedupe.save_counts(self.job, self.task_results())
        if self.plan.options.dedupe and self._compares_stored_values:
            note = "The earlier rows have no hashes, so the new rows were compared with them as both are stored."
            self.job.note("dedupe", [note])


class ListDuplicates(Exchange[DatasetPlan, int, int]):
    """Its keys are the blocks of all partitions."""

    name, title, result_type = "duplicate-rows", "Sorting duplicates", int
    gather_title, gathered_type = "Listing duplicates", int

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.options.dedupe

    def num_tasks(self) -> int:
        return len(_HASH_GROUPS.load(self.job))

    @functools.cached_property
    def _first_keys(self) -> Ints:
        return offsets_of(-(-np.diff(Dedupe.first_rows(self.job)) // hash_groups.GROUP_ENTRIES))

    @property
    def num_keys(self) -> int:
        return int(self._first_keys[-1])

    def scatter(self, task: int) -> Payloads[int]:
        if task == 0:  # Any block may have duplicates within itself.
            yield from ((key, b"") for key in range(self.num_keys))
        for losers in hash_groups.read_words(_losers_path(self.job, _HASH_GROUPS.load(self.job)[task].key), 2):
            partitions, losers[:, 0] = hash_groups.places(losers[:, 0])
            keys = self._first_keys[partitions] + losers[:, 0].astype(np.int64) // hash_groups.GROUP_ENTRIES
            yield from hash_groups.by_key(keys, losers)
        return task

    def gather(self, key: int, payloads: Iterable[bytes]) -> int:
        partition = int(np.searchsorted(self._first_keys, key, "right")) - 1
        block = key - int(self._first_keys[partition])
        first, stays = block * hash_groups.GROUP_ENTRIES, UNKNOWN - 1
        counterparts = np.full(min(hash_groups.GROUP_ENTRIES, np.diff(Dedupe.first_rows(self.job))[partition]), stays)
        rows, winners = np.frombuffer(b"".join(payloads), "<i8").reshape(-1, 2).T
        counterparts[rows - first] = winners
        counterparts[rows[winners == UNKNOWN] - first] = UNKNOWN  # If it lost twice, the new row that won has lost too.
        own = np.frombuffer(storage.read(_own_losers_path(self.job, partition, block)), "<i8").reshape(-1, 3)
        beaten_by = counterparts[own[:, 1] - first]
        counterparts[own[:, 0] - first] = np.where(beaten_by == stays, own[:, 2], beaten_by)
        drops = np.zeros(len(rows := np.flatnonzero(counterparts != stays)), DROP)
        drops["row"], drops["counterpart"] = first + rows, counterparts[rows]
        Dedupe.save_drops(self.job, partition, drops)
        return len(drops)

    def finalize(self) -> None:
        """Later passes read the drops."""


class Dedupe(Selection):
    steps, reasons, has_counterparts = (FindDuplicates, ListDuplicates), (DUPLICATE,), True

    @classmethod
    def applies(cls, plan: RowPlan) -> bool:
        return plan.options.dedupe

    @classmethod
    def may_apply(cls, request: Request) -> bool:
        return bool(request.options.dedupe or request.append or request.like)

    def record(self, draft: ManifestDraft) -> None:
        groups = _HASH_GROUPS.load(self.job)
        draft.add_job_files(_ROW_HASHES, [group.hashes for group in groups if group.hashes])
        draft.add_job_files(_ROW_LOCATIONS, [group.locations for group in groups if group.locations])
        draft.add_job_fact(LABEL_CONFLICTS, sum(group.label_conflicts for group in groups))


def _of_earlier_rows(hashes: Hashes, locations: Ints | int) -> _Entries:
    """They outrank every new row. Equal ones are ranked by their locations, so the same one always wins."""
    entries = np.zeros((len(hashes), _WIDTH), np.uint64)
    entries[:, :_RANK], entries[:, _LOCATION] = hashes, np.asarray(locations).astype(np.uint64)
    entries[:, _RANK] = entries[:, _LOCATION] & IS_NEW - 1
    return entries


def _winners(entries: _Entries) -> _Entries:
    return entries[_best_of(entries) == np.arange(len(entries))]


def _best_of(entries: _Entries) -> NDArray[np.int32]:
    """For each entry, the index of the one of the lowest rank that has its hash."""
    return _find_best(entries, np.full(2 << len(entries).bit_length(), -1, np.int32))


@compiled
def _find_best(entries: _Entries, slots: NDArray[np.int32]) -> NDArray[np.int32]:
    best, mask = np.empty(len(entries), np.int32), len(slots) - 1
    for row in range(len(entries)):
        first, second = entries[row, 0], entries[row, 1]
        slot = np.int64(second & np.uint64(mask))
        while slots[slot] >= 0 and (entries[slots[slot], 0] != first or entries[slots[slot], 1] != second):
            slot = (slot + 1) & mask
        if slots[slot] < 0 or entries[row, _RANK] < entries[slots[slot], _RANK]:
            slots[slot] = row
        best[row] = slot
    for row in range(len(entries)):
        best[row] = slots[best[row]]
    return best
