"""Decontamination: dropping the rows of train that share a phrase with a benchmark.

One task makes an index of the benchmarks' phrases, and every worker holds it: about 100 bytes for each of their words.
"""

import collections
import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.pipelines.build.drop_lists import POSITION_BITS, in_stage_file
from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.row_texts import RowTexts
from shardwright.pipelines.build.screening import ScreenRows
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.build.stage import DROP, Selection
from shardwright.pipelines.core import digests
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.request import InputPattern, Request
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.dataset.draft import ManifestDraft
from shardwright.pipelines.dataset.drops import BENCHMARK_HITS, EXAMPLE_CHARACTERS
from shardwright.pipelines.dataset.inputs import all_inputs
from shardwright.pipelines.engine.job import Artifact, Job, job_cache
from shardwright.pipelines.engine.step import Step
from shardwright.pipelines.readers import discovery, registry
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.readers.staging import from_frame, to_frame
from shardwright.pipelines.text import phrases
from shardwright.pipelines.text.phrases import Matches, PhraseIndex
from shardwright.schemas.columns import nesting
from shardwright.schemas.errors import ShardwrightError, UsageError, option
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import listed
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.ndarrays import Ints

ROLE = "decontaminate"
_ASKED_BY = option("decontaminate")
_INDEX, _CELLS = "benchmark-phrases", "benchmark-cells"
_LEAD_WORDS = 10
"""An example starts this many words before its match."""
_HITS = Artifact("benchmark-hits", dict[str, int])


def _benchmarks(plan: RowPlan) -> dict[int, Source]:
    """By their numbers among the stages' files."""
    files = plan.stage_files if isinstance(plan, DatasetPlan) else []
    return {number: source for number, (role, source) in enumerate(files) if role == ROLE}


def _cells(source: Source, encoding: str | None) -> Iterator[tuple[pa.Array, Ints, Ints]]:
    """Yield all the strings of each batch of a benchmark, with their rows' positions and their columns' numbers."""
    reader = registry.reader_for(source, ReadContext(Options(encoding=encoding)))
    for batch in reader.read(FileRange(source=0)):
        for bad in sorted(batch.bad, key=lambda bad: bad.position):
            where = reader.where(source.display_path, bad.position)
            raise ShardwrightError(f"{bad.describe(where)}. {bad.remedy}, since a benchmark is used whole.")
        columns = (nesting.flatten(column, untyped=False) for column in batch.columns.values())
        if texts := [column for column in columns if nesting.is_text(column.leaves)]:
            rows = np.concatenate([column.rows_of(np.arange(len(column.leaves))) for column in texts])
            numbers = np.repeat(np.arange(len(texts)), [len(column.leaves) for column in texts])
            yield pa.concat_arrays([column.leaves.fill_null("") for column in texts]), batch.positions[rows], numbers


class IndexBenchmarks(Step[DatasetPlan, int]):
    name, title, result_type = "benchmarks", "Reading the benchmarks", int

    def num_tasks(self) -> int:
        return 1

    def work(self, task: int) -> int:
        parts: list[NDArray] = []
        texts: list[pa.RecordBatch] = []
        for number, source in _benchmarks(self.plan).items():
            num_before = len(parts)
            for cells, positions, columns in _cells(source, self.plan.options.encoding):
                entries = phrases.phrases_of(cells, np.unique(positions, return_inverse=True)[1], columns)
                locations = in_stage_file(number, positions)
                entries[:, phrases.FILE], entries[:, phrases.ITEM] = number, locations[entries[:, phrases.ITEM]]
                texts.append(pa.record_batch({"location": locations, "text": cells}))
                parts += [entries] if len(entries) else []
            if len(parts) == num_before:
                raise ShardwrightError(f"{source.display_path}: there is no text in it. Leave it out of {_ASKED_BY}.")
        entries = PhraseIndex.distinct(np.concatenate(parts))
        storage.write(self.job.path(_INDEX), entries.astype("<u8").tobytes())
        storage.write(self.job.path(_CELLS), to_frame(pa.concat_batches(texts)))
        return len(entries)

    def finalize(self) -> None:
        """Later steps read the files."""


@job_cache
def _index(job: Job) -> PhraseIndex:
    return PhraseIndex(np.frombuffer(storage.read(job.path(_INDEX)), "<u8").reshape(-1, phrases.WIDTH))


