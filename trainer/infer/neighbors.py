"""Finds the sentences, or the tokens, whose embeddings are nearest to that of a query."""

import itertools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, UsageError, quote
from shardwright.schemas.format.features import length_name
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.vocabulary import load_vocabulary
from shardwright.schemas.text.vocabulary import Vocabulary
from shardwright.trainer.data.tensors import Tensors
from shardwright.trainer.infer.model import TrainedModel
from shardwright.trainer.models.quick_thoughts import QuickThoughts
from shardwright.trainer.models.skip_gram import SkipGram
from shardwright.trainer.run.callbacks import Callbacks


class Neighbor(NamedTuple):
    """The field names are also keys in the output of `trainer neighbors --json`."""

    similarity: float
    """The cosine similarity to the query."""
    number: int
    """The record's index in its split, or the token's id."""
    text: str


def nearest(
    trained: TrainedModel, query: str, dataset: Dataset, split: str, count: int, callbacks: Callbacks
) -> list[Neighbor]:
    """Return the `count` nearest, in order. The split is embedded one batch at a time, so memory stays bounded."""
    model = trained.model
    if not isinstance(model, QuickThoughts | SkipGram):
        raise UsageError(
            f"{trained.run.folder}: {trained.run.settings.model} does not produce embeddings. "
            "Use a run of quick-thoughts or skip-gram."
        )
    vocabulary = load_vocabulary(trained.run.dataset_copy)
    ids = vocabulary.encode(query, model.manifest.features[model.feature].shape[0])
    if set(ids) <= {vocabulary.unk_id}:
        raise ShardwrightError(f"No token of {quote(query)} is in the vocabulary. Try other words.")
    ids = [*ids, *vocabulary.ending][: model.manifest.features[model.feature].shape[0]]
    query_vector = trained.serve(_as_batch(ids, model, vocabulary.pad_id)).numpy()[0]

    if isinstance(model, SkipGram):
        cosines = _cosines(model.vectors(), query_vector)
        others = (n for n in np.argsort(-cosines).tolist() if n not in (*ids, vocabulary.pad_id, vocabulary.unk_id))
        return [Neighbor(float(cosines[n]), n, vocabulary.tokens[n]) for n in itertools.islice(others, count)]

    best: list[Neighbor] = []
    batch_start = 0
    for features, vectors in trained.predict_batches(dataset, split, callbacks):
        cosines, rows = _cosines(vectors, query_vector), features[model.feature].numpy()
        for row in np.argsort(-cosines, kind="stable")[:count].tolist():
            best.append(Neighbor(float(cosines[row]), batch_start + row, _decode(rows[row], vocabulary)))
        best = sorted(best, key=lambda neighbor: -neighbor.similarity)[:count]
        batch_start += len(rows)
    return best


def _as_batch(ids: list[int], model: QuickThoughts | SkipGram, pad_id: int) -> Tensors:
    """Make a batch of one example from `ids`, padded as the dataset would have stored it."""
    feature = model.manifest.features[model.feature]
    steps = feature.shape[0] or len(ids)
    padding = steps - len(ids)
    values = {
        model.feature: ids + [pad_id] * padding,
        length_name(model.feature): len(ids),
        feature.mask: [1] * len(ids) + [0] * padding,
    }
    return {key: tf.constant([value], tf.int64) for key, value in values.items() if key}


def _cosines(vectors: np.ndarray, query_vector: np.ndarray) -> np.ndarray:
    return vectors @ query_vector / np.maximum(np.linalg.norm(vectors, axis=1) * np.linalg.norm(query_vector), 1e-30)


def _decode(ids: np.ndarray, vocabulary: Vocabulary) -> str:
    unpadded = ids[ids != vocabulary.pad_id].tolist()
    if vocabulary.tokenizer_json:
        return vocabulary.huggingface.decode(unpadded, skip_special_tokens=True)
    return vocabulary.decode(unpadded)
