"""The pass that counts the values of all categorical columns in train, to give each column its vocabulary.

As with tokens, counts are summed in groups by the values' hash, and cut within each hash group.
"""

import collections
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.build.count import split_plan_of
from shardwright.pipelines.build.infer import INFERRED, typed_reader
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.build.source_rows import num_partitions
from shardwright.pipelines.build.splitting import Splitter
from shardwright.pipelines.build.tokens import TopCounts
from shardwright.pipelines.engine.job import Artifact, Job, job_cache
from shardwright.pipelines.engine.step import Exchange, Payloads
from shardwright.pipelines.readers.staging import to_frame
from shardwright.pipelines.records import shuffling
from shardwright.pipelines.text import pieces
from shardwright.pipelines.text.counts import SCHEMA, CountSum, from_payload, most_frequent
from shardwright.pipelines.text.interning import Indices, PieceTable
from shardwright.schemas.columns.casting import category_spellings
from shardwright.schemas.format.categories import Categories, CategoryList
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.crc import INITIAL_CRC, finish_crc
from shardwright.schemas.kernels.hashing import hash_spans
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

_BYTES_PER_VALUE = 80
"""Beside its text, a counted value takes up to four slots of 16 bytes, an offset and a count."""
DEFAULT_MAX_SIZE = 100_000
_VALUES_PER_BUCKET, _MAX_DEFAULT_BUCKETS = 10, 10_000
_GROUP_BYTES, _MAX_GROUPS = 64 << 20, 2048
_COUNTER_BYTES = 64 << 20
"""A task sends its counts, and starts again, when all its columns' counters take this much."""
_SUMMED_ROWS = 1_000_000

_COUNTED = Artifact("categories", Categories)


class CategoryCounter:
    def __init__(self) -> None:
        self._table, self._counts = PieceTable(pieces.whole), np.zeros(0, np.int64)

    @property
    def num_bytes(self) -> int:
        return self._table.num_bytes + _BYTES_PER_VALUE * self._table.count

    def add(self, column: pa.Array) -> None:
        indices, _ = self._table.intern(*buffers.string_buffers(buffers.list_parts(column)[0]))
        if len(self._counts) < self._table.count:
            self._counts = np.pad(self._counts, (0, 2 * self._table.count - len(self._counts)))
        np.add.at(self._counts, indices, 1)

    def result(self) -> pa.Table:
        return pa.table([self._table.as_array(), self._counts[: self._table.count]], schema=SCHEMA)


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


class CountCategories(Exchange[DatasetPlan, int, dict[str, TopCounts]]):
    name, title, result_type = "categories", "Counting categories", int
    gather_title, gathered_type = "Summing categories", dict[str, TopCounts]

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        schema = plan.schema or plan.format_schema
        is_asked_for = plan.options.categorical or plan.options.window or (schema and schema.categorical)
        return not plan.is_inherited and bool(is_asked_for)

    @property
    def _names(self) -> list[str]:
        return _new_names(self.job)

    def num_tasks(self) -> int:
        return num_partitions(self.job) if self.may_have_tasks(self.plan) and self._names else 0

    @property
    def num_keys(self) -> int:
        return min(self.plan.sources.num_bytes // _GROUP_BYTES + 2, _MAX_GROUPS)

    def scatter(self, task: int) -> Payloads[int]:
        splitter, count = Splitter(self.plan, split_plan_of(self.job), task), 0
        counters = {name: CategoryCounter() for name in self._names}
        for rows in typed_reader(self.job).read(task):
            picked = splitter.assign(rows).splits.get(TRAIN, np.zeros(0, np.int64))
            for name, counter in counters.items():
                column = rows.typed.columns[name]
                counter.add(column if len(picked) == len(column) else column.take(picked))
            count += len(picked)
            if sum(counter.num_bytes for counter in counters.values()) > _COUNTER_BYTES:
                yield from self._payloads(counters.values())
                counters = {name: CategoryCounter() for name in counters}
        yield from self._payloads(counters.values())
        return count

    def _payloads(self, counters: Iterable[CategoryCounter]) -> Iterator[tuple[int, bytes]]:
        """Each is a table of counts, sorted by the number of their feature."""
        tables = [counter.result() for counter in counters]
        features = np.repeat(np.arange(len(tables), dtype=np.int32), list(map(len, tables)))
        table = pa.concat_tables(tables).combine_chunks().append_column("feature", [features])
        hashes = hash_spans(*buffers.string_buffers(table["token"].combine_chunks()))
        for key, rows in shuffling.group_by_hash(hashes, self.num_keys):
            yield key, to_frame(table.take(rows))

    def gather(self, key: int, payloads: Iterable[bytes]) -> dict[str, TopCounts]:
        names = self._names
        sums = [CountSum(_SUMMED_ROWS // len(names)) for _ in names]
        for table in map(from_payload, payloads):
            edges = np.searchsorted(table["feature"].to_numpy(), np.arange(len(names) + 1))
            counts = table.select(SCHEMA.names)
            for number in np.flatnonzero(np.diff(edges)).tolist():
                # A slice would keep the whole payload in memory.
                sums[number].add(counts.take(np.arange(edges[number], edges[number + 1])))
        return {name: self._best_of(total.result()) for name, total in zip(names, sums, strict=True)}

    def _best_of(self, counts: pa.Table) -> TopCounts:
        counts = counts.filter(pc.not_equal(counts["token"], ""))
        best = most_frequent(counts.filter(pc.greater_equal(counts["count"], self.plan.options.min_count)), self._limit)
        return TopCounts(best["token"].to_pylist(), best["count"].to_pylist(), len(counts))

    @property
    def _limit(self) -> int:
        return self.plan.options.max_size or DEFAULT_MAX_SIZE

    def finalize(self) -> None:
        if not self.num_tasks():
            return
        best, distinct = dict.fromkeys(self._names, SCHEMA.empty_table()), collections.Counter[str]()
        for group in self.gathered():
            for name, part in group.items():
                best[name] = pa.concat_tables([best[name], pa.table([part.tokens, part.counts], schema=SCHEMA)])
                best[name] = most_frequent(best[name], self._limit) if len(best[name]) > 2 * self._limit else best[name]
                distinct[name] += part.distinct
        lists = {}
        for name, counts in best.items():
            values = tuple(most_frequent(counts, self._limit)["token"].to_pylist())
            buckets = min((distinct[name] - len(values)) // _VALUES_PER_BUCKET + 1, _MAX_DEFAULT_BUCKETS)
            lists[name] = CategoryList(values=values, buckets=self.plan.options.hash_buckets or buckets)
        _COUNTED.save(self.job, Categories(features=lists))
