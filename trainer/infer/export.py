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
from shardwright.schemas.format.categories import load_categories
from shardwright.schemas.format.vocabulary import Sidecar, load_vocabulary
from shardwright.schemas.io import storage
from shardwright.schemas.text.vocabulary import Vocabulary
from shardwright.trainer.data.tensors import Tensors
from shardwright.trainer.infer.file_inputs import decode_files, file_signature
from shardwright.trainer.infer.model import TrainedModel
from shardwright.trainer.infer.predict import kept_features
from shardwright.trainer.infer.recipes import RowRecipes, media_rules
from shardwright.trainer.models.gpt import Gpt
from shardwright.trainer.models.skip_gram import SkipGram

FORMAT_VERSION = 2
DESCRIPTION_FILE, SAVED_MODEL = "export.json", "saved_model"
VOCABULARY_FILE, TOKENIZER_FILE, CATEGORIES_FILE = "vocab.txt", "tokenizer.json", "categories.json"
_VALID_SIGNATURE_NAME = re.compile("[A-Za-z][A-Za-z0-9_]*")


def export_model(trained: TrainedModel, folder: str, overwrite: bool = False) -> list[str]:
    """Write the model to `folder`, and return the top-level names written. export.json is written last."""
    with tempfile.TemporaryDirectory() as staging:
        _write_files(trained, Path(staging))
        names = sorted(storage.files(staging, recursive=True), key=lambda name: name == DESCRIPTION_FILE)
        if not overwrite and (existing := set(names) & storage.files(folder, recursive=True).keys()):
            raise ShardwrightError(
                f"{storage.join(folder, min(existing))}: the file already exists. "
                f"Choose another {option('output')}, or pass {option('overwrite', True)}."
            )
        storage.delete(storage.join(folder, DESCRIPTION_FILE))
        for name in names:
            storage.copy(storage.join(staging, name), storage.join(folder, name))
    return list(dict.fromkeys(name.partition("/")[0] for name in names))


def _write_files(trained: TrainedModel, folder: Path) -> None:
    serving = trained.model.serving_model()
    signature = {
        key: tf.TensorSpec(t.shape, t.dtype, key if _VALID_SIGNATURE_NAME.fullmatch(key) else f"input_{index}")
        for index, (key, t) in enumerate(serving.input.items())
    }
    media = media_rules(trained.model.manifest, signature)
    with_files = file_signature(signature, media)

    def serve(inputs: Tensors) -> Tensors:
        return serving(decode_files(inputs, signature, media), training=False)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Saving triggers deprecation warnings between Keras and NumPy.
        serving.save(folder / "model.keras")
        archive = keras.export.ExportArchive()
        archive.track(serving)
        archive.add_endpoint("serve", serve, [with_files])
        if with_files != signature:
            archive.add_endpoint("serve_decoded", lambda inputs: serving(inputs, training=False), [signature])
        archive.write_out(str(folder / SAVED_MODEL), verbose=False)

    def describe_inputs(specs: dict[str, tf.TensorSpec]) -> dict[str, object]:
        return {
            key: {"dtype": spec.dtype.name, "shape": spec.shape.as_list(), "signature_name": spec.name}
            for key, spec in specs.items()
        }

    description = {
        "format_version": FORMAT_VERSION,
        "model": storage.name(trained.run.settings.model),
        "step": trained.step,
        "inputs": describe_inputs(with_files),
        "outputs": {key: {"dtype": tensor.dtype, "shape": tensor.shape} for key, tensor in serving.output.items()},
    }
    if with_files != signature:
        description["decoded_inputs"] = describe_inputs(signature)
        description["media"] = {key: rule.model_dump(mode="json", exclude_none=True) for key, rule in media.items()}
    if (target := trained.model.target) and target.classes:
        description["classes"] = target.classes
    manifest = trained.model.manifest
    if not isinstance(trained.model, Gpt):
        recipes = RowRecipes.of(manifest, signature, kept_features(manifest), trained.output_format)
        description["rows"] = recipes.model_dump(mode="json", exclude_none=True)
    if categories := load_categories(trained.run.dataset_copy):
        (folder / CATEGORIES_FILE).write_bytes(categories.to_json())
    if manifest.vocabulary:
        vocabulary = load_vocabulary(trained.run.dataset_copy)
        description["special_tokens"] = vocabulary.special_tokens
        (folder / VOCABULARY_FILE).write_bytes(vocabulary.text())
        (folder / naming.sidecar(VOCABULARY_FILE)).write_bytes(Sidecar.of(vocabulary).to_json())
        if vocabulary.tokenizer_json:
            (folder / TOKENIZER_FILE).write_bytes(vocabulary.tokenizer_json.encode())
        if isinstance(trained.model, SkipGram):
            _write_word2vec(folder / "vectors.txt", vocabulary, trained.model)
    (folder / DESCRIPTION_FILE).write_bytes(json.dumps(description, indent=2, ensure_ascii=False).encode() + b"\n")


def _write_word2vec(path: Path, vocabulary: Vocabulary, model: SkipGram) -> None:
    """Write the embeddings in word2vec's text format. Nine digits are enough to restore a float32 exactly."""
    vectors = model.vectors()
    line = "%s" + " %.9g" * vectors.shape[1] + "\n"
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f"{len(vocabulary.ids)} {vectors.shape[1]}\n")
        file.writelines(line % (token, *vectors[index].tolist()) for token, index in vocabulary.ids.items())
