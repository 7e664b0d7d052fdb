"""Adopting and training on files from TensorFlow, Beam and TensorFlow Datasets."""

import random
from pathlib import Path

import apache_beam as beam
import numpy as np
import pytest
import tensorflow_datasets as tfds
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from shardwright.trainer import load_dataset
from tests.foreign import adopt, example, plain_scan, write_records
from tests.tiers import slow
from tests.trainer.commands import evaluate, trainer


def rows(count, seed):
    rng = random.Random(seed)
    labels = [rng.randrange(2) for _ in range(count)]
    return [{"x": [4.0 * y + rng.random(), rng.random()], "steps": [y] * rng.randint(1, 3), "y": y} for y in labels]


def by_tensorflow(splits):
    for split, split_rows in splits.items():
        for part in range(2):
            write_records(f"data/{split}-{part}", [example(**row) for row in split_rows[part::2]], "ZLIB")
    return "ZLIB"


def by_beam(splits):
    with beam.Pipeline(FnApiRunner()) as pipeline:
        for split, split_rows in splits.items():
            records = pipeline | split >> beam.Create([example(**row) for row in split_rows])
            _ = records | f"write {split}" >> beam.io.WriteToTFRecord(
                f"data/{split}", file_name_suffix=".gz", num_shards=3
            )
    return "GZIP"


def by_tfds(splits):
    class Points(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "x": tfds.features.Tensor(shape=(2,), dtype=np.float32),
                "steps": tfds.features.Sequence(np.int64),
                "y": tfds.features.ClassLabel(names=["low", "high"]),
            }
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {split: self._generate_examples(split_rows) for split, split_rows in splits.items()}

        def _generate_examples(self, split_rows):
            yield from enumerate(split_rows)

    builder = Points(data_dir="tfds")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    Path(builder.data_dir).rename("data")
    return ""


@pytest.mark.parametrize("writer", [by_tensorflow, *slow(by_beam, by_tfds)])
def test_adopted_files_have_the_right_counts_and_a_model_learns_from_them(prep, no_bucket, writer):
    splits = {"train": rows(200, 0), "test": rows(37, 1)}
    compression = writer(splits)
    adopted = adopt(prep, "--input 'train=data/*train*' --input 'test=data/*test*' --label y")
    for split, split_rows in splits.items():
        scanned = plain_scan(sorted(Path("data").glob(f"*{split}*")), compression)
        assert adopted.manifest["splits"][split]["num_examples"] == len(scanned) == len(split_rows)
    loaded = [
        (float(x[0]), steps[:length].tolist())
        for batch in load_dataset("out", batch_size=64, shuffle_seed=1).as_numpy_iterator()
        for x, steps, length in zip(batch["x"], batch["steps"], batch["steps_length"], strict=True)
    ]
    assert sorted(loaded) == sorted((float(np.float32(row["x"][0])), row["steps"]) for row in splits["train"])
    trainer("run --manifest out --model linear --inputs x --run-dir run --steps 60 --learning-rate 0.2")
    scores = evaluate("run", "--split test")
    assert (scores["examples"], scores["accuracy"]) == (37, 1)
