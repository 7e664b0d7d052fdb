"""Language-model data: packing against `tokenizers` and datatrove, BPE against SentencePiece, and gpt's loss."""

import itertools
import statistics
import sys
from pathlib import Path

import corpora
import numpy as np
import tokenizers
from harness import HERE, MB, PREP, TOKENIZING_PYTHON, TRAINER, WORKERS, Bench, agree, report, run

from shardwright.reader import read_batches
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.text.vocabulary import END_OF_TEXT

_PEERS = HERE / "peers"
_DATATROVE_BYTES = 200 * MB
_SUBWORDS = 16_000
_NANOGPT = ("--layers", 4, "--heads", 4, "--units", 128, "--batch-size", 12, "--steps", 2000)


def _packing(bench: Bench) -> tuple[object, ...]:
    return "--vocab", bench.tokenizer, "--eos", END_OF_TEXT, "--pack", 1024, "--packing", "best-fit"


def _unpacked(folder: Path) -> np.ndarray:
    """All documents' ids, end to end."""
    segments = []
    for batch in read_batches(folder, batch_size=256, columns=["ids", "ids_spans"]):
        for ids, spans in zip(batch["ids"].astype(np.uint16), batch["ids_spans"], strict=True):
            parts = np.split(ids, np.cumsum(spans[:, 0]))
            segments += [
                (document, start, part) for (_, document, start), part in zip(spans.tolist(), parts, strict=False)
            ]
    return np.concatenate([part for *_, part in sorted(segments, key=lambda segment: segment[:2])])


def documents(bench: Bench) -> None:
    if bench.tokenizer is None:
        report("documents", "left out, because it needs --tokenizer")
        return
    prose, path = corpora.prose(bench.data / "novels/train"), bench.scratch / "documents.jsonl"
    bench.prep("to-tfrecord", corpora.documents(prose, len(prose), path), *_packing(bench), repeats=1)
    packing = Dataset.open(bench.scratch / "ours").split("train").packing
    report(f"best-fit at 1,024, {len(prose) / MB:.0f} MB", f"{packing.padding_share:.2%} padding")

    size = corpora.documents(prose, bench.size(1000 * MB), path).stat().st_size
    seconds: dict[str, list[float]] = {"bare": [], "ours": [], "dedupe": []}
    for _ in range(bench.repeats):
        bare = run(sys.executable, _PEERS / "bare_tokenizer.py", bench.tokenizer, path).json()
        seconds["bare"].append(bare["seconds"])
        seconds["dedupe"].append(bench.prep("to-tfrecord", path, *_packing(bench), "--dedupe", repeats=1))
        seconds["ours"].append(bench.prep("to-tfrecord", path, *_packing(bench), repeats=1))
        packing = Dataset.open(bench.scratch / "ours").split("train").packing
        agree("tokens", packing.tokens - packing.documents, bare["tokens"])
    bare, ours, dedupe = map(statistics.median, seconds.values())
    work = f"packing {size / MB:,.0f} MB"
    report(f"{work}, against a bare encode_batch", f"ours {ours:.1f} s, bare {bare:.1f} s", bare / ours)
    report(f"{work} with --dedupe", f"{dedupe:.1f} s, which adds {dedupe / ours - 1:.0%}")
    theirs = _datatrove(bench, prose, size)
    report(f"{work}, against datatrove", f"ours {ours:.1f} s, theirs {theirs:.1f} s", theirs / ours)

    for times in 1, 10:
        corpora.documents(prose, times * size, path)
        command = bench.prep_command("to-tfrecord", path, *_packing(bench), "--dedupe")
        finished = run(*command, watch_memory=True)
        report(
            f"memory, {times * size / MB:,.0f} MB with --dedupe",
            f"{finished.peak_bytes / MB:,.0f} MB, {finished.seconds:.0f} s",
        )


