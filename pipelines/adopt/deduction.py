"""From what each adopted file showed to the features of the whole dataset."""

from dataclasses import dataclass, field

from shardwright.pipelines.adopt.declarations import Declarations
from shardwright.pipelines.adopt.observing import DTYPES, START, ObservedFeature, fixed_shape, stray_id
from shardwright.pipelines.adopt.plan import AdoptPlan
from shardwright.pipelines.core import limits
from shardwright.pipelines.core.schema import FeatureSpec, Schema
from shardwright.pipelines.records.decoding import two_kinds
from shardwright.reader.examples import ListKind
from shardwright.schemas.errors import ShardwrightError, quote, suggest
from shardwright.schemas.format.features import Feature, encoding_of

_MAX_SEQUENCES = 1_000
"""An index holds a length for each, for every record. Many more means that the names themselves are data."""


@dataclass
class Deduced:
    features: dict[str, Feature]
    absent: dict[str, int]
    """The records that lack a feature, for those that some do."""
    notes: list[str]


@dataclass
class _Evidence:
    """Of one feature in all files so far. Places are spelled out with their file."""

    kind: ListKind
    first_absent: str | None
    records: int = 0
    counts: set[int] = field(default_factory=set)
    """The fewest and the most values in a record, of each file."""
    is_text: bool = True
    stray: tuple[str, int] | None = None


class Deduction:
    def __init__(self, plan: AdoptPlan) -> None:
        self._plan, self._declared = plan, Declarations(plan)
        self._evidence: dict[str, _Evidence] = {}
        self._names: set[str] = set()
        self._first_file: str | None = None
        self._records = 0

    def add(self, file: str, num_records: int, observed: dict[str, ObservedFeature], left_out: list[str]) -> None:
        """Take in a file that has records."""
        self._names.update(observed, left_out)
        check_feature_count(file, len(self._names))
        for name, seen in observed.items():
            absent_before = self._first_file and f"{self._first_file}: {START}"
            known = self._evidence.setdefault(name, _Evidence(seen.kind, absent_before))
            if seen.kind != known.kind:
                raise ShardwrightError(
                    f"{file}: {seen.first}: {two_kinds(name, seen.kind, known.kind)}. Adopt the files "
                    "apart, or leave the feature out with --drop."
                )
            known.records += seen.records
            known.counts |= {seen.fewest, seen.most}
            known.is_text &= seen.is_text
            if seen.stray and not known.stray:
                known.stray = f"{file}: {seen.stray[0]}", seen.stray[1]
        for name, known in self._evidence.items():
            if not known.first_absent and (position := observed[name].first_absent if name in observed else START):
                known.first_absent = f"{file}: {position}"
        self._first_file = self._first_file or file
        self._records += num_records

    def conclude(self) -> Deduced:
        if not self._records:
            raise ShardwrightError("The files hold no records. Check that they are the right ones.")
        if not self._names:
            raise ShardwrightError("No record has any feature. Check that these are the right files.")
        self._declared.check_found(sorted(self._names))
        if not self._evidence:
            raise ShardwrightError("No feature is left. Check --drop.")
        specs = {name: self._complete(name) for name in sorted(self._evidence)}
        if self._plan.vocabulary:
            specs |= self._tokens(specs)
        if (sequences := sum(spec.is_variable for spec in specs.values())) > _MAX_SEQUENCES:
            raise ShardwrightError(
                f"{sequences:,} features vary in length or are absent from some records, and an index takes "
                f"{_MAX_SEQUENCES:,}. Choose some with --schema, or leave some out with --drop."
            )
        lacking = {name: self._records - self._evidence[name].records for name in specs}
        absent = {name: count for name, count in lacking.items() if count}
        notes = [
            f"{self._evidence[name].first_absent}: {quote(name)} is absent from {count:,} of "
            f"{self._records:,} records, first here. So its length varies, and is 0 in those."
            for name, count in absent.items()
        ]
        return Deduced(Schema(features=specs).stored_features(), absent, notes)

    def _complete(self, name: str) -> FeatureSpec:
        spec, known = self._declared.spec(name), self._evidence[name]
        dtype = spec.dtype or (DTYPES[known.kind] if known.is_text else "bytes")
        if known.first_absent and name == self._plan.label:
            raise ShardwrightError(
                f"{known.first_absent}: the label {quote(name)} is absent. Adopt files without labels "
                "on their own, with no --label."
            )
        is_declared_fixed = spec.shape is not None and not spec.is_variable
        if known.first_absent and (is_declared_fixed or encoding_of(dtype) == "raw"):
            raise ShardwrightError(
                f"{known.first_absent}: {quote(name)} is absent, and its declared type needs it in every "
                "record. Leave its type to be inferred."
            )
        shape = spec.shape
        if shape is None:
            is_fixed = len(known.counts) == 1 and 0 not in known.counts and not known.first_absent
            shape = fixed_shape(max(known.counts)) if is_fixed else (None,)
        return spec.replace(dtype=dtype, shape=shape, missing="never")

    def _tokens(self, specs: dict[str, FeatureSpec]) -> dict[str, FeatureSpec]:
        """The features that hold the vocabulary's ids: those declared, or else the only one that can."""
        chosen = [name for name, spec in specs.items() if spec.tokens]
        if not chosen:
            lists = [
                name
                for name, spec in specs.items()
                if (spec.dtype, spec.classes, self._declared.spec(name).shape) == ("int64", None, None)
                and max(self._evidence[name].counts) > 1
                and name != self._plan.label
            ]
            if len(lists) != 1:
                raise ShardwrightError(
                    "Say which feature holds the vocabulary's ids, with --text FEATURE. "
                    + (suggest("", lists) if lists else "None is a list of integers, so perhaps none does.")
                )
            chosen = lists
        for name in chosen:
            if (stray := self._evidence[name].stray) and self._plan.vocabulary:
                problem = stray_id(name, stray[1], self._plan.vocabulary)
                raise ShardwrightError(f"{stray[0]}: {problem}. Check --vocab and --text.")
        return {name: specs[name].replace(tokens=True, shape=(None,)) for name in chosen}


def check_feature_count(file: str, count: int) -> None:
    if count > limits.COLUMNS:
        raise ShardwrightError(
            f"{file}: the records have more than {limits.COLUMNS:,} different features, so their names are "
            "probably data. Such files cannot be adopted."
        )
