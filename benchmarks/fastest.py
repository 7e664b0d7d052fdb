"""`prep` beside the fastest tools for each job, whatever they write: Polars, DuckDB, `cp` and the bare tokenizers."""

import json
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import corpora
import huggingface_hub
import numpy as np
import pyarrow.parquet as pq
from harness import FASTEST_PYTHON, HERE, KEEP_FREED_MEMORY, MB, Bench, agree, report, run, shard_paths
from peers.bare_tokenizer import SEPARATOR

from shardwright.reader import read_batches
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.vocabulary import load_vocabulary

_BYTES, _CATEGORY_ROWS, _MAX_SIZE = 1000 * MB, 10_000_000, 100_000
_LABEL, _CATEGORIES = ("--label", "label"), ("--categorical", "c*", "--label", "label")
_PACKING = "--pack", 1024, "--packing", "best-fit"
_MODELS = {
    "GPT-2": "openai-community/gpt2",
    "Llama 3": "HuggingFaceTB/SmolLM3-3B",
    "Qwen": "HuggingFaceTB/SmolLM3-3B",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "T5": "google-t5/t5-small",
    "BERT": "google-bert/bert-base-uncased",
}
"""SmolLM3 has the tokenizer of Llama 3, and is not gated. Qwen's rules are given that vocabulary."""


def _race(bench: Bench, work: str, arguments: list, peers: dict[str, Callable[[], float]]) -> None:
    """Each side's fastest run counts, since a virtual machine only ever adds time. The sides take turns."""
    times: dict[str, list[float]] = {name: [] for name in ("ours", *peers)}
    for _ in range(bench.repeats + 1):
        for name, timed in peers.items():
            is_hopeless = times[name][1:] and min(times[name]) > 2 * min(min(times[each]) for each in peers)
            times[name] += [] if is_hopeless else [timed()]
        times["ours"].append(bench.prep("to-tfrecord", *arguments, repeats=1))
    best = {name: min(seconds) for name, seconds in times.items()}
    sizes = arguments[0].stat().st_size, Dataset.open(bench.scratch / "ours").split("train").num_bytes
    figures = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in best.items())
    ratio = min(best[name] for name in peers) / best["ours"]
    report(f"{work}, {sizes[0] / MB:,.0f} MB to {sizes[1] / MB:,.0f} MB", figures, ratio)


def _against_dataframes(bench: Bench, work: str, path: Path, options: tuple, *job: object) -> None:
    def peer(library: str) -> Callable[[], float]:
        script = FASTEST_PYTHON, HERE / "peers/dataframes.py", library, job[0], path
        return lambda: run(*script, bench.fresh(library), *job[1:]).seconds

    _race(bench, work, [path, *options], peers := {library: peer(library) for library in ("polars", "duckdb")})
    features = Dataset.open(bench.scratch / "ours").manifest.features
    ours = dict.fromkeys(features, 0)
    for batch in read_batches(bench.scratch / "ours", batch_size=1 << 14):
        for name, each in features.items():
            ours[name] += _sum_of(
                batch[name] * (batch[name] <= each.categories.known) if each.categories else batch[name]
            )
    for library in peers:
        file = pq.ParquetFile(bench.scratch / library)
        agree("column sums", ours, {name: _sum_of(file.read([name])[name].to_numpy()) for name in features})
        bench.fresh(library)


def _sum_of(values: np.ndarray) -> int:
    """Floats count by their bits as float32, so that the order does not matter."""
    return int((values.astype(np.float32).view(np.int32) if values.dtype.kind == "f" else values).sum(dtype=np.int64))


def tables(bench: Bench) -> None:
    for extension in "csv", "jsonl", "parquet":
        path = corpora.repeated_table(bench.size(_BYTES), bench.scratch / f"table.{extension}")
        _against_dataframes(bench, extension, path, _LABEL, "convert")
        path.unlink()


def categories(bench: Bench) -> None:
    path = corpora.categories(bench.size(_CATEGORY_ROWS), bench.scratch / "clicks.parquet")
    _against_dataframes(bench, "30 columns of categories", path, _CATEGORIES, "categories", _MAX_SIZE)


