"""Shardwright's vocabularies, other tools' vocabularies, and pretrained vectors."""

import collections
import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from shardwright.pipelines.build import tokens as counting
from tests.pipelines.running import write, write_jsonl
from tests.pipelines.samples import binary
from tests.pipelines.text.test_library_tokenizers import their_ids


def build(prep, arguments):
    result = prep.run(f"build-vocab {arguments} --output vocab.txt")
    return Path("vocab.txt").read_bytes().decode().split("\n")[:-1], result.stdout


def test_tokens_are_ordered_by_count_and_ties_are_broken_by_bytes(prep):
    write("in/a.txt", "The cat, the éel\n")
    write("in/deep/b.txt.gz", gzip.compress(b"THE zoo cat\n"))
    write("in/.hidden", "never")
    assert build(prep, "in")[0] == ["[PAD]", "[UNK]", "the", "cat", ",", "zoo", "éel"]
    tokens, report = build(prep, "in/a.txt 'in/*/*.gz' --max-size 5")
    assert tokens == ["[PAD]", "[UNK]", "the", "cat", ","]
    assert "tokens seen  8\n" in report and "tokens kept  3 " in report and "75.00%" in report
    assert build(prep, "in --min-count 2")[0][2:] == ["the", "cat"]
    assert json.loads(Path("vocab.txt.meta.json").read_text())["counts"] == [0, 3, 3, 2]


@pytest.mark.parametrize(
    ("options", "tokens"),
    [
        ("--keep-case", ["!", "Ab", "b"]),
        ("--tokenizer whitespace", ["ab!", "b"]),
        ("--tokenizer char", ["b", " ", "!", "a"]),
    ],
)
def test_the_sidecar_carries_the_tokenizer_settings_to_the_conversion(prep, options, tokens):
    assert build(prep, f"{write('a.txt', 'Ab!  b')} {options}")[0][2:] == tokens
    assert sorted(set(prep.convert("a.txt --vocab vocab.txt").tokens()[0])) == sorted(tokens)
    assert "was built by the" in prep.refuse(
        "a.txt --vocab vocab.txt --tokenizer " + ("char" if "char" not in options else "word"), 2
    )


def test_counts_are_exact_when_counters_overflow_and_partitions_are_many(prep, monkeypatch):
    monkeypatch.setattr("shardwright.pipelines.text.tokenizing._MAX_COUNTER_TOKENS", 50)
    monkeypatch.setattr(counting, "_GROUP_BYTES", 3000)
    monkeypatch.setattr("shardwright.pipelines.readers.partitioning._MIN_BYTES", 4000)
    monkeypatch.setattr("shardwright.pipelines.readers.base.BATCH_BYTES", 900)
    words = [f"w{n}" for n in np.random.default_rng(0).zipf(1.3, 5000)]
    write("a.txt", "\n".join(" ".join(words[n : n + 10]) for n in range(0, 5000, 10)))
    expected = sorted(collections.Counter(words).items(), key=lambda item: (-item[1], item[0]))[:198]
    tokens, _ = build(prep, "a.txt --max-size 200")
    counts = json.loads(Path("vocab.txt.meta.json").read_text())["counts"]
    assert list(zip(tokens, counts, strict=True))[2:] == expected and sum(counts) == 5000


def test_keras_agrees_with_our_ids(prep):
    import keras

    tokens, _ = build(prep, write("a.txt", "b a b c") + " --max-size 4")
    lookup = keras.layers.StringLookup(vocabulary=tokens, mask_token="[PAD]")
    assert prep.convert("a.txt --vocab vocab.txt").column("ids") == [lookup(list("babc")).numpy().tolist()]


def test_text_that_spells_the_padding_token_is_unknown(prep):
    written = prep.convert(write("a.txt", "[PAD] a [UNK]") + " --vocab auto --tokenizer whitespace --keep-case")
    assert (written.vocabulary(), written.column("ids")) == (["[PAD]", "[UNK]", "a"], [[1, 2, 1]])


def test_an_automatic_vocabulary_sees_only_train(prep):
    write("a.txt", "".join(f"w{n}\n" for n in range(40)))
    written = prep.convert(f"a.txt --input test={write('b.txt', 'secret')} --split train=0.5,dev=0.5 --vocab auto")
    assert sorted(written.vocabulary()[2:]) == sorted(token for (token,) in written.tokens())
    assert written.column("ids", "dev") + written.column("ids", "test") == [[1]] * 21
    assert written.statistics("ids", "dev")["unknown_tokens"] == 20


