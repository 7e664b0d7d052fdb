"""The compiled encoder and counter give the same results as the plain tokenizer."""

import collections

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines.text import interning, tokenizing
from shardwright.schemas.text.tokenizer import WHITESPACE, Tokenizer
from shardwright.schemas.text.vocabulary import Vocabulary

WORDS = [
    "the",
    "The",
    "ΟΔΟΣ",
    "İ",
    "e\u0301",
    "don't",
    "[PAD]",
    "[UNK]",
    "\0",
    "a\0",
    "abcdefgh",
    "abcdefghi",
    "x" * 16,
    "x" * 17,
    "x" * 70,
    "日本",
]
prose = st.lists(st.sampled_from([*WORDS, *WHITESPACE, " ", ",", "!"]) | st.text(max_size=4), max_size=20).map("".join)
tokenizers = st.builds(
    Tokenizer, name=st.sampled_from(["word", "whitespace", "char", "exact-char"]), lowercase=st.booleans()
)


def strings(texts):
    return pa.array(["sliced off", *texts], pa.large_string()).slice(1)


@settings(max_examples=200)
@given(tokenizers, st.lists(st.lists(prose, max_size=5), min_size=1, max_size=3))
def test_ids_and_counts_equal_the_plain_tokenizers(tokenizer, batches):
    counts = collections.Counter(token for batch in batches for text in batch for token in tokenizer.tokenize(text))
    known = [token for token in list(counts)[::2] if token not in ("[PAD]", "[UNK]")]
    vocabulary = Vocabulary(("[PAD]", "[UNK]", *known), tokenizer=tokenizer)
    encoder, counter = tokenizing.TokenEncoder(vocabulary), tokenizing.TokenCounter(tokenizer)
    for batch in batches:
        assert encoder.encode(strings(batch))[0].to_pylist() == [vocabulary.encode(text) for text in batch]
        counter.add(strings(batch))
    assert {row["token"]: row["count"] for row in counter.take().to_pylist()} == counts


def test_ids_stay_correct_when_the_cache_grows_and_is_discarded(monkeypatch):
    monkeypatch.setattr(interning, "_MAX_PIECES", 15_000)
    random = np.random.default_rng(0)
    words = [f"{'long-prefix' * (n % 3)}{n}é"[: 3 + n % 30] for n in range(30_000)]
    vocabulary = Vocabulary(("[PAD]", "[UNK]", *dict.fromkeys(words[::2])), tokenizer=Tokenizer(name="whitespace"))
    encoder = tokenizing.TokenEncoder(vocabulary)
    for _ in range(6):
        texts = [" ".join(words[n] for n in random.integers(len(words), size=50)) for _ in range(300)]
        assert encoder.encode(strings(texts))[0].to_pylist() == [vocabulary.encode(text) for text in texts]
