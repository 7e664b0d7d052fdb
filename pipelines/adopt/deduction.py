"""Inferring the features of the whole dataset from what was observed in each adopted file."""

from dataclasses import dataclass, field

from shardwright.pipelines.adopt.declarations import AdoptPlan, Declarations
from shardwright.pipelines.adopt.observing import (
    DTYPES,
    FILE_START,
    IMAGE,
    ObservedFeature,
    describe_invalid_id,
    fixed_shape,
)
from shardwright.pipelines.columns.profile import IdSample
from shardwright.pipelines.core import limits
from shardwright.pipelines.core.sources import Source
from shardwright.reader.decoding.columns import two_kinds
from shardwright.reader.examples import ListKind
from shardwright.schemas.errors import ShardwrightError, option, quote, suggest
from shardwright.schemas.features.registry import holds_files, type_of
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import Feature, FeatureSpec, encoding_of
from shardwright.schemas.format.naming import TRAIN

_MAX_SEQUENCES = 1_000
"""An index stores the length of each sequence feature for every record. More suggests that the names are data."""


@dataclass
class InferredFeatures:
    features: dict[str, Feature]
    absent: dict[str, int]
    """For each feature that some records lack, the number of those records."""
    notes: list[str]


@dataclass
class _MergedObservations:
    """What all the files so far show about one feature. Its locations include the file's name."""

    kind: ListKind
    first_absent: str | None
    records: int = 0
    counts: set[int] = field(default_factory=set)
    """Each file's minimum and maximum number of values in a record."""
    is_text: bool = True
    are_images: bool = True
    first_invalid_id: tuple[str, int] | None = None
    ids_in_train: IdSample = field(default_factory=IdSample)


