"""`prep export` and `read_arrow`, against pandas' and Arrow's own readers."""

import csv
import json
import random
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright.reader import read_arrow
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.categories import CategoryList
from tests import test_golden
from tests.pipelines.running import write, write_jsonl

ROWS = [
    {"n": 1, "x": 0.1, "ok": True, "grid": [[1, 2], [3, 4]], "steps": [1.5], "note": "The cat sat", "y": "cat"},
    {"n": None, "x": 2.5, "ok": False, "grid": None, "steps": [], "note": "", "y": "dog"},
    {"n": 3, "x": None, "ok": True, "grid": [[5, 6], [7, 8]], "steps": [1, None, 3], "note": "A rare cat", "y": "cat"},
]


def test_rows_come_back_as_they_were_written_with_nulls_and_no_padding(prep):
    prep.convert(f"{write_jsonl('a.jsonl', ROWS)} --label y --pad-to 4 --type grid=int16[2,2]")
    table = read_arrow("out").read_all()
    assert table.schema.field("x").type == pa.float32() and table.schema.field("ok").type == pa.bool_()
    assert table.drop_columns("x").to_pylist() == [{k: v for k, v in row.items() if k != "x"} for row in ROWS]
    assert prep.run("export out --output a2.jsonl").stdout == "Wrote 3 rows of train to a2.jsonl\n"
    assert list(map(json.loads, Path("a2.jsonl").read_text().splitlines())) == ROWS
    prep.run("export out --output a.parquet")
    assert pq.read_table("a.parquet").to_pylist() == table.to_pylist()
    frame = read_arrow("out", columns=["y", "n"]).read_pandas()
    assert list(frame.columns) == ["y", "n"] and frame["y"].tolist() == ["cat", "dog", "cat"]


def test_tokens_come_as_text_and_as_ids(prep):
    written = prep.convert(f"{write_jsonl('a.jsonl', ROWS)} --text note --vocab auto --min-count 2 --eos END")
    table = read_arrow("out", columns=["note", "note_ids"]).read_all()
    assert table["note"].to_pylist() == ["\ufffd cat \ufffd", "", "\ufffd \ufffd cat"]
    assert table["note_ids"].to_pylist() == written.column("note")


@pytest.mark.parametrize("packing", ["--packing concat", "--packing best-fit --shuffle --shard-size 2KB"])
def test_packed_documents_come_back_whole_and_in_order(prep, monkeypatch, packing):
    monkeypatch.setattr("shardwright.schemas.columns.documents.BUFFER_BYTES", 4_000)
    monkeypatch.setattr("shardwright.schemas.columns.documents._RANGE_DOCUMENTS", 16)
    draw = random.Random(0)
    rows = [{"text": "".join(draw.choices("ab é\n", k=draw.randint(1, 90))), "url": n or None} for n in range(100)]
    prep.convert(
        f"{write_jsonl('a.jsonl', rows)} --text text --keep url --tokenizer byte --eos END --pack 32 {packing}"
    )
    assert read_arrow("out", columns=["text", "url"]).read_all().to_pylist() == rows
    assert read_arrow("out", columns="url").read_all().num_rows == len(rows)


@pytest.mark.parametrize("name", test_golden.JOBS)
def test_a_dataset_of_each_kind_gives_the_same_records_again(prep, name):
    written = test_golden.convert(name)
    again = prep.convert("out", "again")
    prep.run("export out --output rows.parquet")
    exported = prep.convert("rows.parquet --like out", "exported")
    if name == "packed":  # The documents that stayed are numbered anew.
        assert again.column("ids") == exported.column("ids") == written.column("ids")
        assert again.column("id") == exported.column("id") == written.column("id")
        return
    assert exported.serialized() == written.serialized()
    assert again.features == written.features and again.manifest.get("label") == written.manifest.get("label")
    assert all(again.serialized(split) == written.serialized(split) for split in written.manifest["splits"])


@pytest.mark.parametrize("buckets", [1, 7, 10_000, (1 << 31) - 1])
def test_the_stand_in_for_a_hashed_category_has_its_id(buckets):
    categories = CategoryList(values=("a", "b"), buckets=buckets)
    for number in [1, 2, 3, 2 + buckets, *(3 + random.Random(seed).randrange(buckets) for seed in range(50))]:
        assert {categories.id_of(categories.value_of(number), holds) for holds in ("text", "numbers", None)} == {number}


def test_text_that_starts_like_a_formula_stays_text_in_a_csv(prep):
    texts = ["=1+1", "+SUM(A1)", " @cmd", "-2+3", "\tx", "plain"]
    prep.convert(write_jsonl("a.jsonl", [{"=name": text, "n": -1.5, "tags": ["=a"]} for text in texts]))
    prep.run("export out --output a.csv")
    with open("a.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "n", "tags"] and rows[0][1:] == ["-1.5", '["=a"]']
    assert [row[0] for row in rows] == [*(f"'{text}" for text in texts[:-1]), "plain"]
    assert pd.read_csv("a.csv")["n"].tolist() == [-1.5] * len(texts)


def test_a_mixture_gives_each_source_once(prep):
    for name in "ab":
        prep.convert(write(f"{name}.txt", f"{name} one\n{name} two\n"), name)
    prep.run("mix a=0.9 b=0.1 --output mix.json")
    assert read_arrow("mix.json").read_all().to_pydict() == {
        "text": ["a one", "a two", "b one", "b two"],
        "source": ["a", "a", "b", "b"],
    }
    assert read_arrow("mix.json", columns=["source"]).read_all().num_rows == 4


def test_an_export_replaces_no_file_unasked_and_leaves_none_half_written(prep):
    written = prep.convert(f"{write('a.csv', 'x' + ''.join(f'{chr(10)}{n}' for n in range(9)))} --split train=6,dev=3")
    assert "Pass --overwrite" in prep.run("export out --output a.csv", 2).stderr
    assert ".parquet, .jsonl or .csv" in prep.run("export out --output a.xlsx", 2).stderr
    assert "also has dev" in prep.run("export out --output a.csv --overwrite").stdout
    shard = written.folder / written.shards("dev")[0]["path"]
    shard.write_bytes(shard.read_bytes()[:-5] + b"wrong")
    assert "fail their checksum" in prep.run("export out --split dev --output dev.parquet", 1).stderr
    assert not list(Path().glob("*dev.parquet*"))
    with pytest.raises(ShardwrightError, match='no column "z"'):
        read_arrow("out", columns=["z"])
