"""Completing a schema from the profiles of the whole input.

A column gets the simplest type that holds all its values. If no type holds them all, it gets the most common one,
and a later pass reports each of the other rows as a bad row, with its location.
"""

import json
import re
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines.columns import notes, selection
from shardwright.pipelines.columns.profile import UNSUPPORTED, Occurrence, Profile, ValueSummary
from shardwright.pipelines.core.options import Options
from shardwright.schemas.columns import classes
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote, suggest
from shardwright.schemas.features.registry import class_names, holds_files, type_of
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import DType, FeatureSpec, Shape
from shardwright.schemas.format.statistics import MAX_CLASSES
from shardwright.schemas.text.cells import fold_name, is_among, is_missing_number
from shardwright.schemas.text.identity import canonical

_FLOAT32_MAX_EXACT_INTEGER = 2.0**24
"""Above this, float32 cannot represent every whole number."""
_FLOAT32_SMALLEST = float(np.finfo(np.float32).tiny)
_STRING_KINDS = ("text", "code")


@dataclass
class Findings:
    """The profiles of all columns, keyed by `fold_name` of the column's name, and the totals of the input."""

    profiles: dict[str, Profile] = field(default_factory=dict)
    rows: int = 0
    train_rows: int = 0
    delimiters: list[str] = field(default_factory=list)
    may_lack_labels: bool = False
    """Whether even rows of train may have no label, as new data to predict on may."""


@dataclass
class Inferred:
    """A complete schema, with the decimal mark to read it by and any warnings for the user."""

    schema: Schema
    decimal: str
    notes: list[str] = field(default_factory=list)
    may_reject: bool = False
    """Whether some rows may not fit the schema."""


def infer(schema: Schema, findings: Findings, options: Options, is_inherited: bool = False) -> Inferred:
    """`is_inherited` says that the schema is an existing dataset's, whose way of reading values is final."""
    schema = _with_tokens(schema, _profiles_of(schema, findings), options)
    schema, left_out = selection.for_packing(schema, options) if options.pack else (schema, [])
    profiles = _profiles_of(schema, findings)
    undecided = [
        profile for name, spec in schema.features.items() for profile in profiles[name] if type_of(spec).reads_numbers
    ]
    result = Inferred(schema, options.decimal or _decimal_mark(undecided, findings, schema.decimal), left_out)
    if result.decimal == "," and not options.decimal:
        result.notes.append("Took the comma as the decimal mark.")
    specs = {}
    for name, spec in schema.features.items():
        is_text = "text" in profiles[name][0].summaries["."].kinds
        if options.window and is_text and spec == FeatureSpec() and name != schema.label:
            spec = spec.replace(categorical=True)  # A model takes no list of strings.
        spec = spec if is_inherited else _with_notation(spec, profiles[name], result.decimal)
        specs[name] = _complete(name, spec, profiles[name], findings, options, result)
    has_commas = result.decimal == "," or any(
        "," in profile.summaries["."].marks and profile.summaries["."].is_mostly_numbers for profile in undecided
    )
    result.schema = schema.replace(features=specs, decimal=result.decimal if has_commas else schema.decimal)
    if not is_inherited:
        result.schema = with_lengths(result.schema, options, _possible_sequences(schema, profiles))
    return result


def with_lengths(schema: Schema, options: Options, fallback_names: tuple[str, ...] = ()) -> Schema:
    """Apply the `max_length` and `pad_to` options to the sequences, or if there are none, to `fallback_names`."""
    lengths = {name: value for name in ("max_length", "pad_to") if (value := getattr(options, name))}
    if not lengths:
        return schema
    specs = dict(schema.features)
    names = [name for name, spec in specs.items() if spec.is_variable] or fallback_names
    if not names:
        raise UsageError(
            f"{option('max_length')} and {option('pad_to')} apply to sequences, and no feature is a sequence. To make "
            f"text a sequence of tokens, pass {option('vocab', 'auto')}."
        )
    for name in names:
        specs[name] = specs[name].replace(shape=(None, *(specs[name].shape or ())[1:]), **lengths)
    return schema.replace(features=specs)


def _possible_sequences(schema: Schema, profiles: dict[str, list[Profile]]) -> tuple[str, ...]:
    """The list features with no declared shape. Their rows may all have the same length only by chance."""
    return tuple(
        name
        for name, spec in schema.features.items()
        if spec.shape is None
        and not profiles[name][0].num_gaps
        and _most_common_shape(profiles[name][0])[:1] == (None,)
    )


