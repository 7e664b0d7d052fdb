"""The contract of every stage, which stages from outside the source pass too."""

import collections

import pytest

from shardwright.pipelines.build import stage
from shardwright.reader import read_batches
from tests.chats import write_model
from tests.pipelines.plain_runner import RUN_STEPS, run_plainly
from tests.pipelines.running import contents, write, write_jsonl

TOYS = ["tests.extensions.lower_case:LowerCase", "tests.extensions.above_average:AboveAverage"]
FLAGS = {
    "Transform": "--transform cut.py:cut",
    "Chats": "--prompt x --text note --vocab model",
    "WordPieces": "--vocab model/tokenizer.json",
    "Gopher": "--filter gopher",
    "Decontamination": "--decontaminate benchmark.txt",
    "Dedupe": "--dedupe",
    "NearDedupe": "--near-dedupe",
    "NearClusters": "--split-by cluster",
    "Windows": "--window 40 --time x --label y --drop note --dedupe",
    "Packing": "--text note --tokenizer byte --eos END --pack 64",
    "RowEncoding": "",
    "LowerCase": "",
    "AboveAverage": "",
}
_AGAIN = ("Transform", "Decontamination")
"""An append must be given their flags too."""


def note(number):
    """Two of every three are long enough for Gopher's rules."""
    return f"Row {number}" + "".join(f" {word} n{number}x{n}" for n, word in enumerate(["the", "and"] * 15)) * (
        number % 3 > 0
    )


ROWS = [{"x": n % 90, "y": n % 90 % 7, "note": note(n % 90)} for n in range(120)]


def register(monkeypatch, *toys):
    monkeypatch.setattr(stage, "STAGES", [*stage.STAGES[:-3], *toys, *stage.STAGES[-3:]])


def saved(name, stem, rows):
    if name != "WordPieces":
        return write_jsonl(f"{stem}.jsonl", rows)
    return write(f"{stem}.conll", "".join(row["note"].replace(" ", " O\n") + " B-x\n\n" for row in rows))


@pytest.mark.parametrize("entry", [*stage.STAGES, *TOYS])
def test_every_row_is_accounted_for_and_the_bytes_do_not_depend_on_how_tasks_run(prep, monkeypatch, entry):
    register(monkeypatch, *[entry] * (entry in TOYS))
    write("cut.py", "def cut(batch): return batch.slice(1)")
    write("benchmark.txt", note(4))
    write_model("qwen")
    name = entry.partition(":")[2]
    size = "6KB" if name == "Windows" else "12KB"
    job = f"{saved(name, 'a', ROWS)} {FLAGS[name]} --split train=0.8,dev=0.2 --shard-size {size}"
    written = prep.convert(job)
    assert written.manifest["rows"]["read"] == len(ROWS) and len(written.shards()) > 1
    assert (
        collections.Counter(row["reason"] for row in written.dropped()) == written.manifest["rows"]["skipped_because"]
    )
    assert "already holds this data" in prep.notes(job)
    monkeypatch.setattr(RUN_STEPS, lambda workflow: run_plainly(workflow, arrange=lambda tasks: tasks[::-1] * 2))
    assert contents(prep.convert(job, "again").folder) == contents("out")
    more = f"{saved(name, 'b', [{'x': n, 'y': 0, 'note': note(n)} for n in range(100, 109)])} --append"
    if name in ("NearClusters", "Windows"):
        assert "takes no appends" in prep.run(f"to-tfrecord {more} --output out", 2).stderr
        return
    grown = prep.convert(f"{more} {FLAGS[name] * (name in _AGAIN)}")
    assert grown.manifest["rows"]["read"] == len(ROWS) + 9
    assert grown.manifest["rows"]["written"] > written.manifest["rows"]["written"]


def test_the_toy_stages_work_after_the_others_and_name_the_dataset(prep, monkeypatch):
    job = f"{write_jsonl('a.jsonl', ROWS)} --dedupe --shard-size 12KB"
    plain = prep.convert(job, "plain")
    register(monkeypatch, *TOYS)
    written = prep.convert(job)
    assert written.manifest["rows"]["skipped_because"] == {"below average": 45, "repeat": 30}
    assert written.manifest["generation"] != plain.manifest["generation"]
    [batch] = read_batches("out", batch_size=100)
    assert batch["x"].tolist() == list(range(45, 90)) and batch["note"][0] == b"row 45"
    assert '"row 45"' in prep.run("head out").stdout
