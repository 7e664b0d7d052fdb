"""Compares `trainer run` from shards, with default flags, with the same models in tuned Keras from memory."""

import json
import statistics
import sys
from pathlib import Path

from harness import HERE, TRAINER, Bench, agree, report, run

from shardwright.schemas.format.manifest import Dataset

_VOCABULARY = ["--vocab", "auto", "--max-size", 20_000]
_ONE_DNN = "TF_ENABLE_ONEDNN_OPTS"
PLAIN_GRU = ["--pooling", "last", "--no-ngrams", "--token-dropout", "0", "--label-smoothing", "0"]
"""These give `gru` the network that its Keras peer has."""


def our_rate(data: Path, folder: Path, steps: int, *flags: object, environment: dict[str, str] | None = None) -> float:
    """Train a new run for twice `steps`, and return the examples per second of the second half."""
    run(TRAINER, "run", "--manifest", data, "--run-dir", folder, "--steps", 2 * steps, *flags, environment=environment)
    before, *lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()][steps - 1 :]
    return sum(line["examples"] for line in lines) / (lines[-1]["time"] - before["time"])


def keras_rates(folder: Path, steps: int, *setups: str, environment: dict[str, str] | None = None) -> dict:
    """Train the model of one of our runs in Keras. It runs in our environment, so that both use one TensorFlow."""
    return run(sys.executable, HERE / "peers/tuned_keras.py", folder, steps, *setups, environment=environment).json()


def _compare(bench: Bench, model: str, steps: int) -> None:
    """Find Keras's fastest setup, and then run it and ours in turn."""
    data, folder, flags = bench.scratch / "ours", bench.scratch / "run", ["--model", model, "--device", bench.device]
    flags += PLAIN_GRU * (model == "gru")
    started = run(TRAINER, "run", "--manifest", data, "--run-dir", bench.fresh("run"), "--steps", 1, *flags)
    tried = {}
    for one_dnn in "0", "1":  # oneDNN replaces kernels that XLA does not use.
        found = keras_rates(folder, steps, *["no-xla"] * (one_dnn == "1"), environment={_ONE_DNN: one_dnn})
        agree("weights", f", {found['weights']:,} weights" in started.errors, True)
        tried |= {(setup, one_dnn): rate for setup, rate in found["rates"].items()}
    names = {key: key[0] + "+oneDNN" * (key[1] == "1") for key in tried}
    report(f"{model}, Keras's setups", ", ".join(f"{names[key]} {rate:,.0f}/s" for key, rate in tried.items()))
    setup, one_dnn = fastest = max(tried, key=tried.get)
    ours, theirs = [], []
    for _ in range(bench.repeats):
        ours.append(our_rate(data, bench.fresh("run"), steps, *flags))
        theirs.append(keras_rates(folder, steps, setup, environment={_ONE_DNN: one_dnn})["rates"][setup])
    _report_medians(f"{model} on a {bench.device}, Keras with {names[fastest]}", ours, theirs)


def _report_medians(work: str, ours: list[float], theirs: list[float]) -> None:
    def shown(rates: list[float]) -> str:
        return f"{statistics.median(rates):,.0f}/s ({min(rates):,.0f} to {max(rates):,.0f})"

    report(work, f"ours {shown(ours)}, theirs {shown(theirs)}", statistics.median(ours) / statistics.median(theirs))


def images(bench: Bench) -> None:
    if not bench.images:
        report("linear, mlp and cnn", "not run: they need --images FILE")
        return
    bench.prep("to-tfrecord", bench.images, repeats=1)
    for model, steps in ("linear", 6_000), ("mlp", 1_800), ("cnn", 100):
        _compare(bench, model, bench.size(steps))


def _prepare_functions(bench: Bench) -> int:
    """Return the steps in an epoch. Batches vary in length, so only whole epochs compare fairly."""
    functions = [bench.data / "functions/train.jsonl", "--label", "num_args", "--max-length", 500]
    bench.prep("to-tfrecord", *functions, *_VOCABULARY, repeats=1)
    return -(-Dataset.open(bench.scratch / "ours").split("train").num_examples // 64)


def sequences(bench: Bench) -> None:
    bench.prep("to-tfrecord", bench.data / "novels/train", *_VOCABULARY, "--sentences", "--max-length", 30, repeats=1)
    _compare(bench, "quick-thoughts", bench.size(100))
    _compare(bench, "gru", _prepare_functions(bench))


def packing(bench: Bench) -> None:
    """The packed GRU alone. A user's model is never packed, so the same network is also trained as one."""
    steps, data = _prepare_functions(bench), bench.scratch / "ours"
    (source := bench.scratch / "unpacked.py").write_text("from shardwright.trainer.models.gru import build\n")
    packed, unpacked, one_dnn = [], [], {_ONE_DNN: "1"}
    for _ in range(bench.repeats):
        packed.append(our_rate(data, bench.fresh("run"), steps, "--device", "cpu", *PLAIN_GRU, environment=one_dnn))
        same = ["--config", bench.scratch / "run/config.toml", "--model", source]
        unpacked.append(our_rate(data, bench.fresh("unpacked"), steps, *same, environment=one_dnn))
    _report_medians("gru, packed against Keras's layer on the same batches", packed, unpacked)
