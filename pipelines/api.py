"""The public functions. The commands of `prep` call them, with a keyword for each flag."""

from typing import Any

from shardwright.pipelines.core.declarations import Command
from shardwright.pipelines.core.keywords import FilePath, Inputs, make_execution, make_request, takes_options
from shardwright.pipelines.core.results import (
    DatasetResult,
    Progress,
    ProgressCallback,
    VocabularyResult,
    dataset_result,
)
from shardwright.pipelines.readers.staging import stage_tables
from shardwright.pipelines.runners.launch import Workspace, starting_early
from shardwright.pipelines.text.vocabulary_files import size_of
from shardwright.schemas.kernels.compiled import COMPILING


class _Reporter:
    """Passes progress on to the caller's callback, and keeps the notes for the result."""

    def __init__(self, callback: ProgressCallback | None) -> None:
        self._callback = callback
        self.notes: list[str] = []

    def __call__(self, progress: Progress) -> None:
        if progress.total is None and progress.template != COMPILING:  # That note is not about the data.
            self.notes.append(progress.message)
        if self._callback:
            self._callback(progress)


@takes_options(Command.TO_TFRECORD)
def to_tfrecord(inputs: Inputs, output: FilePath, **keywords: Any) -> DatasetResult:
    """Convert text, tables, arrays, images or audio to TFRecord shards, their indexes and a manifest.

    The dataset appears whole or not at all. If the call is killed, the same call goes on from the finished work.
    A small job runs in the caller's process. For a larger one Beam runs in a child process, so the caller's is not
    changed and needs no `__main__` guard. An option that is None takes its default, or with `append` and `like` the
    value that the dataset was made with.

    Args:
        inputs: A file, a folder, an archive, a glob, a dataset, or a table such as a DataFrame; a list of those; or
            a dict of them by split.
        output: The dataset's folder. It may be local, or on `gs://` or `s3://`.

    Raises:
        ShardwrightError: For bad data or options. The message names the file, the position and the remedy.
    """
    from shardwright.pipelines.build import dataset_job  # Neither job should wait for the other's steps to load.

    request, execution = make_request(inputs, output, keywords), make_execution(keywords)
    report = _Reporter(execution.progress)
    with starting_early(request, execution), Workspace.for_folder(request.output, report) as workspace:
        request = stage_tables(request, workspace.rows_folder)
        plan = dataset_job.make_plan(request, report, workspace.rows_folder)
        plan.check_vacant()
        is_finished = workspace.run(plan, dataset_job.steps_for(request), execution, request.code)
        return dataset_result(request.output, report.notes, is_finished)


@takes_options(Command.BUILD_VOCAB)
def build_vocab(inputs: Inputs, output: FilePath, **keywords: Any) -> VocabularyResult:
    """Count the tokens of the inputs, and write a vocabulary with the most frequent first.

    `output` is the vocabulary's file, and any file that is there is replaced. `inputs` are as in
    `to_tfrecord`. If the inputs are given by split, only train is counted. A `label` is not counted as text.
    With `tokenizer="bpe"` it learns subwords, and `output` is a tokenizer.json.
    """
    from shardwright.pipelines.build import vocabulary_job

    keywords |= {"vocab": "auto", "columns": keywords.get("text")}
    request, execution = make_request(inputs, output, keywords), make_execution(keywords)
    report = _Reporter(execution.progress)
    with starting_early(request, execution), Workspace.for_file(request.output, report) as workspace:
        request = stage_tables(request, workspace.rows_folder)
        plan, steps = vocabulary_job.make_plan(request, workspace.rows_folder), vocabulary_job.steps_for(request)
        is_finished = workspace.run(plan, steps, execution, request.code)
    size = size_of(request.output, request.options) if is_finished else 0
    return VocabularyResult(request.output, size, report.notes, is_finished)
