"""Tokenizing each distinct piece once gives the library's ids. These tokenizers have tokens that span any wrong cut."""

import base64
import functools
import itertools
import json
import struct

import pyarrow as pa
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines.text.library_tokenizers import piece_rule
from shardwright.pipelines.text.tokenizing import TokenEncoder
from shardwright.schemas.text.vocabulary import Vocabulary
from tests.chats import BYTE_NAMES

LLAMA = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
CHARACTERS = "aAs1.' \t\n\r\x0b\x85\xa0\u0301\u200b日"
texts = st.lists(st.sampled_from([*CHARACTERS, *"  \n", "<s>", "<m>", "a" * 63]), max_size=14).map("".join)


def byte_level(use_regex=True, add_prefix_space=False):
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": False, "use_regex": use_regex}


def in_turn(*splitters):
    return {"type": "Sequence", "pretokenizers": splitters}


def by_pattern(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return in_turn(split, byte_level(use_regex=False))


def metaspace(scheme="always"):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": True}


def replacing_line_feeds(replacement):
    """SentencePiece's table of replacements, with one entry. It is a double-array trie, and then the strings."""
    units, child = [0] * 1024, 256 ^ ord("\n")
    units[0], units[child], units[512] = 256 << 10, (child ^ 512) << 10 | 1 << 8 | ord("\n"), 1 << 31
    table = struct.pack("<I1024I", 4096, *units) + replacement.encode() + b"\0"
    return {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()}


def model_of(kind):
    letters = sorted({*CHARACTERS, *"<sm>▁"})
    if kind == "Unigram":
        tokens = ["?", *letters, *map("".join, itertools.product(letters, repeat=2))]
        return {"type": kind, "unk_id": 0, "vocab": [[token, -1 - at / 997] for at, token in enumerate(tokens)]}
    if kind == "WordPiece":
        ids = {token: number for number, token in enumerate(["?", *letters, *(f"##{each}" for each in letters)])}
        subwords = {"unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
        return {"type": kind, "vocab": ids, **subwords}
    merges = list(itertools.product(sorted({BYTE_NAMES[byte] for byte in CHARACTERS.encode()}), repeat=2))
    ids = {token: number for number, token in enumerate([*BYTE_NAMES.values(), *map("".join, merges)])}
    return {"type": kind, "vocab": ids, "merges": merges}


def tokenizer(kind, splitter, normalizer=None, around=("", ""), **matching):
    model = model_of(kind)
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | matching
    ids = {"<s>": len(model["vocab"]), "<m>": len(model["vocab"]) + 1}
    before, after = ([{"SpecialToken": {"id": name, "type_id": 0}}] * bool(name) for name in around)
    single = [*before, {"Sequence": {"id": "A", "type_id": 0}}, *after]
    template = {"single": single, "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}]}
    template["special_tokens"] = {name: {"id": name, "ids": [ids[name]], "tokens": [name]} for name in ids}
    added = [{"id": number, "content": name, "special": True, **flags} for name, number in ids.items()]
    parts = {"normalizer": normalizer, "pre_tokenizer": splitter, "model": model, "added_tokens": added}
    return json.dumps({"version": "1.0", "post_processor": {"type": "TemplateProcessing", **template}, **parts})


BERT = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
T5 = in_turn({"type": "WhitespaceSplit"}, metaspace())
FAST = {
    "gpt2": tokenizer("BPE", byte_level()),
    "roberta": tokenizer("BPE", byte_level(), around=("<s>", "<m>"), lstrip=True),
    "smollm2": tokenizer("BPE", in_turn({"type": "Digits", "individual_digits": True}, byte_level())),
    "llama3": tokenizer("BPE", by_pattern(LLAMA), around=("<s>", "")),
    "qwen": tokenizer("BPE", by_pattern(LLAMA.replace("{1,3}", "")), {"type": "NFC"}),
    "bert": tokenizer("WordPiece", {"type": "BertPreTokenizer"}, {"type": "BertNormalizer", **BERT}, ("<s>", "<m>")),
    "t5": tokenizer("Unigram", T5, replacing_line_feeds(" "), ("", "<m>"), rstrip=True),
}
OTHERS = {
    "a space is put first": tokenizer("BPE", byte_level(add_prefix_space=True)),
    "a token takes the spaces after it": tokenizer("BPE", byte_level(), rstrip=True),
    "a token takes the line break before it": tokenizer("BPE", by_pattern(LLAMA), lstrip=True),
    "another pattern": tokenizer("BPE", by_pattern(r"\S+\s*")),
    "only the first word is marked": tokenizer("Unigram", metaspace("first")),
    "line feeds are deleted": tokenizer("Unigram", T5, replacing_line_feeds("")),
    "no splitting": tokenizer("Unigram", None),
}


@functools.cache
def encoder_of(style, special_tokens):
    return TokenEncoder(Vocabulary((), 0, None, tokenizer_json=(FAST | OTHERS)[style], special_tokens=special_tokens))


@pytest.mark.parametrize("style", FAST)
@settings(max_examples=120)
@given(st.lists(texts, max_size=12), st.sampled_from(["parse", "text"]), st.sampled_from([None, None, 3, 6]))
def test_ids_and_lengths_equal_the_librarys(style, batch, special_tokens, max_length):
    encoder = encoder_of(style, special_tokens)
    ids, lengths = encoder.encode(pa.array(batch, pa.large_string()), max_length)
    assert piece_rule(FAST[style]) is not None
    assert ids.to_pylist() == [encoder.vocabulary.encode(text, max_length) for text in batch]
    assert lengths.tolist() == [len(encoder.vocabulary.encode(text)) for text in batch]


@pytest.mark.parametrize("style", OTHERS)
def test_a_tokenizer_that_looks_across_the_cuts_is_given_whole_texts(style):
    text, theirs = "a\na.\n<s> a a", tokenizers.Tokenizer.from_str(OTHERS[style])
    theirs = theirs.compile() if hasattr(theirs, "compile") else theirs
    ids, _ = encoder_of(style, "parse").encode(pa.array([text], pa.large_string()))
    assert piece_rule(OTHERS[style]) is None and ids.to_pylist() == [list(theirs.encode(text).ids)]
