"""The pass that counts the tokens of train, to build a vocabulary.

Tokens are counted in each partition, summed in groups by their hash, and cut within each hash group. So no
worker holds more of the uncut vocabulary than its hash group.
"""

import dataclasses
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.build.count import split_plan_of
from shardwright.pipelines.build.infer import INFERRED
from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.build.splitting import Splitter
from shardwright.pipelines.build.typed_pass import TypedPass
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.row_counts import RowCounter
from shardwright.pipelines.dataset.draft import stage_embeddings, stage_vocabulary
from shardwright.pipelines.engine import slots
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.engine.step import Payloads, Step
from shardwright.pipelines.readers.staging import to_frame
from shardwright.pipelines.text import bpe, embeddings, vocabulary_files
from shardwright.pipelines.text.bpe import WordCounter
from shardwright.pipelines.text.counts import SCHEMA, StringCounter, from_payload, most_frequent
from shardwright.pipelines.text.masking import MaskingEncoder
from shardwright.pipelines.text.tokenizing import TokenCounter, TokenEncoder
from shardwright.pipelines.text.vocabulary_files import tokenizer_for
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.features.base import Encoders
from shardwright.schemas.format.manifest import StoredVocabulary
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import counted
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.hashing import hash_spans
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.vocabulary import END_OF_TEXT, PAD, UNK, Vocabulary

T = TypeVar("T")

_GROUP_BYTES = 16 << 20
"""There is one hash group for this many bytes of input."""
_MAX_GROUPS = 512
DEFAULT_SIZE = 32_000
MAX_WORDS, MAX_BYTES = 500_000, 8 << 20
"""Merges are learned from the most frequent words, up to these limits. It takes about 50 bytes for each of theirs."""
_MAX_WORD_BYTES = 1024
_STAGED = Artifact("staged-vocabulary", StoredVocabulary)


def _kept(job: Job, make: Callable[[], T], purpose: str, *, renew: bool = False) -> T:
    """Encoders and counters cache the text that they have seen, so a task leaves its own to the next in its slot."""
    slot = slots.current()
    if renew or slot.key != (job, purpose):
        slot.key, slot.value = (job, purpose), make()
    return slot.value


@dataclass
class CountedTokens:
    vocabulary: Vocabulary
    row_counts: RowCounter


COUNTED = Artifact("vocabulary", CountedTokens)


def vocabulary_of(job: Job[RowPlan]) -> Vocabulary | None:
    """The vocabulary that the job built or was given."""
    return COUNTED.load(job).vocabulary if job.plan.options.counts_tokens else job.plan.vocabulary


def encoders_for(job: Job[RowPlan]) -> Encoders:
    """Those that give token ids."""
    if (vocabulary := vocabulary_of(job)) is None:
        return Encoders()

    def make() -> Encoders:
        has_chats = any(spec.loss_mask for spec in INFERRED.load(job).schema.features.values())
        chats = MaskingEncoder(vocabulary) if has_chats and vocabulary.chat else None
        return Encoders(TokenEncoder(vocabulary), chats=chats)

    return _kept(job, make, "encode")


@dataclass
class TopCounts:
    """The most frequent tokens of a hash group, in order, and the totals of all its tokens."""

    tokens: list[str] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    distinct: int = 0
    seen: int = 0


