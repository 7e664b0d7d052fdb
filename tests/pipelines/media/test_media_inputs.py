"""Where images come from, and where their labels and splits do: folders, archives, tables and WebDataset tars."""

import json
import os
import shutil
import tarfile
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from shardwright.pipelines.build.write import Write
from shardwright.reader import open_records, read_batches
from shardwright.schemas.features.image import Image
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
    for name in ("README.md", "cat/a.txt", "dog/c.xml", "labels.csv"):
        write(f"in/{name}", "x")
    notes, written = prep.notes("in"), prep.convert("in")
    assert written.column("path") == ["cat/_DSC1.png", "cat/a.png", "dog/b.png"]
    assert labels(written) == ["cat", "cat", "dog"] and written.features["path"]["input"] is False
    for words in (
        "in/cat/a.txt, in/dog/c.xml",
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


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("oak/day oak/night elm/day elm/night", {"train": "elm elm oak oak"}),
        ("photos/oak/day photos/oak photos/elm/a/b", {"train": "elm oak oak"}),
        (
            "Training/oak/day Training/elm/day Testing/oak/day Testing/oak/night",
            {"train": "elm oak", "test": "oak oak"},
        ),
        ("seg_train/seg_train/bus seg_train/seg_train/train seg_test/train", {"train": "bus train", "test": "train"}),
        ("oak/train oak/test elm/train", {"train": "elm oak", "test": "oak"}),
        ("bus car ship train tram", {"train": "bus car ship train tram"}),
        ("bullet_train test_tube vase", {"train": "bullet_train test_tube vase"}),
    ],
)
def test_the_class_is_the_first_folder_that_differs_and_never_a_subfolder_or_a_split(prep, folders, expected):
    written = prep.convert(write_files(*(f"{folder}/a.png" for folder in folders.split())))
    assert {split: " ".join(labels(written, split)) for split in written.manifest["splits"]} == expected


def test_split_folders_are_no_classes_when_they_all_go_to_train_or_hold_no_class(prep):
    write_files("Training/oak/a.png", "Training/elm/a.png", "Testing/oak/a.png")
    assert labels(prep.convert("--input train=in")) == ["oak", "elm", "oak"]
    shutil.rmtree("in")
    assert "label" not in prep.convert(write_files("train/train/a.png", "test/test/a.png"), "bare").features


def test_a_file_outside_the_class_folders_is_named_as_the_reason_for_having_no_labels(prep):
    assert "because in/c.png lies in no class's folder" in prep.notes(write_files("cat/a.png", "dog/b.png", "c.png"))


@pytest.mark.parametrize("given", ["in", "in.zip"])
@pytest.mark.parametrize("table", ["metadata.csv", "metadata.jsonl"])
def test_a_metadata_table_is_joined_by_file_name_and_is_not_left_out(prep, table, given):
    write_files("train/x/a.png", "train/y/b.png", "test/c.png")
    rows = pd.DataFrame({"file_name": ["y/b.png", "./x/a.png"], "label": ["oak", "elm"], "age": [7, 9], "path": "p"})
    text = rows.to_csv(index=False) if table.endswith("csv") else rows.to_json(orient="records", lines=True)
    write(f"in/train/{table}", text)
    shutil.make_archive("in", "zip", ".", "in")
    written = prep.convert(given)
    assert (written.column("image"), labels(written), written.column("age")) == (FILES[:2], ["elm", "oak"], [9, 7])
    assert (written.column("path")[0], written.column("metadata.path")[0]) == ("train/x/a.png", "p")
    assert written.column("label_present", "test") == [0]


def test_metadata_of_clips_gives_text_and_lists_and_is_part_of_the_fingerprint(prep):
    write("in/a.wav", wav(tone()))
    write_jsonl("in/metadata.jsonl", [{"file_name": "a.wav", "said": "good day", "marks": {"at": [0.5, 1]}}])
    written = prep.convert("in --text said --vocab auto")
    assert (written.tokens("said"), written.column("marks.at")) == ([["good", "day"]], [[0.5, 1]])
    write_jsonl("in/metadata.jsonl", [{"file_name": "a.wav", "said": "good bye", "marks": {"at": [0.5, 1]}}])
    assert "another dataset is there" in prep.run("to-tfrecord in --text said --vocab auto --output out", 1).stderr


