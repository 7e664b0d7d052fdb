"""Inputs for the benchmarks, made from real text or from a seed."""

import itertools
import json
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

FLOATS = 8_660
COLUMNS = 40
_HEAPS_EXPONENT = 0.6
"""Distinct words grow as a text's length to about this power."""


def prose(folder: Path) -> bytes:
    """The lines of all books under a folder, without blank ones."""
    lines = (line for book in sorted(folder.rglob("*.txt")) for line in book.read_text("utf-8-sig").splitlines())
    return "".join(f"{line}\n" for line in lines if line.strip()).encode()


def _write_copies(path: Path, size: int, copy: Callable[[int], bytes]) -> Path:
    with path.open("wb") as file:
        number = 0
        while file.tell() < size:
            text = copy(number)
            left = size - file.tell()
            file.write(text if len(text) <= left else text[: text.index(b"\n", left - 1) + 1])
            number += 1
    return path


def repeated(text: bytes, size: int, path: Path) -> Path:
    """The same text over and over, in one file."""
    return _write_copies(path, size, lambda _: text)


def growing(text: bytes, size: int, path: Path) -> Path:
    """Like `repeated`, but each copy respells some of its rarest words, so the vocabulary keeps growing."""
    parts = pa.array(re.split(rb"([A-Za-z]+)", text)).dictionary_encode()
    codes, spellings = parts.indices.to_numpy(), parts.dictionary.to_pylist()
    words = [code for code in np.argsort(np.bincount(codes), kind="stable") if spellings[code].isalpha()]

    def copy(number: int) -> bytes:
        new = list(spellings)
        share = (number + 1) ** _HEAPS_EXPONENT - number**_HEAPS_EXPONENT if number else 0
        for code in words[: int(share * len(words))]:
            new[code] += b"q%d" % number
        return _joined(pa.array(new).take(codes))

    return _write_copies(path, size, copy)


def _joined(strings: pa.Array) -> bytes:
    return strings.buffers()[2].to_pybytes()[: np.frombuffer(strings.buffers()[1], np.int32)[len(strings)]]


def documents(text: bytes, size: int, path: Path) -> Path:
    """JSON Lines of a text, over and over, cut between words into documents of log-normal length with a median of 2 KB.

    Each copy is cut in other places, so hardly any document repeats.
    """
    random = np.random.default_rng(0)

    def copy(_: int) -> bytes:
        cuts = [0]
        while cuts[-1] < len(text):
            cuts.append(text.find(b" ", cuts[-1] + int(random.lognormal(np.log(2_000), 1))) + 1 or len(text))
        rows = ({"text": text[start:stop].decode()} for start, stop in itertools.pairwise(cuts))
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()

    return _write_copies(path, size, copy)


def distinct_tokens(count: int, path: Path) -> Path:
    """Lines of ten tokens that never repeat, between common ones."""
    with path.open("w") as file:
        line = " the ".join(f"t{{0:x}}x{place}" for place in range(10)) + "\n"
        file.writelines(map(line.format, range(count // 10)))
    return path


def columns(rows: int) -> pa.Table:
    """30 floats, 9 integers and a label."""
    random = np.random.default_rng(0)
    table = {f"x{n:02d}": random.normal(size=rows).round(4) for n in range(30)}
    table |= {f"n{n}": random.integers(10 ** (1 + n % 5), size=rows) for n in range(COLUMNS - 31)}
    return pa.table(table | {"label": random.integers(10, size=rows)})


def narrowed(table: pa.Table) -> pa.Table:
    return table.cast(pa.schema({f.name: pa.float32() if f.type == pa.float64() else f.type for f in table.schema}))


def table_file(rows: int, path: Path) -> Path:
    """`columns` in the format of the path's extension."""
    table = columns(rows)
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(narrowed(table), path, row_group_size=20_000)
    else:
        with path.open("w") as file:
            for batch in table.to_batches(10_000):
                file.writelines(json.dumps(row) + "\n" for row in batch.to_pylist())
    return path


def repeated_table(size: int, path: Path) -> Path:
    """The same 200,000 rows of `columns`, over and over."""
    block = table_file(200_000, path).read_bytes()
    if path.suffix != ".parquet":
        rows = block.partition(b"\n")[2] if path.suffix == ".csv" else block
        return _write_copies(path, size, lambda number: rows if number else block)
    table = pyarrow.parquet.read_table(path)
    with pyarrow.parquet.ParquetWriter(path, table.schema) as writer:
        for _ in range(max(round(size / len(block)), 1)):
            writer.write_table(table, row_group_size=20_000)
    return path


def categories(rows: int, path: Path) -> Path:
    """30 columns of strings. The first has a value for every two rows, and the others follow Zipf's law."""
    random, sizes = np.random.default_rng(0), np.geomspace(3, 1_000_000, 29)
    schema = pa.schema({f"c{n}": pa.string() for n in range(30)} | {"label": pa.int64()})
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for start in range(0, rows, 100_000):
            numbers = np.arange(start, min(start + 100_000, rows))
            ids = [numbers % (rows // 2), *((size ** random.random(len(numbers))).astype(np.int64) for size in sizes)]
            values = [pa.array(each * 7_919 % 90_000_049 + 10_000_000).cast(pa.string()) for each in ids]
            writer.write_table(pa.table([*values, numbers % 2], schema=schema))
    return path


def floats(size: int, path: Path) -> Path:
    """A .npy file of float32 rows."""
    block = np.random.default_rng(0).normal(size=(500, FLOATS)).astype("<f4")
    copies = max(size // block.nbytes, 1)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (copies * len(block), FLOATS)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(copies):
            file.write(block.data)
    return path
