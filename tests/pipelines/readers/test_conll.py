"""CoNLL and CoNLL-U, and their tags under a subword tokenizer."""

import pytest

from shardwright.reader import read_arrow
from shardwright.schemas.text.huggingface import LibraryTokenizer
from tests.chats import tokenizer_json, write_model
from tests.pipelines.running import write

PLAIN = "-DOCSTART- -X- O\n\n# a comment\nAda NNP B-PER\nKing NNP I-PER\n# SYM O\n\n\n#tag NN B-ORG\nNA NN O\n"
SENTENCES = [
    {"tokens": ["Ada", "King", "#"], "tags": ["B-PER", "I-PER", "O"]},
    {"tokens": ["#tag", "NA"], "tags": ["B-ORG", "O"]},
]


def rows(folder="out", split="train"):
    return read_arrow(folder, split).read_all().to_pylist()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", PLAIN),
        ("a.txt", "\ufeff" + PLAIN.replace("\n", "\r\n").replace(" ", "\t")),
        ("eng.train", PLAIN.replace("\n\n", "\n \t\n").rstrip()),
        ("a.conll", PLAIN.encode("utf-16")),
    ],
    ids=range(4),
)
def test_markers_and_comments_are_no_tokens(prep, name, content):
    assert prep.convert(write(name, content)).manifest["label"] == "tags"
    assert rows() == SENTENCES


def test_conllu_leaves_out_contractions_and_any_column_may_be_the_tags(prep):
    lines = ["1-2\tdu\t_\t_", "1\tde\tde\tADP", "2\tle\tle\tDET", "2.1\test\t_\tAUX", "3\t10 000\t_\tNUM"]
    write("a.conllu", "# text = du 10 000\n" + "".join(f"{line}\t_\t_\t0\tr{line[0]}\t_\t_\n" for line in lines))
    prep.convert("a.conllu")
    assert rows() == [{"tokens": ["de", "le", "10 000"], "tags": ["ADP", "DET", "NUM"]}]
    prep.convert("a.conllu --label deprel", "other")
    assert rows("other")[0]["tags"] == ["r1", "r2", "r3"]


def test_a_line_that_lacks_a_column_rejects_its_sentence(prep):
    write("a.conll", PLAIN.replace("King NNP", "King"))
    assert 'a.conll:5: "King I-PER" does not have the 3 columns' in prep.refuse("a.conll")
    prep.convert("a.conll --on-bad-row skip --max-bad-share 1")
    assert rows() == SENTENCES[1:]


def test_a_documents_sentences_stay_in_one_split(prep):
    write(
        "a.conll", "".join("-DOCSTART- O\n\n" + "".join(f"d{n} B-X\ns{k} O\n\n" for k in range(4)) for n in range(30))
    )
    prep.convert("a.conll --split train=0.5,dev=0.5")
    train, dev = ({row["tokens"][0] for row in rows(split=split)} for split in ("train", "dev"))
    assert train and dev and not train & dev


@pytest.mark.parametrize("flags", ["", "--max-length 5"])
def test_each_words_tag_is_on_its_first_piece(prep, flags):
    written = prep.convert(f"{write('a.conll', PLAIN)} --vocab {write_model('qwen')}/tokenizer.json {flags}")
    library, records = LibraryTokenizer(tokenizer_json("qwen")), written.records()
    for record, sentence in zip(records, SENTENCES, strict=True):
        pieces = [library.encode(f" {word}")[1:] for word in sentence["tokens"]]
        starts = [False, *(place == 0 for own in pieces for place in range(len(own)))][: len(record["tokens"])]
        assert record["tokens"][1:] == [number for own in pieces for number in own][: 4 if flags else None]
        assert record["word_starts"] == starts == [tag != -100 for tag in record["tags"]]
    for row, sentence in zip(rows(), SENTENCES, strict=True):
        assert [tag for tag in row["tags"] if tag] == sentence["tags"][: sum(row["word_starts"])]
