"""Running `prep` from tests, and reading what it wrote with TensorFlow and the manifest's JSON alone."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from shardwright.pipelines.cli import main
from shardwright.pipelines.cli.command import JobCommand
from shardwright.schemas.io import storage

PREP = str(Path(sys.executable).with_name("prep"))


class Prep:
    def __init__(self, runner=None):
        self._runner = runner

    def run(self, command, code=0):
        words = shlex.split(command)
        if self._runner and isinstance(main.commands[words[0]], JobCommand) and "--runner" not in words:
            words += ["--runner", self._runner] + ["--workers", "1"] * ("--workers" not in words)
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def convert(self, arguments, output="out"):
        self.run(f"to-tfrecord {arguments} --output {output}")
        return Written(output)

    def notes(self, arguments, output="out"):
        """What a conversion says besides its summary."""
        return self.run(f"to-tfrecord {arguments} --output {output}").stderr

    def refuse(self, arguments, code=1):
        """The one line of a conversion's error. Nothing may be left behind."""
        result = self.run(f"to-tfrecord {arguments} --output refused", code)
        assert not Path("refused").exists()
        assert result.stdout == ""
        (error,) = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
        assert result.stderr.endswith(error + "\n")
        return error


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def write_jsonl(name, rows):
    return write(name, "".join(json.dumps(row) + "\n" for row in rows))


def edit_manifest(folder, change):
    """Edit a manifest on purpose, as its error message says to. `change` alters the fields in place."""
    path = Path(folder) / "manifest.json"
    fields = json.loads(path.read_text())
    del fields["checksum"]
    change(fields)
    path.write_text(json.dumps(fields))


def contents(folder):
    """Every file under a folder, hidden ones too, by relative name."""
    if storage.is_remote(str(folder)):
        return {name: storage.read(f"{folder}/{name}") for name in storage.files(folder, recursive=True)}
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def upload(folder, target):
    for name, data in contents(folder).items():
        storage.write(f"{target}/{name}", data)
    return target


class Written:
    """A dataset, as docs/format.md says to read it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.manifest = json.loads((self.folder / "manifest.json").read_text())
        self.features = self.manifest["features"]
        rows = self.manifest["rows"]
        assert rows["read"] == rows["written"] + rows["rejected"] + rows["skipped"]

    def shards(self, split="train"):
        return self.manifest["splits"][split]["shards"]

    def statistics(self, name, split="train"):
        return self.manifest["splits"][split]["statistics"][name]

    def types(self):
        return {name: (feature["dtype"], feature["shape"]) for name, feature in self.features.items()}

    def vocabulary(self):
        return (self.folder / self.manifest["vocabulary"]["path"]).read_bytes().decode().split("\n")[:-1]

    def rejects(self):
        files = [self.folder / file["path"] for file in self.manifest["rejects"]]
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def dropped(self):
        jobs = [self.manifest["options"], *self.manifest["options"].get("appends", ())]
        files = [self.folder / file["path"] for job in jobs for file in job.get("job_files", {}).get("dropped", ())]
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def serialized(self, split="train"):
        import tensorflow as tf

        records = []
        for shard in self.shards(split):
            # This is the reader of TFRecordDataset, without a pipeline that takes longer to start than a small job.
            options = tf.io.TFRecordOptions(shard.get("compression", "").upper())
            found = list(tf.compat.v1.io.tf_record_iterator(str(self.folder / shard["path"]), options))
            assert len(found) == shard["num_examples"] > 0
            records += found
        assert len(records) == self.manifest["splits"][split]["num_examples"]
        return records

    def records(self, split="train"):
        from tensorflow.core.example.example_pb2 import Example

        parsed = [Example.FromString(record).features.feature for record in self.serialized(split)]
        keys = {name: spec.get("key", name) for name, spec in self.features.items()}
        assert all(set(record) == set(keys.values()) for record in parsed)
        return [{name: decode(record[keys[name]], spec) for name, spec in self.features.items()} for record in parsed]

    def column(self, name, split="train"):
        return [record[name] for record in self.records(split)]

    def tokens(self, name="ids", split="train"):
        vocabulary = self.vocabulary()
        return [[vocabulary[number] for number in ids] for ids in self.column(name, split)]


def decode(feature, spec):
    kind = "bytes_list" if spec["encoding"] == "raw" else spec["encoding"]
    assert feature.WhichOneof("kind") == kind
    values = list(getattr(feature, kind).value)
    if spec["encoding"] == "raw":
        (data,) = values
        array = np.frombuffer(data, np.dtype(spec["dtype"]).newbyteorder("<"))
    elif kind == "bytes_list":
        array = np.array([value.decode() if spec["dtype"] == "string" else value for value in values], object)
    else:
        array = np.array(values, spec["dtype"])
    return array.reshape([-1 if size is None else size for size in spec["shape"]]).tolist()
