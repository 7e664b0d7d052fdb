"""The pass that counts the values of all categorical columns in train, to give each column its vocabulary.

As with tokens, counts are summed in groups by the values' hash, and cut within each hash group.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.build.count import split_plan_of
from shardwright.pipelines.build.infer import INFERRED
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.build.source_rows import num_partitions
from shardwright.pipelines.build.splitting import Splitter
from shardwright.pipelines.build.typed_pass import TypedPass
from shardwright.pipelines.engine.job import Artifact, Job, job_cache
from shardwright.pipelines.engine.step import Payloads
from shardwright.pipelines.readers.staging import to_frame
from shardwright.pipelines.records import shuffling
from shardwright.pipelines.text import pieces
from shardwright.pipelines.text.counts import SCHEMA, StringCounter, cut_to, from_payload, most_frequent
from shardwright.pipelines.text.interning import Indices, PieceTable
from shardwright.schemas.columns.casting import category_spellings
from shardwright.schemas.format.categories import Categories, CategoryList
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.crc import INITIAL_CRC, finish_crc
from shardwright.schemas.kernels.hashing import hash_spans
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

DEFAULT_MAX_SIZE = 100_000
_VALUES_PER_BUCKET, _MAX_DEFAULT_BUCKETS = 10, 10_000
_GROUP_BYTES, _MAX_GROUPS = 64 << 20, 2048
_COUNTER_BYTES = 64 << 20
"""A task sends its counts, and starts again, when all its columns' counters take this much."""

_COUNTED = Artifact("categories", Categories)


