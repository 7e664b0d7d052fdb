"""Plain text, as people save it."""

import codecs

import numpy as np
import pytest

from shardwright.pipelines.core import limits
from shardwright.pipelines.readers import base
from shardwright.reader.blocks import ShardReader
from shardwright.schemas.format.manifest import Dataset
from tests.pipelines.running import write

LINES = ["naïve ☃ café", "  indented", "𝄞 clef", "x", "last line"]
TEXT = "\n".join(LINES) + "\n"
SAVED = {
    "bom": codecs.BOM_UTF8 + TEXT.encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "no final newline": TEXT.rstrip().encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "joined boms": b"".join(codecs.BOM_UTF8 + line.encode() + b"\r\n" for line in LINES),
}


def document_starts(folder, split="train"):
    dataset = Dataset.open(folder)
    readers = [(ShardReader(dataset, shard), shard) for shard in dataset.split(split).shards]
    entries = [reader.entry(block) for reader, shard in readers for block in range(shard.num_blocks)]
    starts = np.flatnonzero(np.concatenate([entry.document_starts for entry in entries])).tolist()
    assert len(starts) == dataset.split(split).num_documents
    return starts


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("edges", ["none", "at every byte", "batches of 5 bytes"])
def test_every_way_of_saving_gives_the_same_records(prep, monkeypatch, way, edges):
    if edges == "batches of 5 bytes":
        monkeypatch.setattr(base, "BATCH_BYTES", 5)
    written = prep.convert(write("a.txt", SAVED[way]) + " --shard-size 2" * (edges == "at every byte"))
    assert written.column("text") == LINES
    assert written.manifest["rows"]["read"] == len(LINES)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_byte_order_mark_needs_the_encoding_that_its_error_names(prep, encoding):
    assert f"--encoding {encoding}" in prep.refuse(write("a.txt", "one\ntwo\n".encode(encoding)))
    assert prep.convert(f"a.txt --encoding {encoding}").column("text") == ["one", "two"]


@pytest.mark.parametrize("size", ["1MB", "20"])
def test_latin1_is_reported_by_line_and_never_replaced(prep, size):
    write("a.txt", ("fine\n" * 30 + "un café\nfine\nthé\n").encode("latin-1"))
    error = prep.refuse(f"a.txt --shard-size {size}")
    assert "a.txt:31: byte 0xE9 at character 7" in error and "--encoding" in error
    assert prep.convert("a.txt --encoding latin-1").column("text")[30:] == ["un café", "fine", "thé"]


def test_bytes_that_are_invalid_in_the_given_encoding_are_reported_by_line(prep):
    assert "a.txt:2: character 2 is not valid cp1252" in prep.refuse(
        write("a.txt", b"ok\na\x81\n") + " --encoding cp1252"
    )


def test_lines_without_tokens_are_counted_and_never_written(prep):
    written = prep.convert(write("a.txt", "one\n\n \t\n\xa0\u3000\ntwo\u2028three\n") + " --vocab auto")
    assert written.tokens() == [["one"], ["two", "three"]]
    assert written.manifest["rows"]["skipped_because"] == {"blank line": 3}


def test_sentences_are_cut_to_a_length_and_the_cuts_are_counted(prep):
    write("a.txt", 'Mr. Smith left. "Why?" she asked. It was a very long day indeed!\n')
    written = prep.convert("a.txt --vocab auto --sentences --max-length 5")
    assert [" ".join(tokens) for tokens in written.tokens()] == [
        "mr . smith left .",
        '" why ? " she',
        "it was a very long",
    ]
    assert written.statistics("ids")["lengths"] == {
        "min": 5,
        "max": 5,
        "total": 15,
        "truncated": 2,
        "histogram": [[5, 3]],
    }


@pytest.mark.parametrize("size", ["1MB", "14"])
@pytest.mark.parametrize(
    ("boundary", "starts"), [("file", [0, 5]), ("blank-line", [0, 3, 5]), ("line", [0, 2, 3, 4, 5])]
)
def test_document_boundaries_do_not_depend_on_shards(prep, size, boundary, starts):
    write("in/a.txt", "\nOne. Two.\nThree.\n\n\nFour.\nFive.\n")
    write("in/b.txt", "Six. Seven.\n")
    prep.convert(f"in --sentences --documents {boundary} --shard-size {size}")
    assert document_starts("out") == starts


