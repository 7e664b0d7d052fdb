"""How a paragraph is split into sentences, in plain Python. Tests check the fast path in `prep` against it."""

import re

from shardwright.schemas.text.tokenizer import WHITESPACE

VERSION = 1

STOPS = ".!?…"
WIDE_STOPS = "。！？"
"""These end a sentence even with no space after them."""
OPENERS = "\"'([{_*‘“«‹„「『（¿¡"
CLOSERS = "\"')]}_*’”»›」』）"
LOWERCASE_RANGES = (("a", "z"), ("ß", "ö"), ("ø", "ÿ"), ("ά", "ώ"), ("а", "џ"))
ABBREVIATIONS = (
    "Capt", "Col", "Dr", "Fig", "Gen", "Hon", "Jr", "Lieut", "Lt", "Messrs", "Mlle", "Mme", "Mr", "Mrs", "Ms",
    "Mt", "Prof", "Rev", "Sgt", "Sr", "St", "cf", "e.g", "i.e", "viz", "vs",
)  # fmt: skip
INITIALS = "ABCDEFGHJKLMNOPQRSTUVWXYZ"
"""Every capital letter except I, which ends a sentence more often than it abbreviates a name."""

_LOWERCASE = "".join(f"{low}-{high}" for low, high in LOWERCASE_RANGES)
_CLOSERS = f"[{re.escape(CLOSERS)}]*+"
_END = re.compile(
    f"[{STOPS}]{_CLOSERS}(?=[{WHITESPACE}]++[{re.escape(OPENERS)}]*+(?![{_LOWERCASE}]))|[{WIDE_STOPS}]++{_CLOSERS}"
)
_ABBREVIATED = re.compile(f"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, ABBREVIATIONS))}|[{INITIALS}])\\.\\Z")
_MAX_ABBREVIATION_LENGTH = max(map(len, ABBREVIATIONS))


def split_sentences(paragraph: str) -> list[str]:
    """Return the sentences of a paragraph, without the whitespace around them.

    A sentence ends at a stop and any closing marks, if whitespace follows and the next word does not begin
    in lower case. A full stop straight after an abbreviation or an initial does not end one.
    """
    boundaries = [0]
    for end in _END.finditer(paragraph):
        if not _ABBREVIATED.search(paragraph, max(end.start() - _MAX_ABBREVIATION_LENGTH, 0), end.end()):
            boundaries.append(end.end())
    parts = (paragraph[a:b].strip(WHITESPACE) for a, b in zip(boundaries, [*boundaries[1:], None], strict=True))
    return [part for part in parts if part]
