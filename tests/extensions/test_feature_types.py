"""The contract of every feature type, which a type from outside the source passes too."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from shardwright.reader import open_records, read_batches
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.features import registry
from shardwright.schemas.features.files import Target
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import Predictor, load_dataset
from tests import media
from tests.extensions.colour import Colour
from tests.pipelines.running import Written, write, write_jsonl
from tests.trainer.commands import trainer


class Sample(NamedTuple):
    flags: str
    values: list
    misfit: object
    shown: str
    """What `prep head` prints for the first value."""
    has_preview: bool = False


SAMPLES = {
    "number": Sample("--type x=float32", [1.5, -2.0], "tall", "1.5"),
    "tensor": Sample("--type x=int16[2]", [[1, 2], [3, 4]], [1, 2, 3], "[1, 2]"),
    "string": Sample("", ["left", "right"], ["a list"], '"left"'),
    "class label": Sample("--schema schema.json", ["cat", "dog"], "eel", "cat"),
    "category": Sample("--categorical x", ["Oslo", "Lima"], ["a list"], "Oslo"),
    "tokens": Sample("--text x --vocab auto", ["a fine day", "rain"], [["too deep"]], "a fine day"),
    "image": Sample("--type x=image", ["a.png", "b.png"], "a.wav", "png, 10 wide, 8 high", True),
    "audio": Sample("--type x=audio", ["a.wav", "b.wav"], "a.png", "wav, 0.10 s", True),
    "colour": Sample("--type x=colour", ["#ff8800", "#0000ff"], "orange", "#ff8800", True),
}
_SMALL_MODELS = {"tokens": "--units 2 --embedding-size 2", "image": "--model linear", "audio": "--model audio"}
_TESTED_ELSEWHERE = {"packed tokens", "chat", "packed chat", *(t.name for t in registry.TYPES if isinstance(t, Target))}
"""No column has these types by itself, so the tests of their stages, or of images' targets, cover them."""
each_type = pytest.mark.parametrize(
    "name", [*(each.name for each in registry.TYPES if each.name not in _TESTED_ELSEWHERE), Colour.name]
)


@pytest.fixture(autouse=True)
def _with_the_toy_type(prep, monkeypatch):
    monkeypatch.setattr(registry, "TYPES", [*registry.TYPES, Colour()])
    for number, stem in enumerate("ab"):
        write(f"{stem}.png", media.encoded(media.pixels(8, 10, number)))
        write(f"{stem}.wav", media.wav(media.tone(300 + 500 * number)))
    write("schema.json", json.dumps({"format_version": 1, "features": {"x": {"classes": ["cat", "dog"]}, "y": {}}}))


def rows_of(name):
    return [{"x": value, "y": number % 2} for number, value in enumerate([*SAMPLES[name].values, None] * 4)]


def convert(prep, name, rows, more="", output="out"):
    return prep.convert(f"{write_jsonl(f'{output}.jsonl', rows)} --label y {SAMPLES[name].flags} {more}", output)


@each_type
def test_every_reader_gives_what_was_stored_and_the_tools_show_it(prep, name):
    written = convert(prep, name, rows_of(name))
    assert registry.type_of(Dataset.open("out").manifest.features["x"]).name == name
    assert written.manifest["format_version"] == (3 if "type" in written.manifest["features"]["x"] else 2)
    assert written.statistics("x")["missing"] == 4 and len(written.records()) == 12
    [batch], [tensors] = read_batches("out", batch_size=12), load_dataset("out", batch_size=12)
    np.testing.assert_array_equal(tensors["x"], batch["x"])
    first = open_records("out")[0]["x"]
    np.testing.assert_array_equal(first, batch["x"][0][: len(first)] if "x_length" in batch else batch["x"][0])
    assert not np.array_equal(batch["x"][0], batch["x"][1])
    assert SAMPLES[name].shown in prep.run("head out -n 1").stdout
    prep.run("report out --output report.html")
    assert ("data:" in Path("report.html").read_text().partition("<body>")[2]) == SAMPLES[name].has_preview


@each_type
def test_a_value_that_does_not_fit_is_a_bad_row_and_the_statistics_add_up_over_appends(prep, name):
    rows, skip = rows_of(name), "--on-bad-row skip --max-bad-share 1"
    whole = convert(prep, name, rows * 2, output="whole")
    convert(prep, name, rows)
    more = write_jsonl("more.jsonl", [*rows, {"x": SAMPLES[name].misfit, "y": 0}][::-1])
    grown = prep.convert(f"{more} --append --allow-overlap {skip}")
    assert [(each["line"], each["column"]) for each in grown.rejects()] == [(1, "x")]
    ours, expected = grown.statistics("x"), whole.statistics("x")
    for field, value in expected.pop("moments", {}).items():
        assert ours["moments"][field] == pytest.approx(value)
    assert {field: ours[field] for field in expected} == expected


@pytest.mark.parametrize(
    "name",
    [
        *(
            pytest.param(each.name, marks=pytest.mark.slow)
            for each in registry.TYPES
            if each.name not in _TESTED_ELSEWHERE
        ),
        "colour",
    ],
)
def test_predictor_gives_for_raw_rows_what_predict_gives_for_stored_ones(prep, name):
    convert(prep, name, rows := rows_of(name))
    trainer(f"run --manifest out --run-dir run --steps 2 {_SMALL_MODELS.get(name, '--model linear')}")
    trainer("export --run-dir run --output export")
    trainer("predict --run-dir run --split train --output expected.npy")
    found = [list(row["probabilities"].values()) for row in Predictor("export").predict(rows)]
    np.testing.assert_allclose(found, np.load("expected.npy"), atol=1e-5)
    with pytest.raises(ShardwrightError, match=r'Row 1: (column )?"x"'):
        Predictor("export").predict([rows[0], {"x": SAMPLES[name].misfit}])


def test_the_toy_type_stores_its_bytes_and_an_installation_without_it_says_so(prep, monkeypatch):
    assert convert(prep, "colour", rows_of("colour")).column("x")[:3] == [[255, 136, 0], [0, 0, 255], [0, 0, 0]]
    assert Written("out").manifest["format_version"] == 3
    prep.run("infer-schema out.jsonl --label y --type x=colour --output colours.json")
    assert prep.convert("out.jsonl --schema colours.json", "again").serialized() == Written("out").serialized()
    monkeypatch.setattr(registry, "TYPES", registry.TYPES[:-1])
    with pytest.raises(ShardwrightError, match=r'knows no feature type "colour". Upgrade'):
        list(read_batches("out", batch_size=2))


@each_type
def test_exporting_and_converting_again_gives_the_same_records(prep, name):
    written = convert(prep, name, rows_of(name))
    for kind in "parquet", "jsonl", *["csv"] * (name != "tensor"):
        prep.run(f"export out --output rows.{kind}")
        assert prep.convert(f"rows.{kind} --like out", kind).serialized() == written.serialized()
    again = prep.convert("out", "again")
    assert again.features == written.features and again.serialized() == written.serialized()
