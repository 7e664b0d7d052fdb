"""Schemas, vocabularies, exports and the files that appends need must open in every later release.

Never make a fixture again: add one for a new version.
"""

import shutil
from pathlib import Path

import pytest

from shardwright.reader import open_records, read_batches
from shardwright.trainer import Predictor
from tests.pipelines.conftest import prep
from tests.pipelines.running import Written, write

__all__ = ["prep"]
FILES = Path(__file__).parent / "fixtures/files"


@pytest.mark.parametrize(("version", "table", "shop"), [(1, "plain", "a"), (2, "plain", 1), (3, "amounts", 1)])
def test_a_schema_file(prep, version, table, shop):
    written = prep.convert(f"{FILES}/{table}.csv --schema {FILES}/schema-v{version}.json")
    assert written.records()[14] == {"user": 6, "price": 3.5, "shop": shop, "bought": 1}


@pytest.mark.parametrize(("version", "ids"), [(1, [2, 4, 1]), (2, [1, 7, 6, 3, 9, 11, 10, 3, 1, 5, 1])])
def test_a_vocabulary_with_its_sidecar(prep, version, ids):
    written = prep.convert(f"{write('a.txt', 'The dog ran')} --vocab {FILES}/vocab-v{version}.txt")
    assert written.column("ids") == [ids]


@pytest.mark.parametrize(("version", "price", "probability"), [(1, "5.5", 0.996533), (2, "$5.5", 0.998066)])
def test_an_export(version, price, probability):
    [found] = Predictor(FILES / f"export-v{version}").predict([{"price": price, "shop": "a"}])
    assert (found["class"], found["probability"]) == ("yes", pytest.approx(probability, abs=1e-5))


def test_datasets_of_version_3():
    chat = open_records(FILES.with_name("dataset-v3") / "chats")[0]
    assert chat["ids"][chat["ids_loss_mask"]].tolist() == [308, 262, 276, 355]
    [batch] = read_batches(FILES.with_name("dataset-v3") / "objects", batch_size=1, image_size=4)
    assert (batch["boxes"].tolist(), batch["boxes_label"].tolist()) == ([[[0.25, 0, 0.75, 0.5]]], [[3]])
    assert batch["mask"][0, :, 0].tolist() == [255, 3, 3, 255]


def test_a_datasets_hashes_and_groups(prep):
    before = Written(shutil.copytree(FILES / "appendable", "out"))
    users = {split: set(before.column("user", split)) for split in ("train", "dev")}
    rows = "user,price,shop,bought\n1,$0.25,b,no\n" + "".join(f"{user},$99,a,yes\n" for user in range(8))
    after = prep.convert(f"{write('more.csv', rows)} --append")
    assert {split: set(after.column("user", split)) for split in users} == users
    assert (after.manifest["rows"]["written"], after.manifest["rows"]["skipped_because"]) == (32, {"repeat": 1})
