"""Where a token ends each document, no document can spell that token, or any other special one."""

import json

import numpy as np
import pytest

from shardwright.pipelines.text import bpe
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.vocabulary import load_vocabulary
from tests.pipelines.running import edit_manifest, write, write_jsonl
from tests.pipelines.text.test_library_tokenizers import added

END, END_ID = "<|endoftext|>", 256
TEXT = f"One.{END}"
AS_TEXT, PARSED = [*TEXT.encode(), END_ID], [*b"One.", END_ID, END_ID]


def documents(name="a.jsonl", text=TEXT):
    return f"{write_jsonl(name, [{'text': text}])} --text text"


def byte_level(**changes):
    """GPT-2's way of splitting, with no merges."""
    settings = json.loads(bpe.as_vocabulary(np.zeros((0, 2), int), END).tokenizer_json)
    return f"--vocab {write('tokenizer.json', json.dumps(settings | changes))}"


@pytest.mark.parametrize(
    "changes",
    [{}, {"normalizer": {"type": "NFC"}}, {"added_tokens": [added(END_ID, END) | {"special": False}]}],
    ids=["piece by piece", "whole texts", "not marked as special"],
)
def test_the_end_tokens_name_in_a_document_stays_text(prep, changes):
    arguments = f"{documents()} {byte_level(**changes)} --eos '{END}'"
    assert prep.convert(arguments).column("text") == [AS_TEXT]
    vocabulary = load_vocabulary(Dataset.open("out"))
    assert vocabulary.encode(TEXT) == AS_TEXT[:-1] and vocabulary.decode(AS_TEXT) == TEXT + END
    assert prep.convert(f"{arguments} --special-tokens parse", "parsed").column("text") == [PARSED]


def test_packing_keeps_text_as_text_and_without_either_option_it_is_parsed(prep):
    arguments = f"{documents()} {byte_level()}"
    assert prep.convert(f"{arguments} --pack {len(TEXT)}").column("ids") == [AS_TEXT[:-1]]
    assert prep.convert(arguments, "plain").column("text") == [PARSED[:-1]]
    assert prep.convert(f"{arguments} --special-tokens text", "asked").column("text") == [AS_TEXT[:-1]]
    prep.run("mix out=1 --output mix.json")
    assert load_vocabulary(Dataset.open("mix.json")).encode(TEXT) == AS_TEXT[:-1]


@pytest.mark.parametrize("tokenizer", ["bpe", "whitespace"])
def test_a_vocabulary_that_the_job_builds_has_one_end_token_in_a_document(prep, tokenizer):
    text = f"one {END} two"
    written = prep.convert(f"{documents(text=text)} --vocab auto --tokenizer {tokenizer} --eos '{END}'")
    (ids,), end = written.column("text"), written.manifest["vocabulary"]["eos_id"]
    assert ids.index(end) == len(ids) - 1
    assert load_vocabulary(Dataset.open("out")).encode(text) == ids[:-1]


@pytest.mark.parametrize(
    ("model", "ids"),
    [
        (
            {"type": "Unigram", "unk_id": 0, "vocab": [[token, -1] for token in ["<unk>", "</s>", *"</s>"]]},
            [2, 3, 4, 5],
        ),
        ({"type": "WordLevel", "unk_token": "<unk>", "vocab": {"<unk>": 0, "</s>": 1}}, [0]),
    ],
)
def test_a_model_does_not_find_a_special_token_in_its_own_vocabulary(prep, model, ids):
    settings = {"version": "1.0", "added_tokens": [added(0, "<unk>"), added(1, "</s>")], "model": model}
    write("tokenizer.json", json.dumps(settings | {"pre_tokenizer": {"type": "WhitespaceSplit"}}))
    assert prep.convert(f"{documents(text='</s>')} --vocab tokenizer.json --eos '</s>'").column("text") == [[*ids, 1]]
    assert load_vocabulary(Dataset.open("out")).decode([1]) == "</s>"


@pytest.mark.parametrize(("is_older", "ids"), [(True, PARSED), (False, AS_TEXT)])
def test_appended_and_like_rows_follow_their_dataset(prep, is_older, ids):
    options = f"{byte_level()} --eos '{END}'"
    prep.convert(f"{documents(text='Two.')} {options} {'--special-tokens parse' * is_older}")
    if is_older:
        edit_manifest("out", lambda manifest: manifest["options"].pop("special_tokens"))
    assert prep.convert(f"{documents('b.jsonl')} --like out", "like").column("text") == [ids]
    assert prep.convert(f"{documents('b.jsonl')} {options} --append").column("text")[1] == ids


def test_the_two_ways_never_share_a_fingerprint(prep):
    arguments = f"{documents()} {byte_level()} --eos '{END}'"
    parsed, as_text = prep.convert(f"{arguments} --special-tokens parse"), prep.convert(arguments, "text")
    assert parsed.manifest["generation"] != as_text.manifest["generation"]