def test_columns_of_text_and_of_tokens_go_through_a_vocabulary(prep):
    write_jsonl(
        "a.jsonl", [{"code": ["A b", "x\ny"], "title": "Hi there", "y": "p"}, {"code": [], "title": "", "y": "q"}]
    )
    assert build(prep, "a.jsonl")[0][2:] == ["A b"]
    assert build(prep, "a.jsonl --text title")[0][2:] == ["hi", "there"]
    written = prep.convert("a.jsonl --label y --vocab auto --text code --text title")
    assert (written.tokens("code"), written.tokens("title")) == ([["A b", "[UNK]"], []], [["hi", "there"], []])
    assert "--text COLUMN" in prep.refuse(write("b.csv", "title,body\nx,y\n") + " --vocab auto")


BERT = ["[PAD]", *(f"[unused{n}]" for n in range(99)), "[UNK]", "cat", "the"]


@pytest.mark.parametrize(
    ("text", "ids", "pad_id", "size"),
    [
        ("\n".join(BERT), [102, 101, 100], 0, 103),
        ("<unk>\nthe\ncat\n", [1, 2, 0], 3, 4),
        ("the\ncat\n", [0, 1, 3], 2, 4),
        ("the 90\ncat 7\n", [0, 1, 3], 2, 4),
        ("<pad>\t0\nthe\t1\ncat\t2\n", [1, 2, 3], 0, 4),
        ("\ufeff[PAD]\r\n[UNK]\r\na\x85b\r\n \r\nx\u2028y\r\nthe\r\ncat\r\n", [5, 6, 1], 0, 7),
    ],
    ids=["bert", "unk first", "none reserved", "counts", "ids", "crlf and odd breaks"],
)
def test_ids_from_another_tools_vocabulary_are_never_shifted(prep, text, ids, pad_id, size):
    written = prep.convert(f"{write('a.txt', 'The cat sat')} --vocab {write('theirs.txt', text)} --pad-to 4")
    assert written.column("ids") == [[*ids, pad_id]]
    assert (written.manifest["vocabulary"]["pad_id"], len(written.vocabulary())) == (pad_id, size)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\na\n", 'v.txt:3: the token "a" is on line 1 too'),
        (b"a\n\xe9\n", "v.txt:2: this is not valid UTF-8"),
        ("a 5\nb\nc 3\n", 'v.txt:2: "b" has no count'),
        ("a 1\nb 2\nc 3\n", "the numbers look like ids"),
        ("", "the vocabulary is empty"),
    ],
)
def test_an_invalid_vocabulary_is_reported_by_line(prep, text, message):
    assert message in prep.refuse(f"{write('a.txt', 'a')} --vocab {write('v.txt', text)}")


def test_a_sidecar_that_is_stale_or_too_new_is_refused(prep):
    build(prep, write("a.txt", "a b"))
    sidecar = Path("vocab.txt.meta.json").read_text()
    write("vocab.txt.meta.json", sidecar.replace('"version": 1', '"version": 2'))
    assert "upgrade Shardwright" in prep.refuse("a.txt --vocab vocab.txt")
    write("vocab.txt.meta.json", sidecar)
    write("vocab.txt", "[PAD]\n[UNK]\nb\na\n")
    assert "vocab.txt: it changed since" in prep.refuse("a.txt --vocab vocab.txt")


def test_a_hugging_face_tokenizer_gives_its_own_ids(prep):
    subwords = ["[UNK]", "[PAD]", "un", "##able", "cat", "a\nb"]
    model = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    settings = {
        "version": "1.0",
        "added_tokens": [],
        "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "normalizer": {
            "type": "BertNormalizer",
            "strip_accents": None,
            "clean_text": True,
            "handle_chinese_chars": True,
            "lowercase": True,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": model | {"vocab": {subword: number for number, subword in enumerate(subwords)}},
    }
    write("tokenizer.json", json.dumps(settings))
    written = prep.convert(write("a.txt", "Unable cat dog\n\x07\n") + " --vocab tokenizer.json")
    assert (
        written.column("ids")
        == their_ids(json.dumps(settings | {"truncation": None}), ["Unable cat dog"])
        == [[2, 3, 4, 0]]
    )
    assert written.manifest["rows"]["skipped_because"] == {"line with no tokens": 1}
    assert (written.manifest["vocabulary"]["pad_id"], written.vocabulary()[5]) == (1, "a\\nb")
    assert prep.convert("a.txt --like out", "again").column("ids") == [[2, 3, 4, 0]]
    assert "not a Hugging Face tokenizer.json" in prep.refuse(f"a.txt --vocab {write('other.json', '{}')}")


