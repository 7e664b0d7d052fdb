"""Train each model briefly in each precision, kill and resume one, and print the rates beside Keras's.

    make gpu-check [ARGS="--models cnn gru --precisions float16"]

It makes its own data. It goes on after a failure, shows the error, and then exits with 1.
"""

import argparse
import functools
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
from harness import PREP, TRAINER, run
from training import PLAIN_GRU, keras_rates, our_rate

from shardwright.trainer.models.registry import MODELS
from shardwright.trainer.run.checkpoints import CheckpointFolder

_PRECISIONS = ["float32", "float16", "bfloat16"]
_DATA = {"gru": "labelled", "quick-thoughts": "prose", "skip-gram": "prose", "gpt": "packed", "audio": "clips"}
_DATA |= {"deep-fm": "ids", "table": "columns", "forecast": "series"}
_EXAMPLES = 20_000


def prepare(scratch: Path, kind: str) -> Path:
    """Write a seeded dataset in which a model has something to learn."""
    random = np.random.default_rng(0)
    labels = np.arange(_EXAMPLES) // 5 % 10
    if kind == "images":
        images = random.integers(128, size=(_EXAMPLES, 28, 28)) + 127 * (np.arange(28) == labels[:, None, None])
        np.savez(path := scratch / "images.npz", image=images.astype(np.uint8), label=labels)
    elif kind == "ids":
        users, items = (random.integers(100, size=_EXAMPLES) * 10 + each for each in (labels, labels // 2))
        np.savez(path := scratch / "ids.npz", user=users, item=items, label=labels)
    elif kind in ("columns", "series"):
        steps, values = np.arange(_EXAMPLES), labels + random.normal(0, 0.3, _EXAMPLES)
        np.savez(path := scratch / f"{kind}.npz", step=steps, value=values, label=labels)
    elif kind == "clips":
        path = scratch / "tones"
        for number, label in enumerate(labels[: _EXAMPLES // 10]):
            (path / str(label)).mkdir(parents=True, exist_ok=True)
            tone = np.sin(np.arange(random.integers(2_000, 8_000)) * (label + 1) / 4) / 2
            soundfile.write(path / f"{label}/{number}.wav", tone + random.normal(0, 0.05, len(tone)), 8_000)
    else:
        words = (random.integers(500 * label, 500 * label + 500, random.integers(3, 31)) for label in labels)
        texts = [" ".join(f"w{word}" for word in sentence) for sentence in words]
        rows = (json.dumps({"text": text, "label": int(label)}) for text, label in zip(texts, labels, strict=True))
        path = scratch / ("prose.txt" if kind == "prose" else "labelled.jsonl")
        path.write_text("\n".join(texts if kind == "prose" else rows) + "\n")
    flags = ["--vocab", "auto"] * (kind in ("labelled", "prose", "packed"))
    flags += ["--label", "label"] * (kind in ("images", "labelled", "ids", "columns"))
    flags += ["--window", "16", "--time", "step", "--label", "value"] * (kind == "series")
    flags += ["--categorical", "user,item"] * (kind == "ids")
    flags += ["--pack", "64"] * (kind == "packed")
    run(PREP, "to-tfrecord", path, *flags, "--output", scratch / kind, "--workers", 1)
    return scratch / kind


def check_rates(data: Path, folder: Path, steps: int, flags: list[str], setups: list[str]) -> str:
    ours = our_rate(data, folder, steps, *flags)
    losses = [json.loads(line)["loss"] for line in (folder / "metrics.jsonl").read_text().splitlines()]
    first, last = np.mean(losses[:3]), np.mean(losses[-3:])
    if not last < first:
        raise SystemExit(f"The loss did not fall: it went from {first:.3f} to {last:.3f}.")
    figures = f"loss {first:5.2f} to {last:5.2f}  {ours:11,.0f} examples/s"
    if {"skip-gram", "gpt", "resnet", "audio", "deep-fm", "table", "forecast"} & set(flags):
        return f"{figures}  no Keras version to compare"
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if "cpu" in flags else None
    theirs = max(keras_rates(folder, steps, *setups, environment=hidden)["rates"].values())
    return f"{figures}  Keras {theirs:11,.0f}  ratio {ours / theirs:.2f}"


def check_resuming(data: Path, scratch: Path, steps: int, flags: list[str]) -> str:
    def command(name: str, length: int) -> list[str]:
        # The two runs first ask for different lengths, which would give them different schedules.
        settings = ["--deterministic", "--schedule", "constant", "--warmup-steps", 10, *flags]
        settings += ["--checkpoint-every", steps, "--steps", length]
        return list(map(str, [TRAINER, "run", "--manifest", data, "--run-dir", scratch / name, *settings]))

    killed, whole = (CheckpointFolder(str(scratch / name)) for name in ("killed", "whole"))
    with subprocess.Popen(command("killed", 10**9), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not killed.steps():
            time.sleep(0.01)
        process.kill()
    saved = max(killed.steps(), default=0)
    for name in "killed", "whole":  # If the first run failed, so does this one, which shows its error.
        run(*command(name, saved + steps))
    ours, expected = (folder.load(saved + steps).arrays for folder in (killed, whole))
    if not saved or any(ours[name].tobytes() != array.tobytes() for name, array in expected.items()):
        raise SystemExit(f"Resumed from step {saved:,}, the run differs from an undisturbed one.")
    return f"resumed from step {saved:,}, with the weights of an undisturbed run"


def passes(title: str, check: Callable[[], str]) -> bool:
    try:
        print(f"{title:<26}{check()}", flush=True)
    except SystemExit as failure:
        print(f"{title:<26}FAILED\n{failure}", flush=True)
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="gpu", choices=["gpu", "cpu"])
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS, help="the first is also killed")
    parser.add_argument("--precisions", nargs="+", default=_PRECISIONS, choices=_PRECISIONS)
    parser.add_argument("--steps", type=int, default=300, help="timed steps, after as many to warm up (300)")
    parser.add_argument("--keras", nargs="+", default=[], metavar="SETUP", help="such as no-xla (all that apply)")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="shardwright-gpu-check-") as name:
        scratch, results = Path(name), []
        data_for = functools.cache(lambda kind: prepare(scratch, kind))
        for model in given.models:
            data, flags = data_for(_DATA.get(model, "images")), ["--device", given.device, "--model", model]
            if not results:
                check = functools.partial(check_resuming, data, scratch, given.steps, flags)
                results.append(passes(f"{model} killed", check))
            for precision in given.precisions:
                folder, settings = scratch / f"{model}-{precision}", [*flags, "--precision", precision]
                settings += PLAIN_GRU * (model == "gru")
                check = functools.partial(check_rates, data, folder, given.steps, settings, given.keras)
                results.append(passes(f"{model} {precision}", check))
    print(f"{sum(results)} of {len(results)} checks passed.")
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
