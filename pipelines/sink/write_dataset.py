"""The Beam transform that users put at the end of their own pipelines."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from shardwright.pipelines.core.declarations import Command, check_split_name
from shardwright.pipelines.core.keywords import FilePath, make_request, takes_options
from shardwright.pipelines.engine import graph
from shardwright.pipelines.runners import dataflow, remote
from shardwright.pipelines.sink.jobs import SinkJobs
from shardwright.schemas.errors import UsageError
from shardwright.schemas.format.naming import TRAIN


class WriteDataset(beam.PTransform):
    """End a bounded pipeline with a whole dataset: `rows | WriteDataset(output, label="species")`.

    The input is a PCollection, or a dict of them by split. Its elements are dicts, Beam rows, named tuples or Arrow
    batches. The output is a PCollection of one `DatasetResult`, which appears once the manifest is committed.

    A PCollection has no order, so rows are written in the order of a hash of their contents. That order looks random,
    and is the same on every runner. Identical rows end up next to each other unless `shuffle` is set.

    A bundle that is retried adds no duplicates. A second writer of `output` is refused.

    Args:
        output: The dataset's folder, which every worker must be able to reach. The other arguments are as in
            `to_tfrecord`.

    Raises:
        ShardwrightError: For bad options, while the pipeline is built. Bad rows fail the pipeline with the same error.
    """

    @takes_options(Command.WRITE_DATASET)
    def __init__(self, output: FilePath, **keywords: Any) -> None:
        self._request = make_request((), output, keywords)
        super().__init__()

    def expand(self, rows: Any) -> beam.PCollection:  # Beam logs a warning about any more exact type for `rows`.
        by_split = _by_split(rows)
        pipeline = next(iter(by_split.values())).pipeline
        is_dataflow = "Dataflow" in type(pipeline.runner).__name__
        max_tasks = dataflow.max_tasks(pipeline.options.get_all_options()) if is_dataflow else None
        jobs = SinkJobs.of(self._request, list(by_split), max_tasks)
        plan = jobs.check()
        if is_dataflow:
            dataflow.check_paths(jobs.shared_paths())
            _stage_wheel(pipeline, plan.worker_packages())
        files = [
            collection
            | f"Window {split}" >> beam.WindowInto(GlobalWindows())
            | f"Spool {split}" >> beam.ParDo(_Spool(jobs, split))
            for split, collection in by_split.items()
        ]
        # With this element the later stages run, and say what is wrong, even if there are no rows.
        start = pipeline | "Start" >> beam.Create([(0, None)], reshuffle=False).with_output_types(tuple[int, Any])
        signal = (*files, start) | "Merge results" >> beam.Flatten() | "Wait for rows" >> beam.GroupByKey()
        signal = graph.chain(signal | "Plan the sort" >> beam.Map(jobs.begin_sort), jobs.sort_steps, None)
        signal = graph.chain(signal | "Plan the dataset" >> beam.Map(jobs.begin_build), jobs.build_steps, None)
        result = signal | "Finish" >> beam.Map(jobs.finish) | "Wait for the result" >> beam.GroupByKey()
        return result | "Clean up" >> beam.Map(jobs.clean_up)


def _by_split(rows: Any) -> dict[str, beam.PCollection]:
    by_split = dict(rows) if isinstance(rows, Mapping) else {TRAIN: rows}
    if not by_split or not all(isinstance(each, beam.PCollection) for each in by_split.values()):
        raise UsageError("WriteDataset takes a PCollection, or a dict of them by split. Join others with Flatten.")
    if not all(collection.is_bounded for collection in by_split.values()):
        raise UsageError("WriteDataset counts all rows before it commits, so it needs a bounded PCollection.")
    return {check_split_name(str(split)): collection for split, collection in by_split.items()}


def _stage_wheel(pipeline: beam.Pipeline, optional_packages: list[str]) -> None:
    """Give Dataflow's workers Shardwright. The wheel is kept for as long as the pipeline could still be submitted."""
    if dataflow.needs_wheel(pipeline.options.get_all_options()):
        wheel = contextlib.ExitStack()
        wheel.enter_context(remote.staging_wheel(pipeline.options, optional_packages))
        weakref.finalize(pipeline, wheel.close)


class _Spool(beam.DoFn):
    def __init__(self, jobs: SinkJobs, split: str) -> None:
        self._jobs, self._split = jobs, split

    def start_bundle(self) -> None:
        self._spooler = self._jobs.spooler(self._split)

    def process(self, element: Any) -> Iterable[tuple[int, Any]]:
        return [(0, file) for file in self._spooler.add(element)]

    def finish_bundle(self) -> Iterator[Any]:
        for file in self._spooler.finish():
            yield GlobalWindows.windowed_value((0, file))
