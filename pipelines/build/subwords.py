"""The pass that learns a BPE. Words are counted as tokens are, and the merges are learned from those counts."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.build.tokens import CountTokens
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.text import bpe
from shardwright.pipelines.text.words import WordCounter
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.formatting import counted
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.hashing import hash_spans
from shardwright.schemas.text.vocabulary import END_OF_TEXT, Vocabulary

DEFAULT_SIZE = 32_000
MAX_WORDS, MAX_BYTES = 500_000, 8 << 20
"""Merges are learned from the most frequent words, up to these limits. It takes about 50 bytes for each of theirs."""
_MAX_WORD_BYTES = 1024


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
