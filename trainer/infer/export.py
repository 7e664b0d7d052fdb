"""Writes a trained model in forms that load without Shardwright."""

import json
import re
import tempfile
import warnings
from pathlib import Path

import keras
import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format import naming
from shardwright.schemas.format.vocabulary import Sidecar, load_vocabulary
from shardwright.schemas.io import storage
from shardwright.schemas.text.vocabulary import Vocabulary
from shardwright.trainer.infer.model import TrainedModel
from shardwright.trainer.models.skip_gram import SkipGram

DESCRIPTION = "export.json"
_SIGNATURE_NAME = re.compile("[A-Za-z][A-Za-z0-9_]*")


def export_model(trained: TrainedModel, folder: str, overwrite: bool = False) -> list[str]:
    """Write the model to `folder`, and return the names of what is there. The description is written last."""
    with tempfile.TemporaryDirectory() as staging:
        _stage(trained, Path(staging))
        names = sorted(storage.files(staging, recursive=True), key=lambda name: name == DESCRIPTION)
        if not overwrite and (taken := set(names) & storage.files(folder, recursive=True).keys()):
            raise ShardwrightError(
                f"{storage.join(folder, min(taken))}: the file already exists. "
                f"Choose another {option('output')}, or pass {option('overwrite', True)}."
            )
        storage.delete(storage.join(folder, DESCRIPTION))
        for name in names:
            storage.copy(storage.join(staging, name), storage.join(folder, name))
    return list(dict.fromkeys(name.partition("/")[0] for name in names))


def _stage(trained: TrainedModel, folder: Path) -> None:
    serving = trained.model.serving_model()
    signature = {
        key: tf.TensorSpec(t.shape, t.dtype, key if _SIGNATURE_NAME.fullmatch(key) else f"input_{number}")
        for number, (key, t) in enumerate(serving.input.items())
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Keras and numpy warn of each other's deprecations.
        serving.save(folder / "model.keras")
        archive = keras.export.ExportArchive()
        archive.track(serving)
        archive.add_endpoint("serve", lambda inputs: serving(inputs, training=False), [signature])
        archive.write_out(str(folder / "saved_model"), verbose=False)

    def described(tensor: keras.KerasTensor) -> dict[str, object]:
        return {"dtype": tensor.dtype, "shape": tensor.shape}

    description = {
        "format_version": 1,
        "model": storage.name(trained.run.settings.model),
        "step": trained.step,
        "inputs": {key: described(t) | {"signature_name": signature[key].name} for key, t in serving.input.items()},
        "outputs": {key: described(tensor) for key, tensor in serving.output.items()},
    }
    if trained.target and trained.target.classes:
        description["classes"] = trained.target.classes
    if trained.run.dataset.manifest.vocabulary:
        vocabulary = load_vocabulary(trained.run.dataset_copy)
        (folder / "vocab.txt").write_bytes(vocabulary.text())
        (folder / naming.sidecar("vocab.txt")).write_bytes(Sidecar.of(vocabulary).to_json())
        if vocabulary.tokenizer_json:
            (folder / "tokenizer.json").write_bytes(vocabulary.tokenizer_json.encode())
        if isinstance(trained.model, SkipGram):
            _write_word2vec(folder / "vectors.txt", vocabulary, trained.model)
    (folder / DESCRIPTION).write_bytes(json.dumps(description, indent=2, ensure_ascii=False).encode() + b"\n")


def _write_word2vec(path: Path, vocabulary: Vocabulary, model: SkipGram) -> None:
    """word2vec's text format. Nine digits give a float32 back exactly."""
    vectors = model.vectors()
    line = "%s" + " %.9g" * vectors.shape[1] + "\n"
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f"{len(vocabulary.ids)} {vectors.shape[1]}\n")
        file.writelines(line % (token, *vectors[number].tolist()) for token, number in vocabulary.ids.items())
