"""The default model for tables, beside a plain perceptron and beside gradient-boosted trees."""

import statistics
from pathlib import Path

import pyarrow.parquet as pq
from harness import TRAINER, Bench, peer, report, run

from shardwright.reader import read_arrow
from shardwright.schemas.format.manifest import Dataset

CHOSEN_ON = {
    "keel/phoneme": ("y", "auc"),
    "keel/satimage": ("y", "accuracy"),
    "modeldata/credit_data": ("Status", "auc"),
    "modeldata/concrete": ("compressive_strength", "rmse"),
    "Ecdat/Computers": ("price", "rmse"),
    "ISLR/Hitters": ("Salary", "rmse"),
}
"""The tables that the defaults were chosen on, besides adult, each with its label and its metric."""
KEPT_BACK = {
    "keel/magic": ("y", "auc"),
    "keel/spambase": ("y", "auc"),
    "keel/letter": ("y", "accuracy"),
    "modeldata/mlc_churn": ("churn", "auc"),
    "modeldata/ames": ("Sale_Price", "rmse"),
    "modeldata/Sacramento": ("price", "rmse"),
    "AER/CPS1988": ("wage", "rmse"),
    "ggplot2/diamonds": ("price", "rmse"),
}


def prepare(bench: Bench, name: str, label: str) -> Path:
    if name == "adult":
        inputs = [bench.data / "adult", "--no-header", "--split", "train=0.9,dev=0.1"]
    else:
        peer("boosted_trees", "table", name, label, path := bench.fresh("table.csv"))
        inputs = [path, "--split", "train=0.7,dev=0.1,test=0.2"]
    bench.prep("to-tfrecord", *inputs, "--label", label, repeats=1)
    return bench.keep(name.replace("/", "-"))


def trees(bench: Bench, dataset: Path, metric: str) -> dict[str, float]:
    (folder := bench.fresh("rows")).mkdir()
    manifest = Dataset.open(dataset).manifest
    for split in manifest.splits:
        pq.write_table(read_arrow(dataset, split).read_all(), folder / f"{split}.parquet")
    return peer("boosted_trees", "score", folder, manifest.label, metric, bench.repeats).json()


def _compare(bench: Bench, name: str, label: str, metric: str) -> Path:
    from shardwright.trainer import train

    dataset, scores = prepare(bench, name, label), {}
    for model in None, "mlp":
        settings = {"model": model, "device": bench.device, "verbose": False}
        results = (train(dataset, run_dir=bench.fresh("run"), seed=seed, **settings) for seed in range(bench.repeats))
        scores[model or "default"] = statistics.mean(result.evaluate("test")[metric] for result in results)
    scores |= trees(bench, dataset, metric)
    work = f"{name}, {Dataset.open(dataset).manifest.num_examples:,} rows: {metric}"
    report(work, ", ".join(f"{each} {score:.5g}" for each, score in scores.items()))
    return dataset


def adult(bench: Bench) -> None:
    dataset = _compare(bench, "adult", "last", "auc")
    finished = run(TRAINER, "run", "--manifest", dataset, "--run-dir", bench.fresh("run"), "--device", bench.device)
    report("  the whole command", f"{finished.seconds:.0f} s")


def others(bench: Bench) -> None:
    for name, (label, metric) in KEPT_BACK.items():
        _compare(bench, name, label, metric)


def tuning(bench: Bench) -> None:
    for name, (label, metric) in CHOSEN_ON.items():
        _compare(bench, name, label, metric)
