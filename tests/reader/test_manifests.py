"""A large manifest is opened lazily. These tests make every manifest count as large."""

import json
import pickle
import random

import numpy as np
import pytest

from shardwright.reader import manifests, open_records, read_batches
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import Dataset, Shard
from tests.trainer.writing import feature, write_dataset


@pytest.fixture(autouse=True)
def always_lazy(monkeypatch):
    monkeypatch.setattr(manifests, "_MIN_LAZY_BYTES", 0)


def written(folder, version):
    """Return the path of a manifest with two splits of several shards, whose text is not all ASCII."""
    features = {"größe": feature("float32"), "n": feature("int64")}
    splits = {name: {"größe": np.arange(n) / 7e9, "n": np.arange(n)} for name, n in [("train", 50), ("dev", 9)]}
    manifest = write_dataset(folder, features, splits, shard_records=12, block_records=5).manifest
    (path := folder / "manifest.json").write_bytes(manifest.replace(format_version=version).to_json())
    return path


def outcome(open_dataset, path):
    """Return the manifest with all its shards validated, or the error's message."""
    try:
        manifest = open_dataset(path).manifest
        splits = {name: split.replace(shards=tuple(split.shards)) for name, split in manifest.splits.items()}
    except ShardwrightError as error:
        assert str(error).startswith(str(path))
        return str(error)
    return manifest.replace(splits=splits)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("spelling", [None, {"indent": 7}, {"separators": (",", ":")}])
def test_it_equals_the_plain_manifest_and_validates_one_shard_of_each_split(tmp_path, monkeypatch, version, spelling):
    path = written(tmp_path, version)
    if spelling:
        path.write_text(json.dumps(json.loads(path.read_bytes()), **spelling))
    validated, validate = [], Shard.model_validate
    monkeypatch.setattr(Shard, "model_validate", lambda entry: validated.append(entry) or validate(entry))
    lazy, plain = manifests.open_dataset(path), Dataset.open(path)
    assert len(validated) == 2
    for name in "train", "dev":
        assert np.array_equal(manifests.shard_counts(lazy.split(name)), manifests.shard_counts(plain.split(name)))
    assert outcome(manifests.open_dataset, path) == plain.manifest


@pytest.mark.parametrize("version", [1, 2])
def test_a_changed_byte_has_the_same_outcome_as_in_the_plain_reader(tmp_path, version):
    path, rng = written(tmp_path, version), random.Random(version)
    data, num_refused = path.read_bytes(), 0
    for _ in range(1000):
        at = rng.randrange(len(data))
        change = rng.choice([b"", bytes([data[at] ^ 1 << rng.randrange(8)]), data[at : at + 1] * 2, b"0", b"-"])
        path.write_bytes(data[:at] + change + data[at + 1 :])
        plain = outcome(Dataset.open, path)
        assert outcome(manifests.open_dataset, path) == plain
        num_refused += isinstance(plain, str)
    assert 300 < num_refused < 1000


def test_a_bad_entry_is_refused_when_its_shard_is_read(tmp_path):
    path = written(tmp_path, 1)
    fields = json.loads(path.read_bytes())
    fields["splits"]["train"]["shards"][2]["compression"] = "lz4"
    path.write_text(json.dumps(fields))
    records = open_records(path)
    assert records[23]["n"] == 23
    with pytest.raises(ShardwrightError, match=r"manifest.json: .* splits.train.shards.2.compression: .* Restore it"):
        records[24]


def test_batches_and_records_are_the_same_and_can_be_pickled(tmp_path, monkeypatch):
    path = written(tmp_path, 2)
    batches, records = pickle.loads(
        pickle.dumps([read_batches(path, batch_size=8, shuffle_seed=1), open_records(path)])
    )
    monkeypatch.undo()
    expected = read_batches(path, batch_size=8, shuffle_seed=1)
    assert [batch["n"].tolist() for batch in batches] == [batch["n"].tolist() for batch in expected]
    assert [record["n"] for record in records] == list(range(50))