@job_cache
def _saved_cells(job: Job) -> pa.RecordBatch:
    """Each string of the benchmarks with its row's location, for the report's examples."""
    return from_frame(storage.read(job.path(_CELLS)))


class FindContamination(ScreenRows):
    name, title = "contamination", "Looking for the benchmarks"

    @classmethod
    def stage(cls) -> type[Selection]:
        return Decontamination

    def judge(self, rows: SourceRows, counts: collections.Counter[str]) -> NDArray:
        if rows.split != TRAIN:
            return np.zeros(0, DROP)
        texts = RowTexts(self.job, _ASKED_BY, every=True)
        found = map(_index(self.job).find, itertools.chain(texts.columns(rows), texts.later_parts(rows)))
        matches = Matches(*map(np.concatenate, zip(*found, strict=True)))
        files = np.unique(matches.texts << POSITION_BITS | matches.files) % (1 << POSITION_BITS)
        counts.update(self.plan.stage_files[number][1].name for number in files.tolist())
        matched, firsts = np.unique(matches.texts, return_index=True)
        drops = np.zeros(len(matched), DROP)
        drops["row"], drops["counterpart"] = matched, matches.items[firsts]
        return drops

    def nothing_left(self, counts: collections.Counter[str]) -> str:
        return f"Every row matches {listed(list(counts))}. Check that {_ASKED_BY} does not name the inputs themselves."

    def finalize(self) -> None:
        super().finalize()
        totals = self.totals()
        _HITS.save(self.job, {source.name: totals[source.name] for source in _benchmarks(self.plan).values()})


class Decontamination(Selection):
    steps, reasons, has_counterparts = (IndexBenchmarks, FindContamination), ("in a benchmark",), True

    @classmethod
    def applies(cls, plan: RowPlan) -> bool:
        return bool(_benchmarks(plan))

    @classmethod
    def may_apply(cls, request: Request) -> bool:
        return bool(request.decontaminate)

    @classmethod
    def files(cls, request: Request, plan: DatasetPlan, folder: Callable[[], str] | None) -> list[tuple[str, Source]]:
        given = Request(request.output, tuple(map(InputPattern, request.decontaminate)))
        sources = discovery.plain_files(given, folder, plan.options.encoding) if given.inputs else []
        if plan.base:
            _check_are_the_same(sources, Dataset(plan.output, plan.base))
        return [(ROLE, source) for source in sources]

    def example(self, rows: SourceRows, drop: np.void) -> tuple[str, str]:
        """The row from just before its match, and the benchmark's row."""
        texts = RowTexts(self.job, _ASKED_BY, every=True)
        shown = texts.excerpt(rows, drop["row"])
        for text in reversed([column.slice(drop["row"], 1) for column in texts.columns(rows)]):
            for word in _index(self.job).find(text).words[:1].tolist():
                words = itertools.islice(re.finditer(r"[^\W_]+", text[0].as_py()), max(word - _LEAD_WORDS, 0), None)
                start = next((each.start() for each in words), 0) if word > _LEAD_WORDS else 0
                shown = "..." * bool(start) + text[0].as_py()[start : start + EXAMPLE_CHARACTERS]
        cells = _saved_cells(self.job)
        matched = cells["text"].filter(cells["location"].to_numpy() == drop["counterpart"])
        return shown, "\n".join(matched.to_pylist())[:EXAMPLE_CHARACTERS]

    def record(self, draft: ManifestDraft) -> None:
        draft.add_job_fact(BENCHMARK_HITS, _HITS.load(self.job))


def _check_are_the_same(given: list[Source], dataset: Dataset) -> None:
    """All rows of a dataset are checked against the same benchmarks."""
    earlier = {entry.digest: entry.name for entry in all_inputs(dataset) if entry.role == ROLE}
    digested = {digests.digest_of(source): source for source in given}
    if lacking := [name for digest, name in earlier.items() if digest not in digested]:
        raise UsageError(
            f"The dataset's rows were checked against {listed(lacking)}, and new rows must be too. Pass the same "
            f"files to {_ASKED_BY}."
        )
    if new := [source.display_path for digest, source in digested.items() if digest not in earlier]:
        raise UsageError(
            f"The dataset's rows were not checked against {listed(new)}. Append without it, and then give the whole "
            f"dataset as the input of a job with {_ASKED_BY}."
        )
