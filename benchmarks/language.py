"""Language-model data: BPE against SentencePiece and `tokenizers`, and gpt's loss."""

import statistics
from pathlib import Path

import corpora
import tokenizers
from harness import HERE, MB, PREP, TOKENIZING_PYTHON, TRAINER, WORKERS, Bench, report, run

_PEERS = HERE / "peers"
_SUBWORDS = 16_000
_NANOGPT = ("--layers", 4, "--heads", 4, "--units", 128, "--batch-size", 12, "--steps", 2000)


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
