"""The public functions. The commands of `prep` call them, with a keyword for each flag."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol

from shardwright.pipelines.core.keywords import FilePath, Names, Transforms, make_execution, make_request
from shardwright.pipelines.core.options import TokenizerName
from shardwright.pipelines.core.progress import Progress, ProgressCallback
from shardwright.pipelines.core.results import DatasetResult, VocabularyResult, dataset_result
from shardwright.pipelines.readers.staged.tables import stage_tables
from shardwright.pipelines.runners.launch import Workspace, starting_early
from shardwright.pipelines.text.vocabulary_files import size_of
from shardwright.schemas.kernels.compiled import COMPILING


class ArrowStream(Protocol):
    """A table that Arrow can read: a pandas or Polars DataFrame, a pyarrow Table, a DuckDB result, and so on."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Input = FilePath | ArrowStream
Inputs = Input | Mapping[str, Input | Sequence[Input]] | Sequence[Input | Mapping[str, Input]]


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


def to_tfrecord(
    inputs: Inputs,
    output: FilePath,
    *,
    transform: Transforms | None = None,
    transform_version: str | None = None,
    schema: FilePath | None = None,
    like: FilePath | None = None,
    append: bool = False,
    allow_overlap: bool = False,
    overwrite: bool = False,
    label: str | None = None,
    labels: FilePath | Sequence[FilePath] | None = None,
    label_from_name: Literal["file", "folder"] | None = None,
    label_pattern: str | None = None,
    columns: Names | None = None,
    drop: Names | None = None,
    join: Mapping[str, Sequence[str]] | None = None,
    types: Mapping[str, str] | None = None,
    text: Names | None = None,
    categorical: Names | None = None,
    keep: Names | None = None,
    separators: Mapping[str, str] | None = None,
    unwrap: bool = False,
    sentences: bool = False,
    max_length: int | None = None,
    pad_to: int | None = None,
    whole_documents: bool = False,
    eos: str | None = None,
    special_tokens: Literal["text", "parse"] | None = None,
    pack: int | None = None,
    packing: Literal["concat", "best-fit"] | None = None,
    resize: int | tuple[int, int] | str | None = None,
    image_codec: Literal["keep", "jpeg", "png", "raw"] | None = None,
    pixel_range: tuple[float, float] | str | None = None,
    sample_rate: int | None = None,
    media_folder: FilePath | None = None,
    vocab: FilePath | None = None,
    vocab_format: Literal["tokens", "counts"] | None = None,
    embeddings: FilePath | None = None,
    hash_buckets: int | None = None,
    max_size: int | None = None,
    min_count: int | None = None,
    tokenizer: TokenizerName | None = None,
    keep_case: bool = False,
    dedupe: bool = False,
    split: Mapping[str, int | float | Literal["rest"]] | None = None,
    split_by: Literal["row", "stretch", "document"] | None = None,
    stratify: bool = False,
    group: str | None = None,
    time: str | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    documents: Literal["file", "blank-line", "line"] | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    shard_size: int | str | None = None,
    compression: Literal["none", "gzip"] | None = None,
    format: str | None = None,
    input_compression: Literal["none", "gzip", "bz2", "xz", "zstd"] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    quotes: bool | None = None,
    escape: Literal["quote", "backslash"] | None = None,
    skip_rows: int | None = None,
    sheet: Names | None = None,
    split_file: FilePath | None = None,
    on_bad_row: Literal["stop", "skip"] | None = None,
    max_bad_share: float | None = None,
    workers: int | None = None,
    runner: str | None = None,
    beam_options: Sequence[str] | None = None,
    wait: bool = True,
    progress: ProgressCallback | None = None,
) -> DatasetResult:
    """Convert text, tables, arrays, images or audio to TFRecord shards, their indexes and a manifest.

    The dataset appears whole or not at all. If the call is killed, the same call goes on from the finished work.
    A small job runs in the caller's process. For a larger one Beam runs in a child process, so the caller's is not
    changed and needs no `__main__` guard. An option that is None takes its default, or with `append` and `like` the
    value that the dataset was made with.

    Args:
        inputs: A file, a folder, an archive, a glob, or a table such as a DataFrame; a list of those; or a dict of
            them by split.
        output: The dataset's folder. It may be local, or on `gs://` or `s3://`.
        transform: A function from a `pyarrow.RecordBatch` to another, or a list of them to apply in order. It may
            add, change, drop or multiply rows and columns. It runs once for each row, and the options that name
            columns refer to its output.
        transform_version: Vouches that the transform gives the same rows for as long as this text is the same.
            Without it, a repeated call runs the transform again, to see whether the dataset is current.
        schema: A file from `prep infer-schema`, to use instead of inferring the types.
        like: Another dataset's manifest, whose schema, vocabulary and class ids are to be used. With `split`, its
            way of splitting is used too.
        append: Add the inputs that the dataset in `output` does not have yet.
        allow_overlap: Append an input even though it seems to repeat rows that the dataset has.
        overwrite: Replace a dataset that is already in `output`.
        label: The column to predict: a name, or "first" or "last".
        labels: A file of labels for each input file, in order.
        label_from_name: Label rows by the name of their file, or of its folder.
        label_pattern: A regular expression whose first group finds the label in a file's name. Groups named `label`,
            `split` and `group` give those, and any other named group gives a column.
        columns: Use only these columns. Names may be globs.
        drop: Leave these columns out. Names may be globs.
        join: Make one vector from several columns of numbers, as in `{"position": ["x", "y"]}`.
        types: The types of some features, as in `{"zip": "string", "x": "float64[null,12]"}`.
        text: The columns of text, or of lists of tokens, that become token ids.
        categorical: The columns whose values, or lists of values, become ids in a vocabulary of their own.
        keep: The columns, such as the rows' ids, that are stored for `trainer predict` and are no inputs of a model.
        separators: The columns whose cells are lists, and what separates their items, as in `{"genres": "|"}`.
        unwrap: Join the lines of hard-wrapped text, up to each blank line.
        sentences: Split each line of text into sentences.
        max_length: Cut sequences to this length. Cuts are counted in the manifest.
        pad_to: Store every sequence at this length, with a mask.
        whole_documents: Make a row of each document of plain text, with all its whitespace. See `documents`.
        eos: A token to put after each text, such as "<|endoftext|>". A new vocabulary gets it too.
        special_tokens: Whether a special token's name in a text stays "text", which is the default with `eos` or
            `pack`, or becomes that token, which is "parse".
        pack: Pack the documents' tokens into rows of this length, as the feature `ids`.
        packing: "concat", the default, cuts wherever a row is full. "best-fit" cuts only what is longer than a row.
        resize: Shrink images until their shorter side is this long, or crop and resize them to a (height, width).
        image_codec: How images are stored. The default, "keep", leaves a file that needs no change as it is.
        pixel_range: The values that become 0 and 255, in images of more than 8 bits. By default it is measured.
        sample_rate: Resample audio to this many hertz. By default it is the most common rate of the clips.
        media_folder: The folder of the images or audio that a table names. By default it is the table's own.
        vocab: A vocabulary file or a tokenizer.json, or "auto" to build a vocabulary from the train split.
        vocab_format: Whether the lines of that file end in a count. By default this is detected.
        embeddings: GloVe, word2vec or EKLAVYA vectors, to store with the dataset.
        hash_buckets: The number of ids that a categorical column's rare and new values share.
        max_size: The maximum number of ids in a new vocabulary, counting its special tokens. It also limits each
            categorical column's known values, to 100,000 by default.
        min_count: Leave tokens and categories that appear fewer times than this out of a new vocabulary.
        tokenizer: How text is split into tokens. The default is "word". "wordpiece" is for a BERT vocab.txt. "byte"
            needs no vocabulary, and "bpe" learns subwords. The ids of both decode to the exact text.
        keep_case: Do not convert text to lower case.
        dedupe: Drop the rows whose inputs, label and time equal another row's. A held-out row stays, or else the first.
        split: Divide the rows of train, as in `{"train": 0.8, "dev": 0.2}` or `{"train": "rest", "dev": 5000}`.
        split_by: What stays together in a split. The default is "stretch" for ordered text, and otherwise "row".
        stratify: Give each split the same shares of the classes.
        group: Keep all rows that have the same value in this column in one split.
        time: Split by this column of numbers or dates, so that train is the earliest and test the latest.
        date_order: The order of day, month and year in that column, if none of its dates shows it.
        documents: What ends a document in plain text. The default is "file".
        shuffle: Shuffle each split as a whole.
        seed: The seed for splitting and shuffling. The default is 0.
        shard_size: The maximum size of a shard before compression, in bytes or as in "128MB", the default.
        compression: How shards are compressed. The default is "none".
        format: The inputs' format, such as "csv". By default it is detected, as are the next six.
        input_compression: How the inputs are compressed.
        encoding: The encoding of text that is not UTF-8 or UTF-16, such as "cp1252".
        delimiter: The character between the cells of a CSV file.
        decimal: The decimal mark.
        header: Whether the first row of a CSV file holds names.
        quotes: Whether quotes in a CSV or TSV file enclose cells. False means that they are plain text.
        escape: What stands before a quote inside a quoted cell: another "quote", the default, or a "backslash".
        skip_rows: The number of lines to leave out at the top of each file. No title is then looked for.
        sheet: The sheets to read, of a workbook that has several. "*" means all.
        split_file: EKLAVYA's list of train and test examples.
        on_bad_row: "stop" at the first bad row, which is the default, or "skip" bad rows and list them in a file.
        max_bad_share: Fail if more than this share of the rows is skipped as bad. The default is 0.05.
        workers: The number of processes on this machine, by default one for each core, or the maximum on a cluster.
        runner: "DataflowRunner", "DaskRunner", "FlinkRunner", "SparkRunner" or "PortableRunner".
        beam_options: Beam's own pipeline options, as in `["--project=my-project", "--region=us-central1"]`.
        wait: False submits a Dataflow job and returns at once.
        progress: A function that is called with each `Progress`, perhaps from another thread. `print` will do.

    Raises:
        ShardwrightError: For bad data or options. The message names the file, the position and the remedy.
    """
    keywords: dict[str, Any] = dict(locals())
    from shardwright.pipelines.build import dataset_job  # Neither job should wait for the other's steps to load.

    request, execution, report = make_request(inputs, output, keywords), make_execution(keywords), _Reporter(progress)
    with starting_early(request, execution), Workspace.for_folder(request.output, report) as workspace:
        request = stage_tables(request, workspace.rows_folder)
        plan = dataset_job.make_plan(request, report, workspace.rows_folder)
        plan.check_vacant()
        is_finished = workspace.run(plan, dataset_job.steps_for(request), execution, request.code)
        return dataset_result(request.output, report.notes, is_finished)


