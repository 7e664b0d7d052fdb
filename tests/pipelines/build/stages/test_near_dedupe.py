"""Near-duplicates, against the exact Jaccard index of all pairs."""

import itertools
import random
import re
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from shardwright.pipelines import to_tfrecord
from shardwright.pipelines.text import minhash, words
from tests.pipelines.running import Written, contents, write, write_jsonl
from tests.tiers import slow


def text_of(seed, length=200):
    return " ".join(f"w{number}" for number in random.Random(seed).choices(range(5_000), k=length))


def edited(text, share, seed):
    """With one run of its words replaced."""
    parts = text.split()
    count = int(len(parts) * share)
    start = random.Random(seed).randrange(len(parts) - count)
    return " ".join([*parts[:start], text_of(f"edit {seed}", count), *parts[start + count :]])


def jaccard(first, second):
    a, b = ({tuple(each[at : at + 5]) for at in range(len(each) - 4)} for each in (first.split(), second.split()))
    return len(a & b) / len(a | b)


def save(name, texts):
    return write_jsonl(name, [{"text": text} for text in texts])


def reference_words(text):
    found, in_word = [], False
    for kind, folded in map(words.fold_character, text):
        if kind == words._UNSPACED or (kind == words._LETTER and not in_word):
            found.append("")
        in_word = in_word if kind == words._MARK else kind == words._LETTER
        if found:
            found[-1] += folded
    return found


def words_in(texts):
    found = words.words_of(pa.array(texts, pa.large_string()))
    flat = [found.letters[start:stop].tobytes().decode() for start, stop in itertools.pairwise(found.edges)]
    return [flat[start:stop] for start, stop in itertools.pairwise(found.rows)]


def test_words_are_those_of_the_reference_whatever_the_form_of_their_characters():
    draw = random.Random(0)
    texts = ["".join(draw.choices("aZ9 ._\nÉße\u0301\u00adﬁ“Ж한語がกิ😀ﷺ½", k=draw.randrange(30))) for _ in range(300)]
    assert words_in(texts) == list(map(reference_words, texts))
    assert words_in([unicodedata.normalize("NFD", text) for text in texts]) == words_in(texts)
    assert words_in(["Crème BRÛLÉE, ｆｉｎｅ_Straße 中文x"]) == [
        ["creme", "brulee", "fine", "strasse", "中", "文", "x"]
    ]


@pytest.mark.parametrize(("length", "error"), [(40, 0.02), (300, 0.02), (5_000, 0.025)])
def test_the_estimate_of_the_similarity_is_close_and_unbiased(length, error):
    pairs = [(text := text_of(seed, length), edited(text, 0.1, seed)) for seed in range(60)]
    sketches, starts = minhash.sketch(*minhash.shingles_of(pa.array(itertools.chain(*pairs), pa.large_string())), 0.8)
    assert minhash.starts_in(sketches, 0.8).tolist() == starts.tolist()
    errors = minhash.compare(sketches, starts[:-1:2], sketches, starts[1::2], 0.8)[1] - [
        jaccard(*pair) for pair in pairs
    ]
    assert abs(errors.mean()) < 0.007 and errors.std() < error


@pytest.mark.parametrize("similarity", [0.8, *slow(0.6)])
def test_like_pairs_lose_a_member_and_each_dropped_row_is_like_the_one_that_stayed(prep, monkeypatch, similarity):
    draw = random.Random(1)
    texts = [
        edited(text_of(family), draw.uniform(0, 0.25), n) for n, family in enumerate(draw.choices(range(25), k=150))
    ]
    job = f"{save('a.jsonl', texts)} --near-dedupe --similarity {similarity} --shard-size 60KB"
    written = prep.convert(job)
    dropped = {row["line"] - 1: row for row in written.dropped()}
    assert written.column("text") == [text for n, text in enumerate(texts) if n not in dropped]
    for number, row in dropped.items():
        exact = jaccard(texts[number], texts[row["kept_line"] - 1])
        assert (
            row["kept_line"] - 1 not in dropped and exact > similarity - 0.07 and abs(row["similarity"] - exact) < 0.07
        )
    pairs = [pair for pair in itertools.combinations(range(150), 2) if jaccard(*(texts[n] for n in pair)) >= similarity]
    assert len(pairs) > 20 and np.mean([not dropped.keys().isdisjoint(pair) for pair in pairs]) >= 0.97
    monkeypatch.setattr("shardwright.pipelines.build.hash_groups.GROUP_ENTRIES", 200)
    monkeypatch.setattr("shardwright.pipelines.build.near_pairs.BLOCK_WORDS", 500)
    assert contents(prep.convert(job, "in-small-groups").folder) == contents("out")


def chain(length):
    """Each is 0.87 like the next, and only 0.75 like the one after that."""
    parts = text_of("chain", 300 + 21 * length).split()
    return [" ".join(parts[21 * n :][:300]) for n in range(length)]


