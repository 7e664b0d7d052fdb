"""The compiled BPE equals a plain one, and Hugging Face's library reads what it writes."""

import collections
import itertools
import json
import re

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines.build import tokens
from shardwright.pipelines.text import bpe, library_tokenizers, tokenizing
from shardwright.schemas.kernels import buffers
from tests.pipelines.running import contents, write
from tests.pipelines.samples import prose
from tests.pipelines.text.test_library_tokenizers import their_ids
from tests.pipelines.text.test_tokenizing import prose as odd_prose
from tests.pipelines.text.test_tokenizing import strings

END = "<|endoftext|>"
texts = st.lists(odd_prose | st.sampled_from([END, "'s", " 12", "\r\n", "  "]), max_size=4).map("".join)


def plain_merges(counts, max_merges, min_count):
    words, merges = [(list(word.encode()), count) for word, count in counts.items()], []
    while len(merges) < max_merges:
        pairs = collections.Counter()
        for word, count in words:
            for pair in itertools.pairwise(word):
                pairs[pair] += count
        best = min(pairs, key=lambda pair: (-pairs[pair], pair), default=None)
        if pairs[best] < min_count:
            break
        for word, _ in words:
            for at in range(len(word)):
                if tuple(word[at : at + 2]) == best:
                    word[at : at + 2] = [256 + len(merges)]
        merges.append(list(best))
    return merges


@settings(max_examples=200)
@given(st.lists(st.lists(st.sampled_from([*"  \n\t\x1c''sdrevlZ9_.é", END]), max_size=30).map("".join), max_size=6))
def test_words_are_counted_as_the_regular_expression_finds_them(rows):
    counter = bpe.WordCounter(END)
    counter.add(pa.array(["earlier counts"], pa.large_string()))
    counter.take()
    counter.add(pa.array(rows, pa.large_string()))
    counter.add(pa.array([["a word", "s"]], pa.large_list(pa.large_string())))
    pieces = [piece for row in rows for piece in re.split(r"(?<=\S)(?=[ \t\n])", row)]
    expected = collections.Counter(["a word", "s", *(word for piece in pieces for word in bpe.words_of(piece, END))])
    assert dict(zip(*counter.take().to_pydict().values(), strict=True)) == expected


def merges_of(counts, max_merges, min_count=1):
    words = buffers.string_buffers(pa.array(list(counts), pa.large_string()))
    return bpe.learn_merges(*words, np.array(list(counts.values())), max_merges, min_count)


@settings(max_examples=200)
@given(
    st.dictionaries(st.text("aab é", min_size=1, max_size=12), st.integers(1, 9), min_size=1),
    st.integers(1, 40),
    st.integers(1, 5),
)
def test_merges_equal_the_plain_algorithms(counts, max_merges, min_count):
    merges = merges_of(counts, max_merges, min_count)
    assert merges.tolist() == plain_merges(counts, max_merges, min_count)
    assert len(set(bpe.as_vocabulary(merges, END).tokens)) == 257 + len(merges)


@settings(max_examples=150)
@given(st.lists(texts, min_size=1, max_size=5))
def test_tokenizing_piece_by_piece_gives_the_librarys_ids_and_they_decode_to_the_text(batch):
    # Merges are learned across whitespace, so that a cut in the wrong place would change the ids.
    vocabulary = bpe.as_vocabulary(merges_of({text.replace(END, "") + ".": 1 for text in batch}, 60), END)
    assert library_tokenizers.piece_rule(vocabulary.tokenizer_json)
    ids = tokenizing.TokenEncoder(vocabulary).encode(strings(batch))[0].to_pylist()
    assert ids == their_ids(vocabulary.tokenizer_json, batch)
    assert list(map(vocabulary.decode, ids)) == batch


def test_the_file_depends_only_on_the_text_and_equals_what_a_dataset_learns_itself(prep, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_WORDS", 80)
    names = [write(f"text/{number}.txt", prose(40 + number) + f"\n\n{END}") for number in range(3)]
    result = prep.run("build-vocab text --tokenizer bpe --max-size 265 --output one.json")
    assert "8 merges from the 80 most frequent" in result.stderr and "265 ids" in result.stdout
    monkeypatch.setattr("shardwright.pipelines.build.tokens._GROUP_BYTES", 500)
    prep.run(f"build-vocab {' '.join(names[::-1])} --tokenizer bpe --max-size 265 --output two.json")
    written = prep.convert("text --whole-documents --vocab auto --tokenizer bpe --max-size 265 --shard-size 1KB")
    files = contents(".")
    assert (
        files["one.json"]
        == files["two.json"]
        == files[f"out/{written.manifest['vocabulary']['tokenizer_json']['path']}"]
    )
    assert [token for token in json.loads(files["one.json"])["model"]["vocab"] if "endof" in token] == [END]
    given = prep.convert("text --whole-documents --vocab one.json", "given")
    assert given.column("ids") == written.column("ids") and given.vocabulary() == written.vocabulary()


def test_too_little_text_gives_a_smaller_vocabulary_and_says_so(prep):
    result = prep.run(f"build-vocab {write('a.txt', 'aaaa')} --tokenizer bpe --output tokenizer.json")
    assert "fewer than 32,000 ids" in result.stderr and "259 ids" in result.stdout


def test_only_a_tokenizer_json_can_hold_subwords_and_bytes_need_no_file(prep):
    command = f"build-vocab {write('a.txt', 'aaaa')} --output vocab.txt --tokenizer"
    assert "a name that ends in .json" in prep.run(f"{command} bpe", 2).stderr
    assert "needs no vocabulary" in prep.run(f"{command} byte", 2).stderr
    assert list(contents(".")) == ["a.txt"]
    assert "1 distinct" in prep.run("build-vocab a.txt --output bpe.json").stdout
