"""Near-duplicates, Gopher's rules and decontamination: how right each is, and how fast beside datatrove and rensa."""

import csv
import itertools
import json
import random
import re
import statistics
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import corpora
from harness import HERE, MB, TOKENIZING_PYTHON, WORKERS, Bench, report, run

from shardwright.pipelines.dataset import drops, output_folder
from shardwright.schemas.format.manifest import Dataset

_PEERS = HERE / "peers"
_COPY_EVERY = 10
_PLANT_EVERY = 100
_MINHASH_BYTES, _GOPHER_BYTES = 100 * MB, 15 * MB
"""datatrove runs on this much, and its time less its start-up is scaled to the whole."""


def _lines_of(path: Path) -> list[dict]:
    return list(map(json.loads, path.read_bytes().splitlines()))


def _write(path: Path, texts: Iterable[str], num_bytes: float = float("inf")) -> Path:
    """Each row's id is its line."""
    with path.open("wb") as file:
        for line, text in enumerate(texts, 1):
            file.write(json.dumps({"id": str(line), "text": text}, ensure_ascii=False).encode() + b"\n")
            if file.tell() >= num_bytes:
                break
    return path


def _documents(bench: Bench) -> Iterator[str]:
    """Documents of sentences drawn from the novels. Every tenth is a copy of an earlier one, less 2% of its words."""
    draw, recent = random.Random(0), []
    sentences = re.split(r"(?<=[a-z][.?!])\s+", " ".join(corpora.prose(bench.data / "novels/train").decode().split()))
    for number in itertools.count(1):
        if number % _COPY_EVERY:
            text = "\n\n".join(" ".join(draw.choices(sentences, k=5)) for _ in range(draw.randint(2, 10)))
            place = draw.randrange(10_000)
            recent[place : place + 1] = [text]
            yield text
        else:
            words = draw.choice(recent).split(" ")
            start = draw.randrange(len(words))
            yield " ".join(words[:start] + words[start + len(words) // 50 + 1 :])


def _dropped_lines(folder: Path) -> set[int]:
    dataset = Dataset.open(folder)
    files = output_folder.job_files(dataset.manifest, drops.DROPPED_ROWS)
    return {entry["line"] for file in files for entry in _lines_of(Path(dataset.path(file)))}


def _datatrove(bench: Bench, job: str, path: Path) -> tuple[float, set[int]]:
    """Its seconds, and the lines that it dropped."""
    (inputs := bench.fresh("parts")).mkdir()
    lines = path.read_bytes().splitlines(keepends=True)
    for worker in range(WORKERS):
        own = lines[len(lines) * worker // WORKERS : len(lines) * (worker + 1) // WORKERS]
        (inputs / f"{worker}.jsonl").write_bytes(b"".join(own))
    output = bench.fresh("theirs")
    seconds = run(TOKENIZING_PYTHON, _PEERS / "datatrove_curating.py", job, inputs, output, WORKERS).seconds
    kept = {int(row["id"]) for file in (output / "kept").iterdir() for row in _lines_of(file)}
    return seconds, set(range(1, len(lines) + 1)) - kept


def _scaled_datatrove(bench: Bench, job: str, part_bytes: int, full_bytes: int) -> tuple[float, set[int], int]:
    """Its seconds for the whole, the lines that it dropped from the part, and the part's number of lines."""
    path, part_bytes = bench.scratch / "part.jsonl", min(part_bytes, full_bytes)
    start_up, _ = _datatrove(bench, job, _write(path, _documents(bench), 50_000))
    seconds, dropped = _datatrove(bench, job, _write(path, _documents(bench), part_bytes))
    return start_up + (seconds - start_up) * full_bytes / part_bytes, dropped, path.read_bytes().count(b"\n")


def _jaccard_of(texts: list[str]) -> Callable[[int, int], float]:
    """The exact similarity of two lines."""
    words = (re.findall(r"\w+", text.lower()) for text in texts)
    sets = [set(), *({hash(tuple(each[at : at + 5])) for at in range(max(len(each) - 4, 1))} for each in words)]
    return lambda a, b: (shared := len(sets[a] & sets[b])) / (len(sets[a]) + len(sets[b]) - shared)


def _licences(bench: Bench) -> list[str]:
    return [row["text"] for row in _lines_of(bench.data / "licences/licences.jsonl")]


def near_duplicates(bench: Bench) -> None:
    path = _write(bench.scratch / "licences.jsonl", texts := _licences(bench))
    jaccard, lines = _jaccard_of(texts), range(1, len(texts) + 1)
    pairs = [pair for pair in itertools.combinations(lines, 2) if jaccard(*pair) >= 0.8]
    bench.prep("to-tfrecord", path, "--near-dedupe", repeats=1)
    both = {"ours": _dropped_lines(bench.scratch / "ours"), "datatrove": _datatrove(bench, "minhash", path)[1]}
    for who, dropped in both.items():
        recall = statistics.mean(not dropped.isdisjoint(pair) for pair in pairs)
        nearest = [max(jaccard(line, kept) for kept in lines if kept not in dropped) for line in dropped]
        report(
            f"licences, {len(pairs)} pairs at 0.8 or more: {who}",
            f"{recall:.3f} lost a member; {len(dropped)} dropped, {sum(each < 0.7 for each in nearest)} with no kept "
            f"one within 0.7 (the worst has {min(nearest):.2f})",
        )

    size = _write(path := bench.scratch / "corpus.jsonl", _documents(bench), bench.size(1000 * MB)).stat().st_size
    seconds: dict[str, list[float]] = {"rensa": [], "plain": [], "ours": []}
    for _ in range(bench.repeats):
        seconds["rensa"].append(run(TOKENIZING_PYTHON, _PEERS / "rensa_signatures.py", path, WORKERS).seconds)
        seconds["plain"].append(bench.prep("to-tfrecord", path, repeats=1))
        seconds["ours"].append(bench.prep("to-tfrecord", path, "--near-dedupe", repeats=1))
    rensa, plain, ours = map(statistics.median, seconds.values())
    dropped, work = _dropped_lines(bench.scratch / "ours"), f"--near-dedupe on {size / MB:,.0f} MB"
    copies = set(range(_COPY_EVERY, Dataset.open(bench.scratch / "ours").manifest.rows.read + 1, _COPY_EVERY))
    report(work, f"{len(dropped & copies):,} of {len(copies):,} copies dropped, and {len(dropped - copies):,} others")
    report(
        f"{work}, against rensa's signatures",
        f"ours {ours:.1f} s ({plain:.1f} s without), theirs {rensa:.1f} s",
        rensa / ours,
    )
    theirs, *_ = _scaled_datatrove(bench, "minhash", _MINHASH_BYTES, size)
    report(f"{work}, against datatrove", f"ours {ours:.1f} s, theirs {theirs:.0f} s", theirs / ours)


def _real_documents(bench: Bench) -> dict[str, list[str]]:
    prose = corpora.prose(bench.data / "novels/dev").decode()
    chats = _lines_of(bench.data / "chats/chats.jsonl")
    return {
        "licences": _licences(bench),
        "chats": ["\n\n".join(message["content"] for message in row["messages"]) for row in chats],
        "pages of novels": re.findall(r".{2000}.*?\n", prose, re.DOTALL),
    }


def gopher(bench: Bench) -> None:
    for name, texts in _real_documents(bench).items():
        bench.prep("to-tfrecord", path := _write(bench.scratch / "real.jsonl", texts), "--filter", "gopher", repeats=1)
        ours, theirs = _dropped_lines(bench.scratch / "ours"), _datatrove(bench, "gopher", path)[1]
        agreed = f"{1 - len(ours ^ theirs) / len(texts):.2%} agree; we drop {len(ours)}, and datatrove {len(theirs)}"
        report(f"--filter gopher on {len(texts):,} {name}", agreed)
    size = _write(path := bench.scratch / "corpus.jsonl", _documents(bench), bench.size(1000 * MB)).stat().st_size
    seconds, work = bench.prep("to-tfrecord", path, "--filter", "gopher"), f"--filter gopher on {size / MB:,.0f} MB"
    their_seconds, theirs, count = _scaled_datatrove(bench, "gopher", _GOPHER_BYTES, size)
    ours = {line for line in _dropped_lines(bench.scratch / "ours") if line <= count}
    report(work, f"{1 - len(ours ^ theirs) / count:.2%} of the first {count:,} agree; datatrove drops {len(theirs)}")
    report(f"{work}, against datatrove", f"ours {seconds:.1f} s, theirs {their_seconds:.0f} s", their_seconds / seconds)


def _benchmarks(bench: Bench) -> tuple[list[object], list[str]]:
    """The flags for short questions and for long prompts, and those items that are long enough to be looked for."""
    with (questions := bench.data / "banking77/test.csv").open(newline="") as file:
        items = [row["text"] for row in csv.DictReader(file)]
    prompts = sorted({row["messages"][0]["content"] for row in _lines_of(bench.data / "chats/chats.jsonl")})
    flags = ["--decontaminate", questions, "--decontaminate", _write(bench.scratch / "prompts.jsonl", prompts)]
    sizes = ((item, re.findall(r"[^\W_]+", item)) for item in items + prompts)
    return flags, [item for item, words in sizes if len(words) >= 4 and len("".join(words)) >= 16]


def contamination(bench: Bench) -> None:
    flags, items = _benchmarks(bench)
    disguises = itertools.cycle(
        [str.upper, lambda text: re.sub(r"[^\w\s]", "", text), lambda text: ",\n ".join(text.split())]
    )
    planted = (disguise(item) for item, disguise in zip(itertools.cycle(items), disguises))
    texts = (
        text.replace("\n\n", f" {next(planted)} ", 1) if line % _PLANT_EVERY == 1 else text
        for line, text in enumerate(_documents(bench), 1)
    )
    size = _write(path := bench.scratch / "corpus.jsonl", texts, bench.size(1000 * MB)).stat().st_size
    seconds = bench.prep("to-tfrecord", path, *flags)
    rows, dropped = Dataset.open(bench.scratch / "ours").manifest.rows.read, _dropped_lines(bench.scratch / "ours")
    wanted = set(range(1, rows + 1, _PLANT_EVERY))
    report(
        f"--decontaminate on {size / MB:,.0f} MB",
        f"{seconds:.1f} s; {len(wanted & dropped):,} of {len(wanted):,} planted items found, and "
        f"{len(dropped - wanted):,} of {rows - len(wanted):,} clean documents dropped",
    )


def memory(bench: Bench) -> None:
    flags = "--near-dedupe", "--filter", "gopher", *_benchmarks(bench)[0]
    for size in bench.size(1000 * MB), bench.size(10_000 * MB):
        path = _write(bench.scratch / "corpus.jsonl", _documents(bench), size)
        finished = run(*bench.prep_command("to-tfrecord", path, *flags), watch_memory=True)
        report(
            f"memory, {size / MB:,.0f} MB with all three",
            f"{finished.peak_bytes / MB:,.0f} MB, {finished.seconds:.0f} s",
        )