def test_a_chain_of_small_changes_keeps_every_other_link(prep):
    texts = chain(9)
    assert prep.convert(f"{save('a.jsonl', texts)} --near-dedupe").column("text") == texts[::2]


def test_many_equal_texts_leave_one_and_texts_without_words_stay(prep):
    texts = ["Hello, World!", "hello   world", "...", "", "!!", *["one two three four five six"] * 300]
    assert prep.convert(f"{save('a.jsonl', texts)} --near-dedupe").column("text") == [texts[0], *texts[2:6]]


def test_a_script_without_spaces_is_compared_by_its_characters(prep):
    first, other = (
        "".join(chr(0x4E00 + n) for n in random.Random(seed).choices(range(3_000), k=300)) for seed in (1, 2)
    )
    texts = [first, first[:150] + "改" + first[151:], other]
    assert prep.convert(f"{save('a.jsonl', texts)} --near-dedupe").column("text") == [first, other]


def test_a_held_out_row_beats_its_copy_in_train_and_frees_the_rows_that_were_like_that(prep):
    links = chain(3)
    written = prep.convert(f"{save('a.jsonl', links[1:])} --input test={save('b.jsonl', links[:1])} --near-dedupe")
    assert (written.column("text"), written.column("text", "test")) == (links[2:], links[:1])
    assert [(row["file"], row["line"], row["kept_file"]) for row in written.dropped()] == [("a.jsonl", 1, "b.jsonl")]


def test_an_append_is_compared_with_the_rows_that_the_dataset_has(prep):
    links, others = chain(3), [text_of(1), text_of(2)]
    prep.convert(f"{save('a.jsonl', [others[0], *links[:2]])} --near-dedupe")
    prep.convert(f"{save('b.jsonl', [edited(others[0], 0.02, 0), links[2], others[1]])} --append")
    written = prep.convert(f"{save('c.jsonl', [edited(others[1], 0.02, 0)])} --append")
    assert written.column("text") == [others[0], links[0], links[2], others[1]]
    kept = [(row["file"], row["kept_file"], row["kept_line"]) for row in written.dropped()]
    assert kept == [("a.jsonl", "a.jsonl", 2), ("b.jsonl", "a.jsonl", 1), ("c.jsonl", "b.jsonl", 3)]
    prep.run("verify out")
    sketches = next(Path("out").glob("sketches-*-00000.bin"))
    sketches.write_bytes(b"\xff" * sketches.stat().st_size)
    assert (
        "does not match its checksum"
        in prep.run(f"to-tfrecord {save('d.jsonl', ['x'])} --append --output out", 1).stderr
    )


def test_a_document_that_is_read_in_parts_is_compared_whole(prep, monkeypatch):
    monkeypatch.setattr("shardwright.pipelines.readers.text.PART_CHARACTERS", 3_000)
    start, long = text_of(1, 700), text_of(2, 3_000)
    for name, text in {
        "a": f"{start} {long}",
        "b": f"{start} {text_of(3, 3_000)}",
        "c": f"{text_of(4, 50)} {start} {long}",
    }.items():
        write(f"books/{name}.txt", text + " " * (300 << 10))
    written = prep.convert("books --whole-documents --tokenizer byte --pack 4096 --near-dedupe")
    assert [(row["file"], row["kept_file"]) for row in written.dropped()] == [("c.txt", "a.txt")]


def test_a_split_by_cluster_drops_nothing_and_keeps_each_chain_in_one_split(prep):
    texts = [*chain(12), *(edited(text_of(n % 40), 0.01, n) for n in range(160))]
    random.Random(0).shuffle(texts)
    written = prep.convert(f"{save('a.jsonl', texts)} --split train=0.6,dev=0.4 --split-by cluster --shard-size 50KB")
    train, dev = written.column("text"), written.column("text", "dev")
    assert sorted(train + dev) == sorted(texts) and abs(len(dev) - 0.4 * len(texts)) < 12
    assert max(jaccard(ours, theirs) for ours in train for theirs in dev) < 0.1


def test_a_split_by_cluster_keeps_together_what_a_transform_made_of_one_row(prep):
    def halves(batch):
        rows = [(row["n"], half) for row in batch.to_pylist() for half in re.findall(r".{500}", row["text"])[:2]]
        return pa.table(list(zip(*rows, strict=True)), ["n", "text"])

    write_jsonl("a.jsonl", [{"n": n, "text": text_of(n)} for n in range(30)])
    to_tfrecord("a.jsonl", "out", transform=halves, split={"train": 0.5, "dev": 0.5}, split_by="cluster")
    assert set(Written("out").column("n")).isdisjoint(Written("out").column("n", "dev"))


def test_options_that_cannot_apply_are_refused(prep):
    assert "no input of the model is text" in prep.refuse(f"{write('a.csv', 'x,y' + chr(10) + '1,2')} --near-dedupe", 2)
    assert "Add --near-dedupe" in prep.refuse("a.csv --similarity 0.9", 2)
    assert "Choose one" in prep.refuse("a.csv --near-dedupe --split train=0.5,dev=0.5 --split-by cluster", 2)
