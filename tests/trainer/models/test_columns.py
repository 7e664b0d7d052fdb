"""Like columns are treated together, with the results of treating each alone."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import Blueprint, load_dataset
from shardwright.trainer.models import blueprint, building, defaults
from tests.trainer import samples
from tests.trainer.commands import evaluate, trainer
from tests.trainer.writing import feature, write_dataset


def test_the_vector_equals_that_of_separate_columns_in_the_order_that_stored_weights_expect(sample, monkeypatch):
    dataset = Dataset.open(sample("columns"))
    [batch] = load_dataset(dataset.folder, batch_size=500)

    def vector(joined=None):
        made = Blueprint(dataset.manifest, defaults.resolve_settings(dataset, {}), joined)
        output = made.vector()
        inputs = batch | {key: tf.stack([batch[name] for name in names], 1) for key, names in (joined or {}).items()}
        return keras.Model(made.inputs, output)({key: inputs[key] for key in made.inputs}).numpy()

    together, as_matrices = vector(), vector(joined := {})
    assert sorted(joined.values()) == [("a", "e"), ("b", "f"), ("c", "g"), ("c_present", "g_present"), ("d", "h")]
    monkeypatch.setattr(blueprint, "like_columns", lambda _, names: [(name,) for name in names])
    np.testing.assert_allclose(together, vector(), rtol=1e-6)
    np.testing.assert_array_equal(together, as_matrices)


def test_the_network_does_not_grow_with_the_number_of_columns(tmp_path):
    def size(count):
        features = {f"x{n}": feature("float32") for n in range(count)} | {"y": feature("int64")}
        dataset = write_dataset(tmp_path / str(count), features, {"train": dict.fromkeys(features, (0, 1))}, label="y")
        return len(building.build(dataset, defaults.resolve_settings(dataset, {})).network.operations)

    assert size(200) == size(2)


@pytest.mark.slow
def test_evaluating_predicting_and_the_export_agree_also_when_other_values_are_missing(sample, tmp_path):
    run = tmp_path / "run"
    trainer(f"run --manifest {sample('columns')} --model linear --learning-rate 0.1 --epochs 4 --run-dir {run}")
    trainer(f"export --run-dir {run} --output {tmp_path}/export")
    assert json.loads((tmp_path / "export/export.json").read_text())["inputs"].keys() >= set("abcdefgh")
    exported = keras.saving.load_model(tmp_path / "export/model.keras")
    for data in sample("columns"), samples.columns(tmp_path / "other", missing="ac").folder:
        [batch] = load_dataset(data, "dev", batch_size=500).as_numpy_iterator()
        batch["a"] = np.where(batch.get("a_present", 1), batch["a"], np.nan)
        inputs = {key: batch.get(key, np.ones_like(batch["y"])) for key in exported.input}
        expected = exported(inputs)["probabilities"].numpy()
        trainer(f"predict --run-dir {run} --manifest {data} --output {tmp_path}/FOUND.NPY")
        np.testing.assert_allclose(np.load(tmp_path / "FOUND.NPY"), expected, atol=1e-5)
        loss = -np.log(expected[np.arange(len(expected)), batch["y"]]).mean()
        assert evaluate(run, f"--manifest {data}")["loss"] == pytest.approx(loss, rel=1e-4)
        assert loss < 0.6
