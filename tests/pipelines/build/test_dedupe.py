"""`--dedupe` keeps exactly the rows that a set of all inputs would."""

import json
import random

import pytest

from shardwright.trainer import load_dataset
from tests.pipelines.running import write, write_jsonl

VALUES = {
    "text": ["", "a", "a ", "A", None, "long " * 5, "long " * 5 + "!"],
    "words": [[], ["ab", "c"], ["a", "bc"], ["abc"], None],
    "x": [0, 1.5, None],
    "flag": [True, False],
    "steps": [[1], [1, 0], [0, 1]],
}


@pytest.mark.parametrize("seed", range(3))
def test_a_held_out_row_beats_train_and_otherwise_the_first_stays(prep, monkeypatch, seed):
    monkeypatch.setattr("shardwright.pipelines.build.dedupe.ROWS_PER_KEY", 150)
    monkeypatch.setattr("shardwright.pipelines.readers.base.BATCH_BYTES", 700)
    rng, sizes = random.Random(seed), {"train": 500, "dev": 100, "test": 60}
    inputs = {split: [{k: rng.choice(v) for k, v in VALUES.items()} for _ in range(n)] for split, n in sizes.items()}
    inputs["train"] += inputs["train"][:150]  # Some unit keeps no row.
    for split, rows in inputs.items():
        write_jsonl(f"{split}.jsonl", [row | {"n": number} for number, row in enumerate(rows)])
    written = prep.convert(
        "train.jsonl --input dev=dev.jsonl --input test=test.jsonl --label n --dedupe --shard-size 10KB"
    )
    seen = set()
    for split in "dev", "test", "train":
        keys = map(json.dumps, inputs[split])
        assert written.column("n", split) == [n for n, key in enumerate(keys) if not (key in seen or seen.add(key))]
    assert written.manifest["rows"]["skipped_because"] == {"repeat": 810 - len(seen)}


def test_repeats_go_before_the_split_and_the_vocabulary_and_bad_rows_do_not_shift_them(prep):
    write("a.txt", b"\xff\n" + b"".join(b"line %d\n" % (n % 10) for n in range(40)))
    written = prep.convert("a.txt --dedupe --vocab auto --split train=8,dev=2 --shuffle --on-bad-row skip")
    assert [len(written.records(split)) for split in ("train", "dev")] == [8, 1]  # Both of dev are "line [UNK]".
    sidecar = json.loads((written.folder / written.manifest["vocabulary"]["sidecar"]["path"]).read_text())
    assert sidecar["counts"] == [0, 0, 8, *[1] * 8]
    assert "not with the dataset's own" in prep.notes(write("b.txt", "new\nnew\n" * 3) + " --append --split train=rest")


@pytest.mark.parametrize("vocabulary", ["auto --max-size 5", "v.txt"])
def test_rows_are_compared_as_the_model_gets_them(prep, vocabulary):
    write("v.txt", "a\nb\nc\n")
    write("train.txt", "a b c\nA  b c a\nc b\nb rare\nb odd\nc c\n")
    arguments = f"train.txt --input dev={write('dev.txt', 'C B')} --vocab {vocabulary} --pad-to 3 --dedupe"
    written = prep.convert(arguments)
    assert list(map(" ".join, written.tokens())) == ["a b c", "b [UNK] [PAD]", "c c [PAD]"]
    assert (len(written.records("dev")), written.manifest["rows"]["skipped_because"]) == (1, {"repeat": 3})


@pytest.mark.parametrize("shard_size", ["1MB", "30"])
def test_sentences_around_a_dropped_one_do_not_become_neighbours(prep, shard_size):
    write("a.txt", "".join(f"sentence {word}\n" for word in "abacdCefg"))
    prep.convert(f"a.txt --vocab auto --dedupe --shard-size {shard_size}")
    (batch,) = load_dataset("out", batch_size=9, consecutive=True).as_numpy_iterator()
    assert batch["document_start"].tolist() == [True, False, True, False, True, False, False]


def test_long_documents_are_compared_to_their_ends(prep, monkeypatch):
    monkeypatch.setattr("shardwright.pipelines.readers.whole_documents.PART_CHARACTERS", 20)
    monkeypatch.setattr("shardwright.pipelines.readers.small_files.MAX_BYTES", 0)
    for name, ending in zip("abc", "121", strict=True):
        write(f"text/{name}.txt", "the same start " * 9 + ending)
    written = prep.convert("text --whole-documents --tokenizer byte --pack 136 --dedupe")
    assert [bytes(ids[-1:]) for ids in written.column("ids")] == [b"1", b"2"]


def test_the_reports_advice_removes_the_leak(prep):
    write("a.csv", "x,y\n1,a\n2,b\n")
    write("b.csv", "x,y\n2,a\n")
    arguments = "a.csv --input dev=b.csv --label y"
    prep.convert(arguments)
    assert "--dedupe" in prep.run("report out --output report.html").stdout
    prep.convert(f"{arguments} --dedupe --overwrite")
    assert "also in" not in prep.run("report out --output report.html").stdout
