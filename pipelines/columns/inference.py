"""Completing a schema from the profiles of the whole input.

A column gets the plainest type that holds all its values. Where no type does, it gets the commonest, and the
other rows are then found as bad rows, each at its own place.
"""

import json
import re
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines.columns.profile import UNSUPPORTED, Occurrence, Profile, Reading
from shardwright.pipelines.core.names import fold_name
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.schema import FeatureSpec, Schema
from shardwright.schemas.errors import ShardwrightError, UsageError, quote, suggest
from shardwright.schemas.format.features import DType, Shape
from shardwright.schemas.format.statistics import MAX_CLASSES

_FLOAT32_WHOLE = 2.0**24
"""Above this, float32 changes even whole numbers."""
_FLOAT32_SMALLEST = float(np.finfo(np.float32).tiny)
_MOSTLY = 0.5
_FEW_CLASSES = 100
_WHOLE = re.compile(r"-?[0-9]+([.,]0*)?")
_DRESSED_NUMBER = re.compile(r"[-(]?[$€£¥] ?\d[\d.,]*\)?|-?\d[\d.,．]*( ?[%$€£¥]|\s[^\W\d]{1,3})?")
"""With a currency, a unit, or the digits of another script."""
_WORDS = ("text", "code")


@dataclass
class Findings:
    """The profiles of all columns, by folded name."""

    profiles: dict[str, Profile] = field(default_factory=dict)
    rows: int = 0
    train_rows: int = 0
    delimiters: list[str] = field(default_factory=list)


@dataclass
class Inferred:
    schema: Schema
    decimal: str
    notes: list[str] = field(default_factory=list)
    may_reject: bool = False
    """Whether some rows may not fit the schema."""


def infer(schema: Schema, findings: Findings, options: Options, keeps_lengths: bool = False) -> Inferred:
    profiles = {name: [_profile(findings, c) for c in spec.columns(name)] for name, spec in schema.features.items()}
    schema = _with_tokens(schema, profiles, options)
    undecided = [
        profile
        for name, spec in schema.features.items()
        for profile in profiles[name]
        if not (spec.tokens or spec.classes or spec.dtype in ("string", "bytes"))
    ]
    result = Inferred(schema, options.decimal or _decimal_mark(undecided, findings.delimiters))
    specs = {name: _complete(name, spec, profiles[name], findings, result) for name, spec in schema.features.items()}
    result.schema = schema.replace(features=specs)
    if not keeps_lengths:
        result.schema = with_lengths(result.schema, options, _stretchable(schema, profiles))
    return result


def with_lengths(schema: Schema, options: Options, stretchable: tuple[str, ...] = ()) -> Schema:
    """Apply `--max-length` and `--pad-to` to the sequences; if there are none, to the `stretchable` lists."""
    lengths = {name: value for name in ("max_length", "pad_to") if (value := getattr(options, name))}
    if not lengths:
        return schema
    specs = dict(schema.features)
    names = [name for name, spec in specs.items() if spec.is_variable] or stretchable
    if not names:
        raise UsageError("--max-length and --pad-to count steps, and no feature is a sequence. Text needs --vocab.")
    for name in names:
        specs[name] = specs[name].replace(shape=(None, *(specs[name].shape or ())[1:]), **lengths)
    return schema.replace(features=specs)


def _stretchable(schema: Schema, profiles: dict[str, list[Profile]]) -> tuple[str, ...]:
    """Lists that have one length only by chance, as far as anyone has said."""
    return tuple(
        name
        for name, spec in schema.features.items()
        if spec.shape is None and not profiles[name][0].holes and _commonest_shape(profiles[name][0])[:1] == (None,)
    )


def _profile(findings: Findings, column: str) -> Profile:
    if fold_name(column) not in findings.profiles:
        advice = suggest(column, [profile.name for profile in findings.profiles.values()])
        raise ShardwrightError(f"The input has no column {quote(column)}, which the schema needs. {advice}")
    return findings.profiles[fold_name(column)]