def test_ordered_text_is_split_in_stretches_and_each_gap_starts_a_document(prep):
    write("a.txt", "".join(f"line {n}\n" for n in range(1003)))
    written = prep.convert("a.txt --split train=0.8,dev=0.2 --shard-size 4KB")
    numbers = {split: [int(text.split()[1]) for text in written.column("text", split)] for split in ("train", "dev")}
    assert (len(numbers["dev"]), sorted(numbers["train"] + numbers["dev"])) == (201, list(range(1003)))
    for split, kept in numbers.items():
        assert kept == sorted(kept)
        assert document_starts("out", split) == np.flatnonzero(np.diff(kept, prepend=-5) > 1).tolist()
    assert 1 < len(document_starts("out", "dev")) <= 6


@pytest.mark.parametrize("size", ["1MB", "150"])
def test_a_split_by_document_keeps_each_document_whole(prep, size):
    write("a.txt", "\n".join("".join(f"doc {doc} line {n}\n" for n in range(1 + doc % 4)) for doc in range(20)))
    written = prep.convert(
        f"a.txt --documents blank-line --split-by document --split train=0.75,dev=0.25 --shard-size {size}"
    )
    train, dev = ({text.split()[1] for text in written.column("text", split)} for split in ("train", "dev"))
    assert (len(train), len(dev), train & dev) == (15, 5, set())
    assert len(document_starts("out", "dev")) == 5


@pytest.mark.parametrize("batch_bytes", [7, 1 << 20])
def test_wrapped_lines_are_joined_up_to_each_blank_line(prep, monkeypatch, batch_bytes):
    monkeypatch.setattr(base, "BATCH_BYTES", batch_bytes)
    write("a.txt", "It was a \r\n  long day. It\r\nended.\r\n\r\nChapter\r\n\r\nThe end\r\ncame.")
    assert prep.convert("a.txt --unwrap", "whole").column("text")[::2] == [
        "It was a long day. It ended.",
        "The end came.",
    ]
    written = prep.convert("a.txt --unwrap --sentences --documents blank-line --shard-size 40")
    assert written.column("text") == ["It was a long day.", "It ended.", "Chapter", "The end came."]
    assert document_starts("out") == [0, 2, 3]


def test_shuffled_text_has_no_documents(prep):
    assert "num_documents" not in prep.convert(write("a.txt", TEXT) + " --shuffle").manifest["splits"]["train"]


def test_labels_come_from_names_or_from_a_second_file(prep):
    write("in/spam/1.txt", "buy\nnow\n")
    write("in/ham/1.txt", "hello\n")
    written = prep.convert("in --label-from-name folder")
    assert written.features["label"]["classes"] == ["ham", "spam"]
    assert written.records() == [
        {"text": "hello", "label": 0},
        {"text": "buy", "label": 1},
        {"text": "now", "label": 1},
    ]
    write("a.txt", "One. Two.\nThree.\n")
    written = prep.convert(f"a.txt --sentences --labels {write('y.txt', '7' + chr(10) + '9')}", "second")
    assert written.column("label") == [7, 7, 9]


def test_a_blank_label_does_not_shift_the_ones_after_it(prep):
    write("a.txt", "one\ntwo\nthree\n")
    write("y.txt", "a\n\nb\n")
    assert 'a.txt:2: column "label": the label is missing' in prep.refuse("a.txt --labels y.txt")
    written = prep.convert("a.txt --labels y.txt --on-bad-row skip --max-bad-share 0.5")
    assert written.records() == [{"text": "one", "label": 0}, {"text": "three", "label": 1}]


def test_a_line_past_the_limit_is_refused(prep, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 1 << 20)
    monkeypatch.setattr(base, "BATCH_BYTES", 1 << 16)
    assert "a.txt:2: the line is longer than 1 MiB" in prep.refuse(write("a.txt", "ok\n" + "x" * (2 << 20)))


def test_a_record_past_the_limit_is_refused(prep, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 1 << 20)
    assert "a.txt:2: the record is larger than 1 MiB" in prep.refuse(write("a.txt", "ok\n" + "x" * (2 << 20)))


@pytest.mark.parametrize(
    ("start", "named"), [(b"PK\x03\x04", "zip archive"), (b"\x7fELF\x02\x01\x01\0abcdefgh", "not text in UTF-8")]
)
def test_binary_files_are_not_read_as_text(prep, start, named):
    assert named in prep.refuse(write("a.txt", start + b"more"))
