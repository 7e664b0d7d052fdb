import json
import random
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from shardwright.pipelines.adopt import scan
from shardwright.pipelines.records import scanning
from shardwright.reader.blocks import ShardReader
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage
from tests.foreign import adopt, example, plain_scan, refusal, starts, unpacked, write_records
from tests.pipelines.running import contents, write, write_jsonl


def refuse(prep, arguments, code=1):
    error = refusal(prep, f"adopt {arguments} --output refused --workers 1", code)
    assert not Path("refused").exists()
    return error


def head(prep, options=""):
    return [json.loads(line) for line in prep.run(f"head out -n 1000 --json {options}").stdout.splitlines()]


def indexed_lengths(name):
    dataset = Dataset.open("out")
    readers = [(ShardReader(dataset, shard), shard.num_blocks) for shard in dataset.split("train").shards]
    return [int(n) for reader, blocks in readers for b in range(blocks) for n in reader.entry(b).lengths[name]]


@pytest.mark.parametrize("batch_bytes", [300, 1 << 20])
def test_features_and_statistics_are_those_of_converting_the_same_rows(prep, monkeypatch, batch_bytes):
    monkeypatch.setattr(scanning, "_BATCH_BYTES", batch_bytes)
    rng = random.Random(0)
    rows = [
        {
            "city": rng.choice(["Oslo", "Łódź"]),
            "label": rng.randrange(3),
            "point": [rng.randrange(-99, 99) / 4 for _ in range(3)],
            "steps": [rng.randrange(-5, 500) for _ in range(4 if number < 50 else rng.randrange(6))],
        }
        for number in range(90)
    ]
    for number, compression in enumerate(["", "GZIP", "ZLIB"]):
        write_records(f"data/{number}.tfrecord", [example(**row) for row in rows[30 * number :][:30]], compression)
    adopted = adopt(prep, "data --label label")
    converted = prep.convert(f"{write_jsonl('rows.jsonl', rows)} --label label", "converted")
    assert adopted.features == converted.features
    assert [shard.get("compression") for shard in adopted.shards()] == [None, "gzip", "zlib"]
    assert adopted.records() == head(prep) == rows
    assert indexed_lengths("steps") == [len(row["steps"]) for row in rows]
    for name in rows[0]:
        ours, theirs = adopted.statistics(name), converted.statistics(name)
        assert ours | {"moments": None} == theirs | {"moments": None}
        for key, value in theirs.get("moments", {}).items():
            assert ours["moments"][key] == pytest.approx(value)


def test_unpacked_lists_are_adopted(prep):
    rows = [{"x": [0.5, float(n)], "y": [-n] * n} for n in range(5)]
    write_records("a", [unpacked(**row) for row in rows])
    assert adopt(prep, "a").types() == {"x": ("float32", [2]), "y": ("int64", [None])}
    assert head(prep) == rows


@pytest.mark.parametrize("batch_bytes", [50, 1 << 20])
def test_a_feature_absent_from_some_records_becomes_a_sequence_and_is_counted(prep, monkeypatch, batch_bytes):
    monkeypatch.setattr(scanning, "_BATCH_BYTES", batch_bytes)
    first = [example(x=1, gap=7), example(x=1, gap=7), example(x=1), example(x=1, gap=7, late=1.5)]
    write_records("data/a", first)
    write_records("data/b", [example(x=1, new=b"\xff")])
    stderr = prep.run("adopt data --output out --workers 1").stderr
    assert f'data/a: record 2 (byte {starts(first)[2]}): "gap" is absent from 2 of 5 records' in stderr
    assert 'data/a: record 0 (byte 0): "new" is absent from 4 of 5' in stderr
    manifest = Dataset.open("out").manifest
    assert {name: str(feature) for name, feature in manifest.features.items()} == {
        "gap": "int64[null]",
        "late": "float32[null]",
        "new": "bytes[null]",
        "x": "int64",
    }
    assert manifest.options["absent"] == {"gap": 2, "late": 4, "new": 4}
    assert manifest.splits["train"].statistics["gap"].lengths.histogram == ((0, 2), (1, 3))
    assert [indexed_lengths(name) for name in ("gap", "new")] == [[1, 1, 0, 1, 0], [0, 0, 0, 0, 1]]
    assert [row["late"] for row in head(prep)] == [[], [], [], [1.5], []]
    assert '"gap" is absent from 2 of the records' in prep.run("inspect out").stdout


