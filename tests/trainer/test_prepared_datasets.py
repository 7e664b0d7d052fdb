"""Reading and training on what `prep` makes of awkward inputs."""

import pytest

from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import load_dataset
from shardwright.trainer.models.features import InputFeatures
from tests.pipelines.running import Prep, write, write_jsonl
from tests.trainer.commands import refused, trainer


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_split_in_which_every_list_is_missing_gives_empty_lists(tmp_path):
    write_jsonl("train.jsonl", [{"x": [1, 2]}, {"x": [3]}])
    Prep().convert(f"train.jsonl --input dev={write_jsonl('dev.jsonl', [{'x': None}] * 2)}")
    (batch,) = load_dataset("out", "dev", batch_size=2).as_numpy_iterator()
    assert (batch["x_length"].tolist(), batch["x_present"].tolist(), batch["x"].any()) == ([0, 0], [0, 0], False)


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


def test_a_label_with_one_class_in_train_is_refused():
    Prep().convert(
        write("a.csv", "x,y\n1,a\n2,a\n") + f" --input dev={write('b.csv', 'x,y' + chr(10) + '3,b')} --label y"
    )
    assert 'every example of train has the class "a"' in refused("run --manifest out --run-dir run")
