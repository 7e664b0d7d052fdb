"""Random tables, as pandas, pyarrow and the `csv` module write them, are read back equal or refused with a cause."""

import csv
import random
import re
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from shardwright.schemas.errors import ShardwrightError
from tests.pipelines.running import Written

PIECES = ["a", "film", "é☃", "7", ",", ", ", ";", "; ", "|", "\t", '"', "'", "\n", " ", "\\", "#", "{", "."]
TRIALS = 12


def random_column(generator, num_rows):
    kind = generator.choice(["text", "text", "pairs", "classes", "int", "float", "bool"])
    mark = generator.choice(",;|\t")
    make = {
        # A letter at each end keeps it text, since spaces around a cell are dropped and numbers are parsed.
        "text": lambda: "t" + "".join(generator.choices(PIECES, k=generator.randrange(4))) + "x",
        "pairs": lambda: f"t{generator.randrange(9)}{mark}u",
        "classes": lambda: generator.choice(["cat", "dog"]),
        "int": lambda: generator.randrange(-5, 5000),
        "float": lambda: generator.randrange(-99, 99) + 0.25,
        "bool": lambda: generator.random() < 0.5,
    }[kind]
    gaps = generator.choice([0, 0, 0.3])
    return [make() if row == num_rows - 1 or generator.random() >= gaps else None for row in range(num_rows)]


def random_table(generator):
    names = generator.sample(
        ["text", "y", "partition price", "a,b", "c;d", 'the "e"', "naïve"], generator.choice([1, 1, 2, 3, 5])
    )
    num_rows = generator.choice([1, 2, 3, 6, 30])
    table = {name: random_column(generator, num_rows) for name in names}
    # A row of several empty cells is skipped, as the manual says.
    rows = [row for row in pa.table(table).to_pylist() if len(row) == 1 or set(row.values()) != {None}]
    return pa.Table.from_pylist(rows)


def frame(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def with_csv_module(table, path, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([table.column_names, *(row.values() for row in table.to_pylist())])


def with_pandas_csv(table, path, **settings):
    frame(table).to_csv(path, **{"index": False} | settings)


def with_pandas_json(table, path, **settings):
    frame(table).to_json(path, **settings)


def with_arrow_csv(table, path, **settings):
    pa.csv.write_csv(table, path, pa.csv.WriteOptions(**settings))


WRITERS = [
    ("a.csv", with_csv_module, {"dialect": "excel"}),
    ("a.tsv", with_csv_module, {"dialect": "excel-tab"}),
    ("a.csv", with_csv_module, {"dialect": "unix"}),
    ("a.csv", with_csv_module, {"delimiter": ";"}),
    ("a.csv", with_csv_module, {"delimiter": "|", "quoting": csv.QUOTE_NONNUMERIC}),
    ("a.csv", with_pandas_csv, {}),
    ("a.csv", with_pandas_csv, {"index": True}),
    ("a.csv.xz", with_pandas_csv, {"sep": ";", "encoding": "utf-8-sig"}),
    ("a.csv.tar.gz", with_pandas_csv, {}),
    ("a.csv.zip", with_pandas_csv, {"sep": "\t"}),
    ("a.tsv", with_pandas_csv, {"sep": "\t", "index": True, "encoding": "utf-16"}),
    ("a.csv", with_arrow_csv, {}),
    ("a.tsv", with_arrow_csv, {"delimiter": "\t"}),
    ("a.jsonl", with_pandas_json, {"orient": "records", "lines": True}),
    ("a.json", with_pandas_json, {"orient": "records"}),
    ("a.json", with_pandas_json, {"orient": "records", "indent": 2}),
    ("a.parquet", lambda table, path: frame(table).to_parquet(path), {}),
    ("a.parquet", pq.write_table, {"row_group_size": 2, "use_dictionary": False}),
    ("a.feather", pa.feather.write_feather, {"chunksize": 2}),
]
DOCUMENT_WRITERS = [
    (name, with_pandas_json, {"orient": orient, "indent": indent})
    for orient in ("columns", "index", "split", "table", "values")
    for name, indent in (("a.json", 0), ("a.jsonl", 0), ("a.json", 2))
]


def convert(to_tfrecord, name, **options):
    """A few rows of text under an unusual name do not show that it is a name."""
    try:
        to_tfrecord(name, "out", **options)
    except ShardwrightError as error:
        if "nothing sets its cells apart" not in str(error):
            raise
        to_tfrecord(name, "out", header=True, **options)


def read_back(to_tfrecord, table, name, write, settings):
    """Whether the table came back. Anything but equal rows or an error that names the file fails the test."""
    write(table, name, **settings)
    shutil.rmtree("out", ignore_errors=True)
    delimiter = settings.get("sep", settings.get("delimiter", "\t" if ".tsv" in name else ","))
    # One column with a delimiter in its name can be the very same bytes as a table of two, so then it is given.
    usual = delimiter == ("\t" if ".tsv" in name else ",")
    needs_delimiter = (
        "sv" in name and table.num_columns == 1 and (not usual or re.search("[,;]", table.column_names[0]))
    )
    try:
        convert(to_tfrecord, name, delimiter=delimiter if needs_delimiter else None)
    except ShardwrightError as error:
        assert str(error).startswith(name) and not Path("out").exists(), error
        return False
    records = Written("out").records()
    columns = [
        key for key in records[0] if not key.endswith("_present") and (key, settings.get("index")) != ("column_1", True)
    ]
    rows = [{key: record[key] if record.get(f"{key}_present", 1) else None for key in columns} for record in records]
    assert rows == table.to_pylist(), (Path(name).read_bytes(), settings)
    return True


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: f"{writer[0]} {writer[1].__name__} {writer[2]}")
def test_a_table_is_read_back_equal_or_refused(to_tfrecord, writer):
    generator = random.Random(str(writer[::2]))
    outcomes = [read_back(to_tfrecord, random_table(generator), *writer) for _ in range(TRIALS)]
    assert sum(outcomes) >= (0.7 if "sv" in writer[0] else 1) * TRIALS


def test_a_table_in_one_json_document_is_never_one_row(to_tfrecord):
    generator = random.Random(0)
    assert not any(read_back(to_tfrecord, random_table(generator), *writer) for writer in DOCUMENT_WRITERS * 3)
