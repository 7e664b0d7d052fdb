"""`Predictor`: predictions for raw rows, from an export."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import naming
from shardwright.schemas.format.categories import Categories
from shardwright.schemas.format.vocabulary import SIDECAR_VERSION, Sidecar
from shardwright.schemas.io import storage, stored
from shardwright.schemas.text.vocabulary import Vocabulary
from shardwright.trainer.infer import export
from shardwright.trainer.infer.predict import with_kept
from shardwright.trainer.infer.raw_rows import RowConverter
from shardwright.trainer.infer.recipes import MediaRule, RowRecipes
from shardwright.trainer.models.features import input_layer

_BATCH_SIZE = 256
_REMEDY = "Write it again with `trainer export`."


class Predictor:
    """A model that `trainer export` wrote to a local folder. It needs neither the run nor the dataset.

    Raises:
        ShardwrightError: The folder is no export, or is damaged.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        folder = os.fspath(folder)
        path = storage.join(folder, export.DESCRIPTION_FILE)
        if storage.is_remote(folder) or not storage.exists(path):
            raise ShardwrightError(
                f"{folder}: there is no export here. Give a local folder that `trainer export` wrote."
            )
        fields = stored.read_fields(path, what="export", newest=export.FORMAT_VERSION, remedy=_REMEDY)
        if "rows" not in fields:
            remedy = "Use `trainer generate`." if fields.get("model") == "gpt" else _REMEDY
            raise ShardwrightError(f"{path}: this export does not say how to predict for raw rows. {remedy}")
        self._recipes = stored.validate(RowRecipes, fields["rows"], path, what="export", remedy=_REMEDY)
        inputs = fields.get("decoded_inputs", fields["inputs"])
        self._inputs = list(inputs)
        files = {
            key: (stored.validate(MediaRule, rule, path, what="export", remedy=_REMEDY), inputs[key]["shape"][1:])
            for key, rule in fields.get("media", {}).items()
        }
        layers = {input_layer(recipe.feature) for recipe in self._recipes.features.values()}
        vocabulary = _read_vocabulary(folder, self._recipes.eos_id) if "token embedding" in layers else None
        if vocabulary and fields.get("special_tokens") == "text":
            vocabulary = dataclasses.replace(vocabulary, special_tokens="text")
        categories = None
        if "category embedding" in layers:
            path = storage.join(folder, export.CATEGORIES_FILE)
            categories = stored.load(Categories, path, what="list of categories", newest=1, remedy=_REMEDY)
        self._converter = RowConverter(self._recipes, files, vocabulary, categories)
        try:
            self._model = tf.saved_model.load(storage.join(folder, export.SAVED_MODEL))
        except (OSError, ValueError, tf.errors.OpError) as error:
            raise ShardwrightError(f"{folder}: its {export.SAVED_MODEL} is missing or damaged. {_REMEDY}") from error

    def predict(self, rows: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Return for each row what `trainer predict` prints for it.

        Args:
            rows: Dicts by the names of the columns that `prep` read, after any transform. Text is a string, and an
                image or a clip is a file's bytes or its path. None, NaN, "" and an absent key are missing values.

        Raises:
            ShardwrightError: A value does not fit its feature. The message has the row's index and the column.
        """
        checked = (self._converter.by_column(row, number) for number, row in enumerate(rows))
        predictions: list[dict[str, Any]] = []
        while some := list(itertools.islice(checked, _BATCH_SIZE)):
            batch = self._converter.batch(some, len(predictions))
            serve = getattr(self._model, "serve_decoded", self._model.serve)
            try:
                [outputs] = serve({key: tf.constant(batch[key]) for key in self._inputs}).values()
            except tf.errors.InvalidArgumentError as error:
                raise ShardwrightError(
                    f"One of the rows {len(predictions)} to {len(predictions) + len(some) - 1} cannot be used. "
                    "Tagged lists must be equally long."
                ) from error
            for row, prediction in zip(some, self._recipes.output.predictions(outputs.numpy(), batch), strict=True):
                predictions.append(with_kept(self._converter.kept(row), prediction))
        return predictions


def _read_vocabulary(folder: str, eos_id: int | None) -> Vocabulary:
    path, rules = storage.join(folder, export.VOCABULARY_FILE), storage.join(folder, export.TOKENIZER_FILE)
    sidecar = stored.load(Sidecar, naming.sidecar(path), what="sidecar", newest=SIDECAR_VERSION, remedy=_REMEDY)
    tokens = tuple(storage.read(path).decode(errors="replace").split("\n")[:-1])
    tokenizer_json = storage.read(rules).decode() if sidecar.tokenizer.is_library else None
    vocabulary = Vocabulary(tokens, sidecar.pad_id, sidecar.unk_id, sidecar.tokenizer, None, tokenizer_json, eos_id)
    if Sidecar.of(vocabulary).checksum != sidecar.checksum:
        raise ShardwrightError(f"{path}: the file does not match its checksum. {_REMEDY}")
    return vocabulary
