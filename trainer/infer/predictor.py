"""`Predictor`: predictions for raw rows, from an export."""

import dataclasses
import itertools
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import naming
from shardwright.schemas.format.categories import Categories, load_categories
from shardwright.schemas.format.vocabulary import SIDECAR_VERSION, Sidecar, load_vocabulary
from shardwright.schemas.io import storage, stored
from shardwright.schemas.text.vocabulary import Vocabulary
from shardwright.trainer.data.tensors import Tensors
from shardwright.trainer.infer import export
from shardwright.trainer.infer.model import TrainedModel
from shardwright.trainer.infer.predict import OutputFormat, cells_of, kept_features, with_kept
from shardwright.trainer.infer.raw_rows import RowConverter
from shardwright.trainer.infer.recipes import MediaRule, RowRecipes, media_rules
from shardwright.trainer.models.features import input_layer

_BATCH_SIZE = 256
_REMEDY = "Write it again with `trainer export`."


class RowPredictor:
    """`serve` is a function from the converter's arrays, as they are named in `inputs`, to the model's one output."""

    def __init__(
        self, converter: RowConverter, output: OutputFormat, inputs: Collection[str], serve: Callable[[Tensors], Any]
    ) -> None:
        self._converter, self._output, self._inputs, self._serve = converter, output, inputs, serve

    @classmethod
    def of(cls, trained: TrainedModel) -> "RowPredictor":
        dataset, inputs = trained.run.dataset_copy, trained.model.serving_model().input
        manifest, output = dataset.manifest, trained.output_format
        recipes = RowRecipes.of(manifest, inputs, kept_features(manifest), output)
        files = {key: (rule, inputs[key].shape[1:]) for key, rule in media_rules(manifest, inputs).items()}
        vocabulary = load_vocabulary(dataset) if manifest.vocabulary else None
        return cls(RowConverter(recipes, files, vocabulary, load_categories(dataset)), output, inputs, trained.serve)

    def predict(self, rows: Iterable[Mapping[str, Any]]) -> Any:
        """Return for each row the dict that `trainer predict` prints. A DataFrame gets one with its own index.

        Args:
            rows: A pandas DataFrame, or dicts, by the names of the columns that `prep` read, after any transform. Text
                is a string, and an image or a clip is a file's bytes or its path. None, NaN, "" and an absent key are
                missing values.

        Raises:
            ShardwrightError: A value does not fit its feature. The message has the row's index and the column.
        """
        if "pandas" in sys.modules and isinstance(rows, frame := sys.modules["pandas"].DataFrame):
            each = (dict(zip(rows.columns, row, strict=True)) for row in rows.itertuples(index=False, name=None))
            return frame([dict(cells_of(prediction)) for prediction in self.predict(each)], index=rows.index)
        checked = (self._converter.by_column(row, number) for number, row in enumerate(rows))
        predictions: list[dict[str, Any]] = []
        while some := list(itertools.islice(checked, _BATCH_SIZE)):
            batch = self._converter.batch(some, len(predictions))
            try:
                [outputs] = tf.nest.flatten(self._serve({key: tf.constant(batch[key]) for key in self._inputs}))
            except tf.errors.InvalidArgumentError as error:
                raise ShardwrightError(
                    f"One of the rows {len(predictions)} to {len(predictions) + len(some) - 1} cannot be used. "
                    "Tagged lists must be equally long."
                ) from error
            for row, prediction in zip(some, self._output.predictions(outputs.numpy(), batch), strict=True):
                predictions.append(with_kept(self._converter.kept(row), prediction))
        return predictions


class Predictor(RowPredictor):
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
        recipes = stored.validate(RowRecipes, fields["rows"], path, what="export", remedy=_REMEDY)
        inputs = fields.get("decoded_inputs", fields["inputs"])
        files = {
            key: (stored.validate(MediaRule, rule, path, what="export", remedy=_REMEDY), inputs[key]["shape"][1:])
            for key, rule in fields.get("media", {}).items()
        }
        layers = {input_layer(recipe.feature) for recipe in recipes.features.values()}
        vocabulary = _read_vocabulary(folder, recipes.eos_id) if "token embedding" in layers else None
        if vocabulary and fields.get("special_tokens") == "text":
            vocabulary = dataclasses.replace(vocabulary, special_tokens="text")
        categories = None
        if "category embedding" in layers:
            path = storage.join(folder, export.CATEGORIES_FILE)
            categories = stored.load(Categories, path, what="list of categories", newest=1, remedy=_REMEDY)
        try:
            self._model = tf.saved_model.load(storage.join(folder, export.SAVED_MODEL))
        except (OSError, ValueError, tf.errors.OpError) as error:
            raise ShardwrightError(f"{folder}: its {export.SAVED_MODEL} is missing or damaged. {_REMEDY}") from error
        serve = getattr(self._model, "serve_decoded", self._model.serve)
        super().__init__(RowConverter(recipes, files, vocabulary, categories), recipes.output, list(inputs), serve)


def _read_vocabulary(folder: str, eos_id: int | None) -> Vocabulary:
    path, rules = storage.join(folder, export.VOCABULARY_FILE), storage.join(folder, export.TOKENIZER_FILE)
    sidecar = stored.load(Sidecar, naming.sidecar(path), what="sidecar", newest=SIDECAR_VERSION, remedy=_REMEDY)
    tokens = tuple(storage.read(path).decode(errors="replace").split("\n")[:-1])
    tokenizer_json = storage.read(rules).decode() if sidecar.tokenizer.is_library else None
    vocabulary = Vocabulary(tokens, sidecar.pad_id, sidecar.unk_id, sidecar.tokenizer, None, tokenizer_json, eos_id)
    if Sidecar.of(vocabulary).checksum != sidecar.checksum:
        raise ShardwrightError(f"{path}: the file does not match its checksum. {_REMEDY}")
    return vocabulary