def test_a_schema_gives_types_shapes_and_class_names_and_chooses_features(prep):
    pixels = np.arange(2 * 6, dtype="<u2").reshape(2, 6)
    write_records("a", [example(image=pixels[n].tobytes(), y=n, pairs=[1.0] * 2 * (n + 1), id=n) for n in (0, 1)])
    features = {
        "image": {"dtype": "uint16", "shape": [2, 3]},
        "y": {"classes": ["cat", "dog"]},
        "pairs": {"shape": [None, 2]},
    }
    write("schema.json", json.dumps({"format_version": 1, "label": "y", "features": features}))
    adopted = adopt(prep, "a --schema schema.json")
    assert adopted.types() == {"image": ("uint16", [2, 3]), "pairs": ("float32", [None, 2]), "y": ("int64", [])}
    assert adopted.statistics("y")["class_counts"] == {"cat": 1, "dog": 1}
    assert adopted.statistics("image")["moments"]["mean"] == pixels.mean(axis=0).tolist()
    assert indexed_lengths("pairs") == [1, 2]
    assert head(prep)[1] == {"image": [[6, 7, 8], [9, 10, 11]], "pairs": [[1, 1], [1, 1]], "y": 1}


def test_a_vocabulary_marks_a_feature_as_tokens_and_checks_its_ids(prep):
    write("vocab.txt", "[PAD]\n[UNK]\nred\nfox\n")
    write_records("a", [example(words=[2, 3], y=9), example(words=[1, 1], y=8)])
    adopted = adopt(prep, "a --vocab vocab.txt")
    assert adopted.tokens("words") == [["red", "fox"], ["[UNK]", "[UNK]"]]
    assert adopted.statistics("words")["unknown_tokens"] == 2
    assert "moments" not in adopted.statistics("words")
    write_records("b", [example(words=[2, 3], mask=[1, 1]), example(words=[4], mask=[1])])
    assert "--text" in refuse(prep, "b --vocab vocab.txt")
    error = refuse(prep, "b --vocab vocab.txt --text words")
    assert "b: record 1 (byte " in error
    assert '"words" holds the id 4, and the vocabulary has 4 tokens' in error


def test_each_file_goes_to_one_split_whole(prep):
    for number in range(11):
        write_records(f"data/{number:02}", [example(x=number)] * 10)
    write_records("data/empty", [])
    arguments = "data/0* data/empty --input test=data/10 --split train=0.8,dev=0.2"
    adopted = adopt(prep, arguments)
    found = {split: sorted(set(adopted.column("x", split))) for split in ("train", "dev", "test")}
    assert (len(found["dev"]), sorted(found["train"] + found["dev"]), found["test"]) == (2, list(range(10)), [10])
    assert sorted(set(adopt(prep, f"{arguments} --seed 1", "other").column("x", "dev"))) != found["dev"]
    assert "train has 1 file for 2 splits" in refuse(prep, "data/00 --split train=0.5,dev=0.5")


def test_a_shard_cut_short_by_5_bytes_is_named_with_its_record_and_byte(prep):
    records = [example(x=n) for n in range(3)]
    path = Path(write_records("a.tfrecord", records))
    path.write_bytes(path.read_bytes()[:-5])
    assert refuse(prep, "a.tfrecord") == (
        "error: a.tfrecord: record 2 (byte 60): the file was cut short: 5 of its 30 bytes are missing. "
        "Restore it from a copy, or leave it out."
    )


def test_a_gzip_shard_named_tfrecord_is_detected_from_its_contents(prep):
    write_records("a.tfrecord", [example(x=1)], "GZIP")
    (shard,) = adopt(prep, "a.tfrecord").shards()
    assert (shard["compression"], shard["sequential"]) == ("gzip", True)
    assert head(prep) == [{"x": 1}]


SEQUENCE = tf.train.SequenceExample(feature_lists={"feature_list": {"x": {}}}).SerializeToString()


