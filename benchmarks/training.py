"""Compares the throughput of `trainer run` with the same models in plain Keras, padded to the maximum length."""

import json
import sys

from harness import HERE, TRAINER, Bench, agree, report, run, shard_paths

from shardwright.schemas.format.manifest import Dataset


def _measure_trainer(bench: Bench, warm_steps: int, steps: int, *settings: object) -> tuple[float, float]:
    """Return the examples per second and the fraction of time spent waiting for input, after the warm-up steps."""
    folder = bench.fresh("run")
    command = [TRAINER, "run", "--manifest", bench.scratch / "ours", "--run-dir", folder, "--device", bench.device]
    run(*command, "--steps", warm_steps + steps, *settings)
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()][warm_steps - 1 :]
    seconds = [line["examples"] / line["examples_per_second"] for line in lines[1:]]
    waited = sum(line["input_wait"] * spent for line, spent in zip(lines[1:], seconds, strict=True))
    return sum(line["examples"] for line in lines[1:]) / (lines[-1]["time"] - lines[0]["time"]), waited / sum(seconds)


def _compare(bench: Bench, model: str, batch_size: int, steps: int, their_steps: int, *settings: str) -> None:
    sizes = ["--embedding-size", 100, "--units", 100, "--dropout", 0, "--no-bidirectional"]
    ours, waiting = _measure_trainer(
        bench, steps // 4, steps, "--model", model, "--batch-size", batch_size, *sizes, *settings
    )
    folder = bench.scratch / "ours"
    # Run it in our own environment, so that both sides use the same TensorFlow.
    keras = [sys.executable, HERE / "peers/plain_keras.py", model, folder / "manifest.json", batch_size, their_steps]
    theirs = run(*keras, *shard_paths(folder)).json()
    run(TRAINER, "export", "--run-dir", bench.scratch / "run", "--output", bench.fresh("exported"))
    agree(
        "weights",
        run(*keras[:2], "weights", bench.scratch / "exported/model.keras").json()["weights"],
        theirs["weights"],
    )
    figures = f"ours {ours:,.0f}/s, theirs {theirs['rate']:,.0f}/s, waiting for input {waiting:.2%}"
    report(f"training {model} on a {bench.device}, plain Keras", figures, ours / theirs["rate"])


def rates(bench: Bench) -> None:
    vocabulary = ["--vocab", "auto", "--max-size", 20_000]
    bench.prep("to-tfrecord", bench.data / "novels/train", *vocabulary, "--sentences", "--max-length", 30, repeats=1)
    _compare(bench, "quick-thoughts", 300, bench.size(200), bench.size(100), "--no-shared-encoder")
    functions = [bench.data / "functions/train.jsonl", "--label", "num_args", "--max-length", 500]
    bench.prep("to-tfrecord", *functions, *vocabulary, repeats=1)
    epoch = Dataset.open(bench.scratch / "ours").split("train").num_examples // 64
    _compare(bench, "gru", 64, 2 * epoch, bench.size(30))
    if bench.images:
        bench.prep("to-tfrecord", bench.images, repeats=1)
        rate, waiting = _measure_trainer(bench, 20, bench.size(150), "--model", "cnn")
        report(f"training cnn on a {bench.device}", f"ours {rate:,.0f}/s, waiting for input {waiting:.2%}")
