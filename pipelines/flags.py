"""The flags that `prep`'s commands share, and how their values become a request. Nothing heavy loads here."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from shardwright.pipelines.readers import FORMATS
from shardwright.pipelines.runners import driver_process
from shardwright.schemas.errors import UsageError, quote

if TYPE_CHECKING:
    from shardwright.pipelines.options import Execution, Request

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_POSITIVE = click.IntRange(min=1)
_BEAM_ARGUMENTS = "shardwright.beam_arguments"


class Flag(click.Option):
    """An option that `--help` lists under a heading."""

    heading = "Options"


def section(heading: str, *flags: tuple[tuple[str, ...], dict[str, Any]]) -> _Decorator:
    kind = type("Flag", (Flag,), {"heading": heading})

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for names, settings in reversed(flags):
            command = click.option(*names, cls=kind, **settings)(command)
        return command

    return decorate


def flag(*names: str, help: str, **settings: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
    return names, {"help": help, **settings}


class PipelineCommand(click.Command):
    """A command that also takes any option of Beam's, and lists its own by heading."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        takes_value = {name: not option.is_flag for option in options for name in option.opts + option.secondary_opts}
        ours: list[str] = []
        theirs: list[str] = []
        left = list(args)
        while left and left[0] != "--":
            name, has_value, _ = left[0].partition("=")
            target, count = ours, 1 + (takes_value.get(name, False) and not has_value)
            if name.startswith("--") and name not in takes_value:
                from shardwright.pipelines.runners.beam_options import words_taken

                target, count = theirs, words_taken(left, list(takes_value))
            target += left[:count]
            del left[:count]
        ctx.meta[_BEAM_ARGUMENTS] = tuple(theirs)
        return super().parse_args(ctx, ours + left)

    def invoke(self, ctx: click.Context) -> Any:
        workers = ctx.params["workers"] or driver_process.available_cores()
        may_drive = ctx.params["runner"] is None and workers > 1 and not ctx.params.get("quick")
        with driver_process.started_early() if may_drive else contextlib.nullcontext():
            return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                sections.setdefault(getattr(param, "heading", Flag.heading), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


SPLIT_INPUTS = flag("--input", "split_inputs", multiple=True, metavar="SPLIT=GLOB", help="Files for one split.")
TEXT = flag("--text", multiple=True, metavar="COLUMN", help="A column of text or of token lists.")
TOKENIZER = flag("--tokenizer", type=click.Choice(["word", "whitespace", "char"]), help="How text is cut (word).")
KEEP_CASE = flag("--keep-case", is_flag=True, help="Do not lower-case.")
RUNNING = "Running (any Beam pipeline option is taken too)"
WORKERS = flag(
    "--workers", type=_POSITIVE, metavar="N", help="Processes on this machine (all cores), or the most on a cluster."
)
RUNNER = flag(
    "--runner", metavar="NAME", help="DataflowRunner, DaskRunner, FlinkRunner, SparkRunner or PortableRunner."
)

reading = section(
    "Reading (detected unless named)",
    flag("--format", type=click.Choice(FORMATS), metavar="NAME", help=", ".join(FORMATS) + "."),
    flag(
        "--input-compression",
        type=click.Choice(["none", "gzip", "bz2", "zstd"]),
        metavar="NAME",
        help="none, gzip, bz2, zstd.",
    ),
    flag("--encoding", metavar="NAME", help="Of text that is not UTF-8 or UTF-16, such as cp1252."),
    flag("--delimiter", metavar="CHAR", help="Between cells: one character, or `tab`."),
    flag("--decimal", type=click.Choice([".", ","]), metavar="CHAR", help="The decimal mark: a point or a comma."),
    flag("--header/--no-header", default=None, help="Whether a CSV's first row holds names."),
    flag("--no-quotes", is_flag=True, help="Quotes in a CSV or TSV are plain text."),
    flag("--split-file", metavar="FILE", help="EKLAVYA's list of train and test examples."),
    flag(
        "--on-bad-row",
        type=click.Choice(["stop", "skip"]),
        help="Stop at the first (the default), or skip and list them.",
    ),
    flag(
        "--max-bad-share",
        type=click.FloatRange(0, 1),
        metavar="X",
        help="Fail past this share of skipped bad rows (0.05).",
    ),
)
features = section(
    "Features",
    flag("--label", metavar="COLUMN", help="What is to be predicted: a name, or `first` or `last`."),
    flag("--labels", multiple=True, metavar="FILE", help="Labels in a second file: one for each input, in order."),
    flag(
        "--label-from-name",
        type=click.Choice(["file", "folder"]),
        help="Label rows by their file's or its folder's name.",
    ),
    flag("--columns", multiple=True, metavar="A,B", help="Keep only these. Names may be globs."),
    flag("--drop", multiple=True, metavar="A,B", help="Leave these out."),
    flag("--join", multiple=True, metavar="NAME=A,B", help="Make one vector of columns of numbers."),
    flag("--type", "types", multiple=True, metavar="NAME=TYPE", help="Such as zip=string or x=float64[null,12]."),
    TEXT,
    flag("--unwrap", is_flag=True, help="Join the lines of hard-wrapped text, up to each blank line."),
    flag("--sentences", is_flag=True, help="Split each line of text into sentences."),
    flag("--max-length", type=_POSITIVE, metavar="N", help="Cut longer sequences. Cuts are counted."),
    flag("--pad-to", type=_POSITIVE, metavar="N", help="Store sequences at this length, with a mask."),
)
tokens = section(
    "Vocabulary",
    flag("--max-size", type=click.IntRange(min=3), metavar="N", help="The most ids, counting [PAD] and [UNK]."),
    flag("--min-count", type=_POSITIVE, metavar="N", help="Leave out rarer tokens."),
    TOKENIZER,
    KEEP_CASE,
)
running = section(
    RUNNING, WORKERS, RUNNER, flag("--no-wait", is_flag=True, help="On Dataflow: submit the job and exit.")
)


def parse_execution(values: dict[str, Any]) -> Execution:
    from shardwright.pipelines.options import Execution

    arguments = click.get_current_context().meta[_BEAM_ARGUMENTS]
    return Execution(values["runner"], values["workers"], arguments, wait=not values["no_wait"])


def parse_request(values: dict[str, Any]) -> Request:
    from shardwright.pipelines import options

    given = {name: value for name, value in values.items() if value is not None and value != ()}
    if math.isnan(given.get("max_bad_share", 0)):
        raise UsageError("--max-bad-share takes a number from 0 to 1.")
    given["typed"] = frozenset(n for n, v in given.items() if v is not False and n in options.Options.model_fields)
    given["quotes"] = not given.get("no_quotes")
    for name in given.keys() & {"columns", "drop"}:
        given[name] = [column for listed in given[name] for column in listed.split(",")]
    for name in given.keys() & {"join", "types", "split_inputs"}:
        given[name] = tuple(_pair(name, text) for text in given[name])
    given["join"] = [(name, columns.split(",")) for name, columns in given.get("join", ())]
    for split, _ in given.get("split_inputs", ()):
        options.check_split_name(split)
    if given.get("delimiter") in ("tab", "\\t"):
        given["delimiter"] = "\t"
    if "split" in given:
        given["split"] = options.parse_split(given["split"])
    if "shard_size" in given:
        given["shard_size"] = options.parse_size(given["shard_size"])
    if given.get("vocab") not in (None, "auto"):
        given["vocab_file"], given["vocab"] = given["vocab"], "given"
    if given.get("compression") == "none":
        del given["compression"]
    chosen = options.Options(**{name: given[name] for name in given.keys() & options.Options.model_fields.keys()})
    named = {field.name: given[field.name] for field in dataclasses.fields(options.Request) if field.name in given}
    return options.Request(**named, options=chosen)


def _pair(option: str, text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        example = {"join": "--join x=a,b,c", "types": "--type zip=string", "split_inputs": "--input dev=dev/*.txt"}
        raise UsageError(f"{quote(text)} needs a name and a value, as in {example[option]}.")
    return name, value
