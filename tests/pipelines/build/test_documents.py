"""Whole documents keep every character, and unpacking a packed dataset gives them all back."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from shardwright.reader import open_records, read_batches
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.vocabulary import load_vocabulary
from tests.pipelines.running import contents, write, write_jsonl
from tests.pipelines.samples import prose
from tests.pipelines.text.test_library_tokenizers import like_bert, their_ids

EOS = "<eos>"
TEXTS = ["  Indented,\tand\r\n\r\n\n spaced.  ", "no final break", "日本語 \u2028 é\\n\n", prose(30), "x" * 300]


def write_texts(texts=TEXTS):
    for number, text in enumerate(texts):
        write(f"text/{number}.txt", text)
    return "text"


def unpacked(written, split="train"):
    """Each document's ids by its number, as docs/format.md says to find them."""
    segments = []
    for record in written.records(split):
        ends = np.cumsum([length for length, _, _ in record["ids_spans"]]).tolist()
        spans = zip(record["ids_spans"], ends, strict=True)
        segments += [(number, start, record["ids"][end - length : end]) for (length, number, start), end in spans]
        assert set(record["ids"][ends[-1] :]) <= {written.manifest["vocabulary"]["pad_id"]}
    documents = {}
    for number, start, ids in sorted(segments):
        assert start == len(documents.setdefault(number, []))
        documents[number] += ids
    counts = written.statistics("ids", split)["packing"]
    total = written.manifest["splits"][split]["num_examples"] * written.features["ids"]["shape"][0]
    tokens = sum(map(len, documents.values()))
    assert counts == {
        "documents": len(documents),
        "tokens": tokens,
        "padding": total - tokens,
        "cuts": len(segments) - len(documents),
    }
    assert written.statistics("ids", split)["lengths"]["total"] == tokens
    return documents


def texts_of(written, split="train"):
    vocabulary = load_vocabulary(Dataset.open(written.folder))
    return {number: vocabulary.decode(ids) for number, ids in unpacked(written, split).items()}


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("shardwright.pipelines.readers.text.PART_CHARACTERS", 50)
    monkeypatch.setattr("shardwright.pipelines.readers.base.BATCH_BYTES", 7)
    monkeypatch.setattr("shardwright.pipelines.readers.small_files.MAX_BYTES", 0)


@pytest.mark.parametrize("are_joined", [True, False])
def test_a_file_is_one_record_with_all_its_characters(prep, request, are_joined):
    if not are_joined:
        request.getfixturevalue("small_parts")
    write_texts([*TEXTS, " \n", "\ufeffmarked\n".encode(), "wide\r\n".encode("utf-16"), gzip.compress(b"packed\n\n")])
    written = prep.convert("text --whole-documents")
    assert written.column("text") == [*TEXTS, "marked\n", "wide\r\n", "packed\n\n"]
    assert written.manifest["rows"]["skipped_because"] == {"blank file": 1}


def test_paragraphs_keep_their_indents_and_files_take_labels_from_their_folders(prep):
    write("good/a.txt", " one\n\ttwo \n\n\nthree")
    assert prep.convert("good --whole-documents --documents blank-line").column("text") == [" one\n\ttwo ", "three"]
    write("bad/b.txt", "four\n")
    assert prep.convert("good bad --whole-documents --label-from-name folder", "labelled").column("label") == [1, 0]


def test_a_byte_that_is_not_text_is_located_and_skips_only_its_file(prep, small_parts):
    write_texts(["fine", b"one\nand tw\xffo", "fine too"])
    assert "text/1.txt:2: byte 0xFF at character 7 " in prep.refuse("text --whole-documents")
    skipping = "text --whole-documents --on-bad-row skip --max-bad-share 1"
    assert prep.convert(skipping).column("text") == ["fine", "fine too"]
    write("text/1.txt", b"long\n" * 100 + b"\xff")
    assert "text/1.txt:101: " in prep.refuse(f"{skipping} --tokenizer byte --pack 8")


@pytest.mark.parametrize("packing", ["concat", "best-fit"])
@pytest.mark.parametrize("tokenizer", ["byte", "char --vocab auto", "bpe --vocab auto --max-size 300"])
def test_unpacking_gives_back_every_document_whether_or_not_it_was_read_in_parts(prep, request, tokenizer, packing):
    arguments = f"{write_texts()} --whole-documents --tokenizer {tokenizer} --eos '{EOS}' --pack 32 --packing {packing}"
    assert texts_of(prep.convert(arguments)) == {number: text + EOS for number, text in enumerate(TEXTS)}
    request.getfixturevalue("small_parts")
    in_parts = prep.convert(arguments, "parts")
    assert texts_of(in_parts) == {number: text + EOS for number, text in enumerate(TEXTS)}
    if "bpe" not in tokenizer:  # A word that is longer than a part is cut, and its halves are counted.
        assert contents("parts") == contents("out")


@pytest.mark.parametrize(("eos", "added"), [("[SEP]", []), ("[MASK]", [4])])
def test_a_tokenizers_own_special_tokens_come_once_in_a_long_document(prep, small_parts, eos, added):
    texts = ["the cats playing! " * 20, "cat"]
    written = prep.convert(f"{write_texts(texts)} --whole-documents --vocab {like_bert()} --eos {eos} --pack 16")
    theirs = their_ids(Path("tokenizer.json").read_text(), texts)
    assert list(unpacked(written).values()) == [[*ids, *added] for ids in theirs]


