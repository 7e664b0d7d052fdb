"""Building a vocabulary from the rows of train, and staging it with its vectors for the dataset.

Tokens are counted in each unit, summed in partitions by their hash, and cut within each partition. So no
worker holds more of the uncut vocabulary than its partition.
"""

import io
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.job import Job, Plan, save
from shardwright.pipelines.rows import Ledger
from shardwright.pipelines.splitting import Splitter
from shardwright.pipelines.steps import survey
from shardwright.pipelines.steps.base import Exchange, Parcels, Step
from shardwright.pipelines.text import embeddings, vocabulary_files
from shardwright.pipelines.text.tokenizing import TokenCounter, TokenEncoder
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import checksums, naming
from shardwright.schemas.format.manifest import Embeddings, StoredVocabulary
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.vocabulary import Sidecar
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import buffers
from shardwright.schemas.text.vocabulary import PAD, UNK, Vocabulary

T = TypeVar("T")

STAGED = "staged"
_PARTITION_BYTES = 16 << 20
"""Of input, for each partition."""
_MAX_PARTITIONS = 512
_SUMMED_ROWS = 1_000_000
_RANKING = [("count", "descending"), ("token", "ascending")]
_kept = threading.local()


def _for_thread(job: Job, make: Callable[[], T], purpose: str, *, renew: bool = False) -> T:
    """Tokenizers learn as they go, so each thread keeps one from a unit to the next."""
    if renew or getattr(_kept, "key", None) != (job, purpose):
        _kept.key, _kept.value = (job, purpose), make()
    return _kept.value


def vocabulary_of(job: Job) -> Vocabulary | None:
    if job.plan.vocabulary or not job.plan.options.vocab:
        return job.plan.vocabulary
    return job.recall(job.path("vocabulary.json"), Vocabulary)


def encoder_for(job: Job) -> TokenEncoder | None:
    vocabulary = vocabulary_of(job)
    return _for_thread(job, lambda: TokenEncoder(vocabulary), "encode") if vocabulary else None


@dataclass
class Partition:
    """The best tokens of a partition, in order, and the totals of all its tokens."""

    tokens: list[str] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    distinct: int = 0
    seen: int = 0


class CountTokens(Exchange[Ledger, Partition]):
    name, title, receipt_type = "tokens", "Counting tokens", Ledger
    gather_title, gathered_type = "Summing counts", Partition

    @classmethod
    def may_have_tasks(cls, plan: Plan) -> bool:
        return plan.options.vocab == "auto"

    @property
    def is_idle(self) -> bool:
        return super().is_idle or not self.may_have_tasks(self.plan)

    def num_tasks(self) -> int:
        return len(self.job.identity.units)

    @property
    def num_keys(self) -> int:
        size = sum(source.num_bytes for source in self.plan.sources)
        return min(size // _PARTITION_BYTES + 2, _MAX_PARTITIONS)

    def scatter(self, task: int) -> Parcels[Ledger]:
        job, reader = self.job, survey.typed_reader(self.job)
        splitter = Splitter(self.plan, survey.division(job), task)
        names = [name for name, spec in survey.inferred(job).schema.features.items() if spec.tokens]

        def counter(renew: bool = False) -> TokenCounter:
            return _for_thread(job, lambda: TokenCounter(self.plan.options.rules), "count", renew=renew)

        counter().clear()  # An attempt that failed in this thread may have left counts.
        for rows in reader.read(job.identity.units[task]):
            picked = splitter.assign(rows).splits.get(TRAIN, np.zeros(0, np.int64))
            for name in names:
                column = rows.typed.columns[name]
                counter().add(column if len(picked) == len(column) else column.take(picked))
            if counter().is_full:
                yield from self._parcels(counter().take())
                counter(renew=True)
        yield from self._parcels(counter().take())
        return reader.ledger

    def _parcels(self, counts: pa.Table) -> Iterator[tuple[int, bytes]]:
        tokens = counts["token"].cast(pa.large_binary()).to_pylist()
        keys = np.fromiter(map(zlib.crc32, tokens), np.int64) % self.num_keys
        for key in np.unique(keys).tolist():
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, counts.schema) as writer:
                writer.write_table(counts.filter(keys == key))
            yield key, sink.getvalue().to_pybytes()

    def gather(self, key: int, parcels: Iterable[bytes]) -> Partition:
        _kept.key = _kept.value = None  # The counting is over, and its memory is needed here.
        tables: list[pa.Table] = []
        for parcel in parcels:
            tables.append(pa.ipc.open_stream(parcel).read_all())
            if sum(map(len, tables[1:])) > max(_SUMMED_ROWS, len(tables[0])):
                tables = [_summed(tables)]
        counts = _summed(tables)
        # A token with a line break in it cannot be a line of the file, so it stays unknown.
        unusable = pc.or_(
            pc.is_in(counts["token"], pa.array([PAD, UNK, ""], pa.large_string())),
            pc.match_substring_regex(counts["token"], "[\r\n]"),
        )
        usable = pc.and_not(pc.greater_equal(counts["count"], self.plan.options.min_count), unusable)
        best = self._best(counts.filter(usable))
        seen = pc.sum(counts["count"]).as_py()
        return Partition(best["token"].to_pylist(), best["count"].to_pylist(), len(counts), seen)

    def _best(self, counts: pa.Table) -> pa.Table:
        size = self.plan.options.max_size
        if size and len(counts) > size - 2:
            return counts.take(pc.select_k_unstable(counts.combine_chunks(), size - 2, _RANKING))
        return counts.sort_by(_RANKING)

    def conclude(self) -> None:
        plan, ledger = self.plan, Ledger()
        for receipt in self.receipts():
            ledger.merge(receipt)
        ledger.check(plan)
        schema = pa.schema({"token": pa.large_string(), "count": pa.int64()})
        best, distinct, seen = schema.empty_table(), 0, 0
        for part in self.gathered():
            best = pa.concat_tables([best, pa.table([part.tokens, part.counts], schema=schema)])
            best = self._best(best) if plan.options.max_size else best
            distinct, seen = distinct + part.distinct, seen + part.seen
        best = self._best(best)
        if not len(best):
            cause = f"No token appears {plan.options.min_count:,} times" if seen else "The train split has no tokens"
            raise ShardwrightError(f"{cause}, so there is no vocabulary. Check the inputs and --min-count.")
        counts = buffers.numbers_of(best["count"].combine_chunks()).tolist()
        tokens = (PAD, UNK, *best["token"].to_pylist())
        vocabulary = Vocabulary(tokens, 0, 1, plan.options.rules, (0, seen - sum(counts), *counts))
        notes = [f"Found {distinct:,} distinct tokens."]
        if plan.goal == "vocabulary" and ledger.rejected:
            notes.append(f"Passed over {ledger.rejected:,} bad rows. The first: {ledger.first_fault}.")
        self.job.note("tokens", notes)
        if plan.goal == "vocabulary":
            vocabulary_files.write_vocabulary(vocabulary, plan.output)
            self.job.end()
        else:
            save(self.job.path("vocabulary.json"), vocabulary)


