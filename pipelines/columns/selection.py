"""Which columns become which features, by the options alone. Their types come later."""

import fnmatch
import re
from collections.abc import Callable, Iterable

from shardwright.pipelines.core.names import LABEL, LABEL_POSITIONS, fold_name
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.schema import FeatureSpec, Schema, parse_type
from shardwright.schemas.errors import ShardwrightError, UsageError, quote, suggest


def _matches(column: str, pattern: str) -> bool:
    """A name also matches the fields inside it, such as `user.id` in `user`."""
    column, pattern = fold_name(column), fold_name(pattern)
    return column == pattern or column.startswith(f"{pattern}.") or fnmatch.fnmatchcase(column, pattern)


def _needed(options: Options) -> list[str]:
    joined = [pattern for _, patterns in options.join for pattern in patterns]
    return [*options.text, *joined, *filter(None, [options.label, options.group])]


def column_filter(options: Options, schema: Schema | None) -> Callable[[str], bool]:
    """Tells readers which columns are worth reading. It may let through more than are used."""
    if schema:
        used = [column for name, spec in schema.features.items() for column in spec.columns(name)]
        names = {fold_name(column) for column in (*used, options.group or "")}
        outer = {name[: dot.start()] for name in names for dot in re.finditer(r"\.", name)}
        return lambda column: fold_name(column) in names or fold_name(column) in outer
    if options.label in LABEL_POSITIONS:
        return lambda column: True
    needed = _needed(options)

    def among(column: str, patterns: Iterable[str]) -> bool:
        return any(
            _matches(column, pattern) or fold_name(pattern).startswith(f"{fold_name(column)}.") for pattern in patterns
        )

    return lambda column: (
        among(column, needed)
        or (
            (not options.columns or among(column, options.columns))
            and not any(_matches(column, pattern) for pattern in options.drop)
        )
    )


def label_among(columns: Iterable[str], label: str | None) -> str | None:
    """The column that `label` means: by name, or else by its place."""
    by_fold = {fold_name(column): column for column in columns}
    if label is None or fold_name(label) in by_fold:
        return by_fold.get(fold_name(label or ""))
    if label in LABEL_POSITIONS and len(by_fold) > 1:
        return by_fold.get(LABEL) or list(by_fold.values())[-(label == "last")]
    return None


def choose(columns: list[str], pattern: str, option: str) -> list[str]:
    """The columns that a name or a glob means. There must be one."""
    chosen = [column for column in columns if fold_name(column) == fold_name(pattern)]
    chosen = chosen or [column for column in columns if _matches(column, pattern)]
    if not chosen:
        raise ShardwrightError(f"{option} {quote(pattern)} matches no column. {suggest(pattern, columns)}")
    return chosen


def draft(columns: list[str], unread: list[str], label: str | None, options: Options) -> Schema:
    """A schema with a feature for each chosen column, in the order of the input."""

    def chosen(patterns: Iterable[str], option: str) -> list[str]:
        return list(dict.fromkeys(c for pattern in patterns for c in choose(columns + unread, pattern, option)))

    joins = {name: [c for c in chosen(patterns, "--join") if c != label] for name, patterns in options.join}
    texts = chosen(options.text, "--text")
    kept = set(chosen(options.columns, "--columns") or columns).difference(*joins.values())
    kept = kept.difference(chosen(options.drop, "--drop")).union(texts)
    specs = {column: FeatureSpec() for column in columns if column in kept or column == label}
    for name, joined in joins.items():
        if name in specs or not joined:
            raise UsageError(f"--join {quote(name)} needs a name of its own, and columns other than the label.")
        specs[name] = FeatureSpec(join=tuple(joined))
    if not specs:
        raise UsageError("No column is left. Check --columns and --drop.")
    return Schema(label=label, features=specs)


def with_options(schema: Schema, options: Options) -> Schema:
    """Apply `--type` and `--text`."""
    specs = dict(schema.features)
    changes = [("--type", pattern, parse_type(text).model_dump(exclude_none=True)) for pattern, text in options.types]
    changes += [("--text", pattern, {"tokens": True}) for pattern in options.text]
    for option, pattern, fields in changes:
        for name in choose(list(specs), pattern, option):
            try:
                specs[name] = FeatureSpec.model_validate(specs[name].model_dump() | fields)
            except ValueError:
                raise UsageError(f"{option} does not fit what else is said of {quote(name)}.") from None
    return schema.replace(features=specs)
