"""Splits, the shuffle, and schemas that are given."""

import collections
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.pipelines.dataset.shares import split_sizes, stratified_cuts
from tests.pipelines.running import edit_manifest, write, write_jsonl

ROWS = [{"n": n, "y": "abc"[(n >= 500) + (n >= 900)], "user": f"u{n % 37}"} for n in range(1000)]


@pytest.fixture
def rows(prep):
    return write_jsonl("a.jsonl", ROWS) + " --label y"


def numbers(written):
    found = {split: written.column("n", split) for split in written.manifest["splits"]}
    assert sorted(n for part in found.values() for n in part) == list(range(1000))
    return found


@pytest.mark.parametrize(
    "split", ["train=0.85,dev=0.15", "train=850,dev=150", "dev=150,train=rest", "train=rest,dev=.15"]
)
def test_splits_have_exact_sizes_and_keep_the_input_order(prep, rows, split):
    found = numbers(prep.convert(f"{rows} --split {split}"))
    assert len(found["dev"]) == 150 and all(part == sorted(part) for part in found.values())
    assert 55 < sum(n < 500 for n in found["dev"]) < 95


def test_the_seed_chooses_the_split(prep, rows):
    first, again, other = (
        numbers(prep.convert(f"{rows} --split train=0.5,dev=0.5 --seed {seed}", f"out{n}"))
        for n, seed in enumerate("112")
    )
    assert first == again and 200 < len(set(first["dev"]) & set(other["dev"])) < 300


def test_strata_and_groups_do_not_depend_on_partitions(prep, rows):
    for way in ("--stratify", "--group user --drop user"):
        arguments = f"{rows} --split train=0.6,dev=0.2,test=0.2 {way} --overwrite"
        whole = prep.convert(arguments, "whole")
        found = numbers(whole)
        assert numbers(prep.convert(f"{arguments} --shard-size 16KB", "cut")) == found
        if way == "--stratify":
            assert whole.statistics("y", "dev")["class_counts"] == {"a": 100, "b": 80, "c": 20}
    groups = [{n % 37 for n in part} for part in found.values()]
    assert sum(map(len, groups)) == 37 and abs(len(found["train"]) - 600) < 28 and "user" not in whole.features


@given(st.lists(st.integers(1, 50), min_size=1, max_size=12), st.lists(st.floats(0.05, 1), min_size=2, max_size=4))
def test_stratified_cuts_meet_every_size_and_stay_near_each_share(counts, weights):
    sizes = split_sizes([weight / sum(weights) for weight in weights], sum(counts), "rows", may_be_empty=True)
    taken = np.diff(list(stratified_cuts(dict(enumerate(counts)), sizes).values()), prepend=0)
    assert (taken >= 0).all() and taken.sum(axis=1).tolist() == counts and taken.sum(axis=0).tolist() == sizes
    assert np.abs(taken - np.outer(counts, sizes) / sum(counts)).max() < len(sizes)


def test_the_shuffle_mixes_the_whole_input(prep, rows):
    written = prep.convert(f"{rows} --shuffle --shard-size 16KB --compression gzip")
    order = numbers(written)["train"]
    assert len(written.shards()) > 4 and written.shards()[0]["path"].endswith("-00000.tfrecord.gz")
    assert abs(np.corrcoef(order, range(1000))[0, 1]) < 0.1 and abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.1
    assert set(collections.Counter(written.column("y")[:100])) == {0, 1, 2}
    assert numbers(prep.convert(f"{rows} --shuffle --seed 1", "other"))["train"] != order


