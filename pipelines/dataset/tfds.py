"""Writing the two files that `tfds.builder_from_directory` needs. Both are derived from the manifest."""

import contextlib
import json
from typing import Any

from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format import naming
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.io import storage

_SIGNATURE = "Derived from manifest.json by Shardwright, which replaces this file when the dataset changes."
"""The `description` that marks both files as Shardwright's. Existing datasets contain it, so it cannot change."""
_MAX_SHARDS = 99_999
"""If a split has more shards than this, TensorFlow Datasets expects more digits in every shard's name."""
_FEATURES_PACKAGE = "tensorflow_datasets.core.features"


def refresh(folder: str) -> list[str]:
    """Make the folder's files agree with its committed manifest, and return any notes for the user.

    It is safe to kill this and call it again, because the two files never disagree with each other.
    """
    manifest = Dataset.open(folder).manifest
    paths = [storage.join(folder, name) for name in (naming.TFDS_FEATURES, naming.TFDS_INFO)]
    existing = [path for path in paths if storage.exists(path)]
    signed = {path: storage.read(path) for path in existing if _has_signature(path)}
    foreign = [path for path in existing if path not in signed]
    can_open = _can_open(manifest)
    wanted = {}
    if can_open and not foreign:
        wanted = dict(zip(paths, map(_json_with_signature, (_features(manifest), _info(manifest))), strict=True))
    if signed != wanted:
        for path in reversed(signed):
            storage.delete(path)
        for path, data in wanted.items():
            storage.write(path, data)
    return [
        f"Another program's {storage.name(path)} is in the folder, and is left as it is. TensorFlow Datasets "
        "cannot open this dataset until you remove it and run the job again."
        for path in foreign
        if can_open
    ]


def is_stale(dataset: Dataset) -> bool:
    """Whether the files would have TensorFlow Datasets read other shards than the manifest lists."""
    path = storage.join(dataset.folder, naming.TFDS_INFO)
    if dataset.name != naming.MANIFEST or not (storage.exists(path) and _has_signature(path)):
        return False
    with contextlib.suppress(ValueError):
        return json.loads(storage.read(path)).get("splits") != _info(dataset.manifest)["splits"]
    return True


def _can_open(manifest: Manifest) -> bool:
    splits = manifest.splits.values()
    is_compressed = any(shard.compression for split in splits for shard in split.shards)
    return not (manifest.adopted or is_compressed or any(len(split.shards) > _MAX_SHARDS for split in splits))


def _json_with_signature(fields: dict[str, Any]) -> bytes:
    return (json.dumps({"description": _SIGNATURE} | fields, indent=2) + "\n").encode()


def _has_signature(path: str) -> bool:
    start = _json_with_signature({}).removesuffix(b"\n}\n")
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
    # The third item weighs each example, as in Keras, so that the fill value of a missing label counts for nothing.
    present = manifest.features[manifest.label].present if manifest.label else None
    targets = [name for name in (manifest.label, present) if name]
    left_out = manifest.non_inputs.union(targets)
    inputs = {name: {"featureKey": f.key or name} for name, f in manifest.features.items() if name not in left_out}
    if manifest.label is None or not inputs:
        return info
    input_keys = {"dict": {"dict": inputs}} if len(inputs) > 1 else next(iter(inputs.values()))
    target_keys = [{"featureKey": manifest.features[name].key or name} for name in targets]
    return info | {"supervisedKeys": {"tuple": {"items": [input_keys, *target_keys]}}}


def _features(manifest: Manifest) -> dict[str, Any]:
    tensors = {feature.key or name: _tensor(feature) for name, feature in manifest.features.items()}
    return {"pythonClassName": f"{_FEATURES_PACKAGE}.features_dict.FeaturesDict", "featuresDict": {"features": tensors}}


def _tensor(feature: Feature) -> dict[str, Any]:
    # TensorFlow cannot decode the empty value of a missing image, so such a feature stays bytes.
    if (kind := type_of(feature)).has_pixels(feature) and kind.is_decoded_by_default(feature) and not feature.present:
        image = {"shape": {"dimensions": list(map(str, kind.decoded_shape(feature, (-1, -1))))}, "dtype": "uint8"}
        return {"pythonClassName": f"{_FEATURES_PACKAGE}.image_feature.Image", "image": image}
    if feature.dtype == "uint32":
        # `tf.io.decode_raw` does not support uint32, and one such feature would make the whole dataset unreadable.
        feature = Feature(dtype="bytes", shape=())
    return {
        "pythonClassName": f"{_FEATURES_PACKAGE}.tensor_feature.Tensor",
        "tensor": {
            "shape": {"dimensions": [str(-1 if size is None else size) for size in feature.shape]},
            "dtype": feature.dtype if feature.is_numeric else "string",
            "encoding": "bytes" if feature.encoding == "raw" else "none",
        },
    }
