"""Categorical columns, lists in cells, kept columns, and new data that is prepared like them."""

import collections
import json

import google_crc32c
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright.pipelines.build import categories as counting
from shardwright.pipelines.build.categories import CategoryEncoder
from shardwright.pipelines.readers import base
from shardwright.schemas.columns import casting
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.features.conversion import separate_cells
from shardwright.schemas.format.categories import CategoryList
from tests.pipelines.running import Written, contents, edit_manifest, write, write_jsonl


def listed(dataset):
    return json.loads((dataset.folder / dataset.manifest["categories"]["path"]).read_text())["features"]


def id_by_the_manual(value, categories):
    known = ["", *categories["values"]]
    return (
        known.index(value)
        if value in known
        else len(known) + google_crc32c.value(value.encode()) % categories["buckets"]
    )


def write_clicks(name="clicks.csv", count=600, seed=0):
    random = np.random.default_rng(seed)
    rows = [
        {"row": str(n), "user": str(random.zipf(1.3)), "site": random.choice(["é", "a b", "", "NA"]), "y": str(n % 2)}
        for n in range(count)
    ]
    write(name, "row,user,site,y\n" + "".join(",".join(row.values()) + "\n" for row in rows))
    return rows


@pytest.mark.parametrize("options", ["", "--min-count 2", "--max-size 5 --hash-buckets 7"])
def test_each_column_is_counted_in_train_alone_however_the_work_is_divided(prep, monkeypatch, options):
    rows = write_clicks()
    command = f"clicks.csv --categorical user,site --keep row --label y --split train=0.7,dev=0.3 {options}"
    whole = prep.convert(command, "whole")
    monkeypatch.setattr(counting, "_COUNTER_BYTES", 0)
    monkeypatch.setattr(counting, "_GROUP_BYTES", 1000)
    dataset = prep.convert(f"{command} --shard-size 4KB")
    assert listed(dataset) == listed(whole) and len(dataset.shards()) > 3
    for name, categories in listed(dataset).items():
        counts = collections.Counter(rows[row][name] for row in dataset.column("row") if rows[row][name])
        ranked = sorted(counts, key=lambda value: (-counts[value], value.encode()))
        frequent = [value for value in ranked if counts[value] > ("min-count" in options)]
        assert categories["values"] == frequent[: 5 if "max-size" in options else None]
        assert categories["buckets"] == (7 if "buckets" in options else (len(ranked) - len(frequent)) // 10 + 1)
        for split in "train", "dev":
            ids = [id_by_the_manual(rows[row][name], categories) for row in dataset.column("row", split)]
            statistics = dataset.statistics(name, split)
            assert dataset.column(name, split) == ids
            assert statistics["missing"] == ids.count(0)
            assert statistics["hashed"] == sum(number > len(categories["values"]) for number in ids)
    prep.run("verify out")


@pytest.mark.parametrize("holds", ["numbers", "text", "codes", None])
def test_the_fast_paths_equal_the_reference_implementations(holds):
    random = np.random.default_rng(0)
    parts = ["", "a", "é", " ", "|", "12", ".0", "-", "True", "a value of more than eleven bytes", "\0"]
    parts += ["0", ",5", "N", "A", "e\u0301"]
    values = ["".join(parts[n] for n in random.integers(len(parts), size=random.integers(4))) for _ in range(9000)]
    column = pa.array(values, pa.large_string())
    spelled = casting.to_categories(column, holds, ",").values
    categories = CategoryList(values=tuple(sorted(set(spelled.to_pylist()) - {""})[::2]), buckets=13)
    encoder = CategoryEncoder(categories, None if holds else casting.category_spellings)
    assert encoder.encode(spelled).to_pylist() == [categories.id_of(value, holds, ",") for value in values]
    separate_cells(batch := RowBatch({"x": column.slice(5)}), (("X", "|"),))
    assert batch.columns["x"].to_pylist() == [separate(value, "|") for value in values[5:]]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--split train=0.7,dev=0.3 --max-size 3",
        "--dedupe",
        "--keep site --shuffle",
        "--group site --split train=0.5,dev=0.5",
    ],
)
def test_values_that_come_coded_give_the_records_of_plain_ones(prep, monkeypatch, options):
    """A dictionary may spell one value in two ways, and may have entries that no row uses."""
    monkeypatch.setattr(base, "BATCH_BYTES", 1000)
    random = np.random.default_rng(0)
    entries = {"user": ["1", "1.0", "2", "NA", "", "3", "unused"], "site": ["é", "e\u0301", "a", "NA", "", " a", "7"]}
    indices = {
        name: pa.array(random.integers(6, size=600), pa.int8(), mask=random.random(600) < 0.1) for name in entries
    }
    labels = [None if n % 97 == 0 else "ab"[n % 2] for n in range(600)]
    table = pa.table(
        {name: pa.DictionaryArray.from_arrays(indices[name], entries[name]) for name in entries} | {"y": labels}
    )
    plain = table.cast(pa.schema(dict.fromkeys(table.column_names, pa.string())))
    pq.write_table(plain, "plain.parquet", use_dictionary=False)
    pq.write_table(plain, "coded.parquet", row_group_size=200)
    with pa.ipc.new_file("coded.arrow", table.schema) as writer:
        writer.write_table(table)

    def made_from(name):
        command = f"{name} --categorical user,site --label y --on-bad-row skip --max-bad-share 0.2 {options}"
        dataset = prep.convert(command, f"from-{name}")
        records = {
            split: [dataset.column(each, split) for each in table.column_names] for split in dataset.manifest["splits"]
        }
        return listed(dataset), dataset.manifest["features"], records

    expected = made_from("plain.parquet")
    assert {*expected[0]["user"]["values"]} == {"1", "2", "3"}
    assert made_from("coded.parquet") == made_from("coded.arrow") == expected


