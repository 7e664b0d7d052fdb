"""Tags, several labels a row, weights, the metric that picks a checkpoint, and the baseline."""

import json
from pathlib import Path

import numpy as np
import pytest

from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import Predictor
from shardwright.trainer.models import defaults
from shardwright.trainer.models.target import Target
from tests.pipelines.running import Prep, write, write_jsonl
from tests.trainer.commands import assert_close, evaluate, last_arrays, metrics, predictions, refused, trainer

SMALL = "--units 8 --embedding-size 8 --dropout 0 --token-dropout 0 --batch-size 16 --learning-rate 0.03"


def dev_rows(data):
    return list(map(json.loads, Path(data).with_name("dev.jsonl").read_text().splitlines()))


def test_evaluate_names_the_classes_that_train_never_had(tmp_path):
    train = write_jsonl(tmp_path / "train.jsonl", [{"x": n, "y": ["cat", "dog"][n % 2]} for n in range(8)])
    test = write_jsonl(tmp_path / "test.jsonl", [{"x": 1, "y": y} for y in ("cat", "owl", "owl", "elk")])
    Prep().convert(f"--input train={train} --input test={test} --label y", tmp_path / "data")
    trainer(f"run --manifest {tmp_path}/data --run-dir {tmp_path}/run --model linear --steps 1")
    result = trainer(f"evaluate --run-dir {tmp_path}/run --json")
    assert json.loads(result.stdout)["classes_not_in_train"] == {"elk": 1, "owl": 2}
    assert "train never had" in result.stderr and '"elk" (1), "owl" (2)' in result.stderr
    assert "never had" not in trainer(f"evaluate --run-dir {tmp_path}/run --split train").stderr


def test_a_tagger_learns_from_context_and_is_scored_by_token(sample, tmp_path):
    run, rows = tmp_path / "run", dev_rows(sample("tagged"))
    assert (
        "one for each step of tokens"
        in trainer(f"run --manifest {sample('tagged')} --run-dir {run} {SMALL} --epochs 8").stderr
    )
    found, figures = predictions(run, "--batch-size 7"), evaluate(run)
    is_right = [
        a == b
        for row, guess in zip(rows, found, strict=True)
        for a, b in zip(row["tags"], guess["classes"], strict=True)
    ]
    assert figures["scored"] == len(is_right) and 0.9 < figures["accuracy"] == np.mean(is_right)
    assert figures["baseline"]["accuracy"] <= figures["majority"] < 0.5
    trainer(f"export --run-dir {run} --output {tmp_path}/export")
    assert_close(Predictor(tmp_path / "export").predict(rows), found)
    assert "no matrix" in refused(f"predict --run-dir {run} --output {tmp_path}/tags.npy", 2)
    assert "--model gru" in refused(f"run --manifest {sample('tagged')} --run-dir {tmp_path}/mlp --model mlp", 2)


def test_several_labels_are_predicted_at_the_threshold_that_dev_chose_and_resume_exactly(sample, tmp_path):
    command = f"run --manifest {sample('topics')} {SMALL} --class-weight balanced --eval-every 5 --run-dir {tmp_path}"
    for ending in "/whole --steps 15", "/run --steps 5", "/run --steps 15":
        trainer(command + ending)
    run = tmp_path / "run"
    assert last_arrays(run) == last_arrays(tmp_path / "whole")
    truth, found = [set(row["topics"].split("|")) for row in dev_rows(sample("topics"))], predictions(run)
    right = sum(len(true.intersection(row["classes"])) for true, row in zip(truth, found, strict=True))
    figures, best = evaluate(run), max(line.get("dev_f1", 0) for line in metrics(run))
    assert (
        figures["f1"] == pytest.approx(2 * right / sum(map(len, [*truth, *(row["classes"] for row in found)]))) == best
    )
    assert figures["f1"] > figures["baseline"]["f1"] > 0.5 != figures["threshold"]


