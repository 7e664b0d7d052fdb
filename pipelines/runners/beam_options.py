"""Recognizing and checking Beam's own pipeline options."""

import argparse
import contextlib
import functools
import io
from typing import Any

from shardwright.pipelines.runners.beam_logs import quiet_beam
from shardwright.schemas.errors import UsageError, suggest


@functools.cache
def _actions() -> dict[str, argparse.Action]:
    with quiet_beam():
        from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser

        with contextlib.suppress(ImportError):
            import apache_beam.runners.dask.dask_runner  # noqa: F401 - importing it declares its options

    parser = _BeamArgumentParser(add_help=False, conflict_handler="resolve")
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    return parser._option_string_actions


def words_taken(words: list[str], own_options: list[str]) -> int:
    """How many words of a command line belong to the Beam option that the first one names."""
    name, has_value, _ = words[0].partition("=")
    if (action := _actions().get(name)) is None:
        advice = suggest(name, [*own_options, *_actions()])
        otherwise = "See --help." if own_options else "Give only Beam's pipeline options here."
        raise UsageError(f"There is no option {name}. {advice if advice.endswith('?') else otherwise}")
    takes_value = action.nargs != 0 and not has_value
    if takes_value and (len(words) < 2 or words[1].startswith("--")):
        raise UsageError(f"{name} needs a value.")
    count = 1 + takes_value
    pipeline_options(words[:count])
    return count


def check_beam_options(arguments: tuple[str, ...]) -> None:
    """Refuse any word that is not one of Beam's options or its value."""
    left = list(arguments)
    while left:
        del left[: words_taken(left, [])]


def pipeline_options(arguments: list[str] | tuple[str, ...]) -> Any:
    """Beam's `PipelineOptions`, with any complaint about a value as a usage error."""
    from apache_beam.options.pipeline_options import PipelineOptions

    try:
        with quiet_beam(), contextlib.redirect_stderr(io.StringIO()) as complaint:
            options = PipelineOptions(list(arguments), save_main_session=False)
            options.get_all_options()
    except SystemExit:
        raise UsageError(complaint.getvalue().rpartition("error: ")[2].strip() + ".") from None
    return options
