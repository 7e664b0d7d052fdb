"""What the user says of adopted features, by `--schema`, `--type`, `--text`, `--label` and `--drop`."""

from collections.abc import Collection

from shardwright.pipelines.adopt.plan import AdoptPlan
from shardwright.pipelines.columns import selection
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.schema import FeatureSpec, Schema
from shardwright.schemas.errors import ShardwrightError, UsageError, quote, suggest

_REWRITING = ("column", "join", "max_length", "pad_to")


class Declarations:
    """Features are named exactly, as in the records. Only `--drop` takes globs."""

    def __init__(self, plan: AdoptPlan) -> None:
        options, schema = plan.options, plan.schema
        if schema and options.drop:
            raise UsageError("A --schema says which features to use. Leave out --drop.")
        named = [*(name for name, _ in options.types), *options.text, *filter(None, [plan.label])]
        for name in (name for name in named if schema and name not in schema.features):
            raise UsageError(f"The schema has no feature {quote(name)}. Add it there.")
        self._specs = dict(schema.features) if schema else {name: FeatureSpec() for name in named}
        if self._specs:
            self._specs = selection.with_options(Schema(features=self._specs), options).features
        self._is_closed, self._drop = schema is not None, options.drop
        self._is_kept = selection.column_filter(Options(drop=options.drop), None)
        for name, spec in self._specs.items():
            _check(name, spec, has_vocabulary=plan.vocabulary is not None)

    def wants(self, name: str) -> bool:
        return name in self._specs or (not self._is_closed and self._is_kept(name))

    def spec(self, name: str) -> FeatureSpec:
        spec = self._specs.get(name, FeatureSpec())
        if spec.tokens:
            return spec.replace(dtype="int64", shape=(None,))
        return spec if spec.classes is None else spec.replace(dtype="int64")

    def check_found(self, names: Collection[str]) -> None:
        """Refuse to have been told of a feature that no record has."""
        for name in (name for name in self._specs if name not in names):
            raise ShardwrightError(f"No record has a feature {quote(name)}. {suggest(name, names)}")
        for pattern in self._drop:
            selection.choose(list(names), pattern, "--drop")


def _check(name: str, spec: FeatureSpec, has_vocabulary: bool) -> None:
    asked = [field for field in _REWRITING if getattr(spec, field)]
    asked += ["missing"] * (spec.missing not in (None, "never"))
    if asked:
        raise UsageError(f"The schema sets {asked[0]} for {quote(name)}, and adopting rewrites no record. Remove it.")
    if spec.tokens and not has_vocabulary:
        raise UsageError(f"The schema says that {quote(name)} holds tokens. Add --vocab FILE.")
    if spec.classes is not None and spec.dtype == "string":
        raise UsageError(f"classes name the numbers of an int64 feature, and {quote(name)} is a string. Remove them.")
