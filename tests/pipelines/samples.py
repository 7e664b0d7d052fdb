"""One small, labelled sample in every input format, written by libraries that are not ours."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import pickle
import struct
from dataclasses import dataclass

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import xlsxwriter
import zstandard

from tests.pipelines.running import write

COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard.compress}


@dataclass
class Sample:
    name: str
    data: bytes
    records: list
    """As they should be read back."""
    arguments: str = ""

    def save(self, suffix=None):
        name = f"{self.name}.{suffix}" if suffix else self.name
        return f"{write(name, COMPRESSORS[suffix](self.data) if suffix else self.data)} {self.arguments}"


def table(count):
    notes = ["plain", 'said "hi"', "a,b\tc", "two\nlines", '"\n1,2,"x"\n', "naïve ☃"]
    return [{"n": n - 5, "x": n / 4, "note": notes[n % len(notes)], "label": n % 3} for n in range(count)]


def prose(count):
    """Lines of two sentences, whose words are as unevenly frequent as real ones."""
    words = np.random.default_rng(0).zipf(1.5, (count, 8))
    return "".join("W{} w{} w{}, w{}. W{} é{} w{} w{}!\n".format(*line) for line in words)


def delimited(rows, delimiter=",", **settings):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter, **{"lineterminator": "\n"} | settings)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


def saved(save, *arguments, **named):
    file = io.BytesIO()
    save(file, *arguments, **named)
    return file.getvalue()


def parquet(columns, **settings):
    return saved(lambda file: pq.write_table(pa.table(columns), file, **settings))


def orc(table, **settings):
    return saved(lambda file: pa.orc.write_table(table, file, **settings))


def avro(fields, rows, **settings):
    schema = {
        "type": "record",
        "name": "Row",
        "fields": [{"name": name, "type": kind} for name, kind in fields.items()],
    }
    return saved(fastavro.writer, schema, rows, **settings)


def workbook(**sheets):
    """Each sheet is a list of rows. A cell is a value, or a tuple of a value, its number format and any result."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        book.set_properties({"created": datetime.datetime(2024, 1, 1)})
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    value, shown, *result = cell if isinstance(cell, tuple) else (cell, None)
                    sheet.write(row, column, value, shown and book.add_format({"num_format": shown}), *result)
    return file.getvalue()


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()


def binary(count):
    """One of EKLAVYA's pickles."""
    types = [["char**", "int"], ["enum x"], [], ["long double", "struct y", "func_ptr"]]
    functions = {
        f"f{n}": {
            "num_args": len(types[n % 4]),
            "args_type": types[n % 4],
            "inst_bytes": [[72, 137, n], [85], [232, 0, 1]][: 1 + n % 3],
        }
        for n in range(count)
    }
    return {"functions": functions, "function_calls": {}}


def samples(count=40):
    rows = table(count)
    lines = [f"line {n} naïve ☃{'!' * (n % 7)}" for n in range(count)]
    grid = np.arange(count * 6).reshape(count, 2, 3)
    flat = grid.reshape(count, 6) / 4
    matrix = [{"features": row[:5].tolist(), "label": n % 3} for n, row in enumerate(flat)]
    functions = binary(count)
    return {
        "text": Sample("a.txt", "\n".join(lines).encode(), [{"text": line} for line in lines]),
        "fasttext": Sample(
            "a.train",
            "".join(f"__label__{n % 3} {line}\n" for n, line in enumerate(lines)).encode(),
            [{"text": line, "label": n % 3} for n, line in enumerate(lines)],
            "--label first",
        ),
        "csv": Sample("a.csv", delimited(rows).encode(), rows),
        "tsv": Sample("a.tsv", delimited(rows, "\t").encode(), rows),
        "matrix": Sample("a.dat", saved(np.savetxt, np.c_[flat[:, :5], np.arange(count) % 3]), matrix, "--label last"),
        "jsonl": Sample("a.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode(), rows),
        "json": Sample("a.json", json.dumps(rows, indent=1).encode(), rows),
        "arrow": Sample(
            "a.feather", saved(lambda file: pa.feather.write_feather(pa.Table.from_pylist(rows), file)), rows
        ),
        "parquet": Sample("a.parquet", parquet({k: [r[k] for r in rows] for k in rows[0]}, row_group_size=7), rows),
        "orc": Sample("a.orc", orc(pa.Table.from_pylist(rows), stripe_size=1, batch_size=7), rows),
        "avro": Sample(
            "a.avro",
            avro({"n": "long", "x": "double", "note": "string", "label": "int"}, rows, sync_marker=bytes(16)),
            rows,
        ),
        "xlsx": Sample("a.xlsx", workbook(Table=[list(rows[0]), *(row.values() for row in rows)]), rows),
        "npy": Sample("a.npy", saved(np.save, flat), [{"features": row} for row in flat.tolist()]),
        "npz": Sample(
            "a.npz",
            saved(np.savez_compressed, x=grid.astype("int16"), y=flat[:, 0]),
            [{"x": x, "y": y} for x, y in zip(grid.tolist(), flat[:, 0].tolist(), strict=True)],
        ),
        "idx": Sample("a-idx3-ubyte", idx(grid), [{"image": image} for image in grid.tolist()]),
        "conll": Sample(
            "a.conll",
            "".join(f"{n} O\nnaïve☃ B-x\n\n" for n in range(count)).encode(),
            [{"tokens": [str(n), "naïve☃"], "tags": [1, 0]} for n in range(count)],
        ),
        "eklavya": Sample(
            "a.pkl",
            pickle.dumps(functions, protocol=2),
            [
                {"tokens": [bytes(code).hex() for code in function["inst_bytes"]], "label": function["num_args"]}
                for function in functions["functions"].values()
            ],
        ),
    }