def _summed(tables: list[pa.Table]) -> pa.Table:
    """Arrow's own grouping of large strings takes several times the time and the memory."""
    table = pa.concat_tables(tables)
    coded = pc.dictionary_encode(table["token"]).combine_chunks()
    sums = np.zeros(len(coded.dictionary), np.int64)
    np.add.at(sums, buffers.numbers_of(coded.indices), table["count"].to_numpy())
    return pa.table({"token": coded.dictionary, "count": sums})


class StageVocabulary(Step[StoredVocabulary]):
    name, title, receipt_type = "assets", "Storing the vocabulary", StoredVocabulary

    @classmethod
    def may_have_tasks(cls, plan: Plan) -> bool:
        return plan.options.vocab is not None and not plan.base

    def num_tasks(self) -> int:
        return int(self.may_have_tasks(self.plan))

    def work(self, task: int) -> StoredVocabulary:
        folder, generation = self.job.path(STAGED), self.job.identity.generation
        vocabulary = vocabulary_of(self.job)
        assert vocabulary is not None
        name, rules = naming.vocabulary(generation), vocabulary.tokenizer_json
        copy = checksums.write_checked(folder, naming.tokenizer_json(generation), rules.encode()) if rules else None
        return StoredVocabulary(
            **dict(checksums.write_checked(folder, name, vocabulary.text())),
            size=len(vocabulary.tokens),
            pad_id=vocabulary.pad_id,
            unk_id=vocabulary.unk_id,
            sidecar=checksums.write_checked(folder, naming.sidecar(name), Sidecar.of(vocabulary).to_json()),
            tokenizer=vocabulary.tokenizer,
            tokenizer_json=copy,
            embeddings=self._embeddings(folder, naming.embeddings(generation), vocabulary),
        )

    def _embeddings(self, folder: str, name: str, vocabulary: Vocabulary) -> Embeddings | None:
        source, found = self.plan.embeddings, self.plan.embeddings_found
        if source is None:
            return None
        if found is None:
            matrix, found = embeddings.align(source, vocabulary)
        else:
            matrix = np.load(io.BytesIO(storage.read(source.path)), allow_pickle=False)
        saved = io.BytesIO()
        np.save(saved, matrix.astype("<f4", copy=False), allow_pickle=False)
        file = checksums.write_checked(folder, name, saved.getvalue())
        return Embeddings(**dict(file), dimension=matrix.shape[1], found=found)

    def conclude(self) -> None:
        if self.plan.vocabulary and not self.plan.is_inherited:
            self.job.note("vocabulary", vocabulary_files.advice_on(self.plan.vocabulary))
