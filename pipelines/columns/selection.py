"""Choosing which columns become which features, from the options alone. Their types are inferred later."""

from collections.abc import Callable, Iterable

from shardwright.pipelines.core.names import (
    ANNOTATED_SIZE,
    IDS,
    LABEL,
    LABEL_POSITIONS,
    SYSTEM_PROMPT,
    TOOLS,
    rendered_column,
)
from shardwright.pipelines.core.options import Options
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote, suggest
from shardwright.schemas.features.files import Target
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.features.schema import Schema, parse_type
from shardwright.schemas.format.features import FeatureSpec, loss_mask_name, position_name, segment_name
from shardwright.schemas.formatting import listed
from shardwright.schemas.text.cells import fold_name, is_among, matches, outer_names

_UNTYPED = dict.fromkeys(["type", "media", "sample_rate", "pixel_range", "as_bytes"])


def _needed(options: Options) -> list[str]:
    joined = [pattern for _, patterns in options.join for pattern in patterns]
    named = filter(None, [options.label, options.group, options.time])
    return [*options.text, *options.keep, *joined, *named]


def column_filter(options: Options, schema: Schema | None) -> Callable[[str], bool]:
    """A predicate that tells readers which columns to read. It may accept more columns than are used."""
    if schema:
        used = [column for name, spec in schema.features.items() for column in spec.columns(name)]
        used += [ANNOTATED_SIZE] * any(isinstance(type_of(spec), Target) for spec in schema.features.values())
        if options.chat_features:
            used += [*options.chat, *options.text, options.prompt or "", SYSTEM_PROMPT, TOOLS]
        names = {fold_name(column) for column in (*used, options.group or "", options.time or "")}
        outer = {outer for name in names for outer in outer_names(name)}
        return lambda column: fold_name(column) in names or fold_name(column) in outer or is_among(column, options.keep)
    if options.label in LABEL_POSITIONS:
        return lambda column: True
    needed = _needed(options)

    def matches_any(column: str, patterns: Iterable[str]) -> bool:
        return any(
            matches(column, pattern) or fold_name(pattern).startswith(f"{fold_name(column)}.") for pattern in patterns
        )

    def is_read(column: str) -> bool:
        if matches_any(column, needed):
            return True
        if (options.pack and options.text) or is_among(column, options.drop):
            return False
        return not options.columns or matches_any(column, (*options.columns, *options.categorical))

    return is_read


def label_among(columns: Iterable[str], label: str | None) -> str | None:
    """The column that the `label` option refers to, by name or else by position."""
    by_folded_name = {fold_name(column): column for column in columns}
    if label is None or fold_name(label) in by_folded_name:
        return by_folded_name.get(fold_name(label or ""))
    if label in LABEL_POSITIONS and len(by_folded_name) > 1:
        return by_folded_name.get(LABEL) or list(by_folded_name.values())[-(label == "last")]
    return None


def choose(columns: list[str], pattern: str, option_text: str) -> list[str]:
    """The columns that a name or a glob matches. If there are none, the error blames the option `option_text`."""
    chosen = [column for column in columns if fold_name(column) == fold_name(pattern)]
    chosen = chosen or [column for column in columns if matches(column, pattern)]
    if not chosen:
        raise ShardwrightError(f"{option_text} {quote(pattern)} matches no column. {suggest(pattern, columns)}")
    return chosen


def draft(columns: list[str], unread: list[str], label: str | None, options: Options) -> Schema:
    """A schema with an untyped feature for each chosen column, in input order."""

    def chosen(patterns: Iterable[str], option_text: str) -> list[str]:
        return list(dict.fromkeys(c for pattern in patterns for c in choose(columns + unread, pattern, option_text)))

    joins = {name: [c for c in chosen(patterns, option("join")) if c != label] for name, patterns in options.join}
    texts = chosen(options.text, option("text"))
    kept = set(chosen(options.columns, option("columns")) or columns)
    kept = kept.union(chosen(options.categorical, option("categorical"))).difference(*joins.values())
    kept = kept.difference(chosen(options.drop, option("drop"))).union(texts)
    specs = {column: FeatureSpec() for column in columns if column in kept or column == label}
    for name, joined in joins.items():
        if name in specs or not joined:
            raise UsageError(
                f"{option('join')} {quote(name)} needs a name that no other feature has, and at least one column "
                "other than the label."
            )
        specs[name] = FeatureSpec(join=tuple(joined))
    if not specs:
        raise UsageError(f"No column is left. Check {option('columns')} and {option('drop')}.")
    return Schema(label=label, features=specs)


def without_inputs(schema: Schema, row_names: list[str], options: Options) -> Schema:
    """Mark the columns of row names and of times as no inputs, unless an option asks for them by name."""
    asked_for = set(map(fold_name, (*options.columns, *options.text, *options.categorical, schema.label or "")))
    marked = [name for name in row_names if name in schema.features and fold_name(name) not in asked_for]
    changed = {name: schema.features[name].replace(input=False) for name in marked}
    return schema.replace(features=schema.features | changed)


