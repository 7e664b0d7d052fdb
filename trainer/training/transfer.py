"""Starts a new network from the weights of an earlier run, which may have had another dataset.

Layers are paired by their class and their order. An embedding is paired by its feature too, and its rows by what they
stand for. Whatever has no partner of its shape keeps its new weights.
"""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.format.categories import load_categories
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.vocabulary import load_vocabulary
from shardwright.schemas.formatting import counted, listed
from shardwright.schemas.io import storage
from shardwright.trainer.models import building
from shardwright.trainer.models.base import ModelWithLoss
from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.custom_source import OwnModel
from shardwright.trainer.models.features import num_ids
from shardwright.trainer.models.gru import NGRAMS_LAYER
from shardwright.trainer.models.registry import is_custom
from shardwright.trainer.run.folder import ARCHITECTURE_FILE, Run
from shardwright.trainer.run.settings import Settings

_Rows = tuple[str, Sequence[object]]
"""What a matrix has rows for, in words, and the name of each row."""


def carry_over(model: ModelWithLoss, run: Run, given: OwnModel | None, warn: Callable[[str], None]) -> list[str]:
    """Give the model the best weights of the run that its settings name. Returns lines that say which it got."""
    earlier = Run.named(run.settings.init_from or "")
    checkpoint = earlier.checkpoints.select("best", warn)
    needs_code = is_custom(earlier.settings.model) and not storage.exists(earlier.path(ARCHITECTURE_FILE))
    trained = building.rebuild(earlier, earlier.settings, given if needs_code else None)
    checkpoint.restore({"model": trained.network.variables})
    old, new = _Network(trained, earlier.dataset_copy, earlier.settings), _Network(model, run.dataset, run.settings)

    # A label of classes is known by those, and a number by its name.
    old_label, new_label = (each.target and (each.target.classes or each.target.name) for each in (trained, model))
    head = [] if old_label == new_label else list(new.head())
    carried, notes, fresh = 0, dict[str, None](), 0
    for key, layer in new.layers.items():
        if layer in head:
            continue
        partner, before = old.layers.get(key), carried
        for weight, source in zip(layer.weights, partner.weights if partner else (), strict=False):
            rows = new.rows_of(layer) if weight is layer.weights[0] else None
            if rows and (old_rows := old.rows_of(partner)) and weight.shape[1:] == source.shape[1:]:
                count = _copy_rows(weight, source, rows[1], old_rows[1])
                carried += count * int(np.prod(weight.shape[1:]))
                if not layer.name.startswith(NGRAMS_LAYER):
                    notes[f"the rows of {count:,} of {len(rows[1]):,} {rows[0]}"] = None
            elif weight.shape == source.shape and not rows:
                weight.assign(source.numpy())
                carried += int(np.prod(weight.shape))
        fresh += carried == before
    if not carried:
        raise ShardwrightError(
            f"{earlier.folder}: none of its weights fits this network. Leave out {option('init_from')}, or the "
            "settings that change the network's size."
        )
    total = model.network.count_params()
    lines = [f"carried over from {earlier.folder}, step {checkpoint.state.step:,}: {carried:,} of {total:,} weights"]
    lines[0] += f", with {listed(list(notes))}" * bool(notes)
    anew = ["the head, since the label or its classes differ"] * bool(head)
    anew += [f"{counted(fresh, 'layer')} of another shape, or for other features"] * bool(fresh)
    return lines + [f"made anew: {'; '.join(anew)}"] * bool(anew)


def _copy_rows(weight: keras.Variable, source: keras.Variable, names: Sequence[object], old: Sequence[object]) -> int:
    places = {name: place for place, name in enumerate(old)}
    rows = [row for row, name in enumerate(names) if name in places]
    values = weight.numpy()
    values[rows] = source.numpy()[[places[names[row]] for row in rows]]
    weight.assign(values)
    return len(rows)


