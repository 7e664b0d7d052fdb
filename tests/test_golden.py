"""The bytes of a dataset of each kind, and the batches that are read from it, do not change by accident.

A stored run, a mixture and a saved position all rely on them. A change to `digests.json` goes in the changelog.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from shardwright.reader import read_batches
from tests.pipelines.running import Prep, contents

FOLDER = Path(__file__).parent / "fixtures/golden"
SPLIT = "--split train=0.75,dev=0.25"
JOBS = {
    "table": f"table.csv --label kind --join both=size,price --stratify --shuffle --seed 3 {SPLIT}",
    "categories": "table.csv --label kind --categorical city,tags --separator tags=| --max-size 3 --keep day",
    "text column": f"table.csv --label kind --text note --vocab auto --pad-to 4 --dedupe --time day {SPLIT}",
    "transform": f"table.csv --transform clean.py:clean --transform-version 1 --group city {SPLIT} --on-bad-row skip "
    "--max-bad-share 0.5",
    "sequences": "steps.jsonl --columns steps,gaps --max-length 3",
    "tags": "steps.jsonl --columns words --text words --vocab auto --label tags --categorical tags",
    "sentences": f"prose.txt --vocab auto --sentences --shard-size 2KB {SPLIT}",
    "packed": "table.csv --text note --keep id --tokenizer byte --eos END --pack 40 --packing best-fit --dedupe",
    "arrays": "arrays.npz --label label",
    "images": "pictures",
    "raw images": "pictures --image-codec raw --resize 8x8",
    "audio": "clips",
}
_AUGMENTED = {name: {"image_size": 6, "augment": True} for name in ("arrays", "images", "raw images")}


def convert(name):
    shutil.copytree(FOLDER, ".", dirs_exist_ok=True)
    Path("clean.py").write_text("def clean(batch): return batch.slice(2)")
    return Prep().convert(JOBS[name])


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def digests(name):
    manifest, files = convert(name).manifest, contents("out")
    del files["manifest.json"], manifest["checksum"], manifest["options"]["release"]
    batches = [
        [(key, array.dtype.str, array.shape, array.tolist()) for key, array in batch.items()]
        for split in manifest["splits"]
        for batch in read_batches("out", split, batch_size=3, shuffle_seed=1, **_AUGMENTED.get(name, {}))
    ]
    return {"files": digest(files), "manifest": digest(manifest), "batches": digest(batches)}


@pytest.mark.parametrize("name", JOBS)
def test_the_files_the_manifest_and_the_batches_are_the_pinned_ones(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert digests(name) == json.loads((FOLDER / "digests.json").read_text())[name]
