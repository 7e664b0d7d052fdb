"""The reference tokenizers, in plain Python. Tests check the fast path in `prep` against them.

Version 1 uses the character tables of Unicode 14 (unicode.json) instead of Python's own, so that a newer Python
gives the same ids. A character that was assigned later is not normalized, and is never part of a word.
"""

import functools
import json
import pathlib
import re
import unicodedata
from typing import Literal

import pydantic

from shardwright.schemas.io.stored import Stored

VERSION = 1

WHITESPACE = (
    "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009"
    "\u200a\u2028\u2029\u202f\u205f\u3000"
)
PIECE = re.compile(f"[^{WHITESPACE}]+")
"""Rules that drop whitespace tokenize one whitespace-separated piece at a time, and no piece affects another."""
BYTE_TOKENS = tuple(chr(byte) if 0x20 <= byte < 0x7F else f"<0x{byte:02X}>" for byte in range(256))
ESCAPED_BREAKS = {"\n": "\\n", "\r": "\\r"}
"""The tokens of `exact-char` for the two characters that cannot be a line of a vocabulary's file."""
_ASCII_WORD = re.compile(r"\w+|.", re.ASCII)


def _character_classes(name: str) -> tuple[str, str]:
    """Return two patterns for the characters of a table: one for those up to U+FFFF, and one for those above.

    `re` tests ranges above U+FFFF one at a time, so a single class would be slow for every character outside it.
    """
    table = json.loads(pathlib.Path(__file__).with_name("unicode.json").read_text())
    spans = [[int(code, 16) for code in span.split("-")] for span in table[name].split()]
    basic = "".join(f"\\u{low:04x}-\\u{min(high, 0xFFFF):04x}" for low, high in spans if low <= 0xFFFF)
    rest = "".join(f"\\U{low:08x}-\\U{high:08x}" for low, high in spans if high > 0xFFFF)
    return f"[{basic}]", f"(?=[^\\0-\\uffff])[{rest}]"


@functools.cache
def _word() -> re.Pattern[str]:
    return re.compile("(?:{}+|{})+|.".format(*_character_classes("word")))


@functools.cache
def _unassigned() -> re.Pattern[str]:
    return re.compile("({}|{})".format(*_character_classes("unassigned")))


class Tokenizer(Stored):
    """The rules that turn text into tokens."""

    name: Literal["word", "whitespace", "char", "exact-char", "byte", "wordpiece", "huggingface"] = "word"
    lowercase: bool = True
    version: pydantic.PositiveInt = VERSION

    @pydantic.field_validator("version")
    @classmethod
    def _check_version(cls, version: int) -> int:
        if version > VERSION:
            raise ValueError(f"this Shardwright knows tokenizer rules up to {VERSION}; upgrade Shardwright")
        return version

    @property
    def is_library(self) -> bool:
        """Whether Hugging Face's library does the tokenizing, from a tokenizer.json, in place of the rules here."""
        return self.name in ("wordpiece", "huggingface")

    @property
    def keeps_whitespace(self) -> bool:
        """Whether these are rules of our own that leave the text exactly as it is."""
        return self.name in ("exact-char", "byte")

    @property
    def separator(self) -> str | None:
        """The token that is inserted between two pieces, or None."""
        return " " if self.name == "char" else None

    def tokenize(self, text: str) -> list[str]:
        if self.keeps_whitespace:
            return self.tokenize_pieces([text])[0]
        tokens: list[str] = []
        for piece_tokens in self.tokenize_pieces(PIECE.findall(text)):
            if tokens and self.separator:
                tokens.append(self.separator)
            tokens += piece_tokens
        return tokens

    def tokenize_pieces(self, pieces: list[str]) -> list[list[str]]:
        """Tokenize each piece, which is not empty, and has whitespace only if the rules keep it."""
        if self.name == "byte":
            return [[BYTE_TOKENS[byte] for byte in piece.encode()] for piece in pieces]
        if self.name == "exact-char":
            return [list(map(ESCAPED_BREAKS.get, piece, piece)) for piece in pieces]
        normalized = map(self._normalize, pieces)
        if self.name == "word":
            return [(_ASCII_WORD if piece.isascii() else _word()).findall(piece) for piece in normalized]
        return [list(piece) if self.name == "char" else [piece] for piece in normalized]

    def _normalize(self, piece: str) -> str:
        if piece.isascii():
            return piece.lower() if self.lowercase else piece
        parts = _unassigned().split(piece)
        known = [unicodedata.normalize("NFC", part) for part in parts[::2]]
        parts[::2] = [part.lower() for part in known] if self.lowercase else known
        return "".join(parts)
