"""How time and memory grow with an input's shape: each at one size, and at ten times that size."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import MB, Bench, report

MIB = 1 << 20
_MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print([status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024])
"""
"""A child's peak memory starts at its parent's, so the parent must be a small process."""


def _repeated_texts(folder: Path, rows: int) -> Path:
    texts = pa.array([f"{number:02d} word " * 2500 for number in range(40)])
    coded = pa.DictionaryArray.from_arrays(pa.array(np.arange(rows) % 40), texts)
    pq.write_table(pa.table({"text": coded}), folder / "a.parquet", store_schema=False)
    return folder / "a.parquet"


def _wide_table(folder: Path, columns: int, rows: int = 300) -> Path:
    values = np.random.default_rng(0).normal(size=(rows, columns))
    np.savetxt(folder / "a.csv", values, "%.3f", ",", header=",".join(f"c{n}" for n in range(columns)), comments="")
    return folder / "a.csv"


def _text_file(name: str, make: Callable[[int], str]) -> Callable[[Path, int], Path]:
    def write(folder: Path, size: int) -> Path:
        (folder / name).write_text(make(size))
        return folder / name

    return write


def _small_files(suffix: str, header: str, line: Callable[[int], str]) -> Callable[[Path, int], Path]:
    def write(folder: Path, count: int) -> Path:
        for number in range(count):
            path = folder / f"{number // 1000}/{number}{suffix}"
            path.parent.mkdir(exist_ok=True)
            path.write_text(header + "".join(line(5 * number + row) + "\n" for row in range(5)))
        return folder

    return write


_OBJECT = json.dumps({"text": "a few words of text " * 4, "label": 1})
_SHAPES = [
    ("Parquet, 40 texts of 20 KB over {:,} rows", 4_000, _repeated_texts),
    ("CSV, 300 rows of {:,} columns", 2_000, _wide_table),
    ("CSV, 2 rows of {:,} named columns", 100_001, lambda folder, size: _wide_table(folder, size, 2)),
    ("CSV, a row of {:,} MiB of commas", 10, _text_file("a.csv", lambda size: "a,b\n1,2\n" + "," * size * MIB)),
    ("JSON, a row with a list of {:,} MiB", 20, _text_file("a.jsonl", lambda n: f'{{"x":[{"1," * (n * MIB // 2)}1]}}')),
    (
        "JSON, an array of {:,} MiB of objects",
        20,
        _text_file("a.json", lambda size: f"[{','.join([_OBJECT] * (size * MIB // len(_OBJECT)))}]"),
    ),
]
_SMALL_FILES = [
    ("text", _small_files(".txt", "", lambda n: f"line number {n} of some text")),
    ("CSV", _small_files(".csv", "x,word\n", lambda n: f"{n / 4},w{n % 50}")),
    ("JSON Lines", _small_files(".jsonl", "", lambda n: json.dumps({"x": n / 4, "word": f"w{n % 50}"}))),
]


def _convert(bench: Bench, make: Callable[[Path, int], Path], size: int) -> tuple[float, str]:
    """The CPU seconds of one process, and a description of its memory and its outcome."""
    folder = bench.fresh("input")
    folder.mkdir()
    command = list(map(str, bench.prep_command("to-tfrecord", make(folder, size), workers=1)))
    done = subprocess.run([sys.executable, "-c", _MEASURE, *command], capture_output=True, text=True, check=True)
    status, seconds, peak_bytes = json.loads(done.stdout)
    if status and "error: " not in done.stderr:
        raise SystemExit(done.stderr[-3000:])
    manifest = bench.scratch / "ours/manifest.json"
    outcome = "refused" if status else f"manifest {manifest.stat().st_size / 1000:,.0f} kB"
    return seconds, f"peak {peak_bytes / MB:,.0f} MB, {outcome}"


def shapes(bench: Bench) -> None:
    """CPU time is given without that of starting up, which is measured on an input of the least size."""
    for title, size, make in _SHAPES:
        start_up = min(_convert(bench, make, 2)[0] for _ in range(2))
        for scaled in (bench.size(size), bench.size(10 * size)):
            seconds, outcome = _convert(bench, make, scaled)
            report(title.format(scaled), f"{seconds:.1f} CPU s ({seconds - start_up:.1f} after start-up), {outcome}")
    for name, make in _SMALL_FILES:
        start_up = min(_convert(bench, make, 2)[0] for _ in range(2))
        for count in (bench.size(5_000), bench.size(50_000)):
            seconds, outcome = _convert(bench, make, count)
            report(
                f"{name}, {count:,} files of five lines",
                f"{1000 * (seconds - start_up) / count:.2f} ms each, {outcome}",
            )
