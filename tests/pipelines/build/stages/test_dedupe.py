"""`--dedupe` keeps exactly the rows that a set of all rows, as they were read, would."""

import json
import random

import pytest
from PIL import Image

from shardwright.trainer import load_dataset
from tests.pipelines.running import Written, edit_manifest, write, write_jsonl
from tests.tiers import slow

VALUES = {
    "text": ["", "a", "a ", "A", None, "long " * 5, "long " * 5 + "!"],
    "words": [[], ["ab", "c"], ["a", "bc"], ["abc"], None],
    "x": [0, 1.5, None],
    "flag": [True, False],
    "steps": [[1], [1, 0], [0, 1]],
}


@pytest.mark.parametrize("seed", [0, *slow(1, 2)])
def test_a_held_out_row_beats_train_and_otherwise_the_first_stays(prep, monkeypatch, seed):
    monkeypatch.setattr("shardwright.pipelines.build.hash_groups.GROUP_ENTRIES", 150)
    monkeypatch.setattr("shardwright.pipelines.readers.base.BATCH_BYTES", 700)
    rng, sizes = random.Random(seed), {"train": 500, "dev": 100, "test": 60}
    inputs = {split: [{k: rng.choice(v) for k, v in VALUES.items()} for _ in range(n)] for split, n in sizes.items()}
    inputs["train"] += inputs["train"][:150]  # Some partition keeps no row.
    for split, rows in inputs.items():
        write_jsonl(f"{split}.jsonl", [row | {"n": number} for number, row in enumerate(rows)])
    written = prep.convert(
        "train.jsonl --input dev=dev.jsonl --input test=test.jsonl --keep n --dedupe --shard-size 10KB"
    )
    seen = set()
    for split in "dev", "test", "train":
        keys = map(json.dumps, inputs[split])
        assert written.column("n", split) == [n for n, key in enumerate(keys) if not (key in seen or seen.add(key))]
    assert written.manifest["rows"]["skipped_because"] == {"repeat": 810 - len(seen)}


def test_repeats_go_before_the_split_and_the_vocabulary_and_bad_rows_do_not_shift_them(prep):
    write("a.txt", b"\xff\n" + b"".join(b"line %d\n" % (n % 10) for n in range(40)))
    written = prep.convert("a.txt --dedupe --vocab auto --split train=8,dev=2 --shuffle --on-bad-row skip")
    assert [len(written.records(split)) for split in ("train", "dev")] == [8, 2]
    sidecar = json.loads((written.folder / written.manifest["vocabulary"]["sidecar"]["path"]).read_text())
    assert sidecar["counts"] == [0, 0, 8, *[1] * 8]


@pytest.mark.parametrize("vocabulary", ["auto --max-size 5", "v.txt"])
def test_texts_that_differ_in_case_unknown_words_or_beyond_the_cut_all_stay(prep, vocabulary):
    write("v.txt", "a\nb\nc\n")
    write("train.txt", "a b c\nA b c\na b c a\nb rare\nb odd\nc b\nb odd\n")
    written = prep.convert(f"train.txt --input dev={write('dev.txt', 'c b')} --vocab {vocabulary} --pad-to 3 --dedupe")
    assert list(map(" ".join, written.tokens())) == ["a b c"] * 3 + ["b [UNK] [PAD]"] * 2
    assert (len(written.records("dev")), written.manifest["rows"]["skipped_because"]) == (1, {"repeat": 2})


def test_numbers_that_float32_cannot_tell_apart_all_stay_and_spellings_of_one_do_not(prep):
    write("a.csv", "lat,n\n" + "".join(f"48.2000{n:03d},7\n" for n in range(50)) + "48.200000,7\n4.82e1,7\n,7\n0,7\n")
    written = prep.convert("a.csv --dedupe")
    assert written.features["lat"]["dtype"] == "float32" and len(written.records()) == 52


def test_rows_whose_labels_differ_stay_and_are_counted(prep):
    write("a.csv", "shop,item,sold\n" + "".join(f"{n % 3},5,{int(n % 3 > 0 and n > 20)}\n" for n in range(30)))
    printed = prep.run("to-tfrecord a.csv --label sold --dedupe --output out").stdout
    assert [(row["shop"], row["sold"]) for row in Written("out").records()] == [(0, 0), (1, 0), (2, 0), (1, 1), (2, 1)]
    assert "4 rows are kept that have the inputs of another row, and a different label" in printed
    prep.convert(write("b.csv", "shop,item,sold\n0,5,1\n") + " --append")
    assert "6 rows are kept" in prep.run("inspect out").stdout