def _profiles_of(schema: Schema, findings: Findings) -> dict[str, list[Profile]]:
    return {name: [_profile(findings, c) for c in spec.columns(name)] for name, spec in schema.features.items()}


def _profile(findings: Findings, column: str) -> Profile:
    if fold_name(column) not in findings.profiles:
        advice = suggest(column, [profile.name for profile in findings.profiles.values()])
        raise ShardwrightError(f"The input has no column {quote(column)}, which the schema needs. {advice}")
    return findings.profiles[fold_name(column)]


def _with_tokens(schema: Schema, profiles: dict[str, list[Profile]], options: Options) -> Schema:
    """Choose the features to tokenize, if there is a vocabulary and the `text` option names none.

    They are the lists of strings, or else the only column of strings, or else the column named `text`.
    """
    if not options.vocab or schema.tokens:
        return schema
    strings = [
        name
        for name, spec in schema.features.items()
        if name != schema.label
        and type_of(spec).may_become_tokens
        and not (spec.join or spec.input is False)
        and "text" in profiles[name][0].summaries["."].kinds
    ]
    chosen = [name for name in strings if profiles[name][0].lengths]
    chosen = chosen or [name for name in strings if fold_name(name) == "text" or len(strings) == 1]
    if not chosen:
        raise ShardwrightError(
            f"Say which column holds the text, with {option('text', 'COLUMN')}. "
            + (suggest("", strings) if strings else "No column holds strings, so a vocabulary may not be needed.")
        )
    tokens = {name: schema.features[name].replace(tokens=True) for name in chosen}
    return schema.replace(features=schema.features | tokens)


def _decimal_mark(profiles: list[Profile], findings: Findings, earlier: str | None) -> str:
    """Choose the decimal mark. A column that parses as numbers with only one of the marks decides for all columns.

    Without such a column the schema's `earlier` mark holds, except for new data, which may be saved another way.
    """
    evidence: dict[str, tuple[Profile, Occurrence]] = {}
    delimiters = findings.delimiters
    for profile in profiles:
        point, comma = profile.summaries["."], profile.summaries[","]
        text_counts = [summary.kinds["text"].count if "text" in summary.kinds else 0 for summary in (point, comma)]
        better = comma if text_counts[1] < text_counts[0] else point
        if not better.is_mostly_numbers:
            continue
        if text_counts[1] < text_counts[0] and "," in comma.marks:
            evidence.setdefault(",", (profile, comma.marks[","]))
        elif text_counts[0] < text_counts[1]:
            evidence.setdefault(".", (profile, point.marks.get(".") or point.marks[","]))
        elif point.unit not in (None, "%") and "," in point.marks and delimiters == [","]:
            evidence.setdefault(".", (profile, point.marks[","]))  # Such a file's $1,200 is no dollar and a fifth.
        elif ambiguous := point.marks.get(",") or (point.marks.get(".") if ";" in delimiters else None):
            evidence.setdefault("either", (profile, ambiguous))
    certain = evidence.keys() - {"either"}
    fits_earlier = delimiters == ([";"] if earlier == "," else [","])
    if earlier and fits_earlier and not certain and not (evidence and findings.may_lack_labels):
        return earlier
    if certain == {"."} or not evidence:
        return "."
    if certain == {","} and "," not in delimiters:
        return ","
    profile, seen = evidence.get(",") or evidence["either"]
    raise ShardwrightError(
        f"{seen.where}: column {quote(profile.name)}: {quote(seen.text)} depends on the decimal mark, and the "
        f"file does not show which one it uses. Pass {option('decimal', '.')} or {option('decimal', ',')} to say "
        f"which, or keep the column as text with {option('types')}."
    )


def _with_notation(spec: FeatureSpec, profiles: list[Profile], decimal: str) -> FeatureSpec:
    """Say what a categorical column holds, and which sign a column of the given numeric type is written with."""
    spec = type_of(spec).with_notation(spec, holds_numbers=profiles[0].has_numbers and not profiles[0].has_text)
    if spec.dtype is None or not type_of(spec).reads_numbers:
        return spec
    return spec.replace(unit=spec.unit or _summary_of(profiles, decimal).unit)


def _summary_of(profiles: list[Profile], decimal: str) -> ValueSummary:
    summary = ValueSummary()
    for profile in profiles:
        summary.merge(profile.summaries[decimal])
    return summary