@pytest.mark.parametrize(
    ("label", "options", "expected"),
    [
        (lambda n: [n % 2, n // 2 % 2, 0], {}, ("multi-label", ("0", "1", "2"), (6, 6, 0))),
        (lambda n: [5, 7][: n % 3], {}, ("multi-label", ("5", "7"), (8, 4))),
        (lambda n: [0, 1, 1, 0][: n % 4 + 1], {}, ("tags", ("0", "1"), (15, 15))),
        (lambda n: [0, 1, 1, 0][: n % 4 + 1], {"multi_label": True}, ("multi-label", ("0", "1"), (15, 15))),
    ],
)
def test_the_kind_of_a_list_label_follows_from_the_manifest(prep, label, options, expected):
    write_jsonl("a.jsonl", [{"x": [0.5] * (n % 4 + 1), "y": label(n)} for n in range(12)])
    dataset = Dataset.open(prep.convert("a.jsonl --label y").folder)
    target = Target.of(dataset.manifest, defaults.resolve_settings(dataset, options))
    assert (target.kind, target.classes, target.counts) == expected


def test_tags_that_miss_their_tokens_in_one_row_do_not_pass_for_a_set(prep):
    write_jsonl(
        "a.jsonl", [{"tokens": ["a"] * (n + 2), "tags": ["N", "V"][n % 2 :][:1] * (n + 2 + (n == 3))} for n in range(9)]
    )
    prep.convert("a.jsonl --label tags --vocab auto")
    assert 'differs from that of "tokens" in 1 rows of train' in refused("run --manifest out")


def test_weights_move_the_optimum_and_a_run_that_learns_nothing_warns(prep):
    write("a.csv", "x,w,y\n" + "".join(f"1,{12 if n % 10 == 0 else 4},{int(n % 10 == 0)}\n" for n in range(100)))
    prep.convert("a.csv --label y --split train=0.5,dev=0.5 --stratify")
    command = "run --manifest out --model linear --batch-size 50 --steps 150 --learning-rate 0.05 --schedule cosine"
    for name, options, share in [
        ("plain", "--inputs x --metric accuracy", 0.1),
        ("balanced", "--inputs x --class-weight balanced", 0.5),
        ("rows", "--sample-weight w", 0.25),
    ]:
        result = trainer(f"{command} --eval-every 150 --name {name} {options}")
        assert predictions(f"runs/{name}")[0]["probabilities"]["1"] == pytest.approx(share, abs=0.01)
        score = "accuracy was 0.9000" if name == "plain" else "auc was 0.5000"
        assert score in result.stdout and result.stdout.endswith(f"ignoring the inputs gives {score[-6:]}\n")
        assert "warning: the model's dev" in result.stderr


def test_the_metric_picks_the_best_checkpoint(sample, tmp_path):
    options = "--model linear --learning-rate 0.5 --steps 12 --eval-every 1 --metric pearson"
    assert "warning" not in trainer(f"run --manifest {sample('table')} --run-dir {tmp_path} {options}").stderr
    best, figures = max(metrics(tmp_path), key=lambda line: line["dev_pearson"]), evaluate(tmp_path)
    assert (figures["step"], figures["pearson"]) == (best["step"], pytest.approx(best["dev_pearson"]))
    assert figures["baseline"]["pearson"] == 0 and figures["baseline"]["rmse"] > figures["rmse"]


@pytest.mark.parametrize(
    ("data", "options", "code", "message"),
    [
        ("points", "--metric auc", 2, 'does not apply to the label "label" (3 classes)'),
        ("prose", "--metric f1", 2, "does not apply to a model without a label"),
        ("table", "--class-weight balanced", 2, "needs a label of classes"),
        ("table", "--sample-weight town", 2, "is not a feature of one number a row"),
        ("columns", "--sample-weight a", 1, "are missing, negative or not finite"),
        ("points", "--multi-label", 2, "needs a list of classes"),
        ("table", "--inputs town,photo", 1, '--inputs names "photo", but it holds undecoded bytes'),
        ("pairs", "--model skip-gram --inputs first,second", 2, 'names "second", which skip-gram does not take'),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(sample, tmp_path, data, options, code, message):
    assert message in refused(f"run --manifest {sample(data)} --run-dir {tmp_path}/run {options}", code)