@pytest.mark.parametrize("stored", ["", "--drop at"])
def test_events_that_differ_only_in_their_time_stay(prep, stored):
    times = [f"2024-05-{day:02d}" for day in range(1, 11)] + ["2024-05-03T00:00:00Z", "4 May 2024"]
    write("a.csv", "at,x\n" + "".join(f"{time},1\n" for time in times))
    written = prep.convert(f"a.csv --time at --split train=0.8,dev=0.2 --dedupe {stored}")
    assert (len(written.records()), len(written.records("dev"))) == (8, 2)


@pytest.mark.parametrize("options", ["", "--pack 16"])
def test_a_documents_own_id_does_not_hide_that_it_is_a_duplicate(prep, options):
    write_jsonl("a.jsonl", [{"id": f"doc-{n}", "text": f"text {n % 20}"} for n in range(30)])
    written = prep.convert(f"a.jsonl --text text --tokenizer byte --dedupe {options}")
    assert written.manifest["rows"]["skipped_because"] == {"repeat": 10}


def test_images_are_compared_by_their_files_and_not_after_shrinking(prep):
    for name, corner in zip("abc", (0, 1, 0), strict=True):
        image = Image.new("L", (64, 64))
        image.putpixel((0, 0), corner)
        image.save(write(f"in/{name}.png", b""))
    assert prep.convert("in --resize 2 --dedupe").column("path") == ["a.png", "b.png"]


def forget_hashes(fields):
    del fields["options"]["job_files"]


@pytest.mark.parametrize("has_hashes", [True, False])
@pytest.mark.parametrize("options", ["", "--pack 8", "--pack 8 --shuffle --packing best-fit"])
@pytest.mark.parametrize("job", ["--append", "--like first"])
def test_a_later_job_adds_no_duplicate_of_an_earlier_row_even_a_held_out_one(prep, job, options, has_hashes):
    texts = [f"document {n} " * (n % 3 + 1) for n in range(30)]
    split = "--split train=0.5,dev=0.5"
    write_jsonl("a.jsonl", [{"text": text} for text in texts[:20]])
    prep.convert(f"a.jsonl --text text --tokenizer byte --dedupe --shard-size 1KB {split} {options}", "first")
    if not has_hashes:
        edit_manifest("first", forget_hashes)
    write_jsonl("b.jsonl", [{"text": text} for text in texts[5:] + texts[25:]])
    rows = prep.convert(f"b.jsonl {split} {job}", "first" if job == "--append" else "out").manifest["rows"]
    assert (rows["written"], rows["skipped_because"]) == (30 if job == "--append" else 10, {"repeat": 20})


def test_an_append_of_nothing_but_duplicates_adds_no_row(prep):
    prep.convert(write("a.csv", "x\n1\n2\n3\n4\n") + " --dedupe --shuffle --split train=0.5,dev=0.5")
    assert prep.convert(write("b.csv", "x\n2.0\n1.0\n") + " --append").manifest["rows"]["written"] == 4
    assert prep.run("verify out --workers 1").exit_code == 0


@pytest.mark.parametrize("shard_size", ["1MB", "30"])
def test_sentences_around_a_dropped_one_do_not_become_neighbours(prep, shard_size):
    write("a.txt", "".join(f"sentence {word}\n" for word in "abacdcefg"))
    prep.convert(f"a.txt --vocab auto --dedupe --shard-size {shard_size}")
    (batch,) = load_dataset("out", batch_size=9, consecutive=True).as_numpy_iterator()
    assert batch["document_start"].tolist() == [True, False, True, False, True, False, False]


def test_long_documents_are_compared_to_their_ends(prep, monkeypatch):
    monkeypatch.setattr("shardwright.pipelines.readers.text.PART_CHARACTERS", 20)
    monkeypatch.setattr("shardwright.pipelines.readers.small_files.MAX_BYTES", 0)
    for name, ending in zip("abc", "121", strict=True):
        write(f"text/{name}.txt", "the same start " * 9 + ending)
    written = prep.convert("text --whole-documents --tokenizer byte --pack 136 --dedupe")
    assert [bytes(ids[-1:]) for ids in written.column("ids")] == [b"1", b"2"]


def test_the_reports_advice_removes_the_leak(prep):
    write("a.csv", "x,y\n1,a\n2,b\n")
    write("b.csv", "x,y\n2,b\n")
    arguments = "a.csv --input dev=b.csv --label y"
    prep.convert(arguments)
    assert "--dedupe" in prep.run("report out --output report.html").stdout
    prep.convert(f"{arguments} --dedupe --overwrite")
    assert "also in" not in prep.run("report out --output report.html").stdout
