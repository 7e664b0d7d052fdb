"""The contract that every model meets, and tests of individual models."""

import functools
import json
import pickle
import random
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from shardwright.reader.ordering import Order
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import Blueprint, Predictor, load_dataset
from shardwright.trainer.data.batches import Batches, Share
from shardwright.trainer.models import building, defaults, registry
from tests.pipelines.running import Written
from tests.tiers import slow
from tests.trainer import samples
from tests.trainer.commands import assert_close, evaluate, load_trained, metrics, predictions, trainer
from tests.trainer.writing import feature, write_dataset

SMALL = "--units 8 --embedding-size 8"
# Each case has a dataset, options, and a dev loss that a model can only beat by learning from its inputs.
CASES = {
    "forecast": ("series", "--units 4", 0.2),
    "resnet": ("pictures", "--filters 4,4 --warmup-steps 0", 0.3),
    "audio": ("clips", "--units 8 --layers 1 --warmup-steps 0", 0.3),
    "linear": ("points", "--model linear --learning-rate 0.1", 0.5),
    "table": ("table", "--hidden 16 --members 2 --warmup-steps 0", 0.2),
    "mlp": ("table", "--model mlp --hidden 16 --dropout 0.05", 0.2),
    "cnn": ("images", "--model cnn --filters 4,4 --hidden 8 --dropout 0.1", 0.3),
    "gru": ("sentences", f"--model gru {SMALL} --layers 2", 0.5),
    "gru-floats": ("frames", "--model gru --units 8 --bidirectional", 0.3),
    "gru-pairs": ("pairs", f"--model gru {SMALL} --dropout 0.1", 0.45),
    "gru-multi-label": ("topics", f"--model gru {SMALL} --dropout 0.1", 1.2),
    "deep-fm": (
        "ratings",
        "--hidden 4 --embedding-size 4 --embedding-l2 0.1 --token-dropout 0 --dropout 0 --epochs 8",
        0.3,
    ),
    "quick-thoughts": ("prose", f"--model quick-thoughts {SMALL} --dropout 0.1 --no-shared-encoder", 2.2),
    "bag-of-words": ("prose", f"--encoder bow {SMALL} --shared-encoder --context-size 2", 2.2),
    "transformer": ("prose", f"--encoder transformer {SMALL} --heads 2 --shared-encoder", 2.2),
    "skip-gram": ("prose", "--model skip-gram --embedding-size 8 --window 2 --negatives 3", 1.9),
    "gpt": ("packed", "--units 16 --layers 1 --heads 2 --dropout 0.05 --warmup-steps 0", 2.0),
}

LOAD_WITHOUT_SHARDWRIGHT = """
import json, pathlib, pickle, sys
sys.modules["shardwright"] = None
import keras, numpy as np, tensorflow as tf

for folder in map(pathlib.Path, sys.argv[1:]):
    *both, predicted = pickle.loads((folder / "check.pickle").read_bytes())
    inputs, decoded = tf.nest.map_structure(tf.constant, both)
    description = json.loads((folder / "export.json").read_text())
    [output] = description["outputs"]
    saved = tf.saved_model.load(folder / "saved_model")
    named = {description["inputs"][key]["signature_name"]: value for key, value in inputs.items()}
    for outputs in (
        keras.saving.load_model(folder / "model.keras")(decoded),
        saved.serve(inputs),
        saved.signatures["serving_default"](**named),
    ):
        np.testing.assert_allclose(outputs[output], predicted, rtol=1e-4, atol=1e-5, err_msg=str(folder))
    print(folder.name)
"""


def test_the_contract_covers_every_model(sample):
    def model(data, options):
        return (
            options.split()[1]
            if options.startswith("--model")
            else defaults.choose_model(Dataset.open(sample(data)), {})
        )

    assert {model(data, options) for data, options, _ in CASES.values()} == set(registry.MODELS)


@pytest.fixture(scope="module")
def run_of(sample, tmp_path_factory):
    @functools.cache
    def train(case):
        data, options, _ = CASES[case]
        run, common = tmp_path_factory.mktemp("run"), "--batch-size 16 --epochs 4 --learning-rate 0.03"
        trainer(f"run --manifest {sample(data)} --run-dir {run} {common} {options}")
        return run

    return train


_MORE_GRUS = "gru-floats", "gru-pairs", "gru-multi-label"


