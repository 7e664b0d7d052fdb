"""The default models' test scores on tables and text, each beside a baseline on the same split."""

import json
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
import seqeval.metrics
from harness import TRAINER, Bench, agree, peer, report, run

from shardwright.reader import open_records, read_arrow
from shardwright.schemas.format.manifest import Dataset

_THREE_WAYS = "--split", "train=0.8,dev=0.1,test=0.1"
_WITH_DEV = "--split", "train=0.9,dev=0.1"
_EVERY_NEW_CLASS, _NEW_ROWS_PER_CLASS = 7, 10
_SMALL_ROWS_PER_CLASS, _NOVEL_LINES = 12, 2_000


def _compare(bench: Bench, name: str, metric: str, baseline: str | None, *arguments: object) -> None:
    """Without a `baseline` of scikit-learn's, the model is shown beside the trivial one."""
    bench.prep("to-tfrecord", *arguments, repeats=1)
    scores, seconds = [], []
    for seed in range(bench.repeats):
        folder = "--run-dir", bench.fresh("run"), "--device", bench.device
        seconds.append(run(TRAINER, "run", "--manifest", bench.scratch / "ours", *folder, "--seed", seed).seconds)
        results = run(TRAINER, "evaluate", *folder, "--split", "test", "--json").json()
        scores.append(results[metric])
    theirs = f"trivial {results['baseline'][metric]:.4f}"
    if "last_value" in results:
        theirs += f", last value {results['last_value'][metric]:.4f}"
    if baseline:
        theirs += f", {baseline} {peer('classic_models', baseline, _as_json(bench)).json()['score']:.4f}"
    each = ", ".join(f"{score:.4f}" for score in scores)
    report(f"{name}: {metric}", f"ours {statistics.mean(scores):.4f} ({each}; {max(seconds):.0f} s), {theirs}")


def _as_json(bench: Bench) -> Path:
    """The dataset's rows by split, for a peer. The label is always named `label`."""
    dataset, path = Dataset.open(bench.scratch / "ours"), bench.fresh("rows.json")

    def rows(split: str) -> list[dict]:
        records = open_records(dataset.location, split)
        return [
            {
                "label" if key == dataset.manifest.label else key: np.asarray(value).tolist()
                for key, value in record.items()
            }
            for record in (records[number] for number in range(len(records)))
        ]

    path.write_text(json.dumps({split: rows(split) for split in dataset.manifest.splits}, default=bytes.decode))
    return path


def ratings(bench: Bench) -> None:
    path, ids = bench.data / "movielens/ratings.csv", ("--categorical", "userId,movieId")
    _compare(bench, "ratings", "rmse", "ridge", path, "--label", "rating", *ids, *_THREE_WAYS)
    table = pd.read_csv(path)
    table.assign(five=table.pop("rating") == 5).to_csv(path := bench.fresh("five.csv"), index=False)
    _compare(
        bench, "rating is 5", "auc", "logistic", path, "--label", "five", *ids, "--time", "timestamp", *_THREE_WAYS
    )


def texts(bench: Bench) -> None:
    folder, text = bench.data / "banking77", ("--vocab", "auto", "--text", "text", "--keep", "text")
    few = pd.read_csv(folder / "train.csv").groupby("category").sample(_SMALL_ROWS_PER_CLASS, random_state=0)
    few.to_csv(small := bench.fresh("few.csv"), index=False)
    for name, path in ("banking77, a few rows a class", small), ("banking77", folder / "train.csv"):
        inputs = path, f"--input=test={folder}/test.csv", "--label", "category"
        _compare(bench, name, "accuracy", "tf-idf", *inputs, *text, *_WITH_DEV, "--stratify")
    lines = [
        {"text": " ".join(line.split()[:20]), "book": book.stem}
        for book in sorted(bench.data.glob("novels/train/*"))
        for line in [line for line in book.read_text("utf-8-sig").splitlines() if line.strip()][:_NOVEL_LINES]
    ]
    pd.DataFrame(lines).to_parquet(path := bench.fresh("lines.parquet"))
    _compare(
        bench, f"the book of {len(lines):,} lines", "accuracy", "tf-idf", path, "--label", "book", *text, *_THREE_WAYS
    )


def continuing(bench: Bench) -> None:
    """A model of 66 of Banking77's classes goes on with ten questions of each of the other eleven."""
    from shardwright.trainer import train

    rows = {split: pd.read_csv(bench.data / f"banking77/{split}.csv") for split in ("train", "test")}
    new = sorted(set(rows["train"]["category"]))[::_EVERY_NEW_CLASS]
    is_new = {split: each["category"].isin(new) for split, each in rows.items()}
    few = rows["train"][is_new["train"]].groupby("category").sample(_NEW_ROWS_PER_CLASS, random_state=0)
    for name, table in {
        "most": rows["train"][~is_new["train"]],
        "few": few,
        "test": rows["test"][is_new["test"]],
    }.items():
        table.to_csv(bench.scratch / f"{name}.csv", index=False)
    flags = "--label", "category", "--vocab", "auto"
    bench.prep("to-tfrecord", bench.scratch / "most.csv", *flags, *_WITH_DEV, repeats=1)
    first = train(bench.keep("most"), run_dir=bench.fresh("first"), verbose=False).run_dir
    bench.prep("to-tfrecord", bench.scratch / "few.csv", f"--input=test={bench.scratch}/test.csv", *flags, repeats=1)
    for name, init_from in ("continued", first), ("from nothing", None):
        settings = {"init_from": init_from, "verbose": False}
        results = (
            train(bench.scratch / "ours", run_dir=bench.fresh("run"), seed=n, **settings) for n in range(bench.repeats)
        )
        report(f"{len(new)} new classes, {name}", ", ".join(f"{r.evaluate('test')['accuracy']:.4f}" for r in results))


def labels(bench: Bench) -> None:
    inputs = [f"--input={split}={bench.data}/atis/{split}.jsonl" for split in ("train", "dev", "test")]
    _compare(bench, "atis", "accuracy", "commonest-tag", *inputs, "--label", "tags", "--vocab", "auto")
    genres = "--label", "genres", "--separator", "genres=|", "--keep", "movieId", "--vocab", "auto"
    _compare(bench, "genres", "f1", None, bench.data / "movielens/movies.csv", *genres, *_THREE_WAYS)


def entities(bench: Bench) -> None:
    """The score is checked against seqeval's for the same predictions."""
    _compare(bench, "entities", "entity_f1", None, bench.data / "entities", "--vocab", "auto")
    folder = "--run-dir", bench.scratch / "run", "--split", "test"
    predicted = [json.loads(line)["classes"] for line in run(TRAINER, "predict", *folder).output.splitlines()]
    true = read_arrow(bench.scratch / "ours", "test").read_all()["tags"].to_pylist()
    ours = run(TRAINER, "evaluate", *folder, "--json").json()
    for name in "precision", "recall", "f1":
        theirs = getattr(seqeval.metrics, f"{name}_score")(true, predicted)
        agree(name, round(ours[f"entity_{name}"], 9), round(theirs, 9))


def forecasts(bench: Bench) -> None:
    """The last of five years is the test."""
    windows = "--window", 48, "--horizon", 6, "--time", "No", "--label", "pm2.5", "--drop", "year,day"
    path, split = bench.data / "air-quality/beijing.csv", ("--split", "train=0.6,dev=0.2,test=0.2")
    _compare(bench, "air-quality", "rmse", "ridge-on-windows", path, *windows, *split)
