"""The commands that use a trained model: evaluate, predict, export and neighbors."""

import json
import shutil

import numpy as np
import pytest

from shardwright.schemas.text.vocabulary import Vocabulary
from shardwright.trainer import load_dataset
from tests.trainer import samples
from tests.trainer.commands import evaluate, load_trained, predictions, refused, trainer
from tests.trainer.writing import feature, write_dataset

ESCAPE = "\x1b[31m[bold]red"


def trained(name, data, options):
    @pytest.fixture(scope="module", name=name)
    def run(sample, tmp_path_factory):
        folder = tmp_path_factory.mktemp(name)
        trainer(f"run --manifest {sample(data)} --run-dir {folder} --batch-size 16 {options}")
        return folder

    return run


_classifier = trained("classifier", "points", "--model linear --steps 8 --learning-rate 0.1")
_regression = trained("regression", "table", "--model linear --epochs 6 --learning-rate 0.1")
_sentences = trained("encoder", "prose", "--encoder bow --shared-encoder --epochs 4 --learning-rate 0.03")
_tokens = trained(
    "skip_gram", "prose", "--model skip-gram --embedding-size 8 --negatives 3 --epochs 10 --learning-rate 0.05"
)


def test_evaluate_agrees_with_metrics_computed_from_predict(classifier, sample):
    [batch] = load_dataset(sample("points"), "dev", batch_size=99).as_numpy_iterator()
    truth, rows = batch["label"].astype(str), predictions(classifier)
    guess = np.array([row["class"] for row in rows])
    assert all(row["probability"] == max(row["probabilities"].values()) for row in rows)
    figures = evaluate(classifier, "--batch-size 4")
    assert (figures["split"], figures["examples"]) == ("dev", 45)
    assert 0.5 < figures["accuracy"] == np.mean(guess == truth) < 1
    chances = [row["probabilities"][name] for row, name in zip(rows, truth, strict=True)]
    assert figures["loss"] == pytest.approx(-np.log(chances).mean(), rel=1e-5)
    assert list(figures["classes"]) == ["-1", "2", "10"]
    for name, found in figures["classes"].items():
        precision, recall = np.mean(truth[guess == name] == name), np.mean(guess[truth == name] == name)
        f1 = 2 * precision * recall / (precision + recall)
        assert found == pytest.approx(
            {"examples": sum(truth == name), "precision": precision, "recall": recall, "f1": f1}
        )
        assert figures["confusion"][name] == dict(
            zip(*np.unique(guess[truth == name], return_counts=True), strict=True)
        )


def test_another_datasets_classes_match_by_name_and_missing_labels_are_not_scored(classifier, tmp_path):
    features = {
        "x": feature("float32", 4),
        "label": feature("int64", classes=("10", "2"), present="has"),
        "has": feature("int64"),
    }
    columns = {"x": 1000 + 500 * np.eye(4)[[2, 1, 1, 2, 0]], "label": [0, 1, 1, 1, 0], "has": [1, 1, 1, 1, 0]}
    write_dataset(tmp_path, features, {"new": columns}, label="label")
    figures = evaluate(classifier, f"--manifest {tmp_path} --batch-size 4")
    assert (figures["examples"], figures["scored"], figures["accuracy"]) == (5, 4, 0.75)


