"""The runners, by the names that Beam gives them."""

from shardwright.pipelines.core.request import Execution
from shardwright.pipelines.engine.plan import Plan
from shardwright.pipelines.runners.base import Runner
from shardwright.pipelines.runners.dask import DaskRunner
from shardwright.pipelines.runners.dataflow import DataflowRunner
from shardwright.pipelines.runners.in_process import InProcessRunner, suits_caller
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
_NAMES = {name.lower().removesuffix("runner"): name for name in _RUNNERS}
_NAMES |= {"fnapi": "DirectRunner", "local": "DirectRunner"}


def runner_name(given: str | None) -> str:
    """Beam's spelling of a name, which may come in any case, without `Runner`, or with a module before it."""
    if (name := _NAMES.get((given or "local").rpartition(".")[2].lower().removesuffix("runner"))) is None:
        raise UsageError(f"There is no runner {quote(given)}. {suggest(str(given), _RUNNERS)}")
    return name


def runner_class(execution: Execution) -> type[Runner]:
    return _RUNNERS[runner_name(execution.runner)]


def runner_for(execution: Execution, plan: Plan) -> type[Runner]:
    """A small job does without Beam, unless the user asks for Beam, or for workers that it can keep busy."""
    needs_beam = execution.runner or execution.beam_options or not suits_caller()
    if not needs_beam and (plan.num_tasks <= 1 or (plan.is_small and (execution.workers or 1) == 1)):
        return InProcessRunner
    return runner_class(execution)