def _complete(
    name: str, spec: FeatureSpec, profiles: list[Profile], findings: Findings, options: Options, result: Inferred
) -> FeatureSpec:
    summary, first, is_label = _summary_of(profiles, result.decimal), profiles[0], name == result.schema.label
    for kind, seen in summary.kinds.items():
        if kind.startswith(UNSUPPORTED):
            raise ShardwrightError(
                f"{seen.where}: column {quote(name)} holds {quote(kind.removeprefix(UNSUPPORTED))}, "
                f"which cannot be stored as a feature. Leave it out with {option('drop')}."
            )
    shape, as_classes = _shape(spec, first), type_of(spec).as_label(spec) if is_label else None
    is_text = spec.dtype == "string" or spec.holds == "codes"
    spec = as_classes or spec
    if type_of(spec).stores_missing:
        result.may_reject |= not _all_rows_fit(spec.replace(categorical=None, holds=None), shape, first, summary)
        return spec.replace(dtype=type_of(spec).dtype, shape=shape, missing="never", ids=None)
    if is_label and first.class_names and (named := type_of(spec).with_class_names(spec, first.class_names)) != spec:
        spec = named
        result.notes.append(f"Took the names of the classes of {quote(name)} from the file, where -1 means no label.")
    describes_media = spec.input is False and any(map(holds_files, result.schema.features.values()))
    is_kept = spec.input is False and (findings.may_lack_labels or is_among(first.name, options.keep))
    is_asked_for = is_kept or fold_name(first.name) == fold_name(options.time or "")
    if spec.dtype is None and not (describes_media or is_asked_for):
        result.notes += notes.on_use(name, spec, first, summary)
    dtype = type_of(spec).dtype or spec.dtype
    if dtype is None:
        dtype = _dtype(summary, bool(shape), joined=bool(spec.join))
        if is_label and not shape and _are_integers_spelled_two_ways(summary, first.values, result.decimal):
            dtype, result.may_reject = "int64", True  # A float may be NaN.
        if is_kept:
            dtype = _exact_dtype(dtype, summary)
        else:
            result.notes += notes.on_type(name, dtype, summary, first.values if is_label else None)
    is_numeric = dtype not in ("string", "bytes") and type_of(spec).reads_numbers
    absent = "absent" in summary.kinds and is_numeric
    if spec.holds == "numbers":
        absent = any(map(is_missing_number, first.values or ()))
    unit = (spec.unit or (None if spec.dtype else summary.unit)) if is_numeric else None
    result.notes += notes.on_numbers(name, unit, summary) if is_numeric else []
    has_missing = absent or any(profile.rows < findings.rows for profile in profiles)
    result.may_reject |= (is_label and has_missing) or not _all_rows_fit(spec, shape, first, summary)
    if is_label and not findings.may_lack_labels:
        # Every training row must have a label. Rows of other splits may lack one.
        non_train_rows = findings.rows - findings.train_rows
        has_missing = first.rows - first.train_rows < non_train_rows or (absent and non_train_rows > 0)
    may_have_gaps = type_of(spec).may_have_gaps and (shape == (None,) or (bool(shape) and None not in shape))
    by_element = may_have_gaps and (first.num_gaps > 0 or (bool(spec.join) and has_missing))
    missing = spec.missing or ("elements" if by_element and not is_label else "rows" if has_missing else "never")
    spec = spec.replace(dtype=dtype, shape=shape, missing=missing, unit=unit)
    if is_label and dtype == "string" and (as_classes or not shape):
        return _with_classes(name, spec, first, is_text)
    if is_label and class_names(spec) and first.spellings:
        _check_classes(name, class_names(spec), first.spellings)
    return spec


def _shape(spec: FeatureSpec, profile: Profile) -> Shape:
    if spec.join:
        return (len(spec.join),)
    if (known := type_of(spec).inferred_shape(spec, has_lists=bool(profile.lengths))) is not None:
        return known
    shape = _most_common_shape(profile)
    has_one_length = shape[:1] == (None,) and profile.lengths[0] == profile.lengths[1] > 0
    return (profile.lengths[0], *shape[1:]) if has_one_length and not (spec.max_length or spec.pad_to) else shape


