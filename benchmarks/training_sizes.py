"""Checks that the trainer's cost does not follow the number of columns, or the size of an embedding table."""

import resource

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from harness import TRAINER, Bench, report, run
from training import our_rate

_COLUMNS = 2_000


def costs(bench: Bench) -> None:
    _columns(bench)
    _tables(bench)


def _columns(bench: Bench) -> None:
    values = np.random.default_rng(0).normal(size=(4_000, _COLUMNS)).astype(np.float32)
    labels = (values[:, 0] > 0).astype(np.int64)
    columns = pa.table({f"x{number}": column for number, column in enumerate(values.T)} | {"label": labels})
    pyarrow.parquet.write_table(columns, bench.scratch / "columns.parquet")
    np.savez(bench.scratch / "vector.npz", x=values, label=labels)
    for name in "columns.parquet", "vector.npz":
        bench.prep("to-tfrecord", bench.scratch / name, "--label", "label", repeats=1)
        data, before = bench.scratch / "ours", _cpu_seconds()
        run(TRAINER, "run", "--manifest", data, "--run-dir", bench.fresh("run"), "--steps", 5, "--device", bench.device)
        seconds, rate = _cpu_seconds() - before, our_rate(data, bench.fresh("run"), 400, "--device", bench.device)
        report(f"mlp on {_COLUMNS:,} numbers, from {name}", f"{seconds:.1f} CPU seconds to step 5, then {rate:,.0f}/s")


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _tables(bench: Bench) -> None:
    ids = np.random.default_rng(0).integers(50_000, size=(20_000, 20))
    (text := bench.scratch / "text.txt").write_text("".join(" ".join(f"w{n}" for n in row) + "\n" for row in ids))
    for rows, flags in (50_002, []), (1_000_000, []), (1_000_000, ["--sparse-rows", 0]):
        vocabulary = bench.scratch / "vocab.txt"
        vocabulary.write_text("[PAD]\n[UNK]\n" + "".join(f"w{n}\n" for n in range(rows - 2)))
        bench.prep("to-tfrecord", text, "--vocab", vocabulary, repeats=1)
        model = ["--encoder", "bow", "--device", bench.device, *flags]
        rate = our_rate(bench.scratch / "ours", bench.fresh("run"), 20 if flags else 300, *model)
        updated = "whole" if flags else "by row"
        report(f"bag of words, a table of {rows:,} by 100, updated {updated}", f"{300_000 / rate:.1f} ms a step")
