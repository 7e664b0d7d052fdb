"""Predictions for new data: kept columns, CSV, and `Predictor`."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from shardwright.schemas.errors import ShardwrightError
from shardwright.trainer import Predictor
from tests.pipelines.running import Prep, write
from tests.trainer.commands import assert_close, predictions, trainer

HEADER = "id,class,Review,user,tags,age,size,width,depth,town,member"
NEW_ROWS = [
    "=1+1,a,Good film and then some more words,u1,x|y,30,1.5,1,2,north,true",
    "+2,-5,,,,,,,,,",
    '"@a,\nb",é,Zebra!,u99,z | x,NA,2.5,,2,west,False',
    "007,,bad,u2,,41,NA,3,4,south,",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run and its export on every kind of column, and new data with a gap or a new value in each."""
    folder, random = tmp_path_factory.mktemp("predictions"), np.random.default_rng(0)
    rows = [
        f"r{n},k,{['Bad', 'Good'][n % 2]} film,u{n % 4},{'x|y'[: n % 2 * 2 + 1]},{20 + n},"
        f"{random.random() if n % 5 else ''},{n % 3},{n % 4},{['north', 'south'][n % 2]},{n % 3 == 0},"
        f"{['=no', 'yes'][n % 2]}\n"
        for n in range(40)
    ]
    write(folder / "a.csv", f"{HEADER},y\n" + "".join(rows))
    write(folder / "new.csv", "\n".join([HEADER, *NEW_ROWS]))
    options = "--text review --vocab auto --eos END --max-length 4 --categorical user,tags --separator 'tags=|'"
    Prep().convert(f"{folder}/a.csv {options} --join box=width,depth --keep id,class --label y", folder / "data")
    trainer(f"run --manifest {folder}/data --run-dir {folder}/run --units 4 --embedding-size 4 --steps 5")
    Prep().convert(f"{folder}/new.csv --like {folder}/run/manifest.json", folder / "new")
    trainer(f"export --run-dir {folder}/run --output {folder}/export")
    return folder


@pytest.fixture(scope="module")
def predictor(folder):
    return Predictor(folder / "export")


def test_every_new_row_gets_the_same_prediction_from_both(folder, predictor):
    expected = predictions(folder / "run", f"--manifest {folder}/new")
    assert [row["id"] for row in expected] == ["=1+1", "+2", "@a,\nb", "007"]
    assert [row["class_original"] for row in expected] == ["a", "-5", "é", None]
    with open(folder / "new.csv", newline="") as file:
        as_text = list(csv.DictReader(file))
    as_values = pd.read_csv(folder / "new.csv").to_dict("records")
    for rows in as_text, as_values:
        assert_close(predictor.predict(rows), expected)
    assert_close(predictor.predict([{"review": None}])[0]["probabilities"], expected[1]["probabilities"])
    assert predictor.predict([]) == []


@pytest.mark.slow
def test_predictor_reads_every_cell_as_prep_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = "id;share;count;price;rate;shop;country;town;user_id;item_id;y\n"
    rows = [
        "0,25;1.234;20,25 €;5,5%;1,0;NA; north;9007199254740993;12,0;a",
        "1,500;−7;-1.000,50 €;12 %;NA;DE;south;2;;b",
        "#DIV/0!;1'000;(3 €);n/a;2;NA;north;2;12;a",
    ]
    write("a.csv", header + "".join(f"{n};{rows[n % 3]}\n" for n in range(30)))
    data = Prep().convert("a.csv --categorical shop,country --label y")
    assert [data.column(name)[1] for name in ("share", "count", "price", "rate", "shop")] == [1.5, -7, -1000.5, 12, 0]
    trainer("run --manifest out --run-dir run --model mlp --hidden 8 --steps 3")
    trainer("export --run-dir run --output export")
    expected, predictor = predictions("run")[:3], Predictor("export")
    with open("a.csv", newline="") as file:
        cells = list(csv.DictReader(file, delimiter=";"))[:3]
    assert_close(predictor.predict(row | {"id": int(row["id"])} for row in cells), expected)
    values = {"id": 0, "share": 0.25, "count": 1234, "price": 20.25, "rate": 5.5, "shop": 1.0, "item_id": 12}
    assert_close(predictor.predict([cells[0] | values]), expected[:1])


@pytest.mark.slow
def test_the_end_tokens_name_in_a_text_is_text_for_predictor_too(tmp_path):
    rows = [{"text": text, "y": y} for text, y in [("good end film", "a"), ("bad film", "b")] * 4]
    write(tmp_path / "a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    written = Prep().convert(f"{tmp_path}/a.jsonl --text text --vocab auto --eos end --label y", tmp_path / "data")
    assert written.tokens("text")[0] == ["good", "[UNK]", "film", "end"]
    trainer(f"run --manifest {tmp_path}/data --run-dir {tmp_path}/run --units 4 --embedding-size 4 --steps 1")
    trainer(f"export --run-dir {tmp_path}/run --output {tmp_path}/export")
    named, unknown, shorter = Predictor(tmp_path / "export").predict(
        {"text": t} for t in ["bad end", "bad zebra", "bad"]
    )
    assert_close(named["probabilities"], unknown["probabilities"])
    assert named["probabilities"] != shorter["probabilities"]


def test_a_csv_has_the_kept_columns_and_no_formula(folder):
    trainer(f"predict --run-dir {folder}/run --manifest {folder}/new --output {folder}/out.csv")
    with open(folder / "out.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["id", "class_original", "class", "probability", "probability_=no", "probability_yes"]
    assert [row[:2] for row in rows] == [["'=1+1", "a"], ["'+2", "-5"], ["'@a,\nb", "é"], ["007", ""]]
    assert all(row[2] in ("'=no", "yes") and float(row[3]) == max(map(float, row[4:])) for row in rows)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"age": "old"}, 'Row 1: column "age": "old" is not a number'),
        ({"age": 1.5}, 'Row 1: column "age": "1.5" is not a whole number'),
        ({"size": "1,234"}, 'Row 1: column "size": "1,234" depends on the decimal mark'),
        ({"user": ["u1"]}, 'Row 1: column "user"'),
        ({"age": 1, "reviews": "good"}, 'Row 1 has "reviews", and lacks "Review"'),
        ({"text": "good"}, "Row 1 has none of the model's columns"),
        ("good", "Give a list of dicts"),
    ],
)
def test_a_row_that_would_be_misread_is_refused(predictor, row, message):
    with pytest.raises(ShardwrightError, match=message):
        predictor.predict([{"age": 1}, row])


def test_a_damaged_or_newer_export_is_refused(folder, tmp_path):
    with pytest.raises(ShardwrightError, match="there is no export here"):
        Predictor(folder / "run")
    copy = Path(shutil.copytree(folder / "export", tmp_path / "copy"))
    (copy / "vocab.txt").write_text("[PAD]\n")
    with pytest.raises(ShardwrightError, match="does not match its checksum"):
        Predictor(copy)
    (copy / "export.json").write_text(json.dumps({"format_version": 9}))
    with pytest.raises(ShardwrightError, match="Upgrade Shardwright"):
        Predictor(copy)