def _all_rows_fit(given: FeatureSpec, shape: Shape, profile: Profile, summary: ValueSummary) -> bool:
    """Whether the profile proves that no row will be rejected."""
    if given.replace(column=None, tokens=None, input=None) != FeatureSpec() or profile.num_gaps:
        return False
    if any(kind.startswith("huge") or kind in ("bytes", "uint64") for kind in summary.kinds):
        return False
    if profile.lengths[:1] == [0] and shape[:1] != (None,):
        return False
    fitting = [type_of(given).row_shape(given.replace(shape=shape), 0), (None, *shape[1:]) if shape else ()]
    return all(tuple(json.loads(seen)) in fitting for seen in profile.shapes) and len(profile.shapes) < 2


def _most_common_shape(profile: Profile) -> Shape:
    counts = {tuple(json.loads(shape)): seen.count for shape, seen in profile.shapes.items()}
    possible = [shape for shape in counts if 0 not in shape]
    return max(possible, key=counts.__getitem__, default=(None,) if profile.lengths else ())


def _dtype(summary: ValueSummary, is_tensor: bool, joined: bool) -> DType:
    kinds = summary.kinds.keys() - {"absent"}
    if joined:
        # Joined columns make a vector of numbers, so a cell that is not a number makes a bad row.
        kinds = {"int" if kind in ("code", "bool") else kind for kind in kinds} - {"text", "bytes"}
    if "bytes" in kinds:
        return "bytes"
    if kinds.intersection(_STRING_KINDS) or ("bool" in kinds and len(kinds) > 1):
        return "string"
    if summary.has_mixed_units and not joined:
        return "string"
    needs_float64 = (
        summary.largest > _FLOAT32_MAX_EXACT_INTEGER or summary.smallest < _FLOAT32_SMALLEST or "huge float" in kinds
    )
    if kinds & {"float", "huge float"}:
        kinds = kinds - {"float", "huge float", "int", "huge int"} | {"float64" if needs_float64 else "float32"}
    names = ["int64" if kind in ("int", "huge int") else kind for kind in kinds]
    if "uint64" in names and not any(name.startswith("float") for name in names):
        return "uint64"
    dtype = np.result_type(*names or ["float32"])
    # Tensors keep small dtypes. Everything else uses the int64 and float lists that any parser of Examples expects.
    if dtype.kind in "iu" and (dtype.itemsize > 2 or not is_tensor):
        return "int64"
    return "float32" if dtype == np.float16 and not is_tensor else dtype.name  # type: ignore[return-value]


def _are_integers_spelled_two_ways(summary: ValueSummary, labels: list[str] | None, decimal: str) -> bool:
    """Whether a label has integers, and floats that are few and whole, as when pandas saved one of its files."""
    is_float = {kind.startswith("float") for kind in summary.kinds if kind.startswith(("float", "int", "uint"))}
    if len(is_float) < 2 or not labels or len(labels) > 4 * notes.MAX_LIKELY_CLASSES:
        return False
    values = {canonical(label, decimal) for label in labels if not is_missing_number(label)}
    return len(values) <= notes.MAX_LIKELY_CLASSES and all(
        re.fullmatch("-?(0|[1-9][0-9]{0,8})", each) for each in values
    )


def _exact_dtype(dtype: DType, summary: ValueSummary) -> DType:
    """A kept column is written out again, so none of its values may be rounded or refused."""
    if any(kind.startswith("huge") for kind in summary.kinds):
        return "string"
    return "float64" if dtype == "float32" and "float" in summary.kinds else dtype


def _with_classes(name: str, spec: FeatureSpec, profile: Profile, is_text: bool) -> FeatureSpec:
    if profile.values is None:
        raise ShardwrightError(
            f"The label {quote(name)} has more than {MAX_CLASSES:,} distinct values, which is too many for classes. "
            f"Check {option('label')}."
        )
    values = [value for value in profile.values if not (spec.holds and is_missing_number(value))]
    names = classes.class_names(values, profile.spellings or classes.Spellings(), is_text)
    return spec.replace(dtype="int64", classes=names)


def _check_classes(name: str, known: tuple[str, ...], spellings: classes.Spellings) -> None:
    for value, clash in classes.merged_wrongly(spellings.clashes, known):
        raise ShardwrightError(
            f"{clash.file}: the label {quote(name)} has both {quote(clash.first)} and {quote(clash.second)}, and "
            f"{quote(value)} is no known class. If they are one class, spell them alike. Otherwise prepare all the "
            "files in one job."
        )
