"""Custom models, given as --model FILE.py:FUNCTION."""

import json

import keras
import pytest

from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import Blueprint
from shardwright.trainer.run.settings import Settings
from tests.trainer.commands import evaluate, last_arrays, refused, trainer

HEAD = "import keras, pathlib\npathlib.Path(__file__).with_name('ran').touch()\n"
PLAIN = """
def build(blueprint):
    hidden = keras.layers.Dense(8, "gelu", kernel_regularizer="l2")(blueprint.vector() * 2)
    hidden = keras.layers.Dropout(0.2)(keras.layers.BatchNormalization(momentum=0.5)(hidden))
    return keras.Model(blueprint.inputs, keras.layers.Dense(blueprint.outputs)(hidden))
"""
WITH_CODE = """
def build(blueprint):
    doubled = keras.layers.Lambda(lambda x: 2 * x)(blueprint.vector())
    return keras.Model(blueprint.inputs, keras.layers.Dense(blueprint.outputs)(doubled))
"""


@pytest.fixture
def command(sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return f"run --manifest {sample('points')} --learning-rate 0.05 --model mine.py:build"


def test_a_custom_model_resumes_exactly_and_evaluates_without_executing_its_file(command, sample, tmp_path):
    (tmp_path / "mine.py").write_text(HEAD + PLAIN)
    for options in "--steps 7", "--steps 30", "--steps 30 --name whole":
        trainer(f"{command} {options}")
    run = tmp_path / "runs/points-mine"
    assert last_arrays(run) == last_arrays(tmp_path / "runs/whole")

    (tmp_path / "ran").unlink()
    figures = evaluate(run)
    assert figures["accuracy"] > 0.9
    trainer(f"export --run-dir {run} --output out")
    assert keras.saving.load_model("out/model.keras").output["probabilities"].shape == (None, 3)
    assert "runs only if you name it" in refused(f"run --manifest {sample('points')} --run-dir {run} --steps 31", 2)
    assert not (tmp_path / "ran").exists()
    assert evaluate(run, "--model mine.py") == figures

    (tmp_path / "mine.py").write_text(HEAD + PLAIN.replace("gelu", "relu"))
    assert refused(f"{command} --steps 31").count("mine.py:build (sha256:") == 2

    architecture = json.loads((run / "model.json").read_text())
    architecture["config"]["layers"][1] |= {"module": "os", "class_name": "system"}
    (run / "model.json").write_text(json.dumps(architecture))
    assert '"system" is not an allowed built-in class of Keras' in refused(f"evaluate --run-dir {run}")


def test_a_network_that_holds_code_must_be_named_again(command, tmp_path):
    (tmp_path / "mine.py").write_text(HEAD + WITH_CODE)
    trainer(f"{command} --steps 20 --run-dir run")
    assert "pass --model mine.py:build" in refused("evaluate --run-dir run", 2)
    assert evaluate("run", "--model mine.py:build")["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("source", "exit_code", "message"),
    [
        (PLAIN.replace("def build", "def built"), 2, 'no function "build". Did you mean "built"?'),
        (PLAIN.replace("Dropout", "Dropin"), 1, "mine.py:6: AttributeError"),
        (PLAIN.replace("blueprint.outputs", "2"), 1, "outputs (None, 2), but the label needs (None, 3)"),
        (PLAIN.replace("blueprint.outputs", "3, 'softmax'"), 1, "ends in a softmax"),
        (PLAIN.replace("blueprint.vector()", "blueprint.input('label')"), 2, '"label" is not an input feature'),
        ("def build(blueprint): return keras.Sequential()", 1, "must return keras.Model(blueprint.inputs"),
    ],
)
def test_a_faulty_model_file_gives_a_one_line_error(command, tmp_path, source, exit_code, message):
    (tmp_path / "mine.py").write_text(HEAD + source)
    assert message in refused(command, exit_code)


def test_the_blueprint_has_its_documented_members(sample):
    def of(name):
        return Blueprint(Dataset.open(sample(name)).manifest, Settings.model_construct(embedding_size=5))

    images, sentences = of("images"), of("sentences")
    assert (images.images, images.sequences, images.outputs) == (("image",), (), 2)
    assert images.vector(images=False) is None and images.vector(images=True).shape == (None, 72)
    assert images.image("image").shape == (None, 8, 9, 1) and images.input("image") is images.inputs["image"]
    steps, mask = sentences.sequence(sentences.sequences[0])
    assert (steps.shape, mask.shape, mask.dtype) == (
        (None, None, sentences.settings.embedding_size),
        (None, None),
        "bool",
    )
    assert list(sentences.inputs) == ["ids", "ids_length"]
