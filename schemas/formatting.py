"""Formats counts, sizes and tables for people to read."""

import json
import numbers
import re
from collections.abc import Iterator, Sequence
from typing import Any

from shardwright.schemas.errors import UsageError, literal, option, printable, quote

_MAX_IMAGE_SIDE = 8192


def size_text(num_bytes: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if num_bytes < 1024:
            return f"{num_bytes:,.{unit != 'B':d}f} {unit}"
        num_bytes /= 1024
    return f"{num_bytes:,.1f} TB"


_FORMULA = re.compile(r"(?!-?[0-9]+(\.[0-9]+)?$)(\s*[-=+@＝＋－＠]|[\t\r\n])")
"""Matches the start of a text that a spreadsheet would compute."""


def csv_cell(value: Any) -> Any:
    """A list becomes JSON, and a text that starts like a formula gets an apostrophe before it."""
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "x")) else "s")


def listed(names: Sequence[str], at_most: int = 5) -> str:
    """The first few names, and a count of the rest."""
    return ", ".join(names[:at_most]) + (f" and {len(names) - at_most:,} more" if len(names) > at_most else "")


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> Iterator[str]:
    """Yield indented lines of aligned columns. The columns whose indices are in `right` are right-aligned."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell.rjust(widths[n]) if n in right else cell.ljust(widths[n]) for n, cell in enumerate(row))
        yield "  " + "  ".join(padded).rstrip()


def parse_size(text: str) -> int:
    """The bytes in `64MB`, `1.5GiB` or `4096`. A kilobyte is 1,024 bytes, however it is spelled."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([kmgt]?)i?b?", text.strip().lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if size < 1:
        raise UsageError(f"{quote(text)} is not a size. Give one like 64MB.")
    return size


def parse_image_size(value: Any, name: str = "image_size") -> tuple[int, int]:
    """Take a side, a height and a width, or either as text such as "224x160"."""
    is_text = isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}([x,][0-9]{1,9})?", value)
    given = list(map(int, re.split("[x,]", value))) if is_text else value
    sides = list(given) if isinstance(given, list | tuple) else [given]
    are_whole = all(isinstance(side, numbers.Integral) and not isinstance(side, bool) for side in sides)
    if not (are_whole and len(sides) in (1, 2) and 1 <= min(sides) <= max(sides) <= _MAX_IMAGE_SIDE):
        raise UsageError(
            f"{option(name)} cannot be {literal(value)}. Give one side, or a height and a width, from 1 to "
            f"{_MAX_IMAGE_SIDE:,}, as in {option(name, 224)} or {option(name, '224x160')}."
        )
    return int(sides[0]), int(sides[-1])
