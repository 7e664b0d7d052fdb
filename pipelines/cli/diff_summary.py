"""What `prep diff` prints."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shardwright.pipelines.dataset.diff import Change, Diff, Shift
from shardwright.schemas.formatting import counted, listed, size_text, table

_MAX_ROWS, _MAX_CELL_LENGTH = 20, 50


def as_json(diff: Diff) -> str:
    sections = {name: rows for name, rows in vars(diff).items() if name != "same_shards"}
    fields = {name: [row._asdict() for row in rows] for name, rows in sections.items()}
    return json.dumps(fields | {"same_shards": diff.same_shards}, indent=2)


def as_lines(diff: Diff) -> Iterator[str]:
    yield from _section("Options", diff.options, _change_row)
    yield from _section("Inputs", diff.inputs, _input_row)
    yield from _section("Schema", diff.schema, _change_row)
    yield from _section("Counts", diff.counts, _count_row)
    yield from _section("Distributions, the largest move first", diff.distributions, _shift_row)
    if not (diff.options or diff.inputs or diff.schema or diff.counts or diff.distributions):
        yield "The options, inputs, schemas, counts and statistics are the same."
    if diff.same_shards:
        yield f"The shards of {listed(diff.same_shards)} have the same checksums."


def _section(title: str, rows: Sequence[Any], cells: Callable[[Any], list[str]]) -> Iterator[str]:
    if rows:
        yield title
        yield from table(list(map(cells, rows[:_MAX_ROWS])))
    if len(rows) > _MAX_ROWS:
        yield f"  ...and {len(rows) - _MAX_ROWS:,} more, which --json lists"


def _cell(value: Any) -> str:
    text = "none" if value is None or value == () else json.dumps(value, ensure_ascii=False)
    return text[:_MAX_CELL_LENGTH] + "..." * (len(text) > _MAX_CELL_LENGTH)


def _change_row(change: Change) -> list[str]:
    before, after = change.before, change.after
    if isinstance(before, list) and isinstance(after, list) and all(isinstance(each, str) for each in before + after):
        # Two long lists of classes would look alike once they are cut.
        moves = [("added", [*set(after) - set(before)]), ("removed", [*set(before) - set(after)])]
        said = [f"{verb} {listed([*map(_cell, sorted(names))])}" for verb, names in moves if names]
        return [change.name, "; ".join(said) or "in another order"]
    return [change.name, f"{_cell(before)} -> {_cell(after)}"]


def _input_row(change: Change) -> list[str]:
    def facts(entry: dict[str, Any]) -> str:
        size = size_text(entry["num_bytes"]) if "num_bytes" in entry else ""
        files = counted(entry["files"], "file") if "files" in entry else ""
        return ", ".join(filter(None, [size, files, entry.get("split"), entry.get("generation")]))

    before, after = change.before, change.after
    if not (before and after):
        return [change.name, "added" if after else "removed", facts(before or after)]
    verb = "moved" if before.get("digest", 0) == after.get("digest") else "changed"
    return [change.name, verb, f"{facts(before)} -> {facts(after)}"]


def _count_row(change: Change) -> list[str]:
    before, after = change.before or 0, change.after or 0
    return [change.name, f"{before:,} -> {after:,}", f"{after - before:+,}"]


def _shift_row(shift: Shift) -> list[str]:
    move = f"{shift.before} -> {shift.after}"
    return [shift.split, shift.feature, shift.statistic, move, f"{shift.distance:.3f} ({shift.measure})"]
