"""The report's section on dropped rows: how many were left after each reason, and examples beside what they repeat."""

from collections.abc import Iterator

from shardwright.pipelines.dataset import drops
from shardwright.pipelines.dataset.drops import DropExample
from shardwright.pipelines.report import markup
from shardwright.pipelines.report.markup import Content, Html, card, faint, table, tag
from shardwright.schemas.errors import one_line
from shardwright.schemas.format.manifest import Dataset

_SHOWN_CHARACTERS, _LEAD_CHARACTERS = 400, 120


def cards(dataset: Dataset) -> Iterator[Html]:
    manifest = dataset.manifest
    if not (lost := drops.funnel(manifest)):
        return
    read = left = manifest.rows.read
    rows: list[list[Content]] = [["read", "", markup.bar(1, f"{read:,}")]]
    for reason, count in lost.items():
        left -= count
        rows.append([reason, f"{count:,}", markup.bar(left / read, f"{left:,} ({left / read:.1%})")])
    yield card(None, table(("reason", "rows lost", "rows left"), rows, "bars"))
    if hits := drops.benchmark_hits(manifest):
        yield card(None, table(("benchmark", "rows that matched"), ((name, f"{n:,}") for name, n in hits.items())))


def examples(dataset: Dataset) -> Iterator[Html]:
    """Those that have no counterpart are folded away, since a filter has many reasons."""
    by_reason = drops.stored_examples(dataset)
    for reason in (reason for reason in drops.funnel(dataset.manifest) if reason in by_reason):
        if rows := [_side_by_side(example) for example in by_reason[reason] if example.text is not None]:
            other = "the benchmark's row" if "matched_file" in by_reason[reason][0].entry else "the row that stayed"
            header = ("dropped", other)[: max(map(len, rows))]
            shown = tag("summary", f"Examples: {reason}"), table(header, rows, "pairs")
            yield tag("details", shown, class_="card", **{"open": ""} if header[1:] else {})


def _side_by_side(example: DropExample) -> list[Content]:
    """Two near-duplicates are shown from just before they first differ."""
    entry, text, other = example.entry, example.text or "", example.other_text
    pairs = enumerate(zip(text, other or "", strict=False)) if "similarity" in entry else ()
    start = max(next((at for at, (ours, theirs) in pairs if ours != theirs), 0) - _LEAD_CHARACTERS, 0)
    similarity = f", similarity {entry['similarity']:.2f}" if "similarity" in entry else ""
    cells: list[Content] = [[faint(_place(entry, "") + similarity), _excerpt(text, start)]]
    for prefix in (prefix for prefix in ("kept_", "matched_") if f"{prefix}file" in entry):
        cells.append([faint(_place(entry, prefix)), _excerpt(other, start) if other else None])
    return cells


def _place(entry: dict, prefix: str) -> str:
    return entry[f"{prefix}file"] + (f":{entry[f'{prefix}line']}" if f"{prefix}line" in entry else "")


def _excerpt(text: str, start: int) -> str:
    shown = one_line(text[start : start + _SHOWN_CHARACTERS])
    return "..." * bool(start) + shown + "..." * (len(text) > start + _SHOWN_CHARACTERS)
