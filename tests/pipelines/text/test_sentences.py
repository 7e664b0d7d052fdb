"""The compiled sentence splitter gives the same results as the plain rules."""

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines.text.sentences import split_sentences
from shardwright.schemas.text import sentences

MARKS = [*sentences.STOPS, *sentences.WIDE_STOPS, *"\"'()”“_", " ", " ", " ", "\xa0", "\u3000", "\n"]
FRAGMENTS = ["Mr", "Messrs", "e.g", "i.e", "I", "J", "x", "word", "Word", "é", "Я", "я", "3", "\0", *MARKS, ". ", ". "]


def strings(texts):
    return pa.array(["sliced off", *texts], pa.large_string()).slice(1)


@settings(max_examples=500)
@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=16).map("".join), max_size=4))
def test_sentences_equal_the_plain_rules(paragraphs):
    found, parents = split_sentences(strings(paragraphs))
    expected = [(n, text) for n, paragraph in enumerate(paragraphs) for text in sentences.split_sentences(paragraph)]
    assert list(zip(parents.tolist(), found.to_pylist(), strict=True)) == expected