class _Network:
    """`layers` has those with weights, under keys that pair them with another network's."""

    def __init__(self, model: ModelWithLoss, dataset: Dataset, settings: Settings) -> None:
        self._model, self._dataset = model, dataset
        self._vocabulary = load_vocabulary(dataset) if dataset.manifest.vocabulary else None
        self._categories = load_categories(dataset)
        self._features_of: dict[int, tuple[str, ...]] = {}
        self.layers: dict[object, keras.Layer] = {}
        counts = collections.Counter[object]()
        for outer in model.network.layers:
            for layer in _with_weights(outer):
                # A frozen layer may hold facts about its features, such as their quantiles.
                is_bound = isinstance(layer, keras.layers.Embedding) or not layer.trainable
                self._features_of[id(layer)] = features = self._features_into(outer) if is_bound else ()
                is_by_feature = is_bound and not any(dataset.manifest.features[name].tokens for name in features)
                kind = type(layer).__name__, features if is_by_feature else ()
                self.layers[kind, counts[kind]] = layer
                counts[kind] += 1
        self._first_dense = self.layers.get((("Dense", ()), 0))
        self._columns: Sequence[object] = ()
        if model.target:
            (blueprint := Blueprint(dataset.manifest, settings, {})).vector()
            self._columns = blueprint.vector_columns

    def _features_into(self, layer: keras.Layer) -> tuple[str, ...]:
        ends = _upstream(layer._inbound_nodes[0].input_tensors, lambda each: isinstance(each, keras.layers.InputLayer))
        keys = [key for key, tensor in self._model.network.input.items() if tensor._keras_history.operation in ends]
        names = {name for key in keys for name in self._model.joined.get(key, [key])}
        return tuple(sorted(names.intersection(self._dataset.manifest.main_features)))

    def head(self) -> Iterator[keras.Layer]:
        """The last layers that have a weight for each output."""
        size = self._model.target.size if self._model.target else None
        for last in _upstream(self._model.network.outputs, lambda each: bool(getattr(each, "weights", ()))):
            yield from [layer for layer in _with_weights(last) if layer.weights[0].shape[-1] == size][-1:]

    def rows_of(self, layer: Any) -> _Rows | None:
        """What the rows of a layer's first weight stand for, if that depends on the dataset."""
        size, manifest, vocabulary = layer.weights[0].shape[0], self._dataset.manifest, self._vocabulary
        if layer is self._first_dense and size == len(self._columns):
            return "input columns", self._columns
        if not isinstance(layer, keras.layers.Embedding):
            return None
        if vocabulary and manifest.vocabulary and layer.name.startswith(NGRAMS_LAYER):
            hashing = manifest.vocabulary.checksum, size  # Pairs are hashed by their ids.
            return "n-grams", [*vocabulary.tokens, *((hashing, row) for row in range(len(vocabulary.tokens), size))]
        features = self._features_of[id(layer)]
        if len(features) == 1 and not manifest.features[name := features[0]].tokens:
            statistics, what = manifest.splits[TRAIN].statistics_of(name), f"values of {quote(name)}"
            if self._categories and (known := self._categories.features.get(name)) and known.ids.size == size:
                return what, [None, *known.values, *((known.buckets, row) for row in range(known.buckets))]
            if statistics.value_counts and len(statistics.value_counts) + 1 == size:
                return what, [None, *sorted(statistics.value_counts)]
            if num_ids(manifest, name):  # An id's row is its remainder, which for small ids is the id itself.
                moments = statistics.moments
                are_small = moments and 0 <= (moments.min or 0) <= (moments.max or 0) < size
                return what, range(size) if are_small else [(size, row) for row in range(size)]
        return ("tokens", vocabulary.tokens) if vocabulary and size == len(vocabulary.tokens) else None


def _with_weights(layer: keras.Layer) -> list[keras.Layer]:
    """The layer itself, or those of a nested model."""
    if isinstance(layer, keras.Model):
        return [inner for each in layer.layers for inner in _with_weights(each)]
    return [layer] * bool(layer.weights)


def _upstream(tensors: Sequence[Any], is_end: Callable[[Any], bool]) -> list[Any]:
    """The first operations for which `is_end` holds, on each path from the tensors towards the inputs."""
    waiting, seen, ends = list(tensors), set(), []
    while waiting:
        operation, node, _ = waiting.pop()._keras_history
        if (id(operation), node) not in seen:
            seen.add((id(operation), node))
            if is_end(operation):
                ends.append(operation)
            else:
                waiting += operation._inbound_nodes[node].input_tensors
    return ends