class CountTokens(TypedPass[RowPlan, RowCounter, TopCounts]):
    """Keeps the most frequent tokens. A subclass can count other things, and make another vocabulary of them."""

    name, title, result_type = "tokens", "Counting tokens", RowCounter
    gather_title, gathered_type = "Summing counts", TopCounts

    @classmethod
    def may_have_tasks(cls, plan: RowPlan) -> bool:
        return plan.options.counts_tokens

    @property
    def num_keys(self) -> int:
        return min(self.plan.sources.num_bytes // _GROUP_BYTES + 2, _MAX_GROUPS)

    def scatter(self, task: int) -> Payloads[RowCounter]:
        job, reader = self.job, self.reader()
        splitter = Splitter(self.plan, split_plan_of(job), task)
        names = INFERRED.load(job).schema.tokens

        def counter(renew: bool = False) -> TokenCounter | WordCounter:
            return _kept(job, self.new_counter, "count", renew=renew)

        counter().clear()  # An attempt that failed in this slot may have left counts.
        for rows in reader.read(task):
            picked = splitter.assign(rows).splits.get(TRAIN, np.zeros(0, np.int64))
            for column in _texts(rows, names, picked):
                counter().add(column)
                if counter().is_full:
                    yield from self._payloads(counter().take())
                    counter(renew=True)
        yield from self._payloads(counter().take())
        return reader.row_counts

    def _payloads(self, counts: pa.Table) -> Iterator[tuple[int, bytes]]:
        tokens = counts["token"].cast(pa.large_binary()).to_pylist()
        keys = np.fromiter(map(zlib.crc32, tokens), np.int64) % self.num_keys
        for key in np.unique(keys).tolist():
            yield key, to_frame(counts.filter(keys == key))

    def gather(self, key: int, payloads: Iterable[bytes]) -> TopCounts:
        slots.current().key = slots.current().value = None  # The counting is over, and its memory is needed here.
        total = StringCounter()
        for payload in payloads:
            total.add_table(from_payload(payload))
        counts = total.result()
        best, seen = self.most_frequent(self.usable(counts)), pc.sum(counts["count"]).as_py()
        return TopCounts(best["token"].to_pylist(), best["count"].to_pylist(), len(counts), seen)

    def new_counter(self) -> TokenCounter | WordCounter:
        return TokenCounter(tokenizer_for(self.plan.options))

    @property
    def _special_tokens(self) -> list[str]:
        return [PAD, UNK, *filter(None, [self.plan.options.eos])]

    def usable(self, counts: pa.Table) -> pa.Table:
        # A token with a line break in it cannot be a line of the file, so it stays unknown.
        unusable = pc.or_(
            pc.is_in(counts["token"], pa.array([*self._special_tokens, ""], pa.large_string())),
            pc.match_substring_regex(counts["token"], "[\r\n]"),
        )
        return counts.filter(pc.and_not(pc.greater_equal(counts["count"], self.plan.options.min_count), unusable))

    @property
    def is_limited(self) -> bool:
        """Whether `most_frequent` may leave any token out."""
        return self.plan.options.max_size is not None

    def most_frequent(self, counts: pa.Table) -> pa.Table:
        size = self.plan.options.max_size
        return most_frequent(counts, size and size - len(self._special_tokens))

    def vocabulary_from(self, best: pa.Table, distinct: int, seen: int) -> tuple[Vocabulary, list[str]]:
        """The vocabulary, and notes for the user. `seen` counts all tokens, and not only the best."""
        options, special = self.plan.options, self._special_tokens
        if not len(best):
            cause = f"No token appears {options.min_count:,} times" if seen else "The train split has no tokens"
            cause += " once duplicates are dropped" * options.dedupe
            raise ShardwrightError(f"{cause}, so there is no vocabulary. Check the inputs and {option('min_count')}.")
        counts = buffers.numbers_of(best["count"].combine_chunks()).tolist()
        counts = [*(seen - sum(counts) if token == UNK else 0 for token in special), *counts]
        tokens, eos_id = (*special, *best["token"].to_pylist()), len(special) - 1 if options.eos else None
        vocabulary = Vocabulary(tokens, 0, 1, tokenizer_for(options), tuple(counts), eos_id=eos_id)
        return vocabulary, [f"Found {distinct:,} distinct tokens.", *vocabulary_files.advice_on_new(vocabulary)]

    def finalize(self) -> None:
        if not self.may_have_tasks(self.plan):
            return
        plan, row_counts = self.plan, RowCounter()
        for task_result in self.task_results():
            row_counts.merge(task_result)
        self.job.note("reading", row_counts.note_lines())
        row_counts.check(plan.options.max_bad_share, plan.sources)
        best, distinct, seen = SCHEMA.empty_table(), 0, 0
        for part in self.gathered():
            best = pa.concat_tables([best, pa.table([part.tokens, part.counts], schema=SCHEMA)])
            best = self.most_frequent(best) if self.is_limited else best
            distinct, seen = distinct + part.distinct, seen + part.seen
        vocabulary, notes = self.vocabulary_from(self.most_frequent(best), distinct, seen)
        vocabulary = dataclasses.replace(vocabulary, special_tokens=plan.options.special_tokens)
        self.job.note("tokens", notes)
        COUNTED.save(self.job, CountedTokens(vocabulary, row_counts))


def _texts(rows: SourceRows, names: list[str], picked: Ints) -> Iterator[pa.Array]:
    for column in (rows.typed.columns[name] for name in names):
        yield column if len(picked) == len(column) else column.take(picked)
    if len(picked):
        yield from (pa.array([part], pa.large_string()) for part in rows.batch.rest or ())


def counting_step(options: Options) -> type[CountTokens]:
    return LearnSubwords if options.tokenizer == "bpe" else CountTokens


class LearnSubwords(CountTokens):
    title = "Counting words"

    @property
    def _end_token(self) -> str:
        return self.plan.options.eos or END_OF_TEXT

    def new_counter(self) -> WordCounter:
        return WordCounter(self._end_token)

    def usable(self, counts: pa.Table) -> pa.Table:
        sizes = buffers.numbers_of(pc.binary_length(counts["token"]).combine_chunks())
        return counts.filter((sizes > 0) & (sizes <= _MAX_WORD_BYTES))

    @property
    def is_limited(self) -> bool:
        return True

    def most_frequent(self, counts: pa.Table) -> pa.Table:
        # Equally rare words are chosen by a hash. Their alphabetical order would favour one script over another.
        data, offsets = buffers.string_buffers(counts["token"].combine_chunks())
        order = np.lexsort([hash_spans(data, offsets), -counts["count"].to_numpy()])[:MAX_WORDS]
        return counts.take(order[np.cumsum(np.diff(offsets)[order]) <= MAX_BYTES])

    def vocabulary_from(self, best: pa.Table, distinct: int, seen: int) -> tuple[Vocabulary, list[str]]:
        options, size = self.plan.options, self.plan.options.max_size or DEFAULT_SIZE
        if not len(best):
            raise ShardwrightError("The train split has no words, so there is nothing to learn from. Check the inputs.")
        words, counts = buffers.string_buffers(best["token"].combine_chunks()), best["count"].to_numpy()
        merges = bpe.learn_merges(*words, counts, size - bpe.NUM_BYTES - 1, options.min_count)
        vocabulary = bpe.as_vocabulary(merges, self._end_token)
        which = f"the {len(best):,} most frequent of " * (len(best) < distinct)
        notes = [f"Learned {counted(len(merges), 'merge')} from {which}{distinct:,} distinct words."]
        if len(vocabulary.tokens) < size:
            remedy = f"Give it more text{', or lower ' + option('min_count') if options.min_count > 1 else ''}"
            notes.append(f"No pair is left to merge, so there are fewer than {size:,} ids. {remedy}.")
        return dataclasses.replace(vocabulary, eos_id=vocabulary.pad_id if options.eos else None), notes


def staged_vocabulary(job: Job[DatasetPlan]) -> StoredVocabulary | None:
    return _STAGED.load(job) if StoreVocabulary.may_have_tasks(job.plan) else None


class StoreVocabulary(Step[DatasetPlan, StoredVocabulary]):
    name, title, result_type = "assets", "Storing the vocabulary", StoredVocabulary

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.options.vocab is not None and not plan.base

    def num_tasks(self) -> int:
        return int(self.may_have_tasks(self.plan))

    def work(self, task: int) -> StoredVocabulary:
        vocabulary, source, found = vocabulary_of(self.job), self.plan.embeddings, self.plan.embeddings_found
        assert vocabulary is not None
        stored = stage_vocabulary(self.job, vocabulary)
        if source is None:
            return stored
        if found is None:
            matrix, found = embeddings.align(source, vocabulary)
        else:
            matrix = np.load(io.BytesIO(storage.read(source.path)), allow_pickle=False)
        return stored.replace(embeddings=stage_embeddings(self.job, matrix, found))

    def finalize(self) -> None:
        for stored in self.task_results():
            _STAGED.save(self.job, stored)
