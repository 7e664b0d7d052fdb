"""The usual last stage, which makes one record of each row."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardwright.pipelines.build import tokens
from shardwright.pipelines.build.categories import categories_of, category_encoders
from shardwright.pipelines.build.infer import INFERRED
from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.source_rows import Dropped, SourceRows
from shardwright.pipelines.build.splitting import Assignment
from shardwright.pipelines.build.stage import Encoding, SplitRecords, StoredRowWatcher
from shardwright.pipelines.columns.statistics import SplitStatistics
from shardwright.pipelines.core import limits
from shardwright.pipelines.core.documents import RowLocation, RowLocations
from shardwright.pipelines.core.row_counts import TOO_LONG
from shardwright.pipelines.dataset.stored_rows import hash_records
from shardwright.pipelines.engine.job import Job
from shardwright.pipelines.records.encoding import encode
from shardwright.pipelines.records.shards import Records
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.features import conversion
from shardwright.schemas.features.conversion import FeatureBatch
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format.features import Feature, variable_names
from shardwright.schemas.kernels.ndarrays import Flags, Ints

NO_TOKENS, _EMPTY_LINE = "document with no tokens", "line with no tokens"
_MAX_PADDED_VALUES = 4 << 20
"""The values in one padded batch. Padding short rows to a great length would otherwise multiply its size."""


def as_records(columns: Mapping[str, pa.Array], features: Mapping[str, Feature]) -> Records:
    encoded, names = encode(columns, features), variable_names(features)
    lengths = np.zeros((len(names), len(encoded.offsets) - 1), np.int64)
    for number, name in enumerate(names):
        lengths[number] = type_of(features[name]).indexed_lengths(features[name], columns[name])
    return Records(encoded.data, encoded.offsets, lengths, np.zeros(lengths.shape[1], np.bool_))


class RowEncoding(Encoding):
    reasons = (NO_TOKENS, _EMPTY_LINE, TOO_LONG)

    @classmethod
    def applies(cls, plan: RowPlan) -> bool:
        return True

    def features(self) -> dict[str, Feature]:
        return INFERRED.load(self.job).schema.stored_features(categories_of(self.job))

    def encoder(self, partition: int, watcher: StoredRowWatcher | None) -> "_RowEncoder":
        return _RowEncoder(self.job, self.features(), watcher)


class _RowEncoder:
    def __init__(self, job: Job[DatasetPlan], features: dict[str, Feature], watcher: StoredRowWatcher | None) -> None:
        self._plan, self._watcher = job.plan, watcher
        self._schema, self._features = INFERRED.load(job).schema, features
        self._encoders = dataclasses.replace(tokens.encoders_for(job), categories=category_encoders(job))
        self._last: dict[str, RowLocation] = {}
        self.statistics: dict[str, SplitStatistics] = {}

    def encode(self, rows: SourceRows, assigned: Assignment) -> Iterator[SplitRecords]:
        padded = sum(feature.width for feature in self._features.values() if feature.mask)
        for split, all_picked in assigned.splits.items():
            parts = min(len(all_picked) * padded // _MAX_PADDED_VALUES + 1, len(all_picked))
            for picked in np.array_split(all_picked, parts):
                typed = rows.typed if len(picked) == len(rows.batch) else rows.typed.take(picked)
                known_ids = rows.known_ids(self._plan, self._schema, picked)
                conversion.encode(typed, self._schema, dataclasses.replace(self._encoders, known_ids=known_ids))
                reason, is_unfit = self._unfit_rows(typed, len(picked))
                if is_unfit.any():
                    rows.dropped.append(Dropped(reason, rows.batch.positions[picked[is_unfit]]))
                    typed, picked = typed.take(np.flatnonzero(~is_unfit)), picked[~is_unfit]
                if len(picked):
                    records = self._records(split, typed, rows, picked)
                    if self._watcher:
                        self._watcher.see(rows, picked, hash_records(records, self._watcher.names))
                    locations = self._mark_documents(split, records, rows, assigned, picked)
                    yield SplitRecords(split, records, assigned.first + picked, locations)

    def finish(self) -> Iterator[SplitRecords]:
        """No row is held back."""
        return iter(())

    def _unfit_rows(self, typed: FeatureBatch, count: int) -> tuple[str, Flags]:
        """The rows that only their tokens show to be of no use, and why."""
        if self._plan.is_text and typed.lengths and not self._plan.options.chat_features:
            reason = NO_TOKENS if self._plan.options.whole_documents else _EMPTY_LINE
            return reason, next(iter(typed.lengths.values())) == 0
        is_cut = np.zeros(count, np.bool_)
        for name, spec in self._schema.features.items():
            if spec.longest and not type_of(spec).may_be_cut:
                is_cut |= typed.lengths[name] > spec.longest
        return TOO_LONG, is_cut

    def _records(self, split: str, typed: FeatureBatch, rows: SourceRows, picked: Ints) -> Records:
        if split not in self.statistics:
            unk_id = self._encoders.tokens.vocabulary.unk_id if self._encoders.tokens else None
            self.statistics[split] = SplitStatistics(self._features, self._schema.label, unk_id)
        self.statistics[split].add_batch(typed)
        records = as_records(typed.columns, self._features)
        if (sizes := np.diff(records.offsets)).max() > limits.RECORD_BYTES:
            raise ShardwrightError(
                f"{rows.where(picked[sizes.argmax()])}: the record is larger than "
                f"{limits.megabytes(limits.RECORD_BYTES)}. Break the row up, or pass {option('max_length')}."
            )
        return records

    def _mark_documents(
        self, split: str, records: Records, rows: SourceRows, assigned: Assignment, picked: Ints
    ) -> RowLocations | None:
        """If the dataset is ordered text, mark the records that start a document, and return where all of them were."""
        if not self._plan.is_ordered:
            return None
        ordinals = assigned.ordinals if rows.ordinals is None else rows.ordinals
        locations = rows.locations(picked, ordinals[picked])
        records.document_starts[:] = locations.starts(self._plan.options.documents, self._last.get(split))
        self._last[split] = locations[len(records) - 1]
        return locations
