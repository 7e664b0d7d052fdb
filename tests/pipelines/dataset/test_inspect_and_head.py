import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.pipelines.dataset.figures import LengthHistogram
from shardwright.schemas.format import index
from shardwright.schemas.format.statistics import Lengths
from tests.foreign import adopt, example, refusal, write_records
from tests.pipelines.running import edit_manifest, write, write_jsonl


@pytest.fixture
def reviews(prep):
    write("vocab.txt", "[PAD]\n[UNK]\ngood\nbad\n")
    train = [("good film", "up", 1.5), ("bad", "down", None), ("good good good bad", "up", 3)]
    write_jsonl("train.jsonl", [{"text": text, "vote": vote, "stars": stars} for text, vote, stars in train])
    write("test.jsonl", '{"text": "dull", "vote": "up", "stars": 1}\n{broken\n')

    def make(options=""):
        reading = "--input test=test.jsonl --on-bad-row skip --max-bad-share 0.5"
        return prep.convert(f"train.jsonl {reading} --label vote --vocab vocab.txt {options}")

    return make


def words(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_inspect_needs_the_manifest_alone(prep, reviews):
    written = reviews()
    write("alone/manifest.json", Path("out/manifest.json").read_bytes())
    lines = words(prep.run("inspect alone/manifest.json").stdout)
    assert "Rows: 5 read = 4 written + 1 rejected + 0 skipped" in lines
    assert lines[-8:] == [
        'Lengths of "text"',
        "min 50% 90% 99% max cut unknown",
        "train 1 2 4 4 4 0 14.29%",
        "test 1 1 1 1 1 0 100.00%",
        'Classes of "vote"',
        "train test",
        "down 1 33.3% 0",
        "up 2 66.7% 1 100.0%",
    ]
    found = json.loads(prep.run("inspect alone --json").stdout)
    assert found["splits"]["train"] == {
        "num_examples": 3,
        "num_shards": 1,
        "num_bytes": Path("out", written.shards()[0]["path"]).stat().st_size,
        "statistics": {
            "text": {
                "missing": 0,
                "lengths": {"min": 1, "mean": 7 / 3, "p50": 2, "p90": 4, "p99": 4, "max": 4, "truncated": 0},
                "unknown_rate": 1 / 7,
            },
            "vote": {"missing": 0, "class_counts": {"down": 1, "up": 2}},
            "stars": {"missing": 1},
        },
    }
    assert found | {"splits": None} == {
        "features": written.features,
        "label": "vote",
        "splits": None,
        "vocabulary_size": 4,
        "rows": written.manifest["rows"],
        "rejects": [written.manifest["rejects"][0]["path"]],
        "dropped": [],
        "benchmark_hits": {},
        "adopted": False,
    }


@given(st.lists(st.integers(0, 40), min_size=1, max_size=50), st.integers(1, 100), st.integers(1, 45))
def test_percentiles_and_padding_costs_are_those_of_the_lengths_themselves(lengths, percent, longest):
    pairs = tuple(zip(*(part.tolist() for part in np.unique(lengths, return_counts=True)), strict=True))
    stored = Lengths(min=min(lengths), max=max(lengths), total=sum(lengths), truncated=0, histogram=pairs)
    histogram = LengthHistogram([stored, stored])
    assert histogram.percentile(percent) == sorted(lengths)[-(-percent * len(lengths) // 100) - 1]
    real = np.arange(45) < np.array(lengths)[:, None]
    cost = histogram.padding_cost(longest)
    assert cost.padding == pytest.approx(1 - real[:, :longest].mean())
    assert cost.steps_lost == pytest.approx(real[:, longest:].sum() / max(real.sum(), 1))
    assert cost.records_cut == pytest.approx(real[:, longest:].any(axis=1).mean())


@pytest.mark.parametrize("options", ["", "--pad-to 6"])
def test_head_shows_tokens_class_names_and_missing_values(prep, reviews, options):
    reviews(options)
    assert words(prep.run("head out -n 2").stdout) == [
        *("train[0]", "text good [UNK]", "vote up", "stars 1.5"),
        *("train[1]", "text bad", "vote down", "stars (missing)"),
    ]
    assert words(prep.run("head out --split test").stdout)[:2] == ["test[0]", "text [UNK]"]


@pytest.mark.parametrize("options", ["", "--compression gzip"])
def test_head_gives_the_stored_values_from_any_position(prep, monkeypatch, options):
    monkeypatch.setattr(index, "BLOCK_BYTES", 512)
    rows = [{"n": n, "x": [[n / 10, 1]] * (n % 3), "s": f"é\x85{n}", "b": n < 9, "w": 1e300} for n in range(70)]
    written = prep.convert(f"{write_jsonl('a.jsonl', rows)} --shard-size 2KB {options}")
    assert len(written.shards()) > 2
    records = written.records()
    for start in [*range(70), -1, -20, -200]:
        lines = prep.run(f"head out --start {start} -n 23 --json").stdout.splitlines()
        assert list(map(json.loads, lines)) == records[start:][:23]
    assert "has 70 records" in refusal(prep, "head out --start 70")
    assert 'Did you mean "train"?' in refusal(prep, "head out --split trian")


def test_head_reads_only_the_block_it_shows_and_refuses_a_damaged_one(prep, monkeypatch):
    monkeypatch.setattr(index, "BLOCK_BYTES", 512)
    (shard,) = prep.convert(write("a.txt", "line\n" * 100)).shards()
    with open(Path("out", shard["path"]), "r+b") as file:
        file.write(b"\xff")
    assert words(prep.run("head out --start -1").stdout) == ["train[99]", 'text "line"']
    assert f"{shard['path']}: records 0 to " in refusal(prep, "head out")


def test_head_escapes_bytes_non_finite_floats_and_terminal_control_characters(prep):
    write_records("a", [example(x=[float("nan"), float("-inf")], raw=b"\xff\x1b", **{"\x1b[2J": "\x1b[31m\u202e"})])
    adopt(prep, "a")
    line = prep.run("head out --json").stdout
    assert json.loads(line) == {"x": ["NaN", "-Infinity"], "raw": "/xs=", "\x1b[2J": "\x1b[31m\u202e"}
    for output in (line, prep.run("head out").stdout, prep.run("inspect out").stdout):
        assert "[2J" in output
        assert output.replace("\n", "").isprintable()


def test_a_manifest_without_statistics_is_described(prep):
    prep.convert(write("a.csv", "x,y\n1,a\n") + " --label y")
    edit_manifest("out", lambda fields: fields["splits"]["train"].update(statistics={}))
    assert "1 example" in prep.run("inspect out").stdout
