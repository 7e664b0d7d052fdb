"""Detecting a text file's encoding, and converting the text to UTF-8. No replacement character is ever inserted."""

import codecs
from collections.abc import Iterable, Iterator

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers import signatures, streams
from shardwright.schemas.errors import ShardwrightError, option

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, None),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # This comes before UTF-16, whose mark is a prefix of this one.
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SAMPLE_BYTES = 4096


def detect(source: Source, options: ReadOptions) -> str | None:
    """The file's encoding, or None for UTF-8. A byte order mark takes precedence over the `encoding` option."""
    return encoding_in(streams.head(source, options, _SAMPLE_BYTES), source.shown, options)


def encoding_in(data: bytes, shown: str, options: ReadOptions) -> str | None:
    """The same, for a file whose first bytes are at hand."""
    start = data[:_SAMPLE_BYTES]
    for mark, name in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return name
    signatures.refuse_unreadable(start, shown)
    if options.encoding:
        name = codecs.lookup(options.encoding).name
        return {"utf-8": None, "utf-8-sig": None, "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(name, name)
    if 0 not in start:
        return None
    # Latin text in UTF-16 has a zero in every other byte, and almost no zeros in the bytes between.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) >= len(start) / 4 and min(even, odd) <= len(start) / 100:
        return "utf-16-be" if even > odd else "utf-16-le"
    raise ShardwrightError(
        f"{shown}: byte {start.index(0):,} is zero, so this does not look like text. "
        f"Specify its {option('format')}, or pass {option('encoding', 'utf-8')} if it is text."
    )


def to_utf8(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Convert chunks of text to UTF-8.

    An undecodable byte becomes a lone surrogate. That is invalid UTF-8, so its line is later reported as a bad row.

    Raises:
        UnicodeDecodeError: For the few errors that Python cannot represent as a surrogate, such as a UTF-32 code
            point that is out of range.
    """
    errors = "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    for chunk in chunks:
        yield decoder.decode(chunk).encode(errors="surrogatepass")
    if decoder.getstate()[0]:  # The file ends in the middle of a character.
        yield b"\xff"


def decoding_problem(line: bytes, encoding: str | None, characters_before: int = 0) -> tuple[str, str] | None:
    """The reason why a line is not valid text and the remedy, or None if the line is valid."""
    try:
        line.decode()
    except UnicodeDecodeError as error:
        character = characters_before + len(line[: error.start].decode()) + 1
        if encoding:
            return f"character {character} is not valid {encoding}", f"Pass the right {option('encoding')}"
        return (
            f"byte 0x{line[error.start]:02X} at character {character} is not valid UTF-8",
            f"Try {option('encoding', 'cp1252')} or {option('encoding', 'latin-1')}",
        )
    return None