def test_a_value_has_one_id_however_its_file_spells_it(prep, to_tfrecord):
    write("a.csv", "user,member,y\n12,True,0\n30000000000000000,false,1\n12,true,1\n")
    first = prep.convert("a.csv --categorical user,member --label y", "first")
    write("b.csv", "user,member\n12.0,TRUE\n,False\n")
    assert prep.convert("b.csv --like first", "text").records() == [{"user": 1, "member": 1}, {"user": 0, "member": 2}]
    to_tfrecord(pa.table({"user": [12.0, np.nan, 3e16], "member": [True, False, None]}), "table", like="first")
    assert [list(record.values()) for record in Written("table").records()] == [[1, 1], [0, 2], [2, 0]]
    assert listed(Written("table")) == listed(first)


def test_spellings_are_one_category_in_one_job_by_append_by_like_and_from_a_dataframe(prep, to_tfrecord):
    write("a.csv", "size,day,town\n1.5,2024-03-01,caf\u00e9\n12,2024-03-02 08:00,x\n")
    write("b.csv", "size;day;town\n1.50;2024-03-01T00:00:00Z;cafe\u0301\n1.2e1;2024-03-02 09:00:00+01:00;x\n")
    days = pd.to_datetime(["2024-03-01 00:00", "2024-03-02 08:00"])
    frame = pd.DataFrame({"size": np.float32([1.5, 12]), "day": days, "town": [" caf\u00e9", "x"]})
    expected = [dict.fromkeys(frame, 1), dict.fromkeys(frame, 2)]
    assert prep.convert("a.csv b.csv --categorical '*'", "both").records() == expected * 2
    prep.convert("a.csv --categorical '*'")
    assert prep.convert("b.csv --like out", "alike").records() == expected
    prep.convert("b.csv --append")
    to_tfrecord(frame, "out", append=True)
    assert Written("out").records() == expected * 3


def test_words_for_missing_are_missing_among_numbers_and_values_among_text(prep, to_tfrecord):
    write("a.csv", "shop,country\n1.0,NA\nNaN,NA\n2.0,NA\n,DE\n1.0,DE\nnan,FR\nNA,\n")
    dataset = prep.convert("a.csv --categorical shop,country")
    assert [listed(dataset)[name]["values"] for name in ("shop", "country")] == [["1", "2"], ["NA", "DE", "FR"]]
    assert dataset.column("shop") == [1, 0, 2, 0, 1, 0, 0]
    write("b.csv", "shop,country\nNA,NA\n")
    to_tfrecord(pd.DataFrame({"shop": ["null"], "country": ["NA"]}), "frame", like="out")
    for later in prep.convert("b.csv --like out", "alike"), Written("frame"), prep.convert("b.csv --append"):
        assert later.records()[-1] == {"shop": 0, "country": 1}


def test_categories_of_the_type_string_keep_3_10_apart_from_3_1(prep):
    write("a.csv", "python\n3.1\n3.10\n3.10\n")
    assert listed(prep.convert("a.csv --categorical python --type python=string"))["python"]["values"] == [
        "3.10",
        "3.1",
    ]


def test_a_list_of_an_earlier_release_keeps_every_id(prep):
    write("a.csv", "size\n" + "1.50\n" * 4 + "1.5\n" * 3 + "NA\n2.50\n" * 2 + "3.50\n")
    dataset = prep.convert("a.csv --categorical size --type size=string --min-count 2 --hash-buckets 1000")
    edit_manifest("out", lambda fields: fields["options"]["schema"]["features"]["size"].pop("holds"))
    assert listed(dataset)["size"]["values"] == ["1.50", "1.5", "2.50", "NA"]
    expected = [1, 2, 4, id_by_the_manual("3.50", listed(dataset)["size"]), 3]
    write("b.csv", "size\n1.50\n1.5\nNA\n3.50\n2.5\n")
    assert prep.convert("b.csv --like out", "alike").column("size") == expected
    assert prep.convert("b.csv --append").column("size")[-5:] == expected