@pytest.mark.parametrize(
    ("second", "options", "problem"),
    [
        (b"plain text", "", "it is not a tf.train.Example"),
        (SEQUENCE, "", "it is a tf.train.SequenceExample"),
        (example(x=0.5, s="ab"), "", '"x" is a float_list here, and an int64_list before'),
        (example(s="ab"), "--label x", 'the label "x" is absent'),
        (example(s="ab"), "--type x=int64[]", '"x" is absent, and its declared type needs it'),
        (example(x=[1, 1], s="ab"), "--type x=int64[]", '"x" has 2 values, which do not fit int64'),
        (example(x=2, s="ab"), "--type x=bool", '"x" holds 2, but its values must be from 0 to 1'),
        (example(x=1, s=b"\xff"), "--type s=string", '"s" is not valid UTF-8'),
        (example(x=1, s="abc"), "--type s=int16", 'the 3 bytes of "s" are no whole number of int16'),
        (example(x=1, s=["ab", "cd"]), "--type s=int16", '"s" has 2 byte strings'),
    ],
)
def test_a_bad_record_is_named_by_file_record_and_byte(prep, second, options, problem):
    records = [example(x=1, s="ab"), second]
    write_records("a", records)
    assert f"error: a: record 1 (byte {starts(records)[1]}): {problem}" in refuse(prep, f"a {options}")


def test_files_that_disagree_on_a_feature_need_it_dropped(prep):
    write_records("a", [example(x=1, y=1)])
    write_records("b", [example(x="1", y=2)])
    assert 'b: record 0 (byte 0): "x" is a bytes_list here, and an int64_list before' in refuse(prep, "a b")
    assert adopt(prep, "a b --drop x").types() == {"y": ("int64", [])}


@pytest.mark.parametrize(
    ("arguments", "code", "problem"),
    [
        ("a --label labl", 1, 'No record has a feature "labl". Did you mean "label"?'),
        ("a --drop z", 1, '--drop "z" matches no column'),
        ("a --type label=float32", 1, '"label" is stored as int64_list, and float32 is read from float_list'),
        ("a --vocab auto", 2, "hold their ids already"),
        ("a --split train=1,dev=1", 2, "Give --split fractions"),
        ("a --schema pads.json", 2, "adopting cannot rewrite records"),
        ("empty", 1, "The files hold no records"),
        ("table.csv", 1, "Check that it is a TFRecord file"),
        ("pads.json", 1, "this is not a TFRecord file"),
    ],
)
def test_what_cannot_be_adopted_is_refused(prep, arguments, code, problem):
    write_records("a", [example(label=1)])
    write("empty", "")
    write("table.csv", "name,age\nsomeone,30\n")
    write("pads.json", '{"format_version": 1, "features": {"label": {"pad_to": 4}}}')
    assert problem in refuse(prep, arguments, code)


def test_overwrite_never_touches_adopted_shards_even_in_the_output_folder(prep):
    for name in "ab":
        write_records(f"out/{name}.tfrecord", [example(x=1, y=0)])
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path("out").iterdir()}
    adopt(prep, "out")
    assert "Nothing was written" in prep.run("adopt out --output out --workers 1").stderr
    assert "--overwrite" in refusal(prep, "adopt out --label y --output out --workers 1")
    assert [shard["path"] for shard in adopt(prep, "out/a.tfrecord --overwrite").shards()] == ["a.tfrecord"]
    assert len(list(Path("out").glob("*.index"))) == 1
    prep.convert(f"{write('a.txt', 'text')} --overwrite")
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in before} == before


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_datasets_own_shards_are_not_adopted_into_its_folder(prep, is_committed):
    prep.convert(write("a.txt", "text"))
    if not is_committed:
        storage.move_all([("out/manifest.json", "out/.shardwright-work/0123/new-manifest.json", 0)])
    Path("link").symlink_to("out")
    before = contents("out")
    assert "would be deleted" in refusal(prep, "adopt link --output out --overwrite --workers 1")
    assert contents("out") == before


def test_paths_survive_a_symlink_and_a_move_and_stale_paths_need_overwrite(prep):
    write_records("tree/data/a", [example(x=1)])
    Path("tree/deep/er").mkdir(parents=True)
    Path("link").symlink_to("tree/deep/er")
    assert adopt(prep, "tree/data", "link/out").shards()[0]["path"] == "../../../data/a"
    assert prep.run("verify link/out --workers 1").stdout.startswith("OK")
    shutil.move("tree", "moved")
    assert prep.run("verify moved/deep/er/out --workers 1").stdout.startswith("OK")
    shutil.move("moved/data", "elsewhere")
    assert "--overwrite" in refusal(prep, "adopt elsewhere --output moved/deep/er/out --workers 1")
    assert adopt(prep, "elsewhere --overwrite", "moved/deep/er/out").column("x") == [1]


