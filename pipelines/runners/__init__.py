"""Where a graph runs: this machine, Dask, Dataflow, or any other Beam runner."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `driver_process` is imported before anything heavy.
    from shardwright.pipelines.options import Execution
    from shardwright.pipelines.runners.base import Runner

_LOCAL = ("direct", "fnapi", "local")


def choose(execution: Execution) -> Runner:
    """The runner for a name like `DataflowRunner`. Its options are checked here, before any work."""
    name = (execution.runner or "local").rpartition(".")[2].lower().removesuffix("runner")
    if name in _LOCAL:
        from shardwright.pipelines.runners.local import LocalRunner

        return LocalRunner(execution)
    if name == "dataflow":
        from shardwright.pipelines.runners.dataflow import DataflowRunner

        return DataflowRunner(execution)
    from shardwright.pipelines.runners.clusters import DaskRunner, PortableRunner

    return DaskRunner(execution) if name == "dask" else PortableRunner(execution, name)
