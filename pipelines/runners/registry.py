"""The runners, by the names that Beam gives them."""

from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.runners.base import Runner
from shardwright.pipelines.runners.dask import DaskRunner
from shardwright.pipelines.runners.dataflow import DataflowRunner
from shardwright.pipelines.runners.local import LocalRunner
from shardwright.pipelines.runners.portable import PortableRunner
from shardwright.schemas.errors import UsageError, quote, suggest

_RUNNERS: dict[str, type[Runner]] = {
    "DataflowRunner": DataflowRunner,
    "DaskRunner": DaskRunner,
    "DirectRunner": LocalRunner,
    "FlinkRunner": PortableRunner,
    "SparkRunner": PortableRunner,
    "PortableRunner": PortableRunner,
    "PrismRunner": PortableRunner,
}
_NAMES = {name.lower().removesuffix("runner"): name for name in _RUNNERS} | dict.fromkeys(
    ["fnapi", "local"], "DirectRunner"
)


def runner_name(given: str | None) -> str:
    """Beam's spelling of a name, which may come in any case, without `Runner`, or with a module before it."""
    if (name := _NAMES.get((given or "local").rpartition(".")[2].lower().removesuffix("runner"))) is None:
        raise UsageError(f"There is no runner {quote(given)}. {suggest(str(given), _RUNNERS)}")
    return name


def runner_class(execution: Execution) -> type[Runner]:
    return _RUNNERS[runner_name(execution.runner)]