def test_predict_needs_no_label_and_keeps_the_input_order(classifier, tmp_path):
    clusters = np.random.default_rng(0).integers(3, size=50)
    columns = {"x": 1000 + 500 * np.eye(4)[clusters]}
    write_dataset(tmp_path, {"x": feature("float32", 4)}, {"train": columns}, shard_records=20)
    trainer(f"predict --run-dir {classifier} --manifest {tmp_path} --output {tmp_path}/out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [row["class"] for row in rows] == [["-1", "2", "10"][cluster] for cluster in clusters]
    assert 'no label "label" to score against' in refused(f"evaluate --run-dir {classifier} --manifest {tmp_path}")


def test_a_failed_prediction_leaves_no_file(classifier, tmp_path):
    samples.points(tmp_path / "data")
    path = next(tmp_path.glob("data/dev*.tfrecord"))
    path.write_bytes(path.read_bytes()[::-1])
    assert path.name in refused(f"predict --run-dir {classifier} --manifest {tmp_path}/data --output {tmp_path}/o.npy")
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_a_regression_predicts_in_the_labels_units_with_or_without_missing_values(regression, tmp_path):
    samples.table(tmp_path, {"test": 30}, missing=False)
    [batch] = load_dataset(tmp_path, "test", batch_size=99).as_numpy_iterator()
    errors = [row["value"] for row in predictions(regression, f"--manifest {tmp_path}")] - batch["price"]
    figures = evaluate(regression, f"--manifest {tmp_path}")
    assert figures["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert figures["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-3)
    assert figures["rmse"] < 0.1 * batch["price"].std()


def test_a_missing_value_becomes_the_mean_even_if_training_had_none(classifier, sample, tmp_path):
    [batch] = load_dataset(sample("points"), batch_size=999).as_numpy_iterator()
    features = {"x": feature("float32", 4, present="has"), "has": feature("int64")}
    write_dataset(tmp_path, features, {"train": {"x": [np.zeros(4), batch["x"].mean(axis=0)], "has": [0, 1]}})
    missing, mean = predictions(classifier, f"--manifest {tmp_path}")
    assert missing["probabilities"] == pytest.approx(mean["probabilities"], abs=1e-4)


def test_a_dataset_that_would_be_misread_is_refused(classifier, encoder, sample, tmp_path):
    features = {"x": feature("float32", 4), "label": feature("int64")}
    write_dataset(tmp_path / "class", features, {"dev": {"x": np.ones((1, 4)), "label": [7]}}, label="label")
    write_dataset(tmp_path / "width", {"x": feature("float32", 5)}, {"dev": {"x": np.ones((1, 5))}})
    samples.sentences(tmp_path / "words", vocabulary=Vocabulary(samples.VOCABULARY.tokens[::-1]))
    for run, data, message in [
        (classifier, tmp_path / "class", '1 class that train never had: "7"'),
        (classifier, tmp_path / "width", '"x" is float32[5], but the model takes float32[4]'),
        (classifier, sample("images"), 'there is no feature "x"'),
        (encoder, sample("sentences"), "not text in its original order"),
    ]:
        assert message in refused(f"evaluate --run-dir {run} --manifest {data}")
    assert "vocabulary" in refused(f"predict --run-dir {encoder} --manifest {tmp_path}/words")
    assert 'Did you mean "dev"' in refused(f"evaluate --run-dir {classifier} --split deb")
    assert "there is no run here" in refused(f"evaluate --run-dir {tmp_path}")


def test_terminal_escapes_in_class_names_are_printed_as_text(tmp_path):
    features = {"x": feature("float32"), "label": feature("string")}
    write_dataset(tmp_path / "data", features, {"train": {"x": [0, 1], "label": [ESCAPE, "plain"]}}, label="label")
    trainer(f"run --manifest {tmp_path}/data --run-dir {tmp_path}/run --steps 20 --learning-rate 0.01")
    lines = trainer(f"evaluate --run-dir {tmp_path}/run").stdout.splitlines()
    assert [line.split() for line in lines[-2:]] == [["\\x1b[31m[bold]red", "1", "."], ["plain", ".", "1"]]
    assert predictions(tmp_path / "run")[0]["class"] == ESCAPE


def test_neighbors_are_the_nearest_by_cosine_and_on_the_querys_topic(encoder, sample, tmp_path):
    trainer(f"predict --run-dir {encoder} --split train --output {tmp_path}/vectors.npy")
    vectors = np.load(tmp_path / "vectors.npy")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    [batch] = load_dataset(sample("prose"), batch_size=999).as_numpy_iterator()
    query = " ".join(samples.VOCABULARY.tokens[n] for n in batch["ids"][150, : batch["ids_length"][150]])
    shown = trainer(f"neighbors --run-dir {encoder} -n 6 --json '{query.upper()}'").stdout
    found = [json.loads(line) for line in shown.splitlines()]
    assert (found[0]["number"], found[0]["text"]) == (150, query)
    assert [row["similarity"] for row in found] == pytest.approx(np.sort(vectors @ vectors[150])[:-7:-1], abs=1e-5)
    assert {row["text"][0] for row in found} == {query[0]}


def test_skip_gram_gives_near_tokens_and_word2vec_vectors(skip_gram, tmp_path):
    shown = trainer(f"neighbors --run-dir {skip_gram} -n 4 c0").stdout
    assert sorted(line.split()[1] for line in shown.splitlines()) == ["c1", "c2", "c3", "c4"]
    trainer(f"export --run-dir {skip_gram} --output {tmp_path}")
    header, *rows = (line.split(" ") for line in (tmp_path / "vectors.txt").read_text().splitlines())
    assert (header, [row[0] for row in rows]) == (["31", "8"], list(samples.VOCABULARY.tokens[:-1]))
    vectors = load_trained(skip_gram).model.vectors()
    np.testing.assert_array_equal(np.array([row[1:] for row in rows], "float32"), vectors[:-1])
    assert (tmp_path / "vocab.txt").read_bytes() == samples.VOCABULARY.text()


def test_neighbors_refuses_a_classifier_and_a_query_of_unknown_words(classifier, encoder):
    assert "does not produce embeddings" in refused(f"neighbors --run-dir {classifier} a0", 2)
    assert "No token" in refused(f"neighbors --run-dir {encoder} zebra")


def test_export_needs_no_dataset_and_overwrites_only_when_asked(classifier, tmp_path):
    run = shutil.copytree(classifier, tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"dataset": "gone"}))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/model.keras").write_text("mine")
    assert "--overwrite" in refused(f"export --run-dir {run} --output {tmp_path}/out")
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]
    trainer(f"export --run-dir {run} --output {tmp_path}/out --overwrite")
    assert json.loads((tmp_path / "out/export.json").read_text())["classes"] == ["-1", "2", "10"]
