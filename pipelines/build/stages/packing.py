"""Packing: turning documents into records of one length, each of which holds several."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.build import tokens
from shardwright.pipelines.build.infer import INFERRED
from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.source_rows import Dropped, SourceRows
from shardwright.pipelines.build.splitting import Assignment
from shardwright.pipelines.build.stage import Encoding, SplitRecords, StoredRowWatcher
from shardwright.pipelines.build.stages.row_encoding import NO_TOKENS, as_records
from shardwright.pipelines.columns.statistics import SplitStatistics
from shardwright.pipelines.core.names import IDS
from shardwright.pipelines.core.row_counts import TOO_LONG
from shardwright.pipelines.dataset.draft import ManifestDraft
from shardwright.pipelines.engine.job import Job
from shardwright.pipelines.records import scanning
from shardwright.pipelines.records.shards import Records
from shardwright.pipelines.text.library_tokenizers import keeps_line_breaks
from shardwright.pipelines.text.packer import PackedRows, Packer
from shardwright.pipelines.text.tokenizing import TokenEncoder
from shardwright.schemas.errors import UsageError, option, quote
from shardwright.schemas.features.base import Encoders
from shardwright.schemas.features.chat import LEARNED
from shardwright.schemas.features.conversion import FeatureBatch
from shardwright.schemas.features.packed_tokens import (
    DOCUMENT,
    LENGTH,
    SPAN_WIDTH,
    START,
    PackedTokens,
    packed_features,
)
from shardwright.schemas.features.registry import holds_files, type_of
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import Feature, FeatureSpec
from shardwright.schemas.format.manifest import Shard
from shardwright.schemas.format.permutation import scramble
from shardwright.schemas.format.statistics import Packing as PackingCounts
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.hashing import Hashes
from shardwright.schemas.kernels.ndarrays import Flags, Ints
from shardwright.schemas.text.vocabulary import Vocabulary

_PARTITION_SHIFT = 40


class Packing(Encoding):
    reasons = (NO_TOKENS, TOO_LONG)

    @classmethod
    def applies(cls, plan: RowPlan) -> bool:
        return plan.options.pack is not None

    def features(self) -> dict[str, Feature]:
        schema = INFERRED.load(self.job).schema
        packed = packed_features(IDS, self.plan.options.pack, bool(schema.features[IDS].loss_mask))
        return packed | _segment_features(schema)

    def encoder(self, partition: int, watcher: StoredRowWatcher | None) -> "_PackedEncoder":
        return _PackedEncoder(self.job, self.features(), partition, watcher)

    def self_contained(self, shards: Sequence[Shard]) -> list[Sequence[Shard]]:
        """A document may have segments in any shard of its split."""
        return [shards]

    def hash_stored(
        self, blocks: Iterable[Records], names: Collection[str] | None = None, max_tokens: int | None = None
    ) -> Hashes:
        """The hash of each document that starts in the blocks, from its segments in them."""
        (_, feature), (spans_name, _) = packed_features(IDS, self.plan.options.pack).items()
        found = [(np.zeros((0, SPAN_WIDTH), np.int64), np.zeros(0, np.uint64))]
        for records in blocks:
            decoded = scanning.decode_records(records.data, records.offsets, (IDS, spans_name).__contains__)
            stored = {column.name: column.flat() for column in decoded}
            ids = stored[IDS][0][PackedTokens().are_filled(feature, stored.__getitem__)]
            spans = stored[spans_name][0].reshape(-1, SPAN_WIDTH)
            found.append((spans, _hash_segments(ids, spans, max_tokens)))
        spans, segment_hashes = map(np.concatenate, zip(*found, strict=True))
        documents, places = np.unique(spans[:, DOCUMENT], return_inverse=True)
        hashes = np.zeros(len(documents), np.uint64)
        np.add.at(hashes, places, segment_hashes)
        return hashes[places[spans[:, START] == 0]]

    def record(self, draft: ManifestDraft) -> None:
        if not self.plan.base and (vocabulary := tokens.vocabulary_of(self.job)) and not vocabulary.chat:
            self.job.note("packing", list(_advice_on_packing(self.plan, vocabulary)))


class _PackedEncoder:
    """No row holds documents of two partitions, so each partition's last row of a split may be partly padding."""

    def __init__(
        self, job: Job[DatasetPlan], features: dict[str, Feature], partition: int, watcher: StoredRowWatcher | None
    ) -> None:
        plan, self._encoders = job.plan, tokens.encoders_for(job)
        assert isinstance(self._encoders.tokens, TokenEncoder) and plan.options.pack is not None
        self._tokens, self._vocabulary = self._encoders.tokens, self._encoders.tokens.vocabulary
        self._plan, self._schema = plan, INFERRED.load(job).schema
        self._kind = type_of(self._schema.features[IDS])
        self._length = plan.options.pack
        self._is_best_fit = plan.options.packing == "best-fit" or not self._kind.may_be_cut
        self._kept, self._features = _segment_features(self._schema), features
        self._waiting: dict[str, _WaitingDocuments] = collections.defaultdict(_WaitingDocuments)
        self._first_document = plan.base.rows.read if plan.base else 0
        self._first_number = partition << _PARTITION_SHIFT
        self._watcher = watcher
        self._packers: dict[str, Packer] = {}
        self._rows_so_far: dict[str, int] = {}
        self.statistics: dict[str, SplitStatistics] = {}

    def encode(self, rows: SourceRows, assigned: Assignment) -> Iterator[SplitRecords]:
        column = rows.typed.columns[IDS]
        for split, picked in assigned.splits.items():
            numbers = self._first_document + assigned.first + picked
            if self._kept:
                kept_columns = pa.table({name: rows.typed.columns[name] for name in self._kept})
                self._waiting[split].add(numbers, kept_columns.take(picked))
            is_too_long = np.zeros(len(picked), np.bool_)
            parts: Iterable[tuple[Ints, Ints]]
            if rows.batch.rest:
                parts = self._long_document(itertools.chain([column[0].as_py()], rows.batch.rest), numbers[0])
            else:
                known_ids = rows.known_ids(self._plan, self._schema, picked)
                encoders = dataclasses.replace(self._encoders, known_ids=known_ids)
                texts = column if len(picked) == len(column) else column.take(picked)
                parts, is_too_long = self._documents(texts, numbers, encoders)
            lengths, hashes = np.zeros(len(picked), np.int64), np.zeros(len(picked), np.uint64)
            for ids, spans in parts:
                lengths[places := np.searchsorted(numbers, spans[:, DOCUMENT])] += spans[:, LENGTH]
                if self._watcher:
                    hashes[places] += _hash_segments(ids & ~LEARNED, spans, self._watcher.max_tokens)
                yield from self._add(split, ids, spans)
            for reason, are_dropped in (NO_TOKENS, (lengths == 0) & ~is_too_long), (TOO_LONG, is_too_long):
                if are_dropped.any():
                    rows.dropped.append(Dropped(reason, rows.batch.positions[picked[are_dropped]]))
            if len(kept := np.flatnonzero(lengths)):
                self.statistics[split].add_lengths(IDS, lengths[kept])
            if self._watcher:
                self._watcher.see(rows, picked[kept], hashes[kept])

    def finish(self) -> Iterator[SplitRecords]:
        for split, packer in self._packers.items():
            yield from self._records(split, packer.finish())

    def _documents(
        self, texts: pa.Array, numbers: Ints, encoders: Encoders
    ) -> tuple[Iterable[tuple[Ints, Ints]], Flags]:
        """The tokens and the spans of the documents that are to be packed, and which are left out as too long."""
        ids, lengths = self._kind.encode(IDS, texts, FeatureSpec(), encoders)
        assert lengths is not None
        if not pa.types.is_large_list(texts.type):  # A tokenizer may give special tokens even for an empty text.
            lengths = lengths * (buffers.numbers_of(pc.binary_length(texts)) > 0)
        is_too_long = (lengths > self._length) & (not self._kind.may_be_cut)
        if len(kept := np.flatnonzero(lengths * ~is_too_long)) < len(lengths):
            ids, lengths, numbers = ids.take(kept), lengths[kept], numbers[kept]
        spans = np.stack([lengths, numbers, np.zeros_like(lengths)], axis=1)
        return [(buffers.numbers_of(buffers.list_parts(ids)[0]), spans)] * bool(len(kept)), is_too_long

    def _long_document(self, parts: Iterable[str], number: int) -> Iterator[tuple[Ints, Ints]]:
        length = 0
        for ids in filter(len, self._tokens.encode_parts(parts)):
            yield ids, np.array([[len(ids), number, length]])
            length += len(ids)
        if length and (ending := self._vocabulary.ending):
            yield np.array(ending), np.array([[len(ending), number, length]])

    def _add(self, split: str, ids: Ints, spans: Ints) -> Iterator[SplitRecords]:
        if split not in self._packers:
            self._packers[split] = Packer(self._length, self._is_best_fit, self._vocabulary.pad_id)
            self.statistics[split] = SplitStatistics(self._features, None)
        if (unk_id := self._vocabulary.unk_id) is not None:
            unknown = int(np.count_nonzero(ids & ~LEARNED == unk_id))
            self.statistics[split].add_stored([(IDS, Statistics(unknown_tokens=unknown))])
        yield from self._records(split, self._packers[split].add(ids, spans))
        if self._kept:
            self._waiting[split].drop_before(self._packers[split].first_waiting)

    def _records(self, split: str, batches: Iterable[PackedRows]) -> Iterator[SplitRecords]:
        for ids, spans, offsets in batches:
            num_tokens, cuts = int(spans[:, LENGTH].sum()), int(np.count_nonzero(spans[:, START]))
            packing = PackingCounts(
                documents=len(spans) - cuts, tokens=num_tokens, padding=ids.size - num_tokens, cuts=cuts
            )
            learned = int(np.count_nonzero(ids >= LEARNED)) if self._features[IDS].loss_mask else None
            self.statistics[split].add_stored([(IDS, Statistics(packing=packing, learned_tokens=learned))])
            values = buffers.lists_from(ids.ravel(), np.arange(len(ids) + 1) * self._length)
            lists = self._kind.with_companions(IDS, values)
            lists[f"{IDS}_spans"] = buffers.lists_from(spans.ravel(), offsets * spans.shape[1])
            if self._kept:
                lists |= self._kept_columns(split, spans[:, DOCUMENT], offsets)
            first = self._rows_so_far.get(split, 0)
            self._rows_so_far[split] = first + len(ids)
            records = as_records(lists, self._features)
            yield SplitRecords(split, records, self._first_number + first + np.arange(len(ids)))

    def _kept_columns(self, split: str, documents: Ints, offsets: Ints) -> dict[str, pa.Array]:
        found = self._waiting[split].values_of(documents)
        typed = FeatureBatch({name: buffers.lists_from(found[name].combine_chunks(), offsets) for name in self._kept})
        (statistics := SplitStatistics(self._kept, None)).add_batch(typed)
        self.statistics[split].add_stored(statistics.stored().items())
        return typed.columns