def _with_tokens(schema: Schema, profiles: dict[str, list[Profile]], options: Options) -> Schema:
    """With a vocabulary and no `--text`: lists of strings, or else the one column that can be the text."""
    if not options.vocab or any(spec.tokens for spec in schema.features.values()):
        return schema
    strings = [
        name
        for name, spec in schema.features.items()
        if name != schema.label and not (spec.join or spec.classes) and "text" in profiles[name][0].readings["."].kinds
    ]
    chosen = [name for name in strings if profiles[name][0].lengths]
    chosen = chosen or [name for name in strings if fold_name(name) == "text" or len(strings) == 1]
    if not chosen:
        raise ShardwrightError(
            "Say which column holds the text, with --text COLUMN. "
            + (suggest("", strings) if strings else "None holds strings, so perhaps no vocabulary is needed.")
        )
    tokens = {name: schema.features[name].replace(tokens=True) for name in chosen}
    return schema.replace(features=schema.features | tokens)


def _decimal_mark(profiles: list[Profile], delimiters: list[str]) -> str:
    """One column that is numbers under only one mark settles it for all."""
    evidence: dict[str, tuple[Profile, Occurrence]] = {}
    for profile in profiles:
        point, comma = profile.readings["."], profile.readings[","]
        strays = [reading.kinds["text"].count if "text" in reading.kinds else 0 for reading in (point, comma)]
        better = comma if strays[1] < strays[0] else point
        if _number_share(better) <= _MOSTLY:
            continue
        if strays[1] < strays[0] and "," in comma.marks:
            evidence.setdefault(",", (profile, comma.marks[","]))
        elif strays[0] < strays[1]:
            evidence.setdefault(".", (profile, point.marks.get(".") or point.marks[","]))
        elif unsure := point.marks.get(",") or (point.marks.get(".") if ";" in delimiters else None):
            evidence.setdefault("either", (profile, unsure))
    sure = evidence.keys() - {"either"}
    if sure == {"."} or not evidence:
        return "."
    if sure == {","} and "," not in delimiters:
        return ","
    profile, seen = evidence.get(",") or evidence["either"]
    raise ShardwrightError(
        f"{seen.where}: column {quote(profile.name)}: {quote(seen.text)} depends on the decimal mark, and the "
        f"file does not settle it. Pass --decimal . or --decimal , or keep the column as text with --type."
    )


def _number_share(reading: Reading) -> float:
    counts = {kind: seen.count for kind, seen in reading.kinds.items() if kind != "absent"}
    others = sum(counts.get(kind, 0) for kind in ("text", "bool", "bytes"))
    return 1 - others / max(sum(counts.values()), 1)


def _complete(
    name: str, spec: FeatureSpec, profiles: list[Profile], findings: Findings, result: Inferred
) -> FeatureSpec:
    reading, first, is_label = Reading(), profiles[0], name == result.schema.label
    for profile in profiles:
        reading.merge(profile.readings[result.decimal])
    for kind, seen in reading.kinds.items():
        if kind.startswith(UNSUPPORTED):
            raise ShardwrightError(
                f"{seen.where}: column {quote(name)} holds {quote(kind.removeprefix(UNSUPPORTED))}, "
                "which makes no feature. Leave it out with --drop."
            )
    shape = _shape(spec, first)
    dtype = "int64" if spec.tokens or spec.classes is not None else spec.dtype
    if dtype is None:
        dtype = _dtype(reading, bool(shape), joined=bool(spec.join))
        result.notes += _doubts(name, dtype, reading, first.values if is_label else None)
    is_numeric = dtype not in ("string", "bytes") and not spec.tokens and spec.classes is None
    absent = "absent" in reading.kinds and is_numeric
    lacking = absent or any(profile.rows < findings.rows for profile in profiles)
    result.may_reject |= (is_label and lacking) or not _surely_fits(spec, shape, first, reading)
    if is_label:
        # A training row must have its label. Other splits may go without.
        elsewhere = findings.rows - findings.train_rows
        lacking = first.rows - first.train_rows < elsewhere or (absent and elsewhere > 0)
    by_element = None not in shape and bool(shape) and (first.holes > 0 or (bool(spec.join) and lacking))
    missing = spec.missing or ("elements" if by_element and not is_label else "rows" if lacking else "never")
    spec = spec.replace(dtype=dtype, shape=shape, missing=missing)
    return _with_classes(name, spec, first) if is_label and dtype == "string" and not shape else spec


