"""Turning one unit's documents into records of packed rows, and keeping their statistics."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.build import sequences, tokens
from shardwright.pipelines.build.encoding import NO_TOKENS, SplitRecords, as_records
from shardwright.pipelines.build.plans import DatasetPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.build.splitting import Assignment
from shardwright.pipelines.columns.statistics import SplitStatistics
from shardwright.pipelines.core.ledger import RowLedger
from shardwright.pipelines.core.names import IDS
from shardwright.pipelines.engine.job import Job
from shardwright.pipelines.text.library_tokenizers import keeps_line_breaks
from shardwright.pipelines.text.packing import LENGTH, START, PackedRows, Packer
from shardwright.schemas.errors import option
from shardwright.schemas.format.features import packed_features
from shardwright.schemas.format.statistics import Packing, Statistics
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.vocabulary import Vocabulary

_UNIT_SHIFT = 40


class PackedEncoder:
    """No row holds documents of two units, so the last row of each split in each unit may be partly padding."""

    def __init__(self, job: Job[DatasetPlan], ledger: RowLedger, unit: int) -> None:
        plan, encoder = job.plan, tokens.encoder_for(job)
        assert encoder is not None and plan.options.pack is not None
        self._tokens, self._vocabulary, self._ledger = encoder, encoder.vocabulary, ledger
        self._length, self._is_best_fit = plan.options.pack, plan.options.packing == "best-fit"
        self._features = packed_features(IDS, self._length)
        self._first_document = plan.base.rows.read if plan.base else 0
        self._first_number = unit << _UNIT_SHIFT
        self._packers: dict[str, Packer] = {}
        self._rows_so_far: dict[str, int] = {}
        self.statistics: dict[str, SplitStatistics] = {}

    def encode(self, rows: SourceRows, assigned: Assignment) -> Iterator[SplitRecords]:
        column = rows.typed.columns[IDS]
        for split, picked in assigned.splits.items():
            numbers = self._first_document + assigned.first + picked
            if rows.batch.rest:
                yield from self._long_document(split, itertools.chain([column[0].as_py()], rows.batch.rest), numbers[0])
            else:
                yield from self._documents(
                    split, column if len(picked) == len(column) else column.take(picked), numbers
                )

    def finish(self) -> Iterator[SplitRecords]:
        for split, packer in self._packers.items():
            yield from self._records(split, packer.finish())

    def _documents(self, split: str, texts: pa.Array, numbers: Ints) -> Iterator[SplitRecords]:
        ids, lengths = sequences.token_ids(texts, self._tokens)
        if not pa.types.is_large_list(texts.type):  # A tokenizer may give special tokens even for an empty text.
            lengths = lengths * (buffers.numbers_of(pc.binary_length(texts)) > 0)
        if len(kept := np.flatnonzero(lengths)) < len(lengths):
            self._ledger.skip({NO_TOKENS: len(lengths) - len(kept)})
            ids, lengths, numbers = ids.take(kept), lengths[kept], numbers[kept]
        if len(kept):
            spans = np.stack([lengths, numbers, np.zeros_like(lengths)], axis=1)
            yield from self._add(split, buffers.numbers_of(buffers.list_parts(ids)[0]), spans)
            self.statistics[split].add_lengths(IDS, lengths)

    def _long_document(self, split: str, parts: Iterable[str], number: int) -> Iterator[SplitRecords]:
        length = 0
        for ids in filter(len, self._tokens.encode_parts(parts)):
            yield from self._add(split, ids, np.array([[len(ids), number, length]]))
            length += len(ids)
        if not length:
            self._ledger.skip({NO_TOKENS: 1})
            return
        if ending := self._vocabulary.ending:
            yield from self._add(split, np.array(ending), np.array([[len(ending), number, length]]))
        self.statistics[split].add_lengths(IDS, np.array([length + len(ending)]))

    def _add(self, split: str, ids: Ints, spans: Ints) -> Iterator[SplitRecords]:
        if split not in self._packers:
            self._packers[split] = Packer(self._length, self._is_best_fit, self._vocabulary.pad_id)
            self.statistics[split] = SplitStatistics(self._features, None)
        if (unk_id := self._vocabulary.unk_id) is not None:
            self.statistics[split].add_stored([(IDS, Statistics(unknown_tokens=int(np.count_nonzero(ids == unk_id))))])
        return self._records(split, self._packers[split].add(ids, spans))

    def _records(self, split: str, batches: Iterable[PackedRows]) -> Iterator[SplitRecords]:
        for ids, spans, offsets in batches:
            num_tokens, cuts = int(spans[:, LENGTH].sum()), int(np.count_nonzero(spans[:, START]))
            packing = Packing(documents=len(spans) - cuts, tokens=num_tokens, padding=ids.size - num_tokens, cuts=cuts)
            self.statistics[split].add_stored([(IDS, Statistics(packing=packing))])
            values = buffers.lists_from(ids.ravel(), np.arange(len(ids) + 1) * self._length)
            lists = values, buffers.lists_from(spans.ravel(), offsets * spans.shape[1])
            first = self._rows_so_far.get(split, 0)
            self._rows_so_far[split] = first + len(ids)
            records = as_records(dict(zip(self._features, lists, strict=True)), self._features)
            yield SplitRecords(split, records, self._first_number + first + np.arange(len(ids)))


def advice_on_packing(plan: DatasetPlan, vocabulary: Vocabulary) -> Iterator[str]:
    options = plan.options
    if plan.is_text and not (options.whole_documents or options.documents == "line" or options.unwrap):
        yield f"Each line is packed as a document. To keep lines together, pass {option('whole_documents', True)}."
    elif not keeps_line_breaks(vocabulary):
        yield f"This tokenizer drops line breaks. One that keeps all of the text is {option('tokenizer', 'byte')}."
    if not (options.eos or vocabulary.closing):
        yield f"No token marks the end of a document, so a model cannot learn to stop. You may want {option('eos')}."
