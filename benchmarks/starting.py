"""How soon a small job is done, beside the time that pandas takes to read the same file.

Run as a script, it converts each of the given files in one process, and prints the seconds of each call.
"""

import json
import shutil
import site
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from harness import HERE, PREP, TRAINER, Bench, report, run

_ROUNDS_PER_REPEAT = 5
_FLAGS = "--label", "species", "--split", "train=0.8,dev=0.2", "--stratify"


def _flowers(path: Path, seed: int) -> Path:
    """150 rows with the shape of Fisher's irises."""
    random = np.random.default_rng(seed)
    kinds = np.repeat([0, 1, 2], 50)
    sizes = np.abs(random.normal([5, 3, 1.5, 0.3] + kinds[:, None] * [0.8, 0, 2, 0.9], 0.4)).round(1)
    rows = (
        [*map(str, row), ["setosa", "versicolor", "virginica"][kind]] for row, kind in zip(sizes, kinds, strict=True)
    )
    path.write_text(
        "sepal_length,sepal_width,petal_length,petal_width,species\n" + "".join(",".join(r) + "\n" for r in rows)
    )
    return path


def _with_empty_caches(bench: Bench, *arguments: object) -> float:
    """Run a new copy of the source, which has neither bytecode nor machine code. pip gave the libraries theirs."""
    home = bench.fresh("site")
    for folder in "schemas", "reader", "pipelines":
        shutil.copytree(
            HERE.parent / folder, home / "shardwright" / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    environment = {"PYTHONPATH": ":".join([str(home), *site.getsitepackages()]), "NUMBA_CACHE_DIR": str(home / "numba")}
    script = f"from shardwright.pipelines import cli; assert {str(home)!r} in cli.__file__; cli.main()"
    return run(sys.executable, "-S", "-c", script, *arguments, environment=environment).seconds


def times(bench: Bench) -> None:
    first, second = (_flowers(bench.scratch / f"flowers{seed}.csv", seed) for seed in range(2))
    job, dataset = ("to-tfrecord", first, *_FLAGS, "--output"), bench.scratch / "ours"
    timers = {
        "pandas": lambda: run(sys.executable, "-c", f"import pandas; pandas.read_csv({str(first)!r})").seconds,
        "to-tfrecord, 150 rows": lambda: run(PREP, *job, bench.fresh("ours")).seconds,
        "the same, with every cache empty": lambda: _with_empty_caches(bench, *job, bench.fresh("ours")),
        "a second call in one process": lambda: run(
            sys.executable, __file__, bench.fresh("calls"), first, second
        ).json()[1],
        "prep --help": lambda: run(PREP, "--help").seconds,
        "prep inspect": lambda: run(PREP, "inspect", dataset).seconds,
        "prep head": lambda: run(PREP, "head", dataset).seconds,
        "trainer --help": lambda: run(TRAINER, "--help").seconds,
    }
    rounds = [[timer() for timer in timers.values()] for _ in range(1 + _ROUNDS_PER_REPEAT * bench.repeats)][1:]
    pandas, *ours = map(statistics.median, zip(*rounds, strict=True))
    for work, seconds in zip(list(timers)[1:], ours, strict=True):
        report(work, f"{seconds:.3f} s, which is {seconds / pandas:.3f} of pandas's {pandas:.3f} s")


def main(output: str, *paths: str) -> None:
    from shardwright.pipelines import to_tfrecord

    seconds = []
    for number, path in enumerate(paths):
        began = time.perf_counter()
        to_tfrecord(path, f"{output}/{number}", label="species", split={"train": 0.8, "dev": 0.2}, stratify=True)
        seconds.append(time.perf_counter() - began)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
