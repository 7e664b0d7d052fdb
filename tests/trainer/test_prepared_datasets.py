"""Reading and training on what `prep` makes of awkward inputs."""

import keras
import pytest

from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import Predictor, load_dataset
from shardwright.trainer.models.features import InputFeatures
from tests.pipelines.running import Prep, write, write_jsonl
from tests.trainer.commands import evaluate, load_trained, refused, trainer


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_split_in_which_every_list_is_missing_gives_empty_lists(tmp_path):
    write_jsonl("train.jsonl", [{"x": [1, 2]}, {"x": [3]}])
    Prep().convert(f"train.jsonl --input dev={write_jsonl('dev.jsonl', [{'x': None}] * 2)}")
    (batch,) = load_dataset("out", "dev", batch_size=2).as_numpy_iterator()
    assert (batch["x_length"].tolist(), batch["x_present"].tolist(), batch["x"].any()) == ([0, 0], [0, 0], False)


@pytest.mark.slow
def test_flags_for_missing_steps_are_padded_like_their_feature_and_a_model_trains_on_them():
    write_jsonl("a.jsonl", [{"steps": [{"v": 1.5}, {}, {"v": 2}][: 1 + n % 3] * 2, "y": n % 2} for n in range(6)])
    Prep().convert("a.jsonl --label y")
    (batch,) = load_dataset("out", batch_size=6).as_numpy_iterator()
    assert batch["steps.v_present"].tolist() == (batch["steps.v"] > 0).astype(int).tolist()
    assert "from steps.v float32[null]" in trainer("run --manifest out --run-dir run --steps 1").output


def test_row_names_reach_a_model_only_if_they_are_asked_for():
    Prep().convert(write("a.csv", ",x,y\n0,0.5,a\n1,1.5,b\n") + " --label y")
    manifest = Dataset.open("out").manifest
    assert InputFeatures.of(manifest).fixed == ("x",) and "no input" in InputFeatures.of(manifest).unusable["column_1"]
    assert InputFeatures.of(manifest, ("column_1", "x")).fixed == ("column_1", "x")
    assert list(load_dataset("out", batch_size=2, as_supervised=True).element_spec[0]) == ["x"]
    assert "column_1" in load_dataset("out", batch_size=2).element_spec


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "u{}"])
def test_an_id_that_repeats_is_embedded_and_not_taken_for_a_quantity(spelling):
    """No line through the ids separates the odd from the even ones."""
    rows = "".join(f"{n},{spelling.format(10**12 + n % 20)},{n % 2}\n" for n in range(200))
    Prep().convert(write("a.csv", "id,user_id,y\n" + rows) + " --label y")
    trainer("run --manifest out --run-dir run --model linear --steps 60 --learning-rate 0.05")
    network = load_trained("run").model.network
    assert list(network.input) == ["user_id"] and evaluate("run")["accuracy"] == 1
    assert any(isinstance(layer, keras.layers.Embedding) for layer in network.layers)


def test_too_many_strings_for_a_list_are_still_embedded_and_exported():
    Prep().convert(
        write("a.csv", "user_id,y\n" + "".join(f"u{n % 1200},{n % 2}\n" for n in range(2400))) + " --label y"
    )
    trainer("run --manifest out --run-dir run --model linear --steps 30 --batch-size 600 --learning-rate 0.05")
    trainer("export --run-dir run --output export")
    found = Predictor("export").predict({"user_id": f"u{n}"} for n in range(100))
    assert sum(row["class"] == str(n % 2) for n, row in enumerate(found)) > 90


def test_a_label_with_one_class_in_train_is_refused():
    Prep().convert(
        write("a.csv", "x,y\n1,a\n2,a\n") + f" --input dev={write('b.csv', 'x,y' + chr(10) + '3,b')} --label y"
    )
    assert 'every example of train has the class "a"' in refused("run --manifest out --run-dir run")
