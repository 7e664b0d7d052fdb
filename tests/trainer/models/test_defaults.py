"""Choosing a model for a dataset."""

import pytest

from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.models import defaults
from tests.trainer.commands import refused
from tests.trainer.writing import feature, write_dataset


@pytest.mark.parametrize(
    ("data", "model"),
    [
        ("points", "table"),
        ("table", "table"),
        ("images", "cnn"),
        ("sentences", "gru"),
        ("frames", "gru"),
        ("prose", "quick-thoughts"),
    ],
)
def test_the_default_model_follows_from_the_features(sample, data, model):
    assert defaults.resolve_settings(Dataset.open(sample(data)), {}).model == model


@pytest.mark.parametrize(
    ("data", "model", "message"),
    [
        ("points", "cnn", "cnn needs an image, which this dataset lacks. These models fit: table, mlp, linear."),
        ("prose", "gru", "gru needs a label, which this dataset lacks. These models fit: quick-thoughts, skip-gram."),
        ("sentences", "quick-thoughts", "needs text in its original order"),
    ],
)
def test_the_error_for_an_unsuitable_model_lists_those_that_fit(sample, tmp_path, data, model, message):
    assert message in refused(f"run --manifest {sample(data)} --model {model} --run-dir {tmp_path}/run")
    assert not (tmp_path / "run").exists()


def test_the_error_for_raw_text_suggests_a_vocabulary(tmp_path):
    write_dataset(tmp_path, {"text": feature("string")}, {"train": {"text": ["one", "two"]}})
    assert "--vocab auto" in refused(f"run --manifest {tmp_path}")
    columns = {"review": [f"opinion {n}" for n in range(50)], "stars": [n % 5 for n in range(50)]}
    features = {"review": feature("string"), "stars": feature("int64")}
    write_dataset(tmp_path, features, {"train": columns}, label="stars")
    assert '"review" is raw text' in refused(f"run --manifest {tmp_path}")