def copying(bench: Bench) -> None:
    def copy() -> float:
        target, began = bench.fresh("copy"), time.perf_counter()
        run("cp", "--reflink=never", path, target)
        os.sync()
        return time.perf_counter() - began

    path = corpora.floats(bench.size(_BYTES), bench.scratch / "floats.npy")
    _race(bench, "npy", [path], {"cp": copy})
    source, shards = np.load(path, mmap_mode="r"), shard_paths(bench.scratch / "ours")
    agree("the last row", Path(shards[-1]).read_bytes()[-4 - source[-1].nbytes : -4], source[-1].tobytes())
    agree("rows", Dataset.open(bench.scratch / "ours").manifest.num_examples, len(source))


def _tokenizer(bench: Bench, style: str) -> Path:
    path = Path(shutil.copy(huggingface_hub.hf_hub_download(_MODELS[style], "tokenizer.json"), bench.scratch))
    if style == "Qwen":
        settings = json.loads(path.read_text())
        pattern = settings["pre_tokenizer"]["pretokenizers"][0]["pattern"]
        pattern["Regex"], settings["model"]["ignore_merges"] = pattern["Regex"].replace("{1,3}", ""), False
        path.write_text(json.dumps(settings | {"normalizer": {"type": "NFC"}}))
    return path


def documents(bench: Bench) -> None:
    prose, text = corpora.prose(bench.data / "novels/train"), bench.scratch / "documents.txt"
    path = corpora.documents(prose, bench.size(_BYTES), bench.scratch / "documents.jsonl")
    with path.open("rb") as lines, text.open("wb") as file:
        file.writelines(SEPARATOR * (n > 0) + json.loads(line)["text"].encode() for n, line in enumerate(lines))
    for style in _MODELS:
        arguments = [path, "--vocab", tokenizer := _tokenizer(bench, style), *_PACKING]
        bench.prep("to-tfrecord", *arguments, repeats=1)
        _race(bench, style, arguments, _bare_tokenizers(tokenizer, text, _count_and_sum(bench.scratch / "ours")))


def _count_and_sum(folder: Path) -> list[int]:
    """Of the documents' own ids."""
    dataset = Dataset.open(folder)
    packing, vocabulary = dataset.split("train").packing, load_vocabulary(dataset)
    total = sum(int(batch["ids"].sum()) for batch in read_batches(folder, batch_size=1024, columns=["ids"]))
    special = vocabulary.encode("")
    added = packing.documents * sum(special) + packing.padding * vocabulary.pad_id
    return [packing.tokens - packing.documents * len(special), total - added]


def _bare_tokenizers(tokenizer: Path, text: Path, expected: list[int]) -> dict[str, Callable[[], float]]:
    """Those that load the tokenizer and give the same ids, and that take at most three times as long as the fastest."""
    commands, seconds = {}, {}
    for library in "gigatoken", "tokie", "tokenizers":
        command = commands[library] = FASTEST_PYTHON, HERE / "peers/bare_tokenizer.py", library, tokenizer, text
        try:
            finished = run(*command, "check", environment=KEEP_FREED_MEMORY)
        except SystemExit:
            report(f"  {library}", "cannot load it")
            continue
        if library == "tokenizers":
            agree("the count and the sum of the ids", expected, finished.json())
        seconds |= {library: finished.seconds} if finished.json() == expected else {}
        report(
            f"  {library}",
            f"{finished.seconds:.1f} s with the check, {'the same' if library in seconds else 'other'} ids",
        )
    return {
        library: lambda command=commands[library]: run(*command, environment=KEEP_FREED_MEMORY).seconds
        for library in seconds
        if seconds[library] <= 3 * min(seconds.values())
    }


def memory(bench: Bench) -> None:
    prose, size = corpora.prose(bench.data / "novels/train"), bench.size(_BYTES)
    jobs = {
        **{f"table.{each}": (corpora.repeated_table, size, _LABEL) for each in ("csv", "jsonl", "parquet")},
        "clicks.parquet": (corpora.categories, bench.size(_CATEGORY_ROWS // 2), _CATEGORIES),
        "floats.npy": (corpora.floats, size, ()),
        "documents.jsonl": (
            lambda size, path: corpora.documents(prose, size, path),
            size,
            ("--vocab", _tokenizer(bench, "Llama 3"), *_PACKING),
        ),
    }
    for name, (make, size, options) in jobs.items():
        for times in 1, 10:
            path = make(times * size, bench.fresh(name))
            finished = run(*bench.prep_command("to-tfrecord", path, *options), watch_memory=True)
            figures = f"{finished.peak_bytes / MB:,.0f} MB, {finished.seconds:.0f} s"
            report(f"{name}, {path.stat().st_size / MB:,.0f} MB", figures)
            bench.fresh("ours")
        path.unlink()
