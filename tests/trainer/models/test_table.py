"""The default model for tables, on columns and labels as they really come."""

import numpy as np
import pytest

from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import train
from shardwright.trainer.models.defaults import resolve_settings
from tests.pipelines.running import write_jsonl


@pytest.mark.slow
def test_it_learns_past_outliers_gaps_and_a_constant_from_a_few_hundred_rows(prep):
    rng, rows = np.random.default_rng(0), []
    for number in range(400):
        size, gain = rng.uniform(), int(rng.integers(1, 4)) * (rng.random() < 0.3)
        is_known = number % 5 > 0
        price = np.exp(2 * size * is_known + (gain == 2) + 1.5 * (not is_known))
        size = 1e12 if number == 1 else size
        rows.append({"size": size if is_known else None, "gain": gain, "same": 7, "at": 1.7e9 + number, "price": price})
    prep.convert(f"{write_jsonl('a.jsonl', rows)} --label price --split train=0.75,dev=0.25")
    result = train("out", steps=500, verbose=False)
    scores = result.evaluate()
    assert scores["rmse"] < 0.25 * scores["baseline"]["rmse"]
    values = [row["value"] for row in result.predict([{"size": -1e30, "gain": 10**9}, {"size": float("inf")}, {}])]
    assert all(-20 < value < 60 for value in values)


@pytest.mark.parametrize(
    ("labels", "is_number"),
    [
        ([37 * n % 1000 for n in range(200)], True),
        (list(range(200)), False),
        ([10 * (n % 30) for n in range(200)], False),
    ],
    ids=["prices", "numbered classes", "common codes"],
)
def test_many_rare_integers_with_gaps_are_a_number_to_predict(prep, labels, is_number):
    prep.convert(f"{write_jsonl('a.jsonl', [{'x': n / 2, 'y': y} for n, y in enumerate(labels)])} --label y")
    assert resolve_settings(Dataset.open("out"), {}).regression == is_number
    assert not resolve_settings(Dataset.open("out"), {"regression": False}).regression


@pytest.mark.parametrize(("width", "model"), [(256, "table"), (257, "mlp")])
def test_a_long_vector_is_no_table(prep, width, model):
    prep.convert(f"{write_jsonl('a.jsonl', [{'x': [n / 2] * width, 'y': n % 2} for n in range(4)])} --label y")
    assert resolve_settings(Dataset.open("out"), {}).model == model