class FeatureInference:
    def __init__(self, plan: AdoptPlan) -> None:
        self._plan, self._declared = plan, Declarations(plan)
        self._merged: dict[str, _MergedObservations] = {}
        self._names: set[str] = set()
        self._first_file: str | None = None
        self._records = 0

    def add(self, source: Source, num_records: int, observed: dict[str, ObservedFeature], left_out: list[str]) -> None:
        """Add the observations of a file that has records."""
        file = source.display_path
        self._names.update(observed, left_out)
        check_feature_count(file, len(self._names))
        for name, seen in observed.items():
            absent_before = self._first_file and f"{self._first_file}: {FILE_START}"
            merged = self._merged.setdefault(name, _MergedObservations(seen.kind, absent_before))
            if seen.kind != merged.kind:
                raise ShardwrightError(
                    f"{file}: {seen.first}: {two_kinds(name, seen.kind, merged.kind)}. Adopt the files "
                    f"separately, or leave the feature out with {option('drop')}."
                )
            merged.records += seen.records
            merged.counts |= {seen.min_count, seen.max_count}
            merged.is_text &= seen.is_text
            if seen.ids and source.split == TRAIN:
                merged.ids_in_train.merge(seen.ids)
            merged.are_images &= seen.as_images is not None
            if seen.first_invalid_id and not merged.first_invalid_id:
                merged.first_invalid_id = f"{file}: {seen.first_invalid_id[0]}", seen.first_invalid_id[1]
        for name, merged in self._merged.items():
            position = observed[name].first_absent if name in observed else FILE_START
            if position and not merged.first_absent:
                merged.first_absent = f"{file}: {position}"
        self._first_file = self._first_file or file
        self._records += num_records

    def finalize(self) -> InferredFeatures:
        if not self._records:
            raise ShardwrightError("The files hold no records. Check that they are the right ones.")
        if not self._names:
            raise ShardwrightError("No record has any feature. Check that these are the right files.")
        self._declared.check_found(sorted(self._names))
        if not self._merged:
            raise ShardwrightError(f"No feature is left. Check {option('drop')}.")
        specs = {name: self._complete(name) for name in sorted(self._merged)}
        if self._plan.vocabulary:
            specs |= self._tokens(specs)
        if (sequences := sum(spec.is_variable for spec in specs.values())) > _MAX_SEQUENCES:
            raise ShardwrightError(
                f"{sequences:,} features vary in length or are absent from some records, above the limit of "
                f"{_MAX_SEQUENCES:,} for an index. Choose some with {option('schema')}, or leave some out with "
                f"{option('drop')}."
            )
        lacking = {name: self._records - self._merged[name].records for name in specs}
        absent = {name: count for name, count in lacking.items() if count}
        notes = [
            f"{self._merged[name].first_absent}: {quote(name)} is absent from {count:,} of "
            f"{self._records:,} records, starting with this one. It becomes a sequence, with length 0 in those records."
            for name, count in absent.items()
        ]
        for name, spec in specs.items():
            ids = self._merged[name].ids_in_train
            if spec.shape == () and ids.is_unique and not ids.has_fractions:
                specs[name] = spec.replace(input=False)
                notes.append(f"Each record has its own {quote(name)}, which is therefore no input of a model.")
        return InferredFeatures(Schema(features=specs).stored_features(), absent, notes)

    def _complete(self, name: str) -> FeatureSpec:
        spec, merged = self._declared.spec(name), self._merged[name]
        if merged.are_images and not merged.first_absent:
            return IMAGE.replace(as_bytes=None if holds_files(spec) else True)
        if holds_files(spec):
            raise ShardwrightError(f"{quote(name)} is not one image file in every record. Leave out its type.")
        dtype = spec.dtype or (DTYPES[merged.kind] if merged.is_text else "bytes")
        if merged.first_absent and name == self._plan.label:
            raise ShardwrightError(
                f"{merged.first_absent}: the label {quote(name)} is absent. Adopt files without labels "
                f"separately, without {option('label')}."
            )
        is_declared_fixed = spec.shape is not None and not spec.is_variable
        if merged.first_absent and (is_declared_fixed or encoding_of(dtype) == "raw"):
            raise ShardwrightError(
                f"{merged.first_absent}: {quote(name)} is absent, and its declared type needs it in every "
                "record. Leave its type to be inferred."
            )
        shape = spec.shape
        if shape is None:
            is_fixed = len(merged.counts) == 1 and 0 not in merged.counts and not merged.first_absent
            shape = fixed_shape(max(merged.counts)) if is_fixed else (None,)
        return spec.replace(dtype=dtype, shape=shape, missing="never")

    def _tokens(self, specs: dict[str, FeatureSpec]) -> dict[str, FeatureSpec]:
        """The features that hold token ids: those that were declared, or else the only one that could."""
        chosen = Schema(features=specs).tokens
        if not chosen:
            lists = [
                name
                for name, spec in specs.items()
                if (spec.dtype, type_of(spec).stores_ids, self._declared.spec(name).shape) == ("int64", False, None)
                and max(self._merged[name].counts) > 1
                and name != self._plan.label
            ]
            if len(lists) != 1:
                raise ShardwrightError(
                    f"Say which feature holds the vocabulary's ids, with {option('text', 'FEATURE')}. "
                    + (suggest("", lists) if lists else "No feature is a list of integers, so perhaps none holds ids.")
                )
            chosen = lists
        for name in chosen:
            if (invalid := self._merged[name].first_invalid_id) and self._plan.vocabulary:
                problem = describe_invalid_id(name, invalid[1], self._plan.vocabulary)
                raise ShardwrightError(f"{invalid[0]}: {problem}. Check {option('vocab')} and {option('text')}.")
        return {name: specs[name].replace(tokens=True, shape=(None,)) for name in chosen}


def check_feature_count(file: str, count: int) -> None:
    if count > limits.COLUMNS:
        raise ShardwrightError(
            f"{file}: the records have more than {limits.COLUMNS:,} different features, so their names are "
            "probably data. Such files cannot be adopted."
        )
