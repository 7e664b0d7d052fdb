"""Folders and files that are named as splits."""

import shutil
from pathlib import Path

import pytest

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.readers.guessing.splits import SplitContext, splits_of
from shardwright.schemas.errors import ShardwrightError
from tests.media import encoded, pixels, tar
from tests.pipelines.running import write


def splits(names, are_media=False, **options):
    paths = {f"/in/{name}": name for name in names.split()}
    found = splits_of(paths, SplitContext(Options(**options), ["/in/"]), are_media)
    return " ".join(found[path].split if found else "train" for path in paths)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("Training/a.csv TESTING/a.csv Validation-Set/a.csv", "train test validation"),
        ("train.csv dev.csv test.csv", "train dev test"),
        ("trainData.csv testset.csv held_out.csv", "train test holdout"),
        ("wiki.train.tokens wiki.valid.tokens", "train valid"),
        ("train2017/a.json val2017/a.json", "train val"),
        ("train-images-idx3-ubyte.gz t10k-images-idx3-ubyte.gz", "train test"),
        ("en/train.csv de/train.csv de/test/0.csv", "train train test"),
        ("split=train/part-0.csv split=test/part-0.csv", "train test"),
        ("blood_test_train.csv blood_test_test.csv", "train test"),
        ("train/test_tube/a.txt test/bullet_train/a.txt", "train test"),
        ("train/a.csv train_more/a.csv test_a/a.csv test_b/a.csv", "train train test_a test_b"),
        ("train/a.csv test/a.csv extra/a.csv", "train test extra"),
        ("train-00000-of-00001.arrow test-00000-of-00001.arrow other-00000-of-00001.arrow", "train test other"),
        ("train.zip/a.csv test.zip/a.csv", "train test"),
        ("dev.csv test.csv", "dev test"),
    ],
)
def test_plainly_named_splits_do_not_go_to_train(names, expected):
    assert splits(names) == expected


@pytest.mark.parametrize(
    "names",
    [
        "test.csv",
        "test-0.csv test-1.csv",
        "blood_test_2023.csv blood_test_2024.csv",
        "contest.csv latest.csv devices.csv interval.csv",
        "valid.txt invalid.txt",
        "train.csv more.csv",
        "pkg/train.py pkg/eval.py pkg/test/test_core.py setup.py",
        "the_acid_test.txt " + " ".join(f"{number}.txt" for number in range(100)),
    ],
)
def test_a_word_that_divides_nothing_holds_nothing_out(names):
    assert set(splits(names).split()) == {"train"}


@pytest.mark.parametrize(
    ("names", "are_media"),
    [
        ("train.csv test.csv sample_submission.csv", False),
        ("data.csv test.csv", False),
        ("adult.data adult.test", False),
        ("train.txt val.txt trainval.txt", False),
        ("ab_test.csv dev_tools.csv", False),
        ("train/ bus/", True),
        ("train/ test_tube/ vase/", True),
        ("cat/ dog/ test/", True),
        ("cat/train/ cat/test/ dog/", True),
    ],
)
def test_names_that_fit_two_readings_are_a_stop(names, are_media):
    with pytest.raises(ShardwrightError, match="may name the split"):
        splits(names, are_media)


def test_a_name_that_the_user_calls_a_label_is_no_split():
    assert splits("train/ bus/", True, label_from_name="folder") == "train train"
    assert splits("test.txt essay.txt", label_from_name="file") == "train train"


def test_an_input_folder_is_in_doubt_at_any_depth_and_a_known_class_never_is():
    paths = {"/a/test/cat/": "a", "/b/more/cat/": "b"}
    with pytest.raises(ShardwrightError, match="may name the split test"):
        splits_of(paths, SplitContext(Options(), ["/a/test/", "/b/more/"]), are_media=True)
    known = SplitContext(Options(), ["/in/"], has_train=True, classes={"bullet_train", "test_tube"})
    assert not splits_of({"/in/bullet_train/": "a", "/in/test_tube/": "b"}, known, are_media=True)


def by_split(written, column="x"):
    return {split: written.column(column, split) for split in written.manifest["splits"]}


@pytest.mark.parametrize("inputs", ["in", "'in/*.csv'", "in/Testing.csv in/Training.csv", "in.zip"])
def test_every_way_of_naming_the_files_holds_the_test_file_out(prep, inputs):
    write("in/Training.csv", "x\n1\n"), write("in/Testing.csv", "x\n2\n")
    shutil.make_archive("in", "zip", ".", "in")
    assert by_split(prep.convert(inputs)) == {"train": [1], "test": [2]}


def test_held_out_files_reach_neither_a_vocabulary_nor_the_rows_that_are_divided(prep):
    write("in/train/a.txt", "one\ntwo\n"), write("in/test/a.txt", "secret\n")
    prep.run("build-vocab in --output vocab.txt")
    assert "one" in Path("vocab.txt").read_text() and "secret" not in Path("vocab.txt").read_text()
    written = prep.convert("in --split train=0.5,dev=0.5")
    assert written.column("text", "test") == ["secret"] and len(written.records("dev")) == 1
    assert by_split(prep.convert("in --like out", "like"), "text") == {"train": ["one", "two"], "test": ["secret"]}
    assert by_split(prep.convert("--input train=in", "all"), "text") == {"train": ["secret", "one", "two"]}


def test_webdataset_shards_and_adopted_shards_keep_their_splits(prep):
    for name in ("train-000", "val-000"):
        write(f"in/{name}.tar", tar({"0.png": encoded(pixels(8, 8)), "0.txt": name.encode()}))
    written = prep.convert("in")
    assert by_split(written, "txt") == {"train": ["train-000"], "val": ["val-000"]}
    for split in ("train", "val"):
        write(
            f"theirs/mine-{split}.tfrecord-00000-of-00001", Path("out", written.shards(split)[0]["path"]).read_bytes()
        )
    assert "val    1 example" in prep.run("adopt theirs --output adopted --workers 1").stdout


@pytest.mark.parametrize(
    ("first", "later", "inputs", "split"),
    [
        ("a.csv", "test.csv", "test.csv", "test"),
        ("a.csv", "data/Testing/b.csv", "data/Testing", "test"),
        ("shop_train.csv", "shop_test.csv", "shop_test.csv", "test"),
        ("blood_test_1.csv", "blood_test_2.csv", "blood_test_2.csv", "train"),
        ("a.csv", "dev/project/b.csv", "dev/project/b.csv", "train"),
        ("a.csv", "shop_test.csv", "shop_test.csv", None),
        ("a.csv", "data/test/b.csv", "data/test/b.csv", None),
        ("test.csv", "test2.csv", "test2.csv", None),
    ],
)
def test_an_append_does_not_put_a_held_out_file_in_train(prep, first, later, inputs, split):
    prep.convert(write(first, "x\n1\n"))
    write(later, "x\n2\n")
    if split:
        assert prep.convert(f"{inputs} --append").column("x", split)[-1] == 2
    else:
        assert "--input train=PATH" in prep.run(f"to-tfrecord {inputs} --append --output out", 1).stderr