class CategoryEncoder:
    """`CategoryList.id_of` is the reference implementation. The values must be cast first. Threads may share one."""

    def __init__(self, categories: CategoryList, respell: Callable[[pa.Array], pa.Array] | None = None) -> None:
        """For a list of release 0.1, `respell` gives the spellings of `ids_by_identity`."""
        self._table, self._buckets = _table_of(["", *categories.values]), categories.buckets
        self._by_identity = None
        if respell:
            ids = categories.ids_by_identity
            known_ids = np.array([*(number or -1 for number in ids.values()), -1])
            self._by_identity = respell, _table_of(list(ids)), known_ids

    def encode(self, column: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            return pc.take(self.encode(column.dictionary), column.indices, boundscheck=False)
        values, offsets = buffers.list_parts(column)
        data, edges = buffers.string_buffers(values)
        indices, _ = self._table.intern(data, edges, adds=False)
        if self._by_identity and len(unknown := np.flatnonzero(indices < 0)):
            respell, table, known_ids = self._by_identity
            found, _ = table.intern(*buffers.string_buffers(respell(values.take(unknown))), adds=False)
            indices[unknown] = known_ids[found]
        ids = _with_buckets(indices, data, edges, self._table.count, self._buckets)
        return buffers.lists_from(ids, offsets) if pa.types.is_large_list(column.type) else pa.array(ids)


def _table_of(values: list[str]) -> PieceTable:
    table = PieceTable(pieces.whole)
    table.intern(*buffers.string_buffers(pa.array(values, pa.large_string())))
    # The first lookup may still make the table grow.
    table.intern(*buffers.string_buffers(pa.array([""], pa.large_string())), adds=False)
    return table


@compiled
def _with_buckets(indices: Indices, data: Bytes, edges: Ints, first_bucket: int, buckets: int) -> Ints:
    ids = indices.astype(np.int64)
    for row in range(len(ids)):
        if ids[row] < 0:
            ids[row] = first_bucket + finish_crc(data, edges[row], edges[row + 1], INITIAL_CRC) % buckets
    return ids


def categories_of(job: Job[DatasetPlan]) -> Categories | None:
    """The categories that the job counted or inherited."""
    if job.plan.is_inherited:
        return job.plan.categories
    known = job.plan.categories.features if job.plan.categories else {}
    lists = known | (_COUNTED.load(job).features if _new_names(job) else {})
    names = INFERRED.load(job).schema.categorical
    return Categories(features={name: lists[name] for name in names}) if names else None


def _new_names(job: Job[DatasetPlan]) -> list[str]:
    known = job.plan.categories.features if job.plan.categories else {}
    return [name for name in INFERRED.load(job).schema.categorical if name not in known]


@job_cache
def category_encoders(job: Job[DatasetPlan]) -> dict[str, CategoryEncoder]:
    categories, specs = categories_of(job), INFERRED.load(job).schema.features
    return {
        name: CategoryEncoder(values, None if specs[name].holds else category_spellings)
        for name, values in (categories.features if categories else {}).items()
        if name in specs
    }


class CountCategories(TypedPass[DatasetPlan, None, list[int]]):
    name, title, result_type = "categories", "Counting categories", None
    gather_title, gathered_type = "Summing categories", list[int]

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        schema = plan.schema or plan.format_schema
        is_asked_for = plan.options.categorical or plan.options.window or (schema and schema.categorical)
        return not plan.is_inherited and bool(is_asked_for)

    def num_tasks(self) -> int:
        return num_partitions(self.job) if self.may_have_tasks(self.plan) and _new_names(self.job) else 0

    @property
    def num_keys(self) -> int:
        return min(self.plan.sources.num_bytes // _GROUP_BYTES + 2, _MAX_GROUPS)

    def scatter(self, task: int) -> Payloads[None]:
        splitter = Splitter(self.plan, split_plan_of(self.job), task)
        counters = {name: StringCounter() for name in _new_names(self.job)}
        for rows in self.reader().read(task):
            picked = splitter.assign(rows).splits.get(TRAIN, np.zeros(0, np.int64))
            for name, counter in counters.items():
                column = rows.typed.columns[name]
                counter.add(buffers.list_parts(column if len(picked) == len(column) else column.take(picked))[0])
            if sum(counter.num_bytes for counter in counters.values()) > _COUNTER_BYTES:
                yield from self._payloads(counters.values())
                counters = {name: StringCounter() for name in counters}
        yield from self._payloads(counters.values())

    def _payloads(self, counters: Iterable[StringCounter]) -> Iterator[tuple[int, bytes]]:
        table = _joined([counter.result() for counter in counters])
        hashes = hash_spans(*buffers.string_buffers(table["token"].combine_chunks()))
        for key, rows in shuffling.group_by_hash(hashes, self.num_keys):
            yield key, to_frame(table.take(rows))

    def gather(self, key: int, payloads: Iterable[bytes]) -> list[int]:
        """Save each feature's most frequent values, and return how many distinct ones it has."""
        sums = [StringCounter() for _ in _new_names(self.job)]
        for payload in payloads:
            for total, counts in zip(sums, _by_feature(payload, len(sums)), strict=True):
                total.add_table(counts)
        best, distinct = [], []
        for counts in (total.result() for total in sums):
            distinct.append(len(counts := counts.filter(pc.not_equal(counts["token"], ""))))
            frequent = counts.filter(pc.greater_equal(counts["count"], self.plan.options.min_count))
            best.append(cut_to(frequent, self._limit))
        storage.write(storage.join(self.folder, f"best/{key}"), to_frame(_joined(best)))
        return distinct

    @property
    def _limit(self) -> int:
        return self.plan.options.max_size or DEFAULT_MAX_SIZE

    def finalize(self) -> None:
        if not self.num_tasks():
            return
        names, folder, lists = _new_names(self.job), storage.join(self.folder, "best"), {}
        best, distinct = [SCHEMA.empty_table()] * len(names), np.zeros(len(names), np.int64)
        for of_group in self.gathered():
            distinct += of_group
        for file in filter(str.isdigit, storage.files(folder)):
            for number, part in enumerate(_by_feature(storage.read(storage.join(folder, file)), len(names))):
                # A slice would keep the whole file in memory.
                both = pa.concat_tables([best[number], part.take(np.arange(len(part)))])
                best[number] = cut_to(both, self._limit) if len(both) > 2 * self._limit else both
        for name, counts, count in zip(names, best, distinct.tolist(), strict=True):
            values = tuple(most_frequent(counts, self._limit)["token"].to_pylist())
            buckets = min((count - len(values)) // _VALUES_PER_BUCKET + 1, _MAX_DEFAULT_BUCKETS)
            lists[name] = CategoryList(values=values, buckets=self.plan.options.hash_buckets or buckets)
        _COUNTED.save(self.job, Categories(features=lists))


def _joined(tables: list[pa.Table]) -> pa.Table:
    """One table of all the features' counts, with the number of each row's feature."""
    features = np.repeat(np.arange(len(tables), dtype=np.int32), list(map(len, tables)))
    return pa.concat_tables(tables).combine_chunks().append_column("feature", [features])


def _by_feature(payload: bytes, count: int) -> list[pa.Table]:
    """The reverse of `_joined`, for some of its rows in their order."""
    table = from_payload(payload)
    edges = np.searchsorted(table["feature"].to_numpy(), np.arange(count + 1)).tolist()
    return [table.select(SCHEMA.names)[start:stop] for start, stop in itertools.pairwise(edges)]
