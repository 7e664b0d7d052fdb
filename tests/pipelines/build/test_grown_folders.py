"""Appending a folder of images or audio that has new files."""

import os

import pytest

from shardwright.pipelines.build import grown_folders
from tests.media import encoded, pixels, tone, wav
from tests.pipelines.running import upload, write


def add(*names, start=0):
    for seed, name in enumerate(names, start):
        os.utime(write(name, encoded(pixels(8, 8, seed))), (start, start))


def rows(written, split="train"):
    classes = written.features["label"]["classes"]
    return [(record["path"], classes[record["label"]]) for record in written.records(split)]


def refusal(prep, inputs="in"):
    return prep.run(f"to-tfrecord {inputs} --append --output out", 1).stderr


def copy_anew(folder):
    """As after a download, the files' times no longer show which are old."""
    for path in sorted(os.path.join(root, name) for root, _, names in os.walk(folder) for name in names):
        os.utime(path, (10**6 - len(path), 10**6 - len(path)))


@pytest.mark.parametrize("is_copied", [False, True])
def test_only_the_new_files_are_added_with_the_datasets_own_classes_and_splits(prep, is_copied):
    add("in/train/cat/b.png", "in/train/dog/b.png", "in/test/dog/b.png")
    prep.convert("in --resize 4")
    for start, names in (10, ["train/cat/a10", "train/dog/c10", "test/cat/a10"]), (20, ["train/dog/night/a200"]):
        add(*(f"in/{name}.png" for name in names), start=start)
        if is_copied:
            copy_anew("in")
        written = prep.convert("in --append")
    assert [label for _, label in rows(written)] == ["cat", "dog", "cat", "dog", "dog"]
    whole = prep.convert("in --resize 4", "whole")
    assert all(sorted(written.serialized(split)) == sorted(whole.serialized(split)) for split in ("train", "test"))
    assert "Nothing was written" in prep.notes("in --append")


def test_a_folder_of_clips_in_a_bucket_takes_new_files_between_the_old_ones(prep, store):
    for numbers in (range(0, 12, 2), range(12)):
        for number in numbers:
            write(f"in/{number:02}.wav", wav(tone(300 + number)))
        written = prep.convert(f"{upload('in', f'{store.root}/in')} --shard-size 8KB --append")
    assert written.column("path") == [f"{number:02}.wav" for number in (*range(0, 12, 2), *range(1, 12, 2))]


def test_files_that_were_rejected_or_dropped_as_duplicates_are_not_tried_again(prep):
    add("in/a.png", "in/b.png"), add("in/c.png"), write("in/d.png", b"damaged")
    prep.convert("in --dedupe --drop label --on-bad-row skip --max-bad-share 0.5")
    add("in/new.png", start=5), copy_anew("in")
    assert prep.convert("in --append").manifest["rows"]["read"] == 5


def test_a_dataset_that_stores_no_paths_takes_new_files_too(prep):
    add("in/a.png", "in/b.png")
    prep.convert("in --drop path")
    add("in/0.png", start=5)
    assert len(prep.convert("in --append").records()) == 3


@pytest.mark.parametrize("options", ["", "--drop path"])
@pytest.mark.parametrize("changed", ["a", "b", "a b"])
def test_a_file_that_was_changed_in_place_is_a_stop(prep, changed, options):
    add("in/a.png", "in/b.png")
    prep.convert(f"in {options}")
    add(*(f"in/{name}.png" for name in changed.split()), "in/c.png", start=5)
    assert "some were changed, moved or removed" in refusal(prep)


@pytest.mark.parametrize("inputs", ["data/in/dog", "'data/in/d*/*.png'", "data/in/dog/b.png", "data"])
def test_old_files_are_not_added_twice_through_another_path(prep, inputs):
    add("data/in/cat/a.png", "data/in/dog/b.png")
    prep.convert("data/in --drop label")
    os.remove("data/in/cat/a.png")
    assert "dog/b.png" in refusal(prep, inputs)


def test_another_folder_with_the_same_names_is_new_and_no_record_is_read_to_tell(prep, monkeypatch):
    add("in/cat/a.png", "in/dog/a.png"), add("more/dog/a.png", start=5)
    prep.convert("in")
    monkeypatch.delattr(grown_folders, "_paths_in_records")
    assert [label for _, label in rows(prep.convert("more --append"))] == ["cat", "dog", "dog"]


def test_metadata_may_grow_with_the_folder_and_may_not_change(prep):
    add("in/a.png", "in/b.png")
    write("in/metadata.csv", "file_name,label\na.png,oak\nb.png,elm\n")
    prep.convert("in")
    add("in/c.png", start=5)
    write("in/metadata.csv", "file_name,label\na.png,elm\nb.png,elm\nc.png,oak\n")
    assert "some were changed" in refusal(prep)
    write("in/metadata.csv", "file_name,label\nc.png,oak\na.png,oak\nb.png,elm\n")
    assert rows(prep.convert("in --append")) == [("a.png", "oak"), ("b.png", "elm"), ("c.png", "oak")]


def as_the_last_release_read_it(prep, monkeypatch):
    """It took the innermost folder for the class, joined no metadata, and knew only `train` as a split's folder."""
    with monkeypatch.context() as patch:
        patch.setattr("shardwright.pipelines.readers.media.row_facts.is_metadata_table", lambda path: False)
        patch.setattr(
            "shardwright.pipelines.readers.guessing.media.labels_of",
            lambda folders, classes: {folder: folder.innermost for folder in folders},
        )
        prep.convert("--input train=in")


def test_an_older_dataset_keeps_its_own_rule_for_labels(prep, monkeypatch):
    add("in/oak/day/a.png", "in/elm/night/a.png")
    table = "file_name,label\noak/day/a.png,x\nelm/night/a.png,y\n"
    write("in/metadata.csv", table)
    as_the_last_release_read_it(prep, monkeypatch)
    add("in/ash/day/a.png", start=5), write("in/metadata.csv", f"{table}ash/day/a.png,x\n")
    assert [label for _, label in rows(prep.convert("in --append"))] == ["night", "day", "day"]


def test_an_older_dataset_with_its_test_folder_in_train_gets_no_second_rule_for_splits(prep, monkeypatch):
    add("in/Training/oak/a.png", "in/Training/elm/a.png", "in/Testing/oak/a.png")
    as_the_last_release_read_it(prep, monkeypatch)
    add("in/Testing/elm/b.png", start=5)
    add("more/Training/oak/c.png", "more/Testing/oak/c.png", start=7)
    assert "--input train=PATH" in refusal(prep) and "has Testing/oak/ in train" in refusal(prep, "more")
    assert rows(prep.convert("--input train=in --append"))[3:] == [("Testing/elm/b.png", "elm")]