def with_options(schema: Schema, options: Options) -> Schema:
    """Apply the `types`, `text` and `categorical` options to a schema."""
    specs = dict(schema.features)
    changes = [
        (option("types"), pattern, _UNTYPED | parse_type(text).model_dump(exclude_none=True))
        for pattern, text in options.types
    ]
    changes += [(option("text"), pattern, {"tokens": True}) for pattern in options.text]
    changes += [(option("categorical"), pattern, {"categorical": True}) for pattern in options.categorical]
    for option_text, pattern, fields in changes:
        for name in choose(list(specs), pattern, option_text):
            is_by_glob = fold_name(name) != fold_name(pattern)
            if "categorical" in fields and is_by_glob and (name == schema.label or is_among(name, options.keep)):
                continue
            changed = fields
            if "categorical" in fields and specs[name].dtype == "string":
                is_typed = is_among(name, [typed for typed, _ in options.types])
                changed = fields | {"dtype": None, "missing": None, "holds": "codes" if is_typed else None}
            try:
                specs[name] = FeatureSpec.model_validate(specs[name].model_dump() | changed)
            except ValueError:
                raise UsageError(f"{option_text} conflicts with the other settings of {quote(name)}.") from None
    return schema.replace(features=specs)


def with_kept(schema: Schema, columns: list[str], options: Options) -> Schema:
    """Make the columns of the `keep` option no inputs. One that is also text, a category or the label gets a copy."""
    specs = dict(schema.features)
    by_column = {fold_name(spec.columns(name)[0]): name for name, spec in specs.items() if not spec.join}
    copied = {spec.column for spec in specs.values() if spec.input is False}
    for column in (column for pattern in options.keep for column in choose(columns, pattern, option("keep"))):
        name = by_column.get(fold_name(column), column)
        spec = specs.get(name, FeatureSpec())
        if not (type_of(spec).loses_values or spec.join or name == schema.label):
            specs[name] = spec.replace(input=False)
        elif column not in copied:
            name = f"{column}_original"
            while name in specs:
                name += "_"
            specs[name] = FeatureSpec(column=column, input=False)
    return schema.replace(features=specs)


def for_new_data(schema: Schema, columns: list[str]) -> Schema:
    """Loosen another dataset's schema, so that an empty cell is a missing value and not a bad row.

    The columns that only describe a row, such as its id, may be absent, and have their types inferred again.
    """
    found, specs = set(map(fold_name, columns)), {}
    for name, spec in schema.features.items():
        if spec.input is False and not found.issuperset(map(fold_name, spec.columns(name))):
            continue
        if spec.input is False and spec.dtype in ("int64", "float64") and type_of(spec).reads_numbers:
            spec = spec.replace(dtype=None)
        if spec.missing == "never" and not type_of(spec).stores_missing:
            spec = spec.replace(missing=None)
        specs[name] = spec
    return schema.replace(features=specs)


def for_chats(options: Options) -> Schema:
    """The features of the `chat` and `prompt` options."""
    spec = FeatureSpec(dtype="int64", shape=(None,), tokens=True, loss_mask=True, missing="never")
    return Schema(features={name: spec.replace(column=rendered_column(name)) for name in options.chat_features})


def for_packing(schema: Schema, options: Options) -> tuple[Schema, list[str]]:
    """Keep only the feature of tokens, under the name `ids`, and the kept columns. Also returns a note on the rest."""
    texts = schema.tokens
    if schema.label:
        raise UsageError(
            f"{option('pack')} puts several documents in a row, which then has no label. Leave out {option('labels')}, "
            "or the schema's label."
        )
    if len(texts) != 1:
        raise UsageError(
            f"{option('pack')} takes one column of text, and there are {len(texts)}. Name one with {option('text')}, "
            f"or join them in a {option('transform')}."
        )
    spec = schema.features[texts[0]]
    if spec.longest:
        raise UsageError(f"{option('pack')} loses no token. Remove the length of {quote(texts[0])} from the schema.")
    kept = {
        n: each
        for n, each in schema.features.items()
        if each.input is False and is_among(each.columns(n)[0], options.keep)
    }
    for name in kept.keys() & {IDS, f"{IDS}_spans", loss_mask_name(IDS), segment_name(IDS), position_name(IDS)}:
        raise UsageError(f"Packed rows need the name {quote(name)}. Rename that column in a {option('transform')}.")
    others = [quote(name) for name in schema.features if name != texts[0] and name not in kept]
    note = f"Packed rows leave out {listed(others, 8)}. To store a column for each segment, pass {option('keep')}."
    return Schema(features={IDS: spec.replace(column=spec.columns(texts[0])[0])} | kept), [note] * bool(others)
