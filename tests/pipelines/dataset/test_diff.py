import itertools
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from shardwright.pipelines.cli import diff_summary
from shardwright.pipelines.dataset.diff import compare
from shardwright.schemas.format.manifest import Dataset
from tests.media import write_pictures
from tests.pipelines.running import write, write_jsonl


def diff(prep, before="a", after="b"):
    return json.loads(prep.run(f"diff {before} {after} --json").stdout)


def changes(found, section):
    return {row["name"]: (row["before"], row["after"]) for row in found[section]}


def distances(found):
    return {(row["feature"], row["measure"]): row["distance"] for row in found["distributions"]}


def test_it_names_the_options_inputs_features_and_counts_that_changed_and_opens_no_other_file(prep):
    write("one.csv", "x,gone,y\n1,5,cat\n2,5,dog\n2,5,dog\n")
    write("two.csv", "x,gone,y\n3,5,cat\n")
    prep.convert("one.csv two.csv --label y", "a")
    write("two.csv", "x,gone,y\n3.5,5,eel\n")
    write("d.csv", "x,gone,y\n9,5,cat")
    prep.convert("one.csv two.csv --input dev=d.csv --label y --drop gone --dedupe", "b")
    for path in [*Path("a").iterdir(), *Path("b").iterdir()]:
        if path.name != "manifest.json":
            path.unlink()
    found = diff(prep)
    assert changes(found, "options") == {"drop": ([], ["gone"]), "dedupe": (False, True)}
    assert [(name, *map(bool, pair)) for name, pair in changes(found, "inputs").items()] == [
        ("two.csv", True, True),
        ("d.csv", False, True),
    ]
    assert changes(found, "schema") == {
        "features.x": ("int64", "float32"),
        "features.gone": ("int64", None),
        "features.y.classes": (["cat", "dog"], ["cat", "dog", "eel"]),
    }
    assert changes(found, "counts") == {
        "examples of train": (4, 3),
        "examples of dev": (None, 1),
        "rows read": (4, 5),
        "rows skipped (repeat)": (None, 1),
    }
    lines = [" ".join(line.split()) for line in prep.run("diff a b").stdout.splitlines()]
    assert {'features.y.classes added "eel"', "examples of train 4 -> 3 -1", "d.csv added 16 B, dev"} <= set(lines)


@pytest.mark.parametrize("seed", range(3))
def test_the_distances_are_those_of_the_rows(prep, seed):
    rng, tables = np.random.default_rng(seed), []
    for name, shift in ("a", 0), ("b", 1):
        count = 200 + 50 * shift
        columns = {"x": rng.normal(shift, 1 + shift, count), "kind": rng.choice(list("pqr"[: 2 + shift]), count)}
        columns["steps"] = [[0] * length for length in rng.integers(1, 9 + 5 * shift, count)]
        columns["gap"] = pd.Series(np.where(rng.random(count) < 0.1 + shift / 4, None, "there"), dtype=object)
        tables.append(pd.DataFrame(columns))
        prep.convert(write_jsonl(f"{name}.jsonl", tables[-1].to_dict("records")), name)
    a, b = tables
    (first, second), lengths = (t.x.std(ddof=0) for t in tables), [t.steps.map(len) for t in tables]
    shares = [t.kind.value_counts(normalize=True) for t in tables]
    assert distances(diff(prep)) == pytest.approx(
        {
            ("x", "standard deviations"): math.hypot(a.x.mean() - b.x.mean(), first - second)
            / math.sqrt((first**2 + second**2) / 2),
            ("kind", "total variation"): shares[0].sub(shares[1], fill_value=0).abs().sum() / 2,
            ("steps", "Kolmogorov-Smirnov"): max(
                abs((lengths[0] <= n).mean() - (lengths[1] <= n).mean()) for n in range(15)
            ),
            ("gap", "share"): abs(a.gap.isna().mean() - b.gap.isna().mean()),
        },
        rel=1e-5,
    )


def test_missing_elements_are_a_share_of_the_elements(prep):
    prep.convert(write("a.csv", "p,q\n1,1\n1,1\n") + " --join v=p,q", "a")
    prep.convert(write("b.csv", "p,q\n1,\n1,1\n") + " --join v=p,q", "b")
    assert distances(diff(prep)) == {("v", "share"): 0.25}


def test_the_same_rows_have_no_distance_in_any_order(prep):
    write("a.csv", "x\n" + "".join(f"{n / 7}\n" for n in range(500)))
    prep.convert("a.csv", "a"), prep.convert("a.csv --shuffle --shard-size 2KB", "b")
    assert diff(prep)["distributions"] == diff(prep)["same_shards"] == []
    assert prep.run("diff a a").stdout.splitlines() == [
        "The options, inputs, schemas, counts and statistics are the same.",
        "The shards of train have the same checksums.",
    ]


def test_images_are_compared_by_their_sides(prep):
    prep.convert(f"{write_pictures('photos')} --resize 12x12", "a"), prep.convert("photos --resize 12x8", "b")
    [shift] = diff(prep)["distributions"]
    assert (shift["statistic"], shift["before"], shift["after"], shift["distance"]) == ("mean width", "12.0", "8.0", 1)


def test_names_from_the_data_stay_text(prep):
    prep.convert(write_jsonl("a.jsonl", [{"x": "a"}]), "a")
    prep.convert(write_jsonl("b.jsonl", [{"x": "\x1b[2J", "\x1b[31m": 1}]), "b")
    printed = prep.run("diff a b").stdout_bytes
    assert b"[31m" in printed and b"\x1b" not in printed


def test_any_two_stored_manifests_can_be_compared():
    fixtures = Path(__file__).parents[2] / "fixtures"
    paths = [*fixtures.rglob("manifest.json"), *fixtures.rglob("mix*.json")]
    manifests = [Dataset.open(path).manifest for path in paths]
    assert {each.format_version for each in manifests} >= {1, 2} and any(each.sources for each in manifests)
    for before, after in itertools.product(manifests, repeat=2):
        found = compare(before, after)
        assert list(diff_summary.as_lines(found)) and json.loads(diff_summary.as_json(found))
        assert all(0 < shift.distance < math.inf for shift in found.distributions)
        assert before != after or not (found.options or found.schema or found.counts or found.distributions)
