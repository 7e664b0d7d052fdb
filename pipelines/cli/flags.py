"""The flags that several of `prep`'s commands share. Nothing heavy is imported here."""

from collections.abc import Callable
from typing import Any

import click

from shardwright.pipelines.readers.registry import FORMATS

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_FlagSettings = tuple[tuple[str, ...], dict[str, Any]]
_POSITIVE = click.IntRange(min=1)


class Flag(click.Option):
    """An option that `--help` lists under a heading."""

    heading = "Options"


def section(heading: str, *flags: _FlagSettings) -> _Decorator:
    """A decorator that adds flags to a command, under one heading."""
    kind = type("Flag", (Flag,), {"heading": heading})

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for names, settings in reversed(flags):
            command = click.option(*names, cls=kind, **settings)(command)
        return command

    return decorate


def flag(*names: str, help: str, **settings: Any) -> _FlagSettings:
    return names, {"help": help, **settings}


def choice(name: str, values: str, help: str, **settings: Any) -> _FlagSettings:
    """A flag that takes one of the space-separated `values`."""
    return flag(name, type=click.Choice(values.split()), help=help, **settings)


SPLIT_INPUTS = flag("--input", "split_inputs", multiple=True, metavar="SPLIT=GLOB", help="Input files for one split.")
OVERWRITE = flag("--overwrite", is_flag=True, help="Replace a dataset that is already there.")
TEXT = flag("--text", multiple=True, metavar="COLUMN", help="A column of text, or of lists of tokens, to tokenize.")
WHOLE_DOCUMENTS = flag(
    "--whole-documents", is_flag=True, help="Make a row of each document of plain text, with all its whitespace."
)
KEEP_CASE = flag("--keep-case", is_flag=True, help="Do not convert text to lower case.")
RUNNING = "Running (any Beam pipeline option is accepted too)"
WORKERS = flag(
    "--workers",
    type=_POSITIVE,
    metavar="N",
    help="Number of processes on this machine (default: all cores), or maximum number of workers on a cluster.",
)
RUNNER = flag(
    "--runner", metavar="NAME", help="DataflowRunner, DaskRunner, FlinkRunner, SparkRunner or PortableRunner."
)

reading = section(
    "Reading (detected unless given)",
    flag("--format", type=click.Choice(FORMATS), metavar="NAME", help=f"One of {', '.join(FORMATS)}."),
    choice("--input-compression", "none gzip bz2 xz zstd", "One of none, gzip, bz2, xz, zstd.", metavar="NAME"),
    flag("--encoding", metavar="NAME", help="Encoding of text that is not UTF-8 or UTF-16, such as cp1252."),
    flag("--delimiter", metavar="CHAR", help="Delimiter between cells: one character, or `tab`."),
    choice("--decimal", ". ,", "Decimal mark: a point or a comma.", metavar="CHAR"),
    flag("--header/--no-header", default=None, help="Whether the first row of a CSV file holds names."),
    flag("--quotes/--no-quotes", default=None, help="Whether quotes enclose cells in a CSV file, or are plain text."),
    choice("--escape", "quote backslash", "What escapes a quote inside a quoted cell (default: another quote)."),
    flag("--skip-rows", type=click.IntRange(min=0), metavar="N", help="Leave out the first N lines of each file."),
    flag("--sheet", multiple=True, metavar="NAME", help="A workbook's sheet to read, or '*' for all. May be repeated."),
    flag("--split-file", metavar="FILE", help="EKLAVYA's list of train and test examples."),
    choice("--on-bad-row", "stop skip", "Stop at the first bad row (default), or skip bad rows and list them."),
    flag(
        "--max-bad-share",
        type=click.FloatRange(0, 1),
        metavar="X",
        help="Fail if more than this share of the rows is skipped as bad (default: 0.05).",
    ),
)
transforming = section(
    "Your own code",
    flag(
        "--transform",
        multiple=True,
        metavar="FILE.py:FUNCTION",
        help="A function from one pyarrow.RecordBatch to another, to clean, filter or add rows. May be repeated.",
    ),
    flag("--transform-version", metavar="TEXT", help="Vouch that the transform is unchanged while this is."),
)
features = section(
    "Features",
    flag("--label", metavar="COLUMN", help="The column to predict: a name, or `first` or `last`."),
    flag("--labels", multiple=True, metavar="FILE", help="A file of labels. Give one for each input, in order."),
    choice("--label-from-name", "file folder", "Label rows by the name of their file, or of its folder."),
    flag("--label-pattern", metavar="REGEX", help="Find the label in each file's name. Groups may name a split too."),
    flag("--columns", multiple=True, metavar="A,B", help="Use only these columns. Names may be globs."),
    flag("--drop", multiple=True, metavar="A,B", help="Leave these columns out. Names may be globs."),
    flag("--join", multiple=True, metavar="NAME=A,B", help="Make one vector from several columns of numbers."),
    flag(
        "--type",
        "types",
        multiple=True,
        metavar="NAME=TYPE",
        help="The type of a feature, such as zip=string, file=image or x=float64[null,12].",
    ),
    TEXT,
    flag("--categorical", multiple=True, metavar="A,B", help="Give the values of each of these columns their own ids."),
    flag("--keep", multiple=True, metavar="A,B", help="Store these columns for `trainer predict`, and not as inputs."),
    flag(
        "--separator",
        "separators",
        multiple=True,
        metavar="NAME=TEXT",
        help="Read a column's cells as lists, as in 'genres=|'.",
    ),
    flag("--unwrap", is_flag=True, help="Join the lines of hard-wrapped text, up to each blank line."),
    flag("--sentences", is_flag=True, help="Split each line of text into sentences."),
    flag("--max-length", type=_POSITIVE, metavar="N", help="Cut sequences to this length. Cuts are counted."),
    flag("--pad-to", type=_POSITIVE, metavar="N", help="Store every sequence at this length, with a mask."),
)
media = section(
    "Images and audio",
    flag("--resize", metavar="N|HxW", help="Shrink the shorter side to N, or crop and resize to a height and a width."),
    choice("--image-codec", "keep jpeg png raw", "How images are stored (default: keep, if they need no change)."),
    flag("--pixel-range", metavar="LOW,HIGH", help="Black and white in images of over 8 bits (default: measured)."),
    flag("--sample-rate", type=int, metavar="N", help="Resample audio to N hertz (default: the most common rate)."),
    flag("--media-folder", metavar="DIR", help="The folder of the files that a table names (default: the table's)."),
)
tokens = section(
    "Vocabulary",
    flag("--max-size", type=click.IntRange(min=3), metavar="N", help="Maximum number of token ids, or of categories."),
    flag("--min-count", type=_POSITIVE, metavar="N", help="Leave out tokens or categories seen under N times."),
    choice(
        "--tokenizer",
        "word whitespace char byte bpe wordpiece",
        "How text is split: word (default), whitespace, char, byte, bpe, or wordpiece for a BERT vocab.txt.",
        metavar="NAME",
    ),
    KEEP_CASE,
    flag("--eos", metavar="TOKEN", help="The token that ends each text, such as '<|endoftext|>'."),
)
running = section(
    RUNNING, WORKERS, RUNNER, flag("--no-wait", is_flag=True, help="On Dataflow, submit the job and exit.")
)