def test_lists_of_categories_come_from_lists_or_from_cells(prep):
    genres = [["war", "drama"], [], ["drama"], ["drama", "noir"]]
    write_jsonl("a.jsonl", [{"genres": each, "y": n % 2} for n, each in enumerate(genres)])
    write("a.csv", "genres,y\n" + "".join(f"{' | '.join(each)},{n % 2}\n" for n, each in enumerate(genres)))
    for command, output in ("a.jsonl", "lists"), ("a.csv --separator 'genres=|'", "cells"):
        dataset = prep.convert(f"{command} --categorical genres --label y", output)
        assert dataset.column("genres") == [[3, 1], [], [1], [1, 2]]
    assert "war, drama" in prep.run("head cells").stdout
    prep.run("report cells --output report.html")


def test_an_append_and_a_mixture_keep_the_ids(prep):
    write_clicks()
    write_clicks("more.csv", 50, seed=1)
    before = listed(prep.convert("clicks.csv --categorical user,site --drop row --label y"))
    assert listed(prep.convert("more.csv --append")) == before
    prep.convert("more.csv --like out", "alike")
    prep.run("mix out=1 alike=1 --output mix.json")
    assert "site" in prep.run("head mix.json").stdout
    prep.convert("more.csv --categorical user,site --drop row --label y", "other")
    assert "its categories have other ids" in prep.run("mix out=1 other=1 --output bad.json", 1).stderr


def test_a_schema_file_can_name_the_categories(prep):
    write_clicks()
    prep.run("infer-schema clicks.csv --categorical user --keep row --label y --output schema.json")
    by_file = prep.convert("clicks.csv --schema schema.json --min-count 2", "by-file")
    by_flags = prep.convert("clicks.csv --categorical user --keep row --label y --min-count 2")
    assert by_file.records() == by_flags.records() and by_file.features == by_flags.features


def test_kept_columns_are_exact_and_no_inputs_and_an_input_that_is_kept_gets_a_copy(prep):
    write("a.csv", f"id,price,text,x,y\n{10**20},0.1,Good film,1,a\n7,1.10000000001,Bad,2,b\n")
    dataset = prep.convert("a.csv --keep id,price,text --text text --vocab auto --columns x --label y")
    assert {name for name, f in dataset.features.items() if f.get("input") is False} == {"id", "price", "text_original"}
    assert dataset.column("id") == [str(10**20), "7"] and dataset.column("price") == [0.1, 1.10000000001]
    assert dataset.column("text_original") == ["Good film", "Bad"] and dataset.tokens("text")[1] == ["bad"]


def test_new_data_may_have_empty_cells_and_other_kept_columns(prep):
    write("a.csv", "id,age,size,town,y\n1,30,1.5,a,x\n2,40,2.5,b,y\n")
    prep.convert("a.csv --keep id --label y", "first")
    write("b.csv", "id,batch,age,size,town,y\nn-1,7,,2.5,,\nn-2,7,50,NA,c,y\n")
    dataset = prep.convert("b.csv --like first --keep batch")
    assert [dataset.column(f"{name}_present") for name in ("age", "size", "town", "y")] == [
        [0, 1],
        [1, 0],
        [0, 1],
        [0, 1],
    ]
    assert dataset.column("id") == ["n-1", "n-2"] and dataset.features["batch"]["input"] is False


def test_a_list_label_is_counted_and_compared_with_the_sequences(prep):
    rows = [(["a", "b", "c"], ["N", "V", "N"]), (["a"], ["N"]), (["b", "c"], ["V"])]
    write_jsonl("a.jsonl", [{"tokens": tokens, "tags": tags} for tokens, tags in rows])
    for options, output in ("", "plain"), ("--pad-to 4", "padded"), ("--categorical tags", "ids"):
        statistics = prep.convert(f"a.jsonl --label tags --vocab auto {options}", output).statistics("tags")
        assert statistics["class_counts"] == {"N": 3, "V": 2}
        assert statistics["label_lists"] == {"with_repeats": 1, "unaligned": {"tokens": 1}}
    assert Written("plain").column("tags")[0] == ["N", "V", "N"] and Written("ids").column("tags")[0] == [0, 1, 0]


@pytest.mark.slow
def test_the_bytes_are_the_same_on_two_workers(beam_prep):
    write_clicks()
    command = "clicks.csv --categorical user,site --label y --time row --split train=0.7,dev=0.3 --shard-size 8KB"
    assert contents(beam_prep.convert(command, "one").folder) == contents(
        beam_prep.convert(f"{command} --workers 2").folder
    )


def separate(cell, separator):
    return [item for part in cell.split(separator) if (item := part.strip(" "))]