class _WaitingDocuments:
    """The kept columns of the documents that are not yet wholly in rows, in the order of their numbers."""

    def __init__(self) -> None:
        self._numbers: list[Ints] = []
        self._values: list[pa.Table] = []

    def add(self, numbers: Ints, values: pa.Table) -> None:
        self._numbers.append(numbers)
        self._values.append(values)

    def drop_before(self, number: int) -> None:
        while self._numbers[0][-1] < number:
            del self._numbers[0], self._values[0]
        count = np.searchsorted(self._numbers[0], number)
        self._numbers[0], self._values[0] = self._numbers[0][count:], self._values[0].slice(count)

    def values_of(self, numbers: Ints) -> pa.Table:
        if self._numbers[1:]:
            self._numbers = [np.concatenate(self._numbers)]
            self._values = [pa.concat_tables(self._values).combine_chunks()]
        return self._values[0].take(np.searchsorted(self._numbers[0], numbers))


def _hash_segments(ids: np.ndarray, spans: Ints, max_tokens: int | None = None) -> Hashes:
    """Hash segments whose tokens lie end to end, so that the sum over a document does not depend on its cuts.

    Args:
        max_tokens: Only this many tokens at the start of each document count.
    """
    lengths = spans[:, LENGTH]
    counted = lengths if max_tokens is None else np.clip(max_tokens - spans[:, START], 0, lengths)
    tokens = ids[ndarrays.expand_ranges(ndarrays.offsets_of(lengths)[:-1], counted)]
    sums = np.cumsum(scramble(ndarrays.expand_ranges(spans[:, START], counted) << 32 | tokens, 1), dtype=np.uint64)
    return np.diff(np.append(np.uint64(0), sums)[ndarrays.offsets_of(counted)])


def _segment_features(schema: Schema) -> dict[str, Feature]:
    """The features of a packed dataset's kept columns, which are lists with a value for each segment."""
    specs = {}
    for name, spec in schema.features.items():
        if name != IDS and (spec.shape or holds_files(spec)):
            raise UsageError(
                f"A packed row keeps one number or string for each segment, and {quote(name)} is neither. Leave it "
                f"out of {option('keep')}."
            )
        if name != IDS:
            specs[name] = spec.replace(shape=(None,), missing="never" if spec.missing == "never" else "elements")
    return Schema(features=specs).stored_features() if specs else {}


def _advice_on_packing(plan: DatasetPlan, vocabulary: Vocabulary) -> Iterator[str]:
    options = plan.options
    if plan.is_text and not (options.whole_documents or options.documents == "line" or options.unwrap):
        yield f"Each line is packed as a document. To keep lines together, pass {option('whole_documents', True)}."
    elif not keeps_line_breaks(vocabulary):
        yield f"This tokenizer drops line breaks. One that keeps all of the text is {option('tokenizer', 'byte')}."
    if not (options.eos or vocabulary.closing):
        yield f"No token marks the end of a document, so a model cannot learn to stop. You may want {option('eos')}."