def test_a_transform_gets_the_metadata_with_its_types(to_tfrecord):
    write(f"{write_files('a.png', 'b.png')}/metadata.csv", "file_name,age\na.png,7\nb.png,12\n")
    to_tfrecord("in", "out", transform=lambda batch: batch.filter(pa.compute.greater(batch["age"], 9)))
    assert [record["path"] for record in open_records("out")] == [b"b.png"]


@pytest.mark.parametrize(
    ("rows", "error"),
    [
        ("a.png,1\n", "in/b.png: in/metadata.csv has no row for it"),
        ("a.png,1\nb.png,2\nc.png,3\n", 'in/metadata.csv:4: "c.png" is not among'),
        ("a.png,1\nb.png,2\na.png,3\n", 'in/metadata.csv:4: "a.png" already has a row, at in/metadata.csv:2'),
        ("a.png,1\nb.png,2\n,3\n", "in/metadata.csv:4: the row has no file_name"),
        ("a.png,1\nb.png,2,3\n", "in/metadata.csv:3: "),
    ],
)
def test_metadata_that_does_not_match_the_files_loses_neither_silently(prep, rows, error):
    write(f"{write_files('a.png', 'b.png')}/metadata.csv", f"file_name,age\n{rows}")
    assert error in prep.refuse("in")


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


def test_the_size_of_partitions_changes_neither_the_records_nor_the_digest(prep):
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
    ages = prep.convert(r"in --label-pattern '^(\d)' --type label=float32", "ages")
    assert (ages.column("label"), ages.column("label", "test")) == ([7, 8], [7])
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
    assert "already holds this data" in prep.notes("in/a.csv --label kind")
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


def captioned(*names):
    return {name: FILES[0] if name.endswith("png") else name.encode() for name in names}


@pytest.mark.parametrize("count", [2, 9])  # With 9, the first members show no whole row.
def test_a_webdataset_that_is_not_sorted_is_refused_with_a_way_to_sort_it(prep, count):
    names = [f"{number}.{field}" for field in ("png", "txt") for number in range(count)]
    error = prep.refuse(write("a.tar", tar(captioned(*names))))
    assert "0.png and 0.txt are one row" in error and "tar --sort=name" in error


@pytest.mark.parametrize(
    "keys",
    [["a1", "b_V1.5", "c3"], ["a", "b.5", "b.6", "b"], ["_x", "y_jpg.rf.1f"], [f"img.{n}" for n in range(200)]],
    ids=["one", "several", "words", "all"],
)
def test_a_dot_in_a_webdatasets_key_does_not_turn_its_files_into_features(prep, keys):
    write("a.tar", tar(captioned(*(f"{key}.{field}" for key in keys for field in ("png", "txt")))))
    assert prep.convert("a.tar").records() == [{"image": FILES[0], "txt": f"{key}.txt", "key": key} for key in keys]


def test_numbered_views_of_one_row_stay_its_fields_and_joined_tars_may_repeat_keys(prep):
    names = [f"{key}.{field}" for key in "ab" for field in ("0.png", "1.png", "txt")]
    with tarfile.open(write("a.tar", tar(captioned(*names))), "a") as joined:
        for name, data in captioned(*names[:3]).items():
            joined.add(write(name, data))
    written = prep.convert("a.tar")
    assert (list(written.features), written.column("key")) == (["0", "1", "txt", "key"], ["a", "b", "a"])


def test_a_link_in_a_webdataset_does_not_leave_its_row_without_a_field(prep):
    link = tarfile.TarInfo("b.png")
    link.type, link.linkname = tarfile.LNKTYPE, "a.png"
    with tarfile.open(write("a.tar", tar(captioned("a.png", "a.txt", "b.txt"))), "a") as archive:
        archive.addfile(link)
    assert "a.tar: b.png is a link" in prep.refuse("a.tar")


def test_the_images_of_one_row_group_are_decoded_on_all_the_cores(prep, monkeypatch):
    files, threads, decode = [*FILES, FILES[0][:-20], *FILES], set(), Image.open
    pa.parquet.write_table(pa.table({"image": files}), "one.parquet")
    arguments = "one.parquet --resize 4 --on-bad-row skip --max-bad-share 0.5"
    prep.convert(f"{arguments} --workers 1", "alone")
    monkeypatch.setattr(Image, "open", lambda *given: threads.add(threading.current_thread()) or decode(*given))
    assert len(prep.convert(f"{arguments} --workers 3").rejects()) == 1
    assert contents("out") == contents("alone") and threads - {threading.current_thread()}