@pytest.mark.parametrize("case", [*(case for case in CASES if case not in _MORE_GRUS), *slow(*_MORE_GRUS)])
def test_a_model_learns_and_ignores_padding_and_batching(case, sample, run_of):
    data, _, untrained_loss = CASES[case]
    run = run_of(case)
    best = min(metrics(run), key=lambda line: line.get("dev_loss", np.inf))
    assert best["dev_loss"] < untrained_loss
    assert best["dev_examples"] == samples.SIZES["dev"]

    trained = load_trained(run)
    [batch] = load_dataset(sample(data), "dev", batch_size=100).as_numpy_iterator()
    inputs = trained.model.select_inputs(batch)
    outputs = trained.serve(inputs).numpy()
    assert np.isfinite(outputs).all()
    # One row alone gives the same, so dropout is off and nothing leaks between rows.
    np.testing.assert_allclose(trained.serve({k: v[3:4] for k, v in inputs.items()}), outputs[3:4], 1e-4, 1e-5)
    if "ids_length" in inputs:
        longer = np.pad(inputs["ids"], [(0, 0), (0, 9)], constant_values=samples.VOCABULARY.pad_id)
        np.testing.assert_allclose(trained.serve(inputs | {"ids": longer}), outputs, 1e-4, 1e-5)
    if "audio" in inputs:
        longer = np.pad(inputs["audio"], [(0, 0), (0, 999)])
        np.testing.assert_allclose(trained.serve(inputs | {"audio": longer}), outputs, 1e-4, 1e-5)
    if "frames" in inputs:
        other = np.where(inputs["frames_mask"][..., None], inputs["frames"], 99).astype("float32")
        np.testing.assert_allclose(trained.serve(inputs | {"frames": other}), outputs, 1e-4, 1e-5)
    for layer in trained.model.network.layers:
        if isinstance(layer := getattr(layer, "forward_layer", layer), keras.layers.GRU):
            wanted = {"activation": "tanh", "recurrent_activation": "sigmoid", "recurrent_dropout": 0}
            wanted |= {"unroll": False, "use_bias": True, "reset_after": True}
            assert layer.get_config().items() >= wanted.items(), "Keras's conditions for cuDNN"


@pytest.mark.slow
def test_every_export_loads_without_shardwright_and_agrees_with_predict(sample, run_of, tmp_path):
    for case, (data, _, _) in CASES.items():
        run, folder = run_of(case), tmp_path / case
        trainer(f"export --run-dir {run} --output {folder}")
        [batch] = load_dataset(sample(data), "dev", batch_size=100).as_numpy_iterator()
        description = json.loads((folder / "export.json").read_text())
        decoded = {key: batch[key] for key in description.get("decoded_inputs", description["inputs"])}
        files = {
            key: np.array(Written(sample(data)).column(key, "dev"), object) for key in description.get("media", ())
        }
        inputs = {key: (decoded | files)[key] for key in description["inputs"]}
        if case == "gpt":  # It has no `predict`.
            np.save(tmp_path / "gpt.npy", load_trained(run).serve(inputs))
        else:
            trainer(f"predict --run-dir {run} --batch-size 7 --output {tmp_path}/{case}.npy")
        (folder / "check.pickle").write_bytes(pickle.dumps((inputs, decoded, np.load(tmp_path / f"{case}.npy"))))
    command = [sys.executable, "-c", LOAD_WITHOUT_SHARDWRIGHT, *(tmp_path / case for case in CASES)]
    checked = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert checked.stdout.split() == list(CASES), checked.stderr[-3000:]


@pytest.mark.parametrize("case", ["deep-fm", *slow("gru-pairs", "gru-multi-label")])
def test_a_predictor_gives_what_predict_gives(case, sample, run_of, tmp_path):
    rows = Path(sample(CASES[case][0])).with_name("dev.jsonl").read_text().splitlines()
    trainer(f"export --run-dir {run_of(case)} --output {tmp_path}")
    assert_close(Predictor(tmp_path).predict(map(json.loads, rows)), predictions(run_of(case)))


def test_initial_weights_do_not_depend_on_what_other_threads_draw_from_pythons_generator(sample, monkeypatch):
    dataset = Dataset.open(sample("table"))
    settings = defaults.resolve_settings(dataset, {"model": "mlp", "hidden": (4,)})
    alone = building.build(dataset, settings).network
    seed_all = keras.utils.set_random_seed
    monkeypatch.setattr(keras.utils, "set_random_seed", lambda seed: (seed_all(seed), random.random()))
    disturbed = building.build(dataset, settings).network
    for first, second in zip(alone.variables, disturbed.variables, strict=True):
        np.testing.assert_array_equal(first, second)


def scores_of(dataset, overrides, batch_size):
    model = building.build(dataset, defaults.resolve_settings(dataset, overrides | {"batch_size": batch_size}))
    rng = np.random.default_rng(0)
    model.network.set_weights([rng.normal(size=w.shape) for w in model.network.get_weights()])
    [batch] = Batches(dataset, Order(dataset.split("train"), batch_size), range(1)).dataset(Share())
    return model, batch, model.compute_loss(batch, tf.constant(0, tf.int64), training=False)


