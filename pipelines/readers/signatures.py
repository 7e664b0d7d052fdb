"""Files that no reader takes, known by their first bytes, so that the error can say what to do with them."""

from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.media.codecs import format_of

_DESCRIPTIONS = {
    b"PK\x03\x04": "a zip archive or a workbook. Give it a name that ends in .zip or in .xlsx",
    b"\xd0\xcf\x11\xe0": "an old Office file. Save it as .xlsx or as text",
    b"%PDF-": "a PDF. Extract its text",
    b"version https://git-lfs.github.com/spec/": "a Git LFS pointer, and not the data. Fetch that with `git lfs pull`",
}
_SIGNATURES = tuple(_DESCRIPTIONS)
NUM_BYTES = max(map(len, _SIGNATURES))


def refuse_unreadable(start: bytes, shown: str) -> None:
    if name := format_of(start):
        article = "an" if name[0] in "AMOR" else "a"
        raise ShardwrightError(
            f"{shown}: this is {article} {name} file. Images and audio are read by themselves, from files with their "
            f"usual extensions, and with no {option('format')}. Give only those files, or leave this one out."
        )
    if start.startswith(_SIGNATURES):
        description = next(text for signature, text in _DESCRIPTIONS.items() if start.startswith(signature))
        raise ShardwrightError(f"{shown}: this is {description}.")
