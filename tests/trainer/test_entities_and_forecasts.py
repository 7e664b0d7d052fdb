"""What `evaluate` and `predict` give for tagged entities and for forecasts."""

import numpy as np
import pytest
import seqeval.metrics

from shardwright.trainer import Predictor
from shardwright.trainer.models.target import Target
from shardwright.trainer.training.label_metrics import metrics_for
from tests.chats import write_model
from tests.pipelines.running import Written, write
from tests.trainer.commands import assert_close, evaluate, predictions, trainer


def check_scores(scores, true, predicted):
    for name in "precision", "recall", "f1":
        expected = getattr(seqeval.metrics, f"{name}_score")(true, predicted, zero_division=0)
        assert scores[f"entity_{name}"] == pytest.approx(expected)


@pytest.mark.parametrize("marks", ["BI", "BIES"])
def test_entity_scores_equal_seqevals_also_for_tags_in_an_impossible_order(marks):
    rng, classes = np.random.default_rng(0), ("O", *(f"{mark}-{kind}" for mark in marks for kind in ("A", "B-C")))
    for _ in range(30):
        metrics = metrics_for(Target("tags", "tags", classes, counts=(1,) * len(classes)))
        true = [rng.integers(len(classes), size=rng.integers(1, 9)) for _ in range(12)]
        predicted = [
            np.where(rng.random(len(row)) < 0.8, row, rng.integers(len(classes), size=len(row))) for row in true
        ]
        for part in slice(5), slice(5, None):
            is_first = np.concatenate([np.arange(len(row)) == 0 for row in true[part]])
            metrics.update(np.concatenate(true[part]), np.eye(len(classes))[np.concatenate(predicted[part])], is_first)
        check_scores(metrics.scores(), *([[classes[n] for n in row] for row in rows] for rows in (true, predicted)))


@pytest.mark.slow
def test_with_subwords_a_model_is_scored_and_predicts_by_the_word(prep):
    rng, tag_of = np.random.default_rng(0), {"the": "O", "Oslo": "B-LOC", "Ada": "B-PER", "Kingsley": "I-PER"}
    sentences = [rng.choice(list(tag_of), rng.integers(1, 7)).tolist() for _ in range(60)]
    write("a.conll", "".join("".join(f"{word} {tag_of[word]}\n" for word in words) + "\n" for words in sentences))
    prep.convert(f"a.conll --vocab {write_model('qwen')}/tokenizer.json")
    trainer("run --manifest out --run-dir run --units 4 --embedding-size 4 --steps 12 --learning-rate 0.05")
    predicted, scores = predictions("run", "--split train"), evaluate("run", "--split train")
    check_scores(
        scores, [[tag_of[word] for word in words] for words in sentences], [row["classes"] for row in predicted]
    )
    assert scores["entity_f1"] > 0 and "LOC" in trainer("evaluate --run-dir run --split train").stdout
    trainer("export --run-dir run --output export")
    assert_close(Predictor("export").predict({"tokens": words} for words in sentences), predicted)


def test_a_forecast_is_shown_beside_the_last_value(prep, sample):
    trainer(f"run --manifest {sample('series')} --run-dir run --units 2 --steps 2")
    errors = [np.subtract(row["level"], row["level_past"][-1]) for row in Written(sample("series")).records("dev")]
    assert evaluate("run")["last_value"]["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-5)
    assert "repeating the last value" in trainer("evaluate --run-dir run").stdout