def build_vocab(
    inputs: Inputs,
    output: FilePath,
    *,
    transform: Transforms | None = None,
    transform_version: str | None = None,
    text: Names | None = None,
    label: str | None = None,
    max_size: int | None = None,
    min_count: int | None = None,
    tokenizer: TokenizerName | None = None,
    keep_case: bool = False,
    whole_documents: bool = False,
    eos: str | None = None,
    format: str | None = None,
    input_compression: Literal["none", "gzip", "bz2", "xz", "zstd"] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    quotes: bool | None = None,
    escape: Literal["quote", "backslash"] | None = None,
    skip_rows: int | None = None,
    sheet: Names | None = None,
    split_file: FilePath | None = None,
    on_bad_row: Literal["stop", "skip"] | None = None,
    max_bad_share: float | None = None,
    workers: int | None = None,
    runner: str | None = None,
    beam_options: Sequence[str] | None = None,
    wait: bool = True,
    progress: ProgressCallback | None = None,
) -> VocabularyResult:
    """Count the tokens of the inputs, and write a vocabulary with the most frequent first.

    `output` is the vocabulary's file, and any file that is there is replaced. Every other argument is as in
    `to_tfrecord`. If the inputs are given by split, only train is counted. A `label` is not counted as text.
    With `tokenizer="bpe"` it learns subwords, 32,000 by default, and `output` is a tokenizer.json.
    """
    keywords: dict[str, Any] = dict(locals(), vocab="auto", columns=text)
    from shardwright.pipelines.build import vocabulary_job

    request, execution, report = make_request(inputs, output, keywords), make_execution(keywords), _Reporter(progress)
    with starting_early(request, execution), Workspace.for_file(request.output, report) as workspace:
        request = stage_tables(request, workspace.rows_folder)
        plan, steps = vocabulary_job.make_plan(request, workspace.rows_folder), vocabulary_job.steps_for(request)
        is_finished = workspace.run(plan, steps, execution, request.code)
    size = size_of(request.output, request.options) if is_finished else 0
    return VocabularyResult(request.output, size, report.notes, is_finished)
