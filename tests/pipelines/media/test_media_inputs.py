"""Where images come from, and where their labels and splits do: folders, archives, tables and WebDataset tars."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from shardwright.pipelines.build.write import Write
from shardwright.reader import open_records, read_batches
from tests.media import decoded, encoded, pixels, tar, tone, wav, write_pictures
from tests.pipelines.running import contents, upload, write, write_jsonl
from tests.pipelines.samples import parquet

FILES = [encoded(pixels(8, 8, seed)) for seed in range(6)]


def write_files(*names):
    for name, data in zip(names, FILES, strict=False):
        write(f"in/{name}", data)
    return "in"


def labels(written, split="train", name="label"):
    return [written.features[name]["classes"][number] for number in written.column(name, split)]


def test_folders_give_labels_and_what_is_not_an_image_is_named(prep):
    write_files("cat/a.png", "cat/_DSC1.png", "dog/b.png", "dog/._b.png", "_temporary/c.png")
    for name in ("README.md", "cat/a.txt", "dog/c.mov", "labels.csv"):
        write(f"in/{name}", "x")
    notes, written = prep.notes("in"), prep.convert("in")
    assert written.column("path") == ["cat/_DSC1.png", "cat/a.png", "dog/b.png"]
    assert labels(written) == ["cat", "cat", "dog"] and written.features["path"]["input"] is False
    for words in (
        "in/cat/a.txt, in/dog/c.mov",
        "give it as the input instead): in/labels.csv",
        "in/README.md",
        "from its folder",
    ):
        assert words in notes
    assert list(prep.convert("in --drop label,path", "bare").features) == ["image"]


def test_a_folder_of_tables_with_one_picture_is_no_folder_of_images(prep):
    write("in/a.csv", "x\n1\n"), write("in/plot.png", FILES[0])
    assert "in/plot.png: this is a PNG file." in prep.refuse("in")


def test_folders_named_for_splits_are_splits_and_test_may_lack_labels(prep):
    written = prep.convert(write_files("train/cat/a.png", "train/dog/b.png", "val/dog/c.png", "test/d.png"))
    assert (labels(written), labels(written, "val"), written.column("label_present", "test")) == (
        ["cat", "dog"],
        ["dog"],
        [0],
    )


def test_classes_that_are_named_like_splits_stay_classes(prep):
    assert labels(prep.convert(write_files("invalid/a.png", "valid/b.png"))) == ["invalid", "valid"]


@pytest.mark.parametrize("given", ["in.zip", "in.tar", "in.tar.gz", "'in/*/*.jpeg'", "'in/**/*.jpeg'", "shell"])
def test_archives_globs_and_single_files_give_the_folders_rows(prep, given):
    expected = prep.convert(write_pictures("in"), "folder").records()
    for format in ("zip", "tar", "gztar"):
        shutil.make_archive("in", format, ".", "in")
    written = prep.convert(" ".join(map(str, sorted(Path("in").glob("*/*")))) if given == "shell" else given)
    assert written.records() == expected and [entry["num_files"] for entry in written.manifest["inputs"]] == [12]


def test_a_bucket_gives_the_bytes_of_a_local_copy(prep, store):
    prep.convert(f"{write_pictures('in')} --shard-size 3KB --split train=0.5,dev=0.5", "local")
    prep.convert(f"{upload('in', f'{store.root}/in')} --shard-size 3KB --split train=0.5,dev=0.5")
    assert contents("out") == contents("local")


def test_the_size_of_units_changes_neither_the_records_nor_the_digest(prep):
    options = f"{write_pictures('in', 40)} --split train=0.7,dev=0.3 --stratify"
    whole, cut = prep.convert(options, "whole"), prep.convert(f"{options} --shard-size 2KB")
    assert len(cut.shards()) > 5 and cut.manifest["inputs"] == whole.manifest["inputs"]
    assert all(cut.records(split) == whole.records(split) for split in ("train", "dev"))


def test_overlapping_globs_give_a_file_once_and_to_one_split(prep):
    write_files("a1.png", "a2.png", "b1.png")
    assert prep.convert("'in/a*' 'in/*1.png'").column("path") == ["a1.png", "a2.png", "b1.png"]
    assert "in/a1.png is given to both train and dev" in prep.refuse("'in/a*' --input 'dev=in/*1.png'", 2)


def test_a_pattern_names_the_label_the_split_and_other_columns(prep):
    write_files("7_ann_train.png", "8_bob_train.png", "7_cat_test.png")
    written = prep.convert(r"in --label-pattern '(\d)_(?P<speaker>\w+)_(?P<split>[a-z]+)'")
    assert (labels(written), labels(written, "test")) == (["7", "8"], ["7"])
    assert written.column("speaker") == ["ann", "bob"] and written.features["speaker"]["input"] is False
    assert prep.convert(r"in --label-pattern '^(\d)' --type label=float32", "ages").column("label") == [7, 7, 8]
    assert 'in/7_cat_test.png: --label-pattern does not match "7_cat_test.png"' in prep.refuse(
        "in --label-pattern '(.)_train'"
    )
    assert "not a regular expression" in prep.refuse("in --label-pattern '('", 2)
    assert "needs parentheses" in prep.refuse("in --label-pattern x", 2)


def test_a_patterns_group_keeps_its_files_in_one_split(prep):
    for number in range(40):
        write(f"in/{number % 2}_p{number // 4}_{number}.png", FILES[0])
    written = prep.convert(r"in --label-pattern '(\d)_(?P<group>p\d)' --split train=0.7,dev=0.3")
    train, dev = (set(written.column("group", split)) for split in ("train", "dev"))
    assert train and dev and not train & dev


def test_a_pattern_labels_text_files_too(prep):
    write("in/pos_train.txt", "good\nfine\n"), write("in/neg_train.txt", "bad\n"), write("in/neg_dev.txt", "poor\n")
    written = prep.convert("in --label-pattern '(?P<label>[a-z]+)_(?P<split>[a-z]+)'")
    assert (labels(written), written.column("text", "dev")) == (["neg", "pos", "pos"], ["poor"])


def test_a_rerun_knows_the_same_files_and_a_changed_one(prep):
    prep.convert(write_files("a.png", "b.png"))
    os.utime("in/a.png", (0, 0))
    assert "already holds this data" in prep.notes("in")
    write("in/a.png", FILES[0][:-1] + b"\0")
    assert "--overwrite" in prep.run("to-tfrecord in --output out", 1).stderr


def test_a_file_that_is_replaced_during_the_job_is_an_error(prep, monkeypatch):
    def replace_one(step):
        os.utime(write("in/b.png", FILES[1]), (0, 0))
        return 1

    monkeypatch.setattr(Write, "num_tasks", replace_one)
    assert "in/b.png: the file changed while it was read" in prep.refuse(write_files("a.png", "b.png"))


def test_an_append_takes_a_new_folder_and_refuses_one_that_grew(prep):
    prep.convert(write_files("cat/a.png", "dog/b.png"))
    assert "is in the dataset already" in prep.notes("in --append")
    write("in/cat/0.png", FILES[2])
    assert (
        "such as in/cat/a.png, are in the dataset already" in prep.run("to-tfrecord in --append --output out", 1).stderr
    )
    write("more/dog/c.png", FILES[3])
    assert labels(prep.convert("more --append")) == ["cat", "dog", "dog"]


def test_like_takes_files_with_or_without_labels_and_from_a_table(prep):
    prep.convert(write_files("cat/a.png", "dog/b.png") + " --resize 4", "first")
    assert list(prep.convert("in/dog --like first", "flat").features) == ["image", "path"]
    write("new/dog/c.png", FILES[2])
    assert prep.convert("new --like first", "one").column("label") == [1]
    written = prep.convert(write("a.csv", "file,label\nnew/dog/c.png,dog\n") + " --like first")
    assert written.column("label") == [1] and open_records("out")[0]["image"].shape == (4, 4, 3)


def test_a_transform_gets_the_bytes_and_its_output_is_checked(to_tfrecord):
    def mirrored(batch):
        flipped = [encoded(decoded(data)[:, ::-1]) for data in batch["image"].to_pylist()]
        return batch.set_column(0, "image", pa.array(flipped))

    to_tfrecord(write_files("cat/a.png", "dog/b.png"), "out", transform=mirrored)
    assert np.array_equal(open_records("out")[1]["image"], decoded(FILES[1])[:, ::-1])


def test_a_schema_file_keeps_the_images(prep):
    prep.run(f"infer-schema {write_files('cat/a.png', 'dog/b.png')} --output schema.json")
    assert prep.convert("in --schema schema.json").records() == prep.convert("in", "plain").records()


def test_datasets_of_other_codecs_can_be_mixed(prep):
    prep.convert(write_pictures("a", 4, "JPEG"), "jpeg"), prep.convert(write_pictures("b", 4, "PNG"), "png")
    prep.run("mix jpeg=1 png=1 --examples 16 --output mix.json")
    [batch] = read_batches("mix.json", batch_size=16, image_size=8, augment=True)
    assert len({image.tobytes() for image in batch["image"]}) > 8  # Each pass has its own crops.


def test_a_table_of_names_and_labels_gives_the_images_and_keeps_the_names(prep):
    write(f"{write_files('x/a.png', 'x/b.png')}/a.csv", "file,kind\nx/b.png,dog\nx/a.png,cat\n")
    assert 'Took "file" to be the names of image files' in prep.notes("in/a.csv --label kind")
    assert "were not compared" in prep.notes("in/a.csv --label kind")
    written = prep.convert("in/a.csv --label kind")
    assert (written.column("image"), written.column("file")) == ([FILES[1], FILES[0]], ["x/b.png", "x/a.png"])
    assert list(prep.convert("in/a.csv --label kind --type file=string", "text").features) == ["file", "kind"]


def test_a_table_with_other_inputs_stays_as_it_was_until_the_type_is_given(prep):
    write_files("a.png", "b.png")
    write_jsonl("a.jsonl", [{"file": "a.png", "x": 1}, {"file": None, "x": 2}, {"file": "b.png", "x": 3}])
    assert "pass --type file=image, with the folder that holds them as --media-folder." in prep.notes("a.jsonl", "text")
    error = prep.refuse("a.jsonl --type file=image")
    assert error.startswith('error: a.jsonl:1: column "file": "a.png": there is no file ') and "--media-folder" in error
    for codec in ("keep", "raw"):
        prep.convert(f"a.jsonl --type file=image --media-folder in --image-codec {codec}", codec)
        [batch] = read_batches(codec, batch_size=3)
        assert np.array_equal(batch["file"], [decoded(FILES[0]), np.zeros((8, 8, 3)), decoded(FILES[1])])
        assert batch["file_present"].tolist() == [1, 0, 1]


def test_a_small_table_is_divided_by_the_size_of_its_files(prep):
    write("big.png", encoded(np.random.default_rng(0).integers(256, size=(80, 80), dtype=np.uint8)))
    notes = prep.notes(write("a.csv", "file,y\n" + "big.png,1\n" * 20) + " --label y --shard-size 40KB")
    assert "Writing records: 1 of 1" not in notes and len(open_records("out")) == 20


def test_a_web_address_is_a_bad_row_and_is_not_fetched(prep):
    write("a.csv", "file\nhttp://127.0.0.1:9/a.png\n")
    assert "this is no local path" in prep.refuse("a.csv --type file=image")


def test_hugging_faces_parquet_gives_images_and_audio(prep):
    def described(files, extension):
        return [{"bytes": data, "path": f"{number}.{extension}"} for number, data in enumerate(files)]

    clips = [wav(tone()), wav(tone(900))]
    write("a.parquet", parquet({"img": described(FILES[:2], "png"), "sound": described(clips, "wav"), "label": [0, 1]}))
    written = prep.convert("a.parquet --label label")
    assert (written.column("img"), written.column("sound")) == (FILES[:2], clips)
    assert [name for name, feature in written.features.items() if "input" in feature] == ["img.path", "sound.path"]
    [batch] = read_batches("out", batch_size=2)
    assert (batch["img"].shape, batch["sound"].shape) == ((2, 8, 8, 3), (2, 800))
    assert prep.convert("a.parquet --label label --type img=image", "typed").features == written.features


def test_a_plain_column_of_bytes_is_still_read_as_bytes_until_a_size_is_asked_for(to_tfrecord):
    to_tfrecord(pd.DataFrame({"photo": FILES}), "out")
    [stored], [batch] = (read_batches("out", batch_size=6, image_size=size) for size in (None, 8))
    assert stored["photo"].tolist() == FILES and np.array_equal(batch["photo"], list(map(decoded, FILES)))


def shard(count=3):
    return {
        f"part/{number}.{field}": data
        for number in range(count)
        for field, data in {
            "cls": b"%d\n" % (number % 2),
            "json": json.dumps({"size": {"w": number}}).encode(),
            "png": FILES[number],
            "seg.png": FILES[-1 - number],
            "txt": "é".encode(),
        }.items()
    }


@pytest.mark.parametrize(("name", "mode"), [("0.tar", "w"), ("0.tar.gz", "w:gz")])
def test_a_webdataset_gives_a_row_for_each_key(prep, name, mode):
    write(f"in/{name}", tar(shard(), mode))
    written = prep.convert("in")
    assert written.manifest["label"] == "cls"
    assert written.records() == [
        {"cls": n % 2, "json.size.w": n, "image": FILES[n], "seg": FILES[-1 - n], "txt": "é", "key": f"part/{n}"}
        for n in range(3)
    ]


def test_a_webdataset_reports_bad_members_and_a_cut(prep):
    error = prep.refuse(write("a.tar", tar(shard() | {"part/1.json": b"{"})))
    assert error.startswith('error: a.tar: row 2: "part/1.json": Expecting')
    assert prep.refuse(write("a.tar", tar(shard() | {"part/2.png": FILES[0][:-30]}))).startswith(
        'error: a.tar: row 3: column "image"'
    )
    for size in (10 * 1024, 10 * 1024 + 600):  # Between two rows, and inside a member.
        assert "a.tar: the archive is damaged or cut short" in prep.refuse(write("a.tar", tar(shard())[:size]))