VECTORS = {"b": [0.5, -1.0], "unused": [9.0, 9.0], "é": [0.15625, 2.0], "x 1": [3.0, 4.0]}
GLOVE = "".join(f"{token} {x} {y}\n" for token, (x, y) in VECTORS.items())


def word2vec(ending):
    rows = (
        f"{token} ".encode() + np.array(v, "<f4").tobytes() + ending for token, v in VECTORS.items() if " " not in token
    )
    return b"3 2\n" + b"".join(rows)


@pytest.mark.parametrize(
    ("data", "found"),
    [
        (GLOVE, 3),
        ("4 2\n" + GLOVE.replace("\n", " \r\n"), 3),
        (word2vec(b"\n"), 2),
        (word2vec(b""), 2),
        (gzip.compress(word2vec(b""), mtime=0), 2),
    ],
    ids=["glove", "word2vec text", "binary with newlines", "binary", "binary gzip"],
)
def test_vectors_are_aligned_to_the_vocabulary_and_stored_once(prep, data, found):
    write_jsonl("a.jsonl", [{"t": ["é", "é", "b", "x 1", "z"]}])
    result = prep.run(f"to-tfrecord a.jsonl --vocab auto --embeddings {write('vectors', data)} --output out")
    stored = json.loads(Path("out/manifest.json").read_text())["vocabulary"]["embeddings"]
    spaced = VECTORS["x 1"] if found == 3 else [0, 0]
    assert np.load(f"out/{stored['path']}").tolist() == [[0, 0], [0, 0], VECTORS["é"], VECTORS["b"], spaced, [0, 0]]
    assert stored["found"] == found and f"vectors for {found} tokens" in result.stdout
    again = prep.convert("a.jsonl --like out", "again").manifest["vocabulary"]["embeddings"]
    assert (again["checksum"], again["found"]) == (stored["checksum"], found)
    matrix = Path(f"out/{stored['path']}")
    matrix.write_bytes(matrix.read_bytes()[:-1] + b"?")
    assert f"{matrix}: the file does not match its checksum" in prep.refuse("a.jsonl --like out")


def test_the_output_may_replace_an_earlier_vocabulary_but_never_an_input(prep):
    write("books/a.txt", "one two")
    write("books/b.txt", "three")
    assert "would replace one of the inputs" in prep.run("build-vocab books --output books/a.txt", 2).stderr
    assert Path("books/a.txt").read_text() == "one two"
    for _ in range(2):
        prep.run("build-vocab books --output books/vocab.txt")
        assert Path("books/vocab.txt").read_text().split() == ["[PAD]", "[UNK]", "one", "three", "two"]


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_eklavyas_vectors_are_found_by_instruction(prep, protocol):
    vectors = {"[85]": {"vector": np.array([1, 2], ">f4"), "id": np.int64(3)}, "UNK": {"vector": [0.0, 0.0]}}
    write("embed.pkl", pickle.dumps(vectors, protocol))
    written = prep.convert(write("a.pkl", pickle.dumps(binary(3))) + " --vocab auto --embeddings embed.pkl")
    matrix = np.load(written.folder / written.manifest["vocabulary"]["embeddings"]["path"])
    assert matrix[written.vocabulary().index("55")].tolist() == [1, 2] and matrix.sum() == 3


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a 1 2\nb 1\n", "v:2: this is not a token and 2 numbers"),
        ("a 1 2\nb 1 nan\n", "v:2: the vector of"),
        ("3 2\na 1 2\n", "the header counts 3 vectors, and 1 follow"),
        (word2vec(b"")[:-3], "vector 3 of 3 is cut short"),
        ("z 1 2\n", "no token of the vocabulary has a vector"),
    ],
)
def test_invalid_vectors_give_a_specific_error(prep, data, message):
    assert message in prep.refuse(f"{write('a.txt', 'a b')} --vocab auto --embeddings {write('v', data)}")
