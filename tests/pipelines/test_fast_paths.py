"""Each compiled path equals its plain definition."""

import collections
import csv
import io
import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines.core import cells
from shardwright.pipelines.readers import lines
from shardwright.pipelines.readers.csv import records
from shardwright.pipelines.text import interning, tokenizing
from shardwright.pipelines.text.sentences import split_sentences
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.text import sentences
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
tokenizers = st.builds(Tokenizer, name=st.sampled_from(["word", "whitespace", "char"]), lowercase=st.booleans())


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
        assert encoder(strings(batch)).to_pylist() == [vocabulary.encode(text) for text in batch]
        counter.add(strings(batch))
    assert {row["token"]: row["count"] for row in counter.take().to_pylist()} == counts


def test_ids_survive_the_table_growing_and_being_forgotten(monkeypatch):
    monkeypatch.setattr(tokenizing, "_MAX_PIECES", 15_000)
    random = np.random.default_rng(0)
    words = [f"{'long-prefix' * (n % 3)}{n}é"[: 3 + n % 30] for n in range(30_000)]
    vocabulary = Vocabulary(("[PAD]", "[UNK]", *dict.fromkeys(words[::2])), tokenizer=Tokenizer(name="whitespace"))
    encoder = tokenizing.TokenEncoder(vocabulary)
    for _ in range(6):
        texts = [" ".join(words[n] for n in random.integers(len(words), size=50)) for _ in range(300)]
        assert encoder(strings(texts)).to_pylist() == [vocabulary.encode(text) for text in texts]


MARKS = [*sentences.STOPS, *sentences.WIDE_STOPS, *"\"'()”“_", " ", " ", " ", "\xa0", "\u3000", "\n"]
PIECES = ["Mr", "Messrs", "e.g", "i.e", "I", "J", "x", "word", "Word", "é", "Я", "я", "3", "\0", *MARKS, ". ", ". "]


@settings(max_examples=500)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=16).map("".join), max_size=4))
def test_sentences_equal_the_plain_rules(paragraphs):
    found, parents = split_sentences(strings(paragraphs))
    expected = [(n, text) for n, paragraph in enumerate(paragraphs) for text in sentences.split_sentences(paragraph)]
    assert list(zip(parents.tolist(), found.to_pylist(), strict=True)) == expected


@settings(max_examples=300)
@given(st.lists(st.from_regex(r"[-+]?[0-9]{0,22}(\.[0-9]{0,22})?([eE][-+]?[0-9]{0,3})?", fullmatch=True), max_size=8))
def test_cells_read_as_python_reads_them(texts):
    parsed = cells.parse(strings(texts), ".")
    for text, kind, whole, number in zip(texts, parsed.kinds, parsed.ints, parsed.floats, strict=True):
        try:
            expected = float(text)
        except ValueError:
            assert kind in (cells.EMPTY, cells.ABSENT, cells.TEXT)
            continue
        assert (number, math.copysign(1, number)) == (expected, math.copysign(1, expected))
        assert (kind == cells.HUGE_FLOAT) == math.isinf(expected)
        assert kind != cells.INT or whole == int(text)


@pytest.mark.parametrize(
    ("text", "decimal", "kind", "value"),
    [
        ("9223372036854775807", ".", cells.INT, 2**63 - 1),
        ("-9223372036854775808", ".", cells.INT, -(2**63)),
        ("9223372036854775808", ".", cells.HUGE_INT, 2.0**63),
        ("1,234,567.5", ".", cells.FLOAT, 1234567.5),
        ("1.234,5", ",", cells.FLOAT, 1234.5),
        ("1\u202f234", ",", cells.INT, 1234),
        ("0,12345678901234567890", ",", cells.FLOAT, 0.1234567890123456789),
        ("−2.5", ".", cells.FLOAT, -2.5),
        ("007", ".", cells.CODE, 7),
        ("12,5", ".", cells.TEXT, 0),
        ("1,23,456", ".", cells.TEXT, 0),
        ("0,123", ".", cells.TEXT, 0),
        ("1_000", ".", cells.TEXT, 0),
        ("TRUE", ".", cells.BOOL, 1),
    ],
)
def test_cells_that_people_type(text, decimal, kind, value):
    parsed = cells.parse(strings([text]), decimal)
    assert (parsed.kinds[0], (parsed.ints if kind == cells.INT else parsed.floats)[0].item()) == (kind, value)


@settings(max_examples=200)
@given(
    st.lists(st.lists(st.text('ab,;"\né', max_size=5), min_size=1, max_size=4), min_size=1, max_size=5),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_records_are_what_pythons_csv_module_wrote(rows, quoting):
    file = io.StringIO()
    csv.writer(file, quoting=quoting, lineterminator="\n").writerows(rows)
    text = ndarrays.as_bytes(file.getvalue().encode())
    assert records.record_ends(text, ord(","), records.QUOTE, False)[1] == len(text)
    table = records.split(text, ord(","), records.QUOTE)
    assert [table.record(row) for row in range(len(table.filled))] == rows


@settings(max_examples=200)
@given(st.lists(st.sampled_from([b"\n", b"\r", b"\r\n", b"x", b"y" * 30, b"\n" * 64]), max_size=20).map(b"".join))
def test_lines_end_where_python_ends_them(text):
    block = lines._block(text + b"\r", 1)
    assert [block.line(row) for row in range(len(block))] == (text + b"\r").splitlines()


def test_pieces_that_differ_in_one_byte_or_in_size_are_told_apart():
    sizes = [*range(1, 30), 254, 255, 256, 300]
    words = ["\0" * size for size in sizes] + ["x" * at + "y" + "x" * (n - at - 1) for n in sizes for at in range(n)]
    pieces = interning.Pieces()
    for _ in range(2):
        numbers, _ = pieces.intern(*buffers.string_buffers(strings(words)))
        assert numbers.tolist() == list(range(len(words)))
    assert pieces.spelled(0, len(words)) == words
