"""Custom models, given as --model FILE.py:FUNCTION."""

import json

import keras
import pytest

from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import Blueprint, load_dataset
from shardwright.trainer.run.settings import Settings
from tests.pipelines.running import write
from tests.trainer.commands import evaluate, last_arrays, metrics, predictions, refused, trainer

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
OWN_LOSS = """
def build(blueprint):
    blueprint.loss = keras.losses.mean_absolute_error
    blueprint.metrics["near"] = lambda labels, outputs: abs(labels - outputs)[:, 0] < 0.2
    values = blueprint.vector()
    return keras.Model(blueprint.inputs, keras.layers.Dense(blueprint.outputs)(values))
"""
AUTOENCODER = """
def build(blueprint):
    values = blueprint.vector()
    code = keras.layers.Dense(1)(values)
    blueprint.loss = lambda features, outputs: keras.ops.mean(outputs["errors"] ** 2, axis=1)
    return keras.Model(blueprint.inputs, {"embedding": code, "errors": keras.layers.Dense(2)(code) - values})
"""


@pytest.fixture
def command(sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return f"run --manifest {sample('points')} --learning-rate 0.05 --model mine.py:build"


@pytest.mark.slow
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


def test_a_model_brings_its_own_loss_and_metric(sample, tmp_path):
    (tmp_path / "mine.py").write_text(HEAD + OWN_LOSS)
    model = f"--model {tmp_path}/mine.py"
    trainer(
        f"run --manifest {sample('table')} --run-dir {tmp_path}/run {model} --steps 30 --learning-rate 0.1"
        " --metric near"
    )
    assert "runs only if you name it" in refused(f"evaluate --run-dir {tmp_path}/run", 2)
    figures, moments = (
        evaluate(tmp_path / "run", model),
        Dataset.open(sample("table")).split("train").statistics["price"].moments,
    )
    [batch] = load_dataset(sample("table"), "dev", batch_size=99).as_numpy_iterator()
    errors = abs([row["value"] for row in predictions(tmp_path / "run", model)] - batch["price"]) / moments.std[0]
    assert figures["loss"] == pytest.approx(errors.mean(), rel=1e-3) and "loss" not in figures["baseline"]
    assert figures["metrics"] == {"near": pytest.approx((errors < 0.2).mean())}
    assert figures["metrics"]["near"] == max(line.get("dev_near", 0) for line in metrics(tmp_path / "run"))


@pytest.mark.slow
def test_a_model_with_its_own_loss_needs_no_label(prep):
    write("a.csv", "id,a,b\n" + "".join(f"r{n},{n},{2 * n}\n" for n in range(60)))
    write("mine.py", HEAD + AUTOENCODER)
    prep.convert("a.csv --keep id --split train=0.8,dev=0.2")
    trainer("run --manifest out --model mine.py --steps 90 --learning-rate 0.1 --run-dir run")
    assert evaluate("run", "--model mine.py")["loss"] < 0.01
    assert [(list(row), len(row["embedding"])) for row in predictions("run", "--model mine.py")] == [
        (["id", "embedding"], 1)
    ] * 12
    write("mine.py", HEAD + AUTOENCODER.replace("blueprint.loss =", "unused ="))
    assert "must set blueprint.loss" in refused("run --manifest out --model mine.py --run-dir other")


@pytest.mark.parametrize(
    ("source", "exit_code", "message"),
    [
        (PLAIN.replace("def build", "def built"), 2, 'no function "build". Did you mean "built"?'),
        (PLAIN.replace("Dropout", "Dropin"), 1, "mine.py:6: AttributeError"),
        (PLAIN.replace("blueprint.outputs", "2"), 1, "outputs (None, 2), but the label needs (None, 3)"),
        (PLAIN.replace("blueprint.outputs", "3, 'softmax'"), 1, "ends in a softmax"),
        (PLAIN.replace("blueprint.outputs", "3, 'sigmoid'"), 1, "ends in a sigmoid"),
        (PLAIN.replace("blueprint.vector()", "blueprint.input('label')"), 2, '"label" is not an input feature'),
        (
            PLAIN.replace("    return", "    blueprint.loss = lambda a, b: b\n    return"),
            1,
            "one number for each example",
        ),
        (PLAIN.replace("    return", "    blueprint.loss = lambda a, b: c\n    return"), 1, "mine.py:7: NameError"),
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
