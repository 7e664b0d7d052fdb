"""The plan of an adoption, and what the user has declared about its features."""

from collections.abc import Collection
from dataclasses import dataclass

from shardwright.pipelines.columns import selection
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.dataset.input_plan import CommitPlan
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote, suggest
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import FeatureSpec

_FIELDS_THAT_REWRITE = ("column", "join", "categorical", "max_length", "pad_to")


@dataclass(frozen=True, kw_only=True)
class AdoptPlan(CommitPlan):
    """The sources are the TFRecord files, and each file is one partition of work."""

    name = "adopt"


class Declarations:
    """The declared features. Names must match those in the records exactly, and only `drop` takes globs."""

    def __init__(self, plan: AdoptPlan) -> None:
        options, schema = plan.options, plan.schema
        if schema and options.drop:
            raise UsageError(f"A {option('schema')} says which features to use. Leave out {option('drop')}.")
        named = [*(name for name, _ in options.types), *options.text, *filter(None, [plan.label])]
        for name in (name for name in named if schema and name not in schema.features):
            raise UsageError(f"The schema has no feature {quote(name)}. Add it there.")
        self._specs = dict(schema.features) if schema else {name: FeatureSpec() for name in named}
        if self._specs:
            self._specs = selection.with_options(Schema(features=self._specs), options).features
        self._has_schema, self._drop = schema is not None, options.drop
        self._is_kept = selection.column_filter(Options(drop=options.drop), None)
        for name, spec in self._specs.items():
            _check_adoptable(name, spec)
            self._specs[name] = type_of(spec).adopted(name, spec, has_vocabulary=plan.vocabulary is not None)

    def wants(self, name: str) -> bool:
        return name in self._specs or (not self._has_schema and self._is_kept(name))

    def spec(self, name: str) -> FeatureSpec:
        return self._specs.get(name, FeatureSpec())

    def check_found(self, names: Collection[str]) -> None:
        """Raise an error if an option names a feature that no record has."""
        for name in (name for name in self._specs if name not in names):
            raise ShardwrightError(f"No record has a feature {quote(name)}. {suggest(name, names)}")
        for pattern in self._drop:
            selection.choose(list(names), pattern, option("drop"))


def _check_adoptable(name: str, spec: FeatureSpec) -> None:
    unsupported = [field for field in _FIELDS_THAT_REWRITE if getattr(spec, field)]
    unsupported += ["missing"] * (spec.missing not in (None, "never"))
    if unsupported:
        raise UsageError(
            f"The schema sets {unsupported[0]} for {quote(name)}, but adopting cannot rewrite records. Remove that "
            "setting."
        )
