"""Finds the sentences, or the tokens, whose vectors are nearest to a query's."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, UsageError, quote
from shardwright.schemas.format.features import length_name
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.vocabulary import load_vocabulary
from shardwright.schemas.text.vocabulary import Vocabulary
from shardwright.trainer.data.parsing import Tensors
from shardwright.trainer.infer.model import TrainedModel
from shardwright.trainer.models.quick_thoughts import QuickThoughts
from shardwright.trainer.models.skip_gram import SkipGram
from shardwright.trainer.run.callbacks import Callbacks


class Neighbor(NamedTuple):
    similarity: float
    """The cosine of the two vectors."""
    number: int
    """The record's place in its split, or the token's id."""
    text: str


def nearest(
    trained: TrainedModel, query: str, dataset: Dataset, split: str, count: int, callbacks: Callbacks
) -> list[Neighbor]:
    """The `count` nearest, nearest first. A split is embedded as it is read, so memory stays bounded."""
    model = trained.model
    if not isinstance(model, QuickThoughts | SkipGram):
        raise UsageError(
            f"{trained.run.folder}: {trained.run.settings.model} gives no embeddings. "
            "Use a run of quick-thoughts or skip-gram."
        )
    vocabulary = load_vocabulary(trained.run.dataset_copy)
    ids = vocabulary.encode(query)
    if set(ids) <= {vocabulary.unk_id}:
        raise ShardwrightError(f"No token of {quote(query)} is in the vocabulary. Try other words.")
    wanted = trained.serve(_as_batch(ids, model, vocabulary.pad_id)).numpy()[0]

    if isinstance(model, SkipGram):
        cosines = _cosines(model.vectors(), wanted)
        others = (n for n in np.argsort(-cosines).tolist() if n not in (*ids, vocabulary.pad_id, vocabulary.unk_id))
        return [
            Neighbor(float(cosines[n]), n, vocabulary.tokens[n]) for n, _ in zip(others, range(count), strict=False)
        ]

    best: list[Neighbor] = []
    first = 0
    for features, vectors in trained.predict_batches(dataset, split, callbacks):
        cosines, rows = _cosines(vectors, wanted), features[model.feature].numpy()
        for row in np.argsort(-cosines, kind="stable")[:count].tolist():
            best.append(Neighbor(float(cosines[row]), first + row, _text(rows[row], vocabulary)))
        best = sorted(best, key=lambda neighbor: -neighbor.similarity)[:count]
        first += len(rows)
    return best


def _as_batch(ids: list[int], model: QuickThoughts | SkipGram, pad_id: int) -> Tensors:
    """The ids as the dataset would have stored them."""
    feature = model.manifest.features[model.feature]
    steps = feature.shape[0] or len(ids)
    ids = ids[:steps]
    padding = steps - len(ids)
    values = {
        model.feature: ids + [pad_id] * padding,
        length_name(model.feature): len(ids),
        feature.mask: [1] * len(ids) + [0] * padding,
    }
    return {key: tf.constant([value], tf.int64) for key, value in values.items() if key}


def _cosines(vectors: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return vectors @ wanted / np.maximum(np.linalg.norm(vectors, axis=1) * np.linalg.norm(wanted), 1e-30)


def _text(ids: np.ndarray, vocabulary: Vocabulary) -> str:
    real = ids[ids != vocabulary.pad_id].tolist()
    if vocabulary.tokenizer_json:
        return vocabulary.huggingface.decode(real)
    return ("" if vocabulary.tokenizer.separator else " ").join(vocabulary.tokens[number] for number in real)
