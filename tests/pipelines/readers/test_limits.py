"""Inputs that are small on disk or simple to write, and that would be huge in memory."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import base, registry
from shardwright.pipelines.readers.finding import single_file
from tests.pipelines.running import write

CAPPED = """
import json, resource, sys
from click.testing import CliRunner
from shardwright.pipelines.cli import main

resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for name in sys.argv[1:]:
    result = CliRunner().invoke(main, f"to-tfrecord {name} --output out --workers 1", catch_exceptions=False)
    print(json.dumps([result.exit_code, result.stderr.splitlines()[-1]]))
"""


@pytest.mark.slow
def test_a_huge_row_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    cases = {
        "named.csv": (
            ",".join(f"c{n}" for n in range(100_001)) + "\n" + "1," * 100_000 + "1\n",
            ":1: the table has 100,001",
        ),
        "first.csv": ("," * (100 << 20), ":1: the row has more than 16,000,000 values"),
        "later.csv": ("a,b\n" + "1,2\n" * 20_000 + "," * (100 << 20), ":20002: the row has more than"),
        "list.jsonl": ('{"x":[' + "1," * (100 << 20) + "1]}", ":1: the row has more than"),
        "list.json": ("[" + "1," * (20 << 20) + "1]", ":1: this is not an array of objects"),
        "matrix.dat": ("1 " * (20 << 20), ":1: the row has more than"),
    }
    for name, (text, _) in cases.items():
        write(tmp_path / name, text)
    done = subprocess.run([sys.executable, "-c", CAPPED, *cases], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    for (name, (_, words)), (code, line) in zip(cases.items(), map(json.loads, done.stdout.splitlines()), strict=True):
        assert code == 1 and line.startswith(f"error: {name}{words}")
        (tmp_path / name).unlink()


@pytest.mark.parametrize("way", ["dictionary pages", "dictionary type", "in lists", "shared prefixes"])
def test_parquet_is_read_in_batches_of_a_decoded_size(tmp_path, monkeypatch, way):
    rows = 3000
    monkeypatch.setattr("shardwright.pipelines.readers.parquet._MAX_READ_BYTES", 4 << 20)
    monkeypatch.setattr(base, "BATCH_BYTES", 1 << 20)
    column = pa.DictionaryArray.from_arrays(np.arange(rows) // 1000, ["short", "a" * 20_000, "b" * 20_000])
    column = pa.ListArray.from_arrays(np.arange(rows + 1), column.dictionary_decode()) if way == "in lists" else column
    settings = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"} if way == "shared prefixes" else {}
    pq.write_table(
        pa.table({"text": column}), tmp_path / "a.parquet", store_schema=way == "dictionary type", **settings
    )
    del column
    before, peak, count = pa.total_allocated_bytes(), 0, 0
    source = single_file(str(tmp_path / "a.parquet")).replace(format="parquet")
    for batch in registry.reader_for(source, base.ReadContext()).read(FileRange(source=0)):
        assert len(str(batch.columns["text"].to_pylist())) < 3 << 20
        peak, count = max(peak, pa.total_allocated_bytes() - before), count + len(batch)
    assert count == rows and peak < 20 << 20  # All the rows take 40 MB.


def test_a_wide_table_is_read_in_batches_of_many_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BATCH_BYTES", 10_000)
    write(tmp_path / "a.csv", ",".join(f"c{n}" for n in range(1000)) + "\n" + ("1," * 999 + "1\n") * 300)
    source = single_file(str(tmp_path / "a.csv")).replace(format="csv")
    assert list(map(len, registry.reader_for(source, base.ReadContext()).read(FileRange(source=0)))) == [300]
