"""The tokenizers, in plain Python. This is their definition: the fast path in `prep` is held equal to it.

Version 1 knows the characters of Unicode 14 (unicode.json), whatever Python's own tables say, so that a
newer Python gives the same ids. A character assigned since is left as it is, and is no part of a word.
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
"""Text is tokenized one whitespace-separated piece at a time, and no piece affects another."""
_ASCII_WORD = re.compile(r"\w+|.", re.ASCII)


def _character_classes(name: str) -> tuple[str, str]:
    """Patterns for a table's characters up to U+FFFF, and for the rest.

    `re` tries the rest one range at a time, so in one class they would slow down every character that is not in it.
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

    name: Literal["word", "whitespace", "char", "huggingface"] = "word"
    lowercase: bool = True
    version: pydantic.PositiveInt = VERSION

    @pydantic.field_validator("version")
    @classmethod
    def _known(cls, version: int) -> int:
        if version > VERSION:
            raise ValueError(f"this Shardwright knows tokenizer rules up to {VERSION}; upgrade Shardwright")
        return version

    @property
    def separator(self) -> str | None:
        """The token that stands between two pieces, if any does."""
        return " " if self.name == "char" else None

    def tokenize(self, text: str) -> list[str]:
        tokens: list[str] = []
        for piece_tokens in self.tokenize_pieces(PIECE.findall(text)):
            if tokens and self.separator:
                tokens.append(self.separator)
            tokens += piece_tokens
        return tokens

    def tokenize_pieces(self, pieces: list[str]) -> list[list[str]]:
        """The tokens of each of some non-empty texts that hold no whitespace. Each has at least one."""
        if self.name == "word":
            return [
                (_ASCII_WORD if piece.isascii() else _word()).findall(piece) for piece in map(self._normalize, pieces)
            ]
        return [list(piece) if self.name == "char" else [piece] for piece in map(self._normalize, pieces)]

    def _normalize(self, piece: str) -> str:
        if piece.isascii():
            return piece.lower() if self.lowercase else piece
        parts = _unassigned().split(piece)
        known = [unicodedata.normalize("NFC", part) for part in parts[::2]]
        parts[::2] = [part.lower() for part in known] if self.lowercase else known
        return "".join(parts)
