"""A dataset as the input of another."""

import json

import pytest

from shardwright.pipelines import to_tfrecord
from shardwright.reader import read_arrow
from tests.pipelines.running import Written, write, write_jsonl

ROWS = [
    {"n": n, "x": n / 7, "city": f"c{n % 9}", "note": f"word{n % 5} and rare{n}", "y": ["cat", "dog", "eel"][n % 3]}
    for n in range(60)
]


@pytest.fixture
def first(prep):
    write_jsonl("test.jsonl", ROWS[:6])
    return prep.convert(
        f"{write_jsonl('a.jsonl', ROWS)} --input test=test.jsonl --label y --type x=float64 --type n=int16 --text note "
        "--categorical city --vocab auto --max-size 8 --split train=40,dev=20",
        "first",
    )


def rows_of(written, *splits):
    return sorted((record for split in splits for record in written.records(split)), key=lambda record: record["n"])


def test_another_split_divides_the_splits_that_it_names_and_leaves_the_rest(prep, first):
    assert "The rows of dev are divided anew" in prep.notes("first --split train=30,dev=30 --stratify")
    second = Written("out")
    assert {name: split["num_examples"] for name, split in second.manifest["splits"].items()} == {
        "train": 30,
        "dev": 30,
        "test": 6,
    }
    assert rows_of(second, "train", "dev") == rows_of(first, "train", "dev")
    assert second.serialized("test") == first.serialized("test") and second.vocabulary() == first.vocabulary()
    assert "already holds this data" in prep.notes("first --split train=30,dev=30 --stratify")


def test_fewer_columns(prep, first):
    assert list(prep.convert("first/manifest.json --columns x,city").features) == ["x", "city", "y"]
    plain = prep.convert("first --drop note,city,y", "plain")
    assert plain.types() == {"n": ("int16", []), "x": ("float64", [])}
    assert not plain.manifest.keys() & {"label", "vocabulary", "categories"}


def test_another_split_keeps_groups_apart_as_the_first_did(prep):
    job = f"{write_jsonl('a.jsonl', ROWS)} --split train=0.8,dev=0.2 --group city"
    prep.convert(job, "first")
    assert "split with --group city" in prep.notes("first --split train=0.5,dev=0.5")
    assert set(Written("out").column("city")).isdisjoint(Written("out").column("city", "dev"))
    prep.convert(f"{job} --drop city", "without")
    assert "--split-by row" in prep.refuse("without --split train=0.5,dev=0.5", 2)
    assert len(prep.convert("without --split train=0.5,dev=0.5 --split-by row", "random").column("n")) == 30


def test_the_column_of_a_split_by_time_is_no_input(prep, first):
    assert prep.convert("first --split train=0.5,dev=0.5 --time n").features["n"]["input"] is False


def test_a_shorter_cut_keeps_the_token_that_the_tokenizer_ends_with(prep):
    ids = {token: number for number, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "b"])}
    rules = {
        "version": "1.0",
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": "[UNK]"},
    }
    prep.convert(f"{write('a.txt', 'a b a b')} --vocab {write('tokenizer.json', json.dumps(rules))}", "first")
    assert prep.convert("first --max-length 4").tokens() == [["[CLS]", "a", "b", "[SEP]"]]


def test_a_transform_sees_names_and_text_and_what_it_leaves_alone_keeps_its_ids(prep, first):
    def change(batch):
        frame = batch.to_pandas()
        frame.loc[frame["n"] == 2, "note"] = "and and"
        frame["size"], frame["n"] = ["big" if n > 30 else "small" for n in frame["n"]], frame["n"] / 2
        return frame[frame["y"] != "cat"]

    to_tfrecord("first", "out", transform=change, categorical=["size"])
    second = Written("out")
    assert second.features["y"]["classes"] == ["cat", "dog", "eel"] and second.features["n"]["dtype"].startswith(
        "float"
    )
    assert second.features["city"] == first.features["city"] and second.features["size"]["categories"]["known"] == 2
    expected = [row for row in rows_of(first, "train", "dev") if row["y"]]
    expected[1]["note"] = [first.vocabulary().index("and")] * 2
    found = rows_of(second, "train", "dev")
    assert [(row["note"], row["city"], row["y"]) for row in found] == [(r["note"], r["city"], r["y"]) for r in expected]


def test_a_transform_may_rename_the_classes(prep, first):
    to_tfrecord("first", "out", transform=lambda batch: batch.to_pandas().replace({"y": {"eel": "fish"}}))
    assert Written("out").features["y"]["classes"] == ["cat", "dog", "fish"]


def test_more_packing_and_another_tokenizer(prep):
    texts = [f"Line {n} é" * (n % 7 + 1) for n in range(50)]
    source = write_jsonl("a.jsonl", [{"text": text} for text in texts])
    prep.convert(f"{source} --tokenizer byte --eos END", "first")
    for origin, flags in ("first", "--pack 32"), ("32", "--pack 64 --packing best-fit"):
        direct = prep.convert(f"{source} --tokenizer byte --eos END {flags}", f"direct{origin}")
        assert prep.convert(f"{origin} {flags}", flags.split()[1]).serialized() == direct.serialized()
    words = prep.convert("64 --vocab auto --keep-case", "words")
    assert "Line" in words.vocabulary() and words.features["ids"]["shape"] == [64]
    assert "has no token" in prep.refuse("first --eos STOP", 2)


def test_ids_that_spell_no_text_are_kept(prep):
    first = prep.convert(f"{write('a.txt', 'ééé')} --tokenizer byte --max-length 3", "first")
    assert prep.convert("first").column("ids") == first.column("ids") == [[195, 169, 195]]


def test_datasets_can_be_joined_appended_and_given_to_a_split(prep):
    for name, labels in ("a", "xy"), ("b", "yz"):
        prep.convert(f"{write_jsonl(f'{name}.jsonl', [{'v': name + y, 'y': y} for y in labels])} --label y", name)
    assert prep.convert("a b").features["y"]["classes"] == ["x", "y", "z"]
    assert read_arrow("out").read_all()["y"].to_pylist() == list("xyyz")
    assert prep.convert("a --input test=b", "held").column("v", "test") == ["by", "bz"]
    assert "no split dev" in prep.refuse("a --input dev=held", 2)
    prep.convert(f"{write_jsonl('c.jsonl', [{'v': 'new', 'y': 'z'}])} --label y", "c")
    assert prep.convert("c --append").column("y") == [0, 1, 1, 2, 2]
    assert "both an input and the --output" in prep.run("to-tfrecord a/manifest.json --output a --overwrite", 2).stderr


def test_a_dataset_that_is_read_in_parts_gives_each_row_once(prep):
    first = prep.convert(write_jsonl("a.jsonl", [{"n": n % 900, "s": "x" * 700} for n in range(1000)]), "first")
    second = prep.convert("first --shard-size 100KB --dedupe")
    assert second.serialized() == first.serialized()[:900]
    assert second.dropped()[0] == {
        "file": "first (train)",
        "line": 901,
        "reason": "repeat",
        "kept_file": "first (train)",
        "kept_line": 1,
    }
