"""With a tokenizer.json or a WordPiece vocabulary, the stored ids are the ones that Hugging Face's library gives."""

import json
from pathlib import Path

import pytest
import tokenizers

from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.vocabulary import load_vocabulary
from tests.pipelines.running import write, write_jsonl

WORDPIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "play", "##s", "##ing", "!"]


def their_ids(settings, texts):
    """What the installed version of the library gives for the text of a tokenizer.json."""
    theirs = tokenizers.Tokenizer.from_str(settings)
    if hasattr(theirs, "compile"):
        theirs = theirs.compile()
    return [list(theirs.encode(text).ids) for text in texts]


def added(number, content):
    return {"id": number, "content": content, "special": True} | dict.fromkeys(
        ["single_word", "lstrip", "rstrip", "normalized"], False
    )


def like_gpt2(**changes):
    """It has no unknown token and no padding token, and its last id ends a text."""
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2, "<|endoftext|>": 3}, "merges": [["a", "b"]]}
    settings = {"version": "1.0", "added_tokens": [added(3, "<|endoftext|>")], "pre_tokenizer": {"type": "Whitespace"}}
    return write("tokenizer.json", json.dumps(settings | {"model": model} | changes))


def like_bert(**changes):
    vocabulary = {token: number for number, token in enumerate(WORDPIECES)}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "vocab": vocabulary}
    settings = {
        "version": "1.0",
        "added_tokens": [added(number, token) for number, token in enumerate(WORDPIECES[:5])],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        "model": model | {"max_input_chars_per_word": 100},
    }
    return write("tokenizer.json", json.dumps(settings | changes))


PADS_WITH_THE_END = {
    "strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None, "pad_id": 3, "pad_type_id": 0,
    "pad_token": "<|endoftext|>",
}  # fmt: skip


@pytest.mark.parametrize("padding", [None, PADS_WITH_THE_END])
def test_no_id_is_added_and_an_end_token_that_also_pads_is_stored_as_itself(prep, padding):
    arguments = f"{write('a.txt', 'ab a<|endoftext|>' + chr(10) + 'b')} --vocab {like_gpt2(padding=padding)}"
    written = prep.convert(arguments)
    assert written.column("ids") == [[2, 0, 3], [1]] and written.statistics("ids")["unknown_tokens"] == 0
    assert {key: written.manifest["vocabulary"].get(key) for key in ("size", "pad_id", "unk_id")} == {
        "size": 4,
        "pad_id": 3,
        "unk_id": None,
    }
    assert load_vocabulary(Dataset.open("out")).encode("a<|endoftext|>") == [0, 3]
    padded = prep.convert(f"{arguments} --pad-to 4", "padded").records()[0]
    assert padded == {"ids": [2, 0, 3, 3], "ids_mask": [1, 1, 1, 0]}
    assert prep.convert(f"{write('b.txt', 'a')} --append").column("ids")[2] == [0]
    prep.run("report out --output report.html")


def test_a_list_with_a_token_that_has_no_id_is_refused(prep):
    assert 'The token "c" is not in' in prep.refuse(
        f"{write_jsonl('a.jsonl', [{'t': ['a', 'c']}])} --vocab {like_gpt2()}"
    )


@pytest.mark.parametrize("direction", ["Right", "Left"])
@pytest.mark.parametrize("option", ["--max-length", "--pad-to"])
def test_truncation_is_the_librarys_own_and_is_counted(prep, option, direction):
    like_bert(truncation={"direction": direction, "max_length": 4, "strategy": "LongestFirst", "stride": 0})
    texts = ["the cats playing", "the cat"]
    written = prep.convert(f"{write('a.txt', chr(10).join(texts))} --vocab tokenizer.json {option} 4")
    assert written.column("ids") == their_ids(Path("tokenizer.json").read_text(), texts)
    assert written.column("ids")[0][::3] == [2, 3] and written.statistics("ids")["lengths"]["truncated"] == 1
    assert "leaves no room for the text" in prep.refuse(f"a.txt --vocab tokenizer.json {option} 2", 2)


def test_a_wordpiece_vocabulary_is_not_silently_used_for_whole_words(prep):
    arguments = (
        f"{write('a.txt', 'The cáts playing! [MASK] dog')} --vocab {write('vocab.txt', chr(10).join(WORDPIECES))}"
    )
    assert "--tokenizer wordpiece" in prep.refuse(arguments, 2)
    assert prep.convert(f"{arguments} --tokenizer wordpiece").column("ids") == [[5, 6, 8, 7, 9, 10, 4, 1]]
    assert prep.convert(f"{arguments} --tokenizer wordpiece --keep-case", "cased").column("ids")[0][:3] == [1, 1, 7]
    assert prep.convert(f"{write('b.txt', 'cats')} --vocab vocab.txt --append").column("ids")[1] == [6, 8]


def test_a_fasttext_model_is_refused_before_any_work(prep):
    write("cc.en.bin", (793_712_314).to_bytes(4, "little") + bytes(100))
    result = prep.run(f"to-tfrecord {write('a.txt', 'one')} --vocab auto --embeddings cc.en.bin --output out", 1)
    assert result.stderr.startswith("error: cc.en.bin: ") and "--embeddings cc.en.vec" in result.stderr
