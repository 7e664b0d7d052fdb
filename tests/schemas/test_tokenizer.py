"""The tokenizer and sentence rules. Their results are stored in users' datasets, so they must never change."""

import hashlib
import json
import sys
import unicodedata

import pytest

from shardwright.schemas.text.sentences import split_sentences
from shardwright.schemas.text.tokenizer import WHITESPACE, Tokenizer

CHARACTERS = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code <= 0xDFFF]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don't stop_me, 3.5!", ["don", "'", "t", "stop_me", ",", "3", ".", "5", "!"]),
        ("Cafe\u0301 ΟΔΟΣ", ["café", "οδο\u03c2"]),
        ("हिन्दी\u00a0…", ["हिन्दी", "…"]),
        ("a\U00011f04b", ["a", "\U00011f04", "b"]),  # A letter only since Unicode 15.
    ],
)
def test_word_tokens(text, tokens):
    assert Tokenizer().tokenize(text) == tokens


@pytest.mark.skipif(unicodedata.unidata_version != "14.0.0", reason="needs Python's tables to be Unicode 14")
def test_the_shipped_tables_match_unicode_14():
    assert {character for character in CHARACTERS if character.isspace()} == set(WHITESPACE)
    stable = [c for c in CHARACTERS[:0x32000] if not c.isspace() and unicodedata.is_normalized("NFC", f"_{c}")]
    found = Tokenizer(lowercase=False).tokenize_pieces([f"_{character}" for character in stable])
    joined = {character for character, tokens in zip(stable, found, strict=True) if len(tokens) == 1}
    categories = ((c, unicodedata.category(c)) for c in stable)
    assert joined == {c for c, category in categories if category[0] in "LM" or category == "Nd" or c == "_"}


def test_version_1_gives_the_same_tokens_for_every_character_on_any_python():
    used = CHARACTERS[:0x32000]
    text = " ".join("A" + "".join(used[start : start + 7]) + "\u0301" for start in range(0, len(used), 7))
    digest = hashlib.sha256(json.dumps(Tokenizer().tokenize(text)).encode()).hexdigest()
    assert digest[:16] == "3f4cebe87bccd6cd"


def test_sentences_end_at_stops_but_not_after_titles_or_before_lower_case():
    text = 'Dr. J. Watson paid 3.50 (e.g. Monday). "Why?" she asked. So did I. 好。你呢？ '
    assert split_sentences(text) == [
        "Dr. J. Watson paid 3.50 (e.g. Monday).",
        '"Why?" she asked.',
        "So did I.",
        "好。",
        "你呢？",
    ]
