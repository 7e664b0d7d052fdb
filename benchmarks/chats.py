"""Chats: their ids and masks beside those of transformers, their speed beside TRL's, and the example's losses."""

import json
import random
import re
import sys
from pathlib import Path

import corpora
from harness import HERE, MB, TUNING_PYTHON, WORKERS, Bench, agree, report, run

from shardwright.reader import open_records
from shardwright.schemas.format.manifest import Dataset

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CHAT = "--chat", "messages", "--vocab", f"hf://{_MODEL}"
_TRANSFORMERS = TUNING_PYTHON, HERE / "peers/transformers_chats.py"
_STEPS = 20


def masks(bench: Bench) -> None:
    sys.path.append(str(HERE.parent))
    from tests.chats import TEMPLATES, write_model

    path, marked = bench.data / "chats/chats.jsonl", bench.scratch / "marked.jinja"
    for style in [*TEMPLATES, _MODEL]:
        model = _MODEL if style == _MODEL else write_model(style, bench.fresh("model"))
        bench.prep("to-tfrecord", path, *_CHAT[:3], _CHAT[3] if style == _MODEL else model, repeats=1)
        template = Dataset.open(bench.scratch / "ours").manifest.vocabulary.chat.template
        marked.write_text(TEMPLATES.get(style) or _with_marks(template))
        theirs = list(map(json.loads, run(*_TRANSFORMERS, "masks", model, path, marked).output.splitlines()))
        ours = [[row["ids"].tolist(), row["ids_loss_mask"].tolist()] for row in open_records(bench.scratch / "ours")]
        for number, (own, other) in enumerate(zip(ours, theirs, strict=True), 1):
            agree(f"{style}, line {number}", own, other[:2])
        rebuilt = sum(ids != others for ids, _, others in theirs)
        report(f"ids and masks, {style}", f"equal in all {len(ours):,}; AutoTokenizer has other ids in {rebuilt:,}")


def _with_marks(template: str) -> str:
    """SmolLM2's template prints every turn with one expression."""
    (turn,) = re.findall(r" \+ (message\['content'\] \+ '<\|im_end\|>') \+ ", template)
    plain = f"{{{{ {turn} }}}}"
    marked = "{% if message.role == 'assistant' %}{% generation %}X{% endgeneration %}{% else %}X{% endif %}"
    marked = marked.replace("X", plain)
    return template.replace(f" + {turn} + ", f" }}}}{marked}{{{{ ")


def _corpus(bench: Bench, count: int) -> Path:
    """Conversations with the turns and the lengths of the real ones, whose text is drawn from those and the novels."""
    draw, path = random.Random(0), bench.scratch / "corpus.jsonl"
    real = [json.loads(line)["messages"] for line in (bench.data / "chats/chats.jsonl").read_bytes().splitlines()]
    texts = corpora.prose(bench.data / "novels/train").decode(), "\n".join(m["content"] for each in real for m in each)
    with path.open("w") as file:
        for _ in range(count):
            text = draw.choice(texts)
            starts = (draw.randrange(len(text) - 10_000) for _ in range(99))
            messages = [
                m | {"content": text[at : at + len(m["content"])].strip() or "Yes"}
                for m, at in zip(draw.choice(real), starts, strict=False)
            ]
            print(json.dumps({"messages": messages}), file=file)
    return path


def speed(bench: Bench) -> None:
    path, flags = _corpus(bench, count := bench.size(100_000)), [*_CHAT, "--pack", 2048]
    ours = bench.prep("to-tfrecord", path, *flags)
    manifest = Dataset.open(bench.scratch / "ours").manifest
    packing, too_long = manifest.splits["train"].packing, manifest.rows.skipped_because.get("too long", 0)
    theirs = run(TUNING_PYTHON, HERE / "peers/trl_preparing.py", _MODEL, path, bench.fresh("theirs"), WORKERS)
    agree("tokens, where TRL cuts what we drop", packing.tokens + 2048 * too_long, theirs.json()["tokens"])
    what = f"{count:,} conversations, {path.stat().st_size / MB:,.0f} MB"
    report(what, f"ours {ours:.1f} s, TRL {theirs.seconds:.1f} s", theirs.seconds / ours)
    report("  rows filled", f"{1 - packing.padding_share:.2%}")
    for each in count, 10 * count:
        finished = run(*bench.prep_command("to-tfrecord", _corpus(bench, each), *flags), watch_memory=True)
        report(f"  memory, {each:,} conversations", f"{finished.peak_bytes / MB:,.0f} MB, {finished.seconds:.0f} s")


def fine_tuning(bench: Bench) -> None:
    job = bench.data / "chats/chats.jsonl", *_CHAT, "--split", "train=0.94,dev=0.06"
    folders = []
    for flag in "--pack", "--max-length":
        bench.prep("to-tfrecord", *job, flag, 512, repeats=1)
        folders.append(bench.keep(flag.strip("-")))
    losses = run(*_TRANSFORMERS, "losses", _MODEL, *folders).json()
    report("dev loss", f"{losses['packed']:.6f} packed, {losses['alone']:.6f} one conversation at a time")
    example = HERE.parent / "examples/frameworks/fine_tune.py"
    finished = run(TUNING_PYTHON, example, _MODEL, folders[0], bench.fresh("tuned"), _STEPS)
    report(f"{_STEPS} steps of 512 tokens", f"{', '.join(finished.output.splitlines())}, {finished.seconds:.0f} s")
