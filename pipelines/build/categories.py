"""The pass that counts the values of all categorical columns in train, to give each column its vocabulary.

As with tokens, counts are summed in partitions by the values' hash, and cut within each partition.
"""

import collections
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.build.count import split_plan_of
from shardwright.pipelines.build.infer import INFERRED, typed_reader
from shardwright.pipelines.build.plans import DatasetPlan
from shardwright.pipelines.build.source_rows import num_units
from shardwright.pipelines.build.splitting import Splitter
from shardwright.pipelines.build.tokens import Partition
from shardwright.pipelines.engine.job import Artifact, Job, job_cache
from shardwright.pipelines.engine.step import Exchange, Payloads
from shardwright.pipelines.records import shuffling
from shardwright.pipelines.text.categories import CategoryCounter, CategoryEncoder
from shardwright.pipelines.text.counts import SCHEMA, CountSum, from_payload, most_frequent, to_payload
from shardwright.schemas.columns.casting import category_spellings
from shardwright.schemas.format.categories import Categories, CategoryList
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.hashing import hash_spans

DEFAULT_MAX_SIZE = 100_000
_VALUES_PER_BUCKET, _MAX_DEFAULT_BUCKETS = 10, 10_000
_PARTITION_BYTES, _MAX_PARTITIONS = 64 << 20, 2048
_COUNTER_BYTES = 64 << 20
"""A task sends its counts, and starts again, when all its columns' counters take this much."""
_SUMMED_ROWS = 1_000_000

_COUNTED = Artifact("categories", Categories)


def categories_of(job: Job[DatasetPlan]) -> Categories | None:
    """The categories that the job counted or inherited."""
    return job.plan.categories or (_COUNTED.load(job) if INFERRED.load(job).schema.categorical else None)


@job_cache
def category_encoders(job: Job[DatasetPlan]) -> dict[str, CategoryEncoder]:
    categories, specs = categories_of(job), INFERRED.load(job).schema.features
    return {
        name: CategoryEncoder(values, None if specs[name].holds else category_spellings)
        for name, values in (categories.features if categories else {}).items()
        if name in specs
    }


class CountCategories(Exchange[DatasetPlan, int, dict[str, Partition]]):
    name, title, receipt_type = "categories", "Counting categories", int
    gather_title, gathered_type = "Summing categories", dict[str, Partition]

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return not plan.is_inherited and bool(plan.options.categorical or (plan.schema and plan.schema.categorical))

    @property
    def _names(self) -> list[str]:
        return INFERRED.load(self.job).schema.categorical

    def num_tasks(self) -> int:
        return num_units(self.job) if self.may_have_tasks(self.plan) and self._names else 0

    @property
    def num_keys(self) -> int:
        return min(self.plan.sources.num_bytes // _PARTITION_BYTES + 2, _MAX_PARTITIONS)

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
        for key, rows in shuffling.partition(hashes, self.num_keys):
            yield key, to_payload(table.take(rows))

    def gather(self, key: int, payloads: Iterable[bytes]) -> dict[str, Partition]:
        names = self._names
        sums = [CountSum(_SUMMED_ROWS // len(names)) for _ in names]
        for table in map(from_payload, payloads):
            edges = np.searchsorted(table["feature"].to_numpy(), np.arange(len(names) + 1))
            counts = table.select(SCHEMA.names)
            for number in np.flatnonzero(np.diff(edges)).tolist():
                # A slice would keep the whole payload in memory.
                sums[number].add(counts.take(np.arange(edges[number], edges[number + 1])))
        return {name: self._best_of(total.result()) for name, total in zip(names, sums, strict=True)}

    def _best_of(self, counts: pa.Table) -> Partition:
        counts = counts.filter(pc.not_equal(counts["token"], ""))
        best = most_frequent(counts.filter(pc.greater_equal(counts["count"], self.plan.options.min_count)), self._limit)
        return Partition(best["token"].to_pylist(), best["count"].to_pylist(), len(counts))

    @property
    def _limit(self) -> int:
        return self.plan.options.max_size or DEFAULT_MAX_SIZE

    def conclude(self) -> None:
        if not self.num_tasks():
            return
        best, distinct = dict.fromkeys(self._names, SCHEMA.empty_table()), collections.Counter[str]()
        for partition in self.gathered():
            for name, part in partition.items():
                best[name] = pa.concat_tables([best[name], pa.table([part.tokens, part.counts], schema=SCHEMA)])
                best[name] = most_frequent(best[name], self._limit) if len(best[name]) > 2 * self._limit else best[name]
                distinct[name] += part.distinct
        lists = {}
        for name, counts in best.items():
            values = tuple(most_frequent(counts, self._limit)["token"].to_pylist())
            buckets = min((distinct[name] - len(values)) // _VALUES_PER_BUCKET + 1, _MAX_DEFAULT_BUCKETS)
            lists[name] = CategoryList(values=values, buckets=self.plan.options.hash_buckets or buckets)
        _COUNTED.save(self.job, Categories(features=lists))