def _shape(spec: FeatureSpec, profile: Profile) -> Shape:
    if spec.tokens or spec.join:
        return (len(spec.join) if spec.join else None,)
    if spec.shape is not None:
        return spec.shape
    shape = _commonest_shape(profile)
    is_steady = shape[:1] == (None,) and profile.lengths[0] == profile.lengths[1] > 0
    return (profile.lengths[0], *shape[1:]) if is_steady and not (spec.max_length or spec.pad_to) else shape


def _surely_fits(given: FeatureSpec, shape: Shape, profile: Profile, reading: Reading) -> bool:
    """Whether the profile shows that no row will be refused."""
    if given != FeatureSpec(column=given.column, tokens=given.tokens) or profile.holes:
        return False
    if any(kind.startswith("huge") or kind in ("bytes", "uint64") for kind in reading.kinds):
        return False
    if profile.lengths[:1] == [0] and shape[:1] != (None,):
        return False
    fitting = [(), (None,)] if given.tokens else [shape, (None, *shape[1:])] if shape else [()]
    return all(tuple(json.loads(seen)) in fitting for seen in profile.shapes) and len(profile.shapes) < 2


def _doubts(name: str, dtype: str, reading: Reading, labels: list[str] | None) -> list[str]:
    """Warnings where the type that holds every value is probably not the one that was meant."""
    stray = reading.kinds.get("text") or reading.kinds.get("bool")
    if dtype == "string" and stray and _number_share(reading) > _MOSTLY:
        return [
            f"{stray.where}: column {quote(name)} is mostly numbers, but {quote(stray.text)} is not one, so all of "
            "it is kept as text. To get numbers, fix the row, or pass --type with --on-bad-row skip."
        ]
    if dtype == "string" and stray and _DRESSED_NUMBER.fullmatch(stray.text):
        return [f"{stray.where}: column {quote(name)} is kept as text, since {quote(stray.text)} is no plain number."]
    if dtype.startswith("float") and labels and len(labels) <= _FEW_CLASSES and all(map(_WHOLE.fullmatch, labels)):
        return [f"The label {quote(name)} holds floats, which means regression. For classes, pass --type {name}=int64."]
    return []


def _commonest_shape(profile: Profile) -> Shape:
    counts = {tuple(json.loads(shape)): seen.count for shape, seen in profile.shapes.items()}
    possible = [shape for shape in counts if 0 not in shape]
    return max(possible, key=counts.__getitem__, default=(None,) if profile.lengths else ())


def _dtype(reading: Reading, is_tensor: bool, joined: bool) -> DType:
    kinds = reading.kinds.keys() - {"absent"}
    if joined:
        # A vector is numbers. A cell that is not one is a bad row.
        kinds = {"int" if kind in ("code", "bool") else kind for kind in kinds} - {"text", "bytes"}
    if "bytes" in kinds:
        return "bytes"
    if kinds.intersection(_WORDS) or ("bool" in kinds and len(kinds) > 1):
        return "string"
    is_wide = reading.largest > _FLOAT32_WHOLE or reading.smallest < _FLOAT32_SMALLEST or "huge float" in kinds
    if kinds & {"float", "huge float"}:
        kinds = kinds - {"float", "huge float", "int", "huge int"} | {"float64" if is_wide else "float32"}
    names = ["int64" if kind in ("int", "huge int") else kind for kind in kinds]
    if "uint64" in names and not any(name.startswith("float") for name in names):
        return "uint64"
    dtype = np.result_type(*names or ["float32"])
    # Small types stay small in tensors. Otherwise use the lists that every reader of Examples expects.
    if dtype.kind in "iu" and (dtype.itemsize > 2 or not is_tensor):
        return "int64"
    return "float32" if dtype == np.float16 and not is_tensor else dtype.name  # type: ignore[return-value]


def _with_classes(name: str, spec: FeatureSpec, profile: Profile) -> FeatureSpec:
    if profile.values is None:
        raise ShardwrightError(
            f"The label {quote(name)} has more than {MAX_CLASSES:,} different values, too many for classes. "
            "Check --label."
        )
    return spec.replace(dtype="int64", classes=tuple(sorted(profile.values)))