@pytest.mark.parametrize("context_size", [1, 2])
def test_the_quick_thoughts_loss_equals_a_plain_computation(tmp_path, context_size):
    documents = [0, 0, 0, 0, 0, 1, 2, 2, 3, 3, 3]
    rng = np.random.default_rng(0)
    columns = {"ids": [samples.words(rng, d, 1 + n % 4) for n, d in enumerate(documents)]}
    columns["_starts"] = np.diff(documents, prepend=-1) > 0
    features = {"ids": feature("int64", None, tokens=True)}
    dataset = write_dataset(tmp_path, features, {"train": columns}, vocabulary=samples.VOCABULARY, shard_records=3)
    overrides = {"encoder": "bow", "embedding_size": 5, "context_size": context_size, "shared_encoder": False}
    model, _, scores = scores_of(dataset, overrides, 11)

    f, g = ([table[ids].mean(axis=0) for ids in columns["ids"]] for table in model.network.get_weights())
    losses, hits = [], []
    for i, document in enumerate(documents):
        logits = {j: float(f[i] @ g[j]) for j in range(11) if j != i}
        neighbours = [j for j in logits if abs(i - j) <= context_size and documents[j] == document]
        if neighbours:
            total = np.log(sum(np.exp(logit) for logit in logits.values()))
            losses.append(np.mean([total - logits[j] for j in neighbours]))
            hits.append(max(logits, key=logits.get) in neighbours)
    scored = scores.weight.numpy() > 0
    assert scored.tolist() == [document != 1 for document in documents]
    np.testing.assert_allclose(scores.loss[scored], losses, rtol=1e-5)
    assert scores.correct[scored].numpy().tolist() == hits
    assert scores.loss[5] == 0


def test_the_skip_gram_loss_equals_a_plain_computation(sample):
    overrides = {"model": "skip-gram", "embedding_size": 4, "window": 2, "negatives": 3}
    model, batch, scores = scores_of(Dataset.open(sample("sentences")), overrides, 20)
    centres = model.vectors()
    [contexts] = [table for table in model.network.get_weights() if not np.array_equal(table, centres)]
    negatives = model.negative_samples(batch.rows, tf.constant(0, tf.int64), training=False).numpy()
    assert samples.VOCABULARY.pad_id not in negatives
    for row, (ids, length) in enumerate(zip(batch.features["ids"].numpy(), batch.features["ids_length"], strict=True)):
        pairs = [(ids[i], ids[j]) for i in range(length) for j in range(length) if 0 < abs(i - j) <= 2]
        loss = sum(
            np.logaddexp(0, -centres[a] @ contexts[b]) + np.logaddexp(0, contexts[negatives[row]] @ centres[a]).sum()
            for a, b in pairs
        )
        assert scores.weight[row] == len(pairs)
        assert float(scores.loss[row]) == pytest.approx(loss, rel=1e-4)


def test_a_missing_or_infinite_number_is_the_mean_of_the_train_split(tmp_path):
    features = {
        "x": feature("float32", 2, present="x_present"),
        "x_present": feature("int64", 2),
        "y": feature("int64"),
    }
    train = {"x": [[10, 7], [30, 7], [0, 0]], "x_present": [[1, 1], [1, 1], [0, 0]], "y": [0, 1, 0]}
    dev = {"x": [[500, 500]], "x_present": [[1, 1]], "y": [0]}
    dataset = write_dataset(tmp_path, features, {"train": train, "dev": dev}, label="y")
    blueprint = Blueprint(dataset.manifest, defaults.resolve_settings(dataset, {}))
    vector = blueprint.vector()
    inputs = {"x": np.array([[40, 8], [0, np.inf], [np.nan, 7]]), "x_present": np.array([[1, 1], [0, 1], [1, 1]])}
    found = keras.Model(blueprint.inputs, vector)(inputs)
    np.testing.assert_allclose(found, [[2, 1, 1, 1], [0, 0, 0, 1], [0, 0, 1, 1]])


@pytest.mark.parametrize("mode", ["", *slow("--embeddings tuned")])
def test_pretrained_vectors_stay_frozen_unless_tuned(tmp_path, mode):
    matrix = np.random.default_rng(0).normal(size=(len(samples.VOCABULARY.tokens), 6)).astype("float32")
    data = samples.sentences(tmp_path / "data", embeddings=matrix).folder
    trainer(f"run --manifest {data} --run-dir {tmp_path}/run --units 4 --steps 3 --weight-decay 0.1 {mode}")
    [found] = [
        each for each in load_trained(tmp_path / "run").model.network.get_weights() if each.shape == matrix.shape
    ]
    assert np.array_equal(found, matrix) == (not mode)
    assert np.abs(found - matrix).max() < 0.05


def test_regression_works_on_an_integer_label(sample, tmp_path):
    trainer(f"run --manifest {sample('points')} --run-dir {tmp_path} --regression --epochs 3 --learning-rate 0.01")
    figures = evaluate(tmp_path)
    assert figures["accuracy"] is None
    assert figures["mae"] < figures["rmse"] < 2.5  # The labels' own deviation is 4.6.