def _datatrove(bench: Bench, prose: bytes, full_size: int) -> float:
    """It runs on a part, and its time less its start-up is scaled to the whole. Its ids must equal ours."""
    seconds, sizes = [], (10_000, min(_DATATROVE_BYTES, full_size))
    for size in sizes:
        (inputs := bench.fresh("parts")).mkdir()
        lines = corpora.documents(prose, size, bench.scratch / "part.jsonl").read_bytes().splitlines(keepends=True)
        edges = [len(lines) * worker // WORKERS for worker in range(WORKERS + 1)]
        for worker, (start, stop) in enumerate(itertools.pairwise(edges)):
            (inputs / f"{worker}.jsonl").write_bytes(b"".join(lines[start:stop]))
        arguments = bench.tokenizer, inputs, bench.fresh("theirs"), WORKERS, END_OF_TEXT
        seconds.append(run(TOKENIZING_PYTHON, _PEERS / "datatrove_tokens.py", *arguments).seconds)
    bench.prep("to-tfrecord", inputs, *_packing(bench), repeats=1)
    theirs = b"".join(path.read_bytes() for path in sorted((bench.scratch / "theirs").glob("*.ds")))
    agree("ids", _unpacked(bench.scratch / "ours").tobytes(), theirs)
    return seconds[0] + (seconds[1] - seconds[0]) * full_size / sizes[1]


def subwords(bench: Bench) -> None:
    prose, path = corpora.prose(bench.data / "novels/train"), bench.scratch / "train.txt"
    (bench.scratch / "dev.txt").write_bytes(corpora.prose(bench.data / "novels/dev"))
    for size in len(prose), bench.size(100 * MB), bench.size(1000 * MB):
        _learn_subwords(bench, corpora.growing(prose, size, path), bench.repeats if size <= 100 * MB else 1)


def _learn_subwords(bench: Bench, train: Path, repeats: int) -> None:
    """Dev is tokenized line by line, because SentencePiece has no token for a line break."""
    dev, output, script = bench.scratch / "dev.txt", bench.scratch / "tokenizer.json", _PEERS / "sentencepiece_bpe.py"
    options = "--tokenizer", "bpe", "--max-size", _SUBWORDS, "--output", output
    ours = statistics.median(run(PREP, "build-vocab", train, *options).seconds for _ in range(repeats))
    # SentencePiece puts a space before each line, so ours is given one too.
    lines = [f" {line}" for line in dev.read_text().split("\n")[:-1]]
    our_tokens = sum(map(len, tokenizers.Tokenizer.from_file(str(output)).compile().encode_batch(lines)))
    training = TOKENIZING_PYTHON, _PEERS / "tokenizers_bpe.py", train, _SUBWORDS, bench.scratch / "theirs.json"
    theirs = statistics.median(run(*training).seconds for _ in range(repeats))
    work = f"BPE from {train.stat().st_size / MB:,.0f} MB, against the trainer of tokenizers"
    report(work, f"ours {ours:.1f} s, theirs {theirs:.1f} s", theirs / ours)
    for mode in "default", "lossless":
        learning = TOKENIZING_PYTHON, script, "learn", bench.scratch / mode, train, _SUBWORDS, WORKERS, mode
        theirs = statistics.median(run(*learning).seconds for _ in range(repeats))
        tokens = run(TOKENIZING_PYTHON, script, "count", bench.scratch / mode, dev).json()["tokens"]
        work = f"BPE from {train.stat().st_size / MB:,.0f} MB, against SentencePiece ({mode})"
        report(f"{work}, time", f"ours {ours:.1f} s, theirs {theirs:.1f} s", theirs / ours)
        report(f"{work}, dev", f"ours {our_tokens:,} tokens, theirs {tokens:,}", tokens / our_tokens)


def gpt(bench: Bench) -> None:
    inputs = (f"--input={split}={bench.data}/shakespeare/{split}.txt" for split in ("train", "dev"))
    by_characters = "--whole-documents", "--vocab", "auto", "--tokenizer", "char", "--pack", 64
    bench.prep("to-tfrecord", *inputs, *by_characters, repeats=1)
    for seed in range(bench.repeats):
        folder = "--run-dir", bench.fresh("run"), "--device", bench.device
        seconds = run(TRAINER, "run", "--manifest", bench.scratch / "ours", *folder, *_NANOGPT, "--seed", seed).seconds
        results = run(TRAINER, "evaluate", *folder, "--checkpoint", "last", "--json").json()
        report(f"gpt on shakespeare, seed {seed}", f"dev loss {results['loss']:.3f}, {seconds:.0f} s")