def test_a_shuffle_keeps_the_lengths_of_several_sequences(prep):
    rows = [{"a": [1] * (n % 3), "b": [2] * (n % 5), "c": [n] * (n % 2 + 1)} for n in range(30)]
    shuffled = prep.convert(write_jsonl("a.jsonl", rows) + " --shuffle").records()
    assert shuffled != rows and sorted(shuffled, key=lambda row: row["c"][0]) == rows
    prep.run("verify out --workers 1")


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ("--split train=0.8,dev=0.1", 2, "add up to 0.9"),
        ("--split train=0.8,dev=200", 2, "all fractions or all counts"),
        ("--split train=80,dev=20", 1, "add up to 100, and there are 1,000 rows"),
        ("--split all=1.0", 2, "cannot name a split"),
        ("--input ../x=a.jsonl", 2, "cannot name a split"),
        ("--input dev=a.jsonl", 2, "given to both train and dev"),
        ("--stratify", 2, "Add --split"),
        ("--split a=.2,b=.2,c=.3,d=.3 --group y", 1, "3 groups for 4 splits"),
        ("--split train=.5,dev=.5 --group usr", 1, 'Did you mean "user"?'),
        ("--sentences", 2, "is for plain text"),
        ("--max-length 3", 2, "no feature is a sequence"),
        ("--type n=flaot32", 2, 'Did you mean "float32"?'),
        ("--shard-size big", 2, "is not a size"),
        ("--encoding rot13", 2, "not a text encoding"),
        ("--shufle", 2, 'Did you mean "--shuffle"?'),
        ("--runner Datafow", 2, 'Did you mean "DataflowRunner"?'),
    ],
)
def test_options_that_cannot_work_are_refused(prep, rows, options, code, words):
    assert words in prep.refuse(f"{rows} {options}", code)


def test_an_inferred_schema_can_be_edited_and_given_back(prep):
    write("a.csv", "zip,x,size,junk,y\n123,0.1,S,?,b\n456,,L,?,a\n")
    prep.run("infer-schema a.csv --label y --output schema.json")
    assert (
        prep.convert("a.csv --schema schema.json", "same").serialized() == prep.convert("a.csv --label y").serialized()
    )
    schema = json.loads(Path("schema.json").read_text())
    del schema["features"]["junk"]
    schema["features"] |= {"code": {"column": "zip", "dtype": "string"}, "size": {"classes": ["S", "M", "L"]}}
    schema["features"]["x"]["dtype"], schema["features"]["y"]["classes"] = "float64", ["b", "a"]
    write("schema.json", json.dumps(schema))
    first, second = prep.convert("a.csv --schema schema.json", "edited").records()
    assert (first, second["size"]) == ({"zip": 123, "code": "123", "x": 0.1, "x_present": 1, "size": 0, "y": 0}, 2)
    assert "may hold your edits" in prep.run("infer-schema a.csv --output schema.json", 1).stderr
    write("schema.json", json.dumps(schema).replace("float64", "real"))
    assert "schema.json: the schema is damaged: features.x.dtype" in prep.refuse("a.csv --schema schema.json")


def test_new_data_gets_an_existing_datasets_schema_vocabulary_and_class_ids(prep):
    old = prep.convert(
        write("a.csv", "text,x,y\nred fox,0.5,a\nred hen,1.5,b\n") + " --label y --vocab auto --max-length 2"
    )
    new = prep.convert(write("b.csv", "y,x,text\nb,2,Red cow jumps\n") + " --like out/manifest.json", "new")
    assert (new.features, new.vocabulary()) == (old.features, old.vocabulary())
    assert new.records() == [{"text": [2, 1], "x": 2.0, "y": 1}]
    unlabelled = prep.convert(write("c.csv", "x,text\n2,fox\n") + " --like out", "unlabelled")
    assert unlabelled.records() == [{"text": [3], "x": 2.0}] and "label" not in unlabelled.manifest
    assert '"z" is not among the 2 known classes' in prep.refuse(write("d.csv", "y,x,text\nz,2,a\n") + " --like out")
    assert "Leave out --max-length" in prep.refuse("b.csv --like out --max-length 5", 2)


def test_text_like_a_dataset_labelled_by_name_needs_no_labels(prep):
    prep.convert(write("spam/a.txt", "buy now") + " --label-from-name folder --vocab auto --sentences")
    assert prep.convert(write("new/b.txt", "Now. Buy") + " --like out", "bare").records() == [
        {"ids": [3, 1]},
        {"ids": [2]},
    ]
    edit_manifest("out", lambda fields: fields["options"].update(sentence_rules=2))
    assert "Upgrade Shardwright" in prep.refuse("new/b.txt --like out")


def test_a_matrix_like_another_may_lack_the_label(prep):
    prep.convert(write("a.txt", "0.5 1 7\n1.5 2 8\n") + " --label last")
    assert prep.convert(write("b.txt", "3 4\n") + " --like out", "bare").records() == [{"features": [3, 4]}]
    assert prep.convert(write("c.txt", "3 4 8\n") + " --like out", "full").column("label") == [8]
