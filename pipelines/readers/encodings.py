"""Telling a text file's encoding, and turning it into UTF-8. Nothing is ever replaced by a stand-in."""

import codecs
from collections.abc import Iterable, Iterator

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers import streams
from shardwright.schemas.errors import ShardwrightError

_MARKS = (
    (codecs.BOM_UTF8, None),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # Before UTF-16, whose mark starts this one.
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an old Office file. Save it as CSV or text",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or compress it with gzip, bz2 or zstd",
    b"%PDF-": "a PDF. Extract its text",
}
_SAMPLE_BYTES = 4096


def detect(source: Source, options: ReadOptions) -> str | None:
    """The file's encoding; None for UTF-8. A byte order mark outranks `--encoding`."""
    start = streams.head(source, options, _SAMPLE_BYTES)
    for mark, name in _MARKS:
        if start.startswith(mark):
            return name
    for magic, what in _OTHER_FILES.items():
        if start.startswith(magic):
            raise ShardwrightError(f"{source.shown}: this is {what}.")
    if options.encoding:
        name = codecs.lookup(options.encoding).name
        return {"utf-8": None, "utf-8-sig": None, "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(name, name)
    if 0 not in start:
        return None
    # Latin text in UTF-16 has a zero in every other byte, and nearly none in between.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) >= len(start) / 4 and min(even, odd) <= len(start) / 100:
        return "utf-16-be" if even > odd else "utf-16-le"
    raise ShardwrightError(
        f"{source.shown}: byte {start.index(0):,} is zero, so this does not look like text. "
        "Name its --format, or pass --encoding utf-8 if it is text."
    )


def to_utf8(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """An undecodable byte becomes a lone surrogate, and so invalid UTF-8, which is later found on its own line.

    Raises:
        UnicodeDecodeError: For the few faults that Python cannot carry as a surrogate.
    """
    errors = "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    for chunk in chunks:
        yield decoder.decode(chunk).encode(errors="surrogatepass")
    if decoder.getstate()[0]:  # The file ends in the middle of a character.
        yield b"\xff"


def fault(line: bytes, encoding: str | None) -> tuple[str, str] | None:
    """Why a line is not text, and the remedy; None if it is."""
    try:
        line.decode()
    except UnicodeDecodeError as error:
        character = len(line[: error.start].decode()) + 1
        if encoding:
            return f"character {character} is not valid {encoding}", "Name the right --encoding"
        return (
            f"byte 0x{line[error.start]:02X} at character {character} is not valid UTF-8",
            "Try --encoding cp1252 or --encoding latin-1",
        )
    return None
