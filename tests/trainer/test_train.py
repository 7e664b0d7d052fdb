"""`train` and its result, and moving a run between Python and the shell."""

import importlib
import inspect
import os
import signal
import sys
import threading
import types

import keras
import numpy as np
import pandas as pd
import pytest

from shardwright.schemas.errors import ShardwrightError, UsageError
from shardwright.trainer import Predictor, train
from shardwright.trainer.display.progress import ConsoleCallbacks
from tests.pipelines.running import write
from tests.trainer.commands import assert_close, evaluate, last_arrays, predictions, refused, results, trainer

SMALL = {"steps": 6, "batch_size": 16, "verbose": False}
OWN = """
import keras

def build(blueprint):
    hidden = keras.layers.Dropout(0.2)(keras.layers.Dense(4, "relu")(blueprint.vector()))
    return keras.Model(blueprint.inputs, keras.layers.Dense(blueprint.outputs)(hidden))
"""


@pytest.fixture
def own(prep, monkeypatch):
    write("own_model.py", OWN)
    monkeypatch.syspath_prepend(os.getcwd())
    yield importlib.import_module("own_model").build
    del sys.modules["own_model"]


def interrupt_at(monkeypatch, step):
    def on_step(self, done, *_):
        if done == step:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(ConsoleCallbacks, "on_step", on_step)


def sequential(*more):
    return keras.Sequential([keras.layers.Dense(4, "relu"), keras.layers.Dropout(0.2), keras.layers.Dense(3), *more])


def test_the_result_evaluates_predicts_and_exports_as_the_commands_do(prep):
    rows = pd.DataFrame(
        {"id": range(60), "x": np.arange(60) / 7, "town": ["a", "b", None] * 20, "y": ["no", "yes"] * 30}
    )
    rows.to_csv("a.csv", index=False)
    prep.convert("a.csv --label y")
    result = train("out", hidden=[4], members=2, **SMALL)
    assert result.run_dir == "runs/out-table" and result.evaluate() == evaluate(result.run_dir)
    expected = predictions(result.run_dir)
    frame = result.predict(rows[::-1].set_index(rows["x"][::-1] + 1))
    assert list(frame) == ["id", "class", "probability", "probability_no", "probability_yes"]
    assert frame.index[0] == 59 / 7 + 1
    assert_close(frame["probability"].tolist()[::-1], [row["probability"] for row in expected])
    result.export("export")
    assert_close(Predictor("export").predict(rows.to_dict("records")), expected)
    assert train("out", steps=6, verbose=False).evaluate("train", manifest="out")["step"] == 6


@pytest.mark.parametrize(
    "kind", ["table", *(pytest.param(each, marks=pytest.mark.slow) for each in ("function", "model"))]
)
def test_an_interrupted_run_goes_on_from_the_shell_to_the_same_weights(own, sample, monkeypatch, kind):
    def start(folder):
        model = {"table": lambda: "table", "function": lambda: own, "model": sequential}[kind]()
        train(sample("points"), run_dir=folder, model=model, hidden=[4], steps_per_call=1, **SMALL)

    start("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 2)
        start("run")
    assert "resuming from step" in trainer(f"run --manifest {sample('points')} --run-dir run").stderr
    assert last_arrays("run") == last_arrays("whole")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["table", "own_model.py:build"])
def test_a_run_from_the_shell_goes_on_in_python_to_the_same_weights(own, sample, monkeypatch, tmp_path, name):
    command = f"run --manifest {sample('points')} --model {name} --steps 6 --steps-per-call 1 --run-dir"
    trainer(f"{command} whole")
    with monkeypatch.context() as patch:
        interrupt_at(patch, 2)
        trainer(f"{command} run", 130)
    train(sample("points"), run_dir="run", model=None if name == "table" else own)
    assert last_arrays("run") == last_arrays("whole") and results(tmp_path / "run") == results(tmp_path / "whole")


@pytest.mark.slow
def test_a_run_with_code_of_its_own_needs_a_model_with_the_same_network(own, sample):
    def with_metric(blueprint):
        blueprint.metrics["top"] = lambda labels, outputs: keras.ops.max(outputs, axis=1)
        return own(blueprint)

    assert "top" in train(sample("points"), run_dir="run", model=with_metric, **SMALL).evaluate()["metrics"]
    with pytest.raises(ShardwrightError, match="the run started with the network"):
        train(sample("points"), run_dir="run", model=sequential())
    resume = f"run --manifest {sample('points')} --run-dir run --steps 8"
    assert "--model FILE.py:FUNCTION" in refused(resume, 2)
    write("other.py", OWN.replace("0.2", "0.3"))
    assert "the run started with the network" in refused(f"{resume} --model other.py")
    assert "resuming from step 6" in trainer(f"{resume} --model own_model.py").stderr


@pytest.mark.parametrize(
    "data", ["points", *(pytest.param(each, marks=pytest.mark.slow) for each in ("images", "sentences"))]
)
def test_a_keras_model_starts_from_its_own_weights_and_is_left_unchanged(prep, sample, data):
    layers = keras.layers
    if data == "points":
        model = keras.Model({"x": (x := keras.Input([4]))}, layers.Dense(3)(x))
    elif data == "images":
        model = keras.Sequential([keras.Input([8, 9]), layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(2)])
    else:
        model = keras.Sequential(
            [keras.Input([None], dtype="int64"), layers.Embedding(40, 3), layers.GlobalAveragePooling1D()]
        )
    before = model.get_weights()[0]
    train(sample(data), run_dir="run", model=model, learning_rate=1e-4, **SMALL)
    trained = np.frombuffer(last_arrays("run")["model/0000"], np.float32)
    assert 0 < np.abs(trained - before.ravel()).max() < 1e-3
    np.testing.assert_array_equal(model.get_weights()[0], before)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (lambda: {"epoch": 3}, 'no setting "epoch". Did you mean "epochs"'),
        (lambda: {"dropout": 2}, "dropout cannot be"),
        (lambda: {"model": 3}, "Give a name, a Keras model, or a function"),
        (lambda: {"model": sequential(keras.layers.Softmax())}, "ends in a softmax"),
        (lambda: {"model": keras.Sequential([keras.Input([9]), keras.layers.Dense(3)])}, r"the shape \(None, 4\)"),
    ],
)
def test_a_mistake_is_named_with_its_keyword(prep, sample, keywords, message):
    with pytest.raises(ShardwrightError, match=message):
        train(sample("points"), **keywords())
    with pytest.raises(UsageError, match="name and run_dir both"):
        train(sample("points"), name="a", run_dir="b")
    assert "learning_rate" in inspect.signature(train).parameters


def test_a_notebook_is_shown_one_line_of_progress_also_from_another_thread(prep, sample, monkeypatch, capsys):
    shown = []
    handle = types.SimpleNamespace(update=lambda data, raw: shown.append(data["text/plain"]))
    notebook = types.SimpleNamespace(get_ipython=lambda: types.SimpleNamespace(kernel=None))
    notebook.display = types.SimpleNamespace(display=lambda *_, **__: handle)
    monkeypatch.setitem(sys.modules, "IPython", notebook)
    thread = threading.Thread(target=lambda: train(sample("points"), model="linear", steps=3, steps_per_call=1))
    thread.start(), thread.join()
    assert shown[-1].startswith("step 3/3") and "finished at step 3" in capsys.readouterr().out
