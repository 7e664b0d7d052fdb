"""What a dataset stores about its dropped rows, beside their counts."""

import collections
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from shardwright.pipelines.dataset import output_folder
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import Dataset, Manifest

DROPPED_ROWS, DROP_EXAMPLES = "dropped", "drop-examples"
"""Two kinds of job file: the lists of all dropped rows, and a few of those rows with their text."""
REASON_ORDER, BENCHMARK_HITS = "drop_order", "benchmark_hits"
"""Two facts of a job: its reasons in the order of their stages, and the rows that each benchmark file matched."""
MAX_EXAMPLES = 3
"""For each reason."""
EXAMPLE_CHARACTERS = 2_000


class DropExample(NamedTuple):
    entry: dict[str, Any]
    """Its line in the list."""
    text: str | None
    other_text: str | None
    """That of the row that stayed, or of the benchmark's."""


def first_examples(examples: Iterable[DropExample]) -> dict[str, list[DropExample]]:
    """The first few of each reason."""
    by_reason: dict[str, list[DropExample]] = collections.defaultdict(list)
    for example in examples:
        if len(chosen := by_reason[example.entry["reason"]]) < MAX_EXAMPLES:
            chosen.append(example)
    return by_reason


def stored_examples(dataset: Dataset) -> dict[str, list[DropExample]]:
    files = output_folder.job_files(dataset.manifest, DROP_EXAMPLES)
    return first_examples(
        DropExample(*each) for file in files for each in json.loads(checksums.read_checked(dataset, file))
    )


def funnel(manifest: Manifest) -> dict[str, int]:
    """The rows that were lost for each reason, in the order in which that happened."""
    order = [reason for job in manifest.jobs for reason in job.get(REASON_ORDER, ())]
    skipped = manifest.rows.skipped_because
    lost = {reason: count for reason, count in skipped.items() if reason not in order}
    lost |= {"rejected as bad": manifest.rows.rejected} if manifest.rows.rejected else {}
    return lost | {reason: skipped[reason] for reason in order}


def benchmark_hits(manifest: Manifest) -> dict[str, int]:
    hits = collections.Counter[str]()
    for job in manifest.jobs:
        hits.update(job.get(BENCHMARK_HITS, {}))
    return hits