def test_splits_are_by_document_also_after_a_shuffle_and_an_append(prep):
    texts = [f"document {number} " * (number % 9) for number in range(90)]
    write_jsonl("a.jsonl", [{"url": number, "text": text or None} for number, text in enumerate(texts[:60])])
    arguments = "--tokenizer byte --pack 40 --packing best-fit --split train=0.8,dev=0.2 --shuffle --shard-size 1KB"
    assert 'Packed rows leave out "url"' in prep.notes(f"a.jsonl {arguments}")
    written = prep.convert(write_jsonl("b.jsonl", [{"text": text} for text in texts[60:]]) + " --append")
    train, dev = texts_of(written), texts_of(written, "dev")
    assert not train.keys() & dev.keys() and len(dev) > 10
    assert train | dev == {number: text for number, text in enumerate(texts) if text}
    assert written.manifest["rows"]["skipped_because"] == {"document with no tokens": 10}
    first_documents = [spans[0][1] for spans in written.column("ids_spans")[:20]]
    assert first_documents != sorted(first_documents)


def test_text_from_anywhere_can_be_packed_like_a_dataset(prep):
    prep.convert(write_jsonl("a.jsonl", [{"body": "one"}]) + " --text body --tokenizer byte --pack 8")
    files = prep.convert(write("b.txt", 'two,"\nlines') + " --whole-documents --like out", "files")
    rows = prep.convert(write_jsonl("c.jsonl", [{"note": "three"}]) + " --text note --like files", "rows")
    assert [texts_of(files), texts_of(rows)] == [{0: 'two,"\nlines'}, {0: "three"}]
    assert texts_of(prep.convert("b.txt --whole-documents --append")) == {0: "one", 1: 'two,"\nlines'}
    prep.run("mix out=1 files=1 rows=1 --output mix.json")


def test_without_packing_the_end_token_follows_each_text_that_was_not_cut(prep):
    write("a.txt", "a b\na b c d\n")
    written = prep.convert(f"a.txt --vocab auto --max-size 5 --eos '{EOS}' --max-length 4")
    assert written.tokens() == [["a", "b", EOS], ["a", "b", "[UNK]", "[UNK]"]]
    assert prep.convert(f"{write('b.txt', 'b')} --like out", "like").tokens() == [["b", EOS]]


def test_packing_lines_or_words_says_what_is_lost(prep):
    write("a.txt", "one\ntwo\n")
    assert "pass --whole-documents" in prep.notes("a.txt --tokenizer byte --pack 4", "lines")
    assert "drops line breaks" in prep.notes("a.txt --whole-documents --vocab auto --pack 4", "words")
    assert "line" not in prep.notes("a.txt --whole-documents --tokenizer byte --pack 4")


def test_readers_give_segments_and_positions_and_people_see_the_boundaries(prep):
    write_jsonl("a.jsonl", [{"text": text} for text in ["a<b", "c\n", "defg"]])
    prep.convert("a.jsonl --tokenizer byte --pack 6")
    expected = {
        "ids": [list(b"a<bc\nd"), [*b"efg", 256, 256, 256]],
        "ids_segment": [[1, 1, 1, 2, 2, 3], [1, 1, 1, 0, 0, 0]],
        "ids_position": [[0, 1, 2, 0, 1, 0], [0, 1, 2, 0, 0, 0]],
    }
    (batch,) = read_batches("out", batch_size=2)
    assert {key: value.tolist() for key, value in batch.items()} == expected
    assert {key: [record[key].tolist() for record in open_records("out")] for key in batch} == expected
    (batch,) = read_batches("out", batch_size=2, columns=["ids_position", "ids_spans"], rank=1, world_size=2, lanes=2)
    assert (batch["ids_spans"].tolist(), batch["ids_spans_length"].tolist()) == ([[[3, 2, 1], [0] * 3, [0] * 3]], [1])
    assert [line.strip() for line in prep.run("head out").stdout.splitlines()] == [
        "train[0]",
        "ids  document 0, tokens 0 to 2: a<b",
        "document 1, tokens 0 to 1: c\\n",
        "document 2, tokens 0 to 0: d",
        "train[1]",
        "ids  document 2, tokens 1 to 3: efg",
        "padding: 3 tokens",
    ]
    assert (
        json.loads(prep.run("inspect out --json").stdout)["splits"]["train"]["statistics"]["ids"]["packing"]["cuts"]
        == 1
    )
    prep.run("report out --output report.html")
    page = contents(".")["report.html"].decode()
    assert "document 0, tokens 0 to 2</p>a&lt;b" in page and "[PAD]" not in page


@pytest.mark.parametrize("packing", ["concat", "best-fit --shuffle"])
def test_kept_columns_say_which_document_each_segment_came_from(prep, monkeypatch, packing):
    monkeypatch.setattr("shardwright.pipelines.text.packer.WINDOW_TOKENS", 64)
    monkeypatch.setattr("shardwright.pipelines.readers.base.BATCH_BYTES", 300)
    rows = [{"id": f"doc-{n}", "stars": n % 5 or None, "text": chr(48 + n) * (n * 7 % 19)} for n in range(70)]
    write_jsonl("a.jsonl", rows[:50])
    options = f"--text text --tokenizer byte --pack 8 --packing {packing} --split train=0.8,dev=0.2"
    prep.convert(f"a.jsonl --keep id,stars {options}")
    written, texts = prep.convert(write_jsonl("b.jsonl", rows[50:]) + " --append"), {}
    for record in written.records() + written.records("dev"):
        ids = iter(record["ids"])
        for (length, _, _), name, stars, has_stars in zip(
            *(record[key] for key in ("ids_spans", "id", "stars", "stars_present")), strict=True
        ):
            key = name, stars if has_stars else None
            texts[key] = texts.get(key, "") + "".join(chr(next(ids)) for _ in range(length))
    assert texts == {(row["id"], row["stars"]): row["text"] for row in rows if row["text"]}
    assert written.features["id"]["input"] is False
    prep.run("verify out --workers 1")
