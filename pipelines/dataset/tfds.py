"""The two files with which `tfds.builder_from_directory` opens a dataset, derived from its manifest."""

import json
from typing import Any

from shardwright.schemas.format import naming
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.io import storage

_SIGNATURE = "Derived from manifest.json by Shardwright, which replaces this file when the dataset changes."
"""The `description` by which both files are known to be ours. Datasets have it, so it cannot change."""
_MAX_SHARDS = 99_999
"""With more in a split, TensorFlow Datasets expects more digits in every shard's name."""
_CLASSES = "tensorflow_datasets.core.features"


def refresh(folder: str) -> list[str]:
    """Make the folder's files agree with its committed manifest, and return any notes for the user.

    It may be killed and repeated: the two files never disagree with each other.
    """
    manifest = Dataset.open(folder).manifest
    paths = [storage.join(folder, name) for name in (naming.TFDS_FEATURES, naming.TFDS_INFO)]
    there = [path for path in paths if storage.exists(path)]
    ours = {path: storage.read(path) for path in there if _is_ours(path)}
    foreign = [path for path in there if path not in ours]
    can_open = _can_open(manifest)
    wanted = {}
    if can_open and not foreign:
        wanted = dict(zip(paths, map(_signed, (_features(manifest), _info(manifest))), strict=True))
    if ours != wanted:
        for path in reversed(ours):
            storage.delete(path)
        for path, data in wanted.items():
            storage.write(path, data)
    return [
        f"Another program's {storage.name(path)} is in the folder, and is left as it is. TensorFlow Datasets "
        "cannot open this dataset until you remove it and run the command again."
        for path in foreign
        if can_open
    ]


def _can_open(manifest: Manifest) -> bool:
    splits = manifest.splits.values()
    is_compressed = any(shard.compression for split in splits for shard in split.shards)
    return not (manifest.adopted or is_compressed or any(len(split.shards) > _MAX_SHARDS for split in splits))


def _signed(fields: dict[str, Any]) -> bytes:
    return (json.dumps({"description": _SIGNATURE} | fields, indent=2) + "\n").encode()


def _is_ours(path: str) -> bool:
    start = _signed({}).removesuffix(b"\n}\n")
    return storage.read(path, 0, len(start)) == start


def _info(manifest: Manifest) -> dict[str, Any]:
    first = naming.shard("{SPLIT}", manifest.generation, 0)
    template = "{SHARD_INDEX}".join(first.rsplit("00000", 1))
    splits = [
        {
            "name": name,
            "numBytes": str(split.num_bytes),
            "shardLengths": [str(shard.num_examples) for shard in split.shards],
            "filepathTemplate": template,
        }
        for name, split in manifest.splits.items()
    ]
    info = {"name": "shardwright", "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
    inputs = {name: {"featureKey": name} for name in manifest.features if name != manifest.label}
    if manifest.label is None or not inputs:
        return info
    given = {"dict": {"dict": inputs}} if len(inputs) > 1 else next(iter(inputs.values()))
    return info | {"supervisedKeys": {"tuple": {"items": [given, {"featureKey": manifest.label}]}}}


def _features(manifest: Manifest) -> dict[str, Any]:
    return {
        "pythonClassName": f"{_CLASSES}.features_dict.FeaturesDict",
        "featuresDict": {"features": {name: _tensor(feature) for name, feature in manifest.features.items()}},
    }


def _tensor(feature: Feature) -> dict[str, Any]:
    if feature.dtype == "uint32":
        # `tf.io.decode_raw` has no uint32, and one such feature would keep the whole dataset from being read.
        feature = Feature(dtype="bytes", shape=())
    return {
        "pythonClassName": f"{_CLASSES}.tensor_feature.Tensor",
        "tensor": {
            "shape": {"dimensions": [str(-1 if size is None else size) for size in feature.shape]},
            "dtype": feature.dtype if feature.is_numeric else "string",
            "encoding": "bytes" if feature.encoding == "raw" else "none",
        },
    }