def test_a_rerun_reads_only_the_files_that_a_killed_job_had_not_finished(prep, monkeypatch):
    for name in "abc":
        write_records(f"data/{name}", [example(x=[1] * n) for n in range(4)])
    work, tasks = scan.ScanShards.work, []

    def dying_once(step, task):
        tasks.append(task)
        if tasks == [0, 1]:
            raise SystemError
        return work(step, task)

    monkeypatch.setattr(scan.ScanShards, "work", dying_once)
    with pytest.raises(SystemError):
        adopt(prep, "data")
    adopt(prep, "data")
    assert tasks == [0, 1, 1, 2]
    adopt(prep, "data", "again")
    assert contents("out") == contents("again")


def test_beam_gives_the_counts_of_a_plain_scan(beam_prep):
    paths = [write_records(f"data/{n}", [example(x=k) for k in range(n * 700)]) for n in range(3)]
    assert adopt(beam_prep, "data").serialized() == plain_scan(paths)


def test_a_file_that_a_link_also_leads_to_is_adopted_once_and_never_in_two_splits(prep):
    write_records("data/v2/a", [example(x=n) for n in range(3)])
    Path("data/latest").symlink_to("v2")
    assert adopt(prep, "data").column("x") == [0, 1, 2]
    assert "given to both train and test" in refuse(prep, "data/v2 --input test=data/latest", 2)


def test_compressed_records_are_not_left_out_for_their_extension(prep):
    for number, compression in enumerate(["", "GZIP", "ZLIB"]):
        write_records(f"data/{number}.txt", [example(x=number)], compression)
    write("data/words.txt", "x^2 starts as a zlib stream does")
    assert adopt(prep, "data").column("x") == [0, 1, 2]


def test_a_set_of_numbered_shards_that_lacks_one_is_named(prep):
    for number in (0, 1, 3):
        write_records(f"data/part-0000{number}-of-00004.gz", [example(x=number)], "GZIP")
    assert "Only 3 of the 4 shards data/part-*-of-00004.gz" in prep.run("adopt data --output out --workers 1").stderr


def test_minus_one_is_a_class_if_train_has_it_too(prep):
    write_records("a", [example(x=0, y=-1), example(x=1, y=1)])
    write_records("b", [example(x=2, y=-1)])
    assert adopt(prep, "a --input test=b --label y").statistics("y", "test")["class_counts"] == {"-1": 1}


def test_a_rerun_after_a_kill_lists_the_files_where_they_are_now(prep, monkeypatch):
    write_records("old/data/a", [example(x=1)])
    with monkeypatch.context() as patch, pytest.raises(SystemError):
        patch.chdir("old")
        patch.setattr(scan.ScanShards, "finalize", mock.Mock(side_effect=SystemError))
        adopt(prep, "data", "../out")
    shutil.move("old/data", "data")
    assert adopt(prep, "data").column("x") == [1]


def test_a_file_that_was_rewritten_at_the_same_size_is_not_taken_for_the_adopted_one(prep):
    adopt(prep, write_records("a", [example(x=1)]))
    write_records("a", [example(x=2)])
    assert "--overwrite" in refusal(prep, "adopt a --output out --workers 1")
    assert adopt(prep, "a --overwrite").statistics("x")["moments"]["mean"] == [2]


def test_an_id_that_names_each_record_is_no_input_unless_it_is_given_a_type(prep):
    for name in "ab":  # Each split numbers its records from 0.
        write_records(name, [example(id=n, file_id=f"f{n}", user_id=n % 3, x=n, y=n // 5) for n in range(10)])
    adopt(prep, "a --input test=b --label y")
    assert Dataset.open("out").manifest.non_inputs == {"id", "file_id"}
    adopt(prep, "a --label y --type id=int64 --overwrite")
    assert Dataset.open("out").manifest.non_inputs == {"file_id"}
