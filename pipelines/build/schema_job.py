"""The job that infers a schema and writes it to a file."""

from shardwright.pipelines.build import planning
from shardwright.pipelines.build.infer import INFERRED, Infer
from shardwright.pipelines.build.row_plans import SchemaPlan
from shardwright.pipelines.build.stage import Map, steps_of
from shardwright.pipelines.core.request import Execution, Request
from shardwright.pipelines.core.results import ProgressCallback
from shardwright.pipelines.dataset.identify import Identify
from shardwright.pipelines.engine.step import FinalStep, Steps
from shardwright.pipelines.runners.launch import Workspace
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.features.schema import SCHEMA_VERSION
from shardwright.schemas.io import storage


def _make_plan(request: Request, workspace: Workspace) -> SchemaPlan:
    if storage.exists(request.output) and not request.overwrite:
        raise ShardwrightError(
            f"{request.output}: the file already exists, and may hold your edits. Pass {option('overwrite', True)}."
        )
    plan = planning.start_plan(SchemaPlan, request, request.options, workspace.rows_folder)
    label = planning.label_column(plan)
    return planning.finish_plan(plan, planning.declared_schema(plan, label, None), label)


class WriteSchema(FinalStep[SchemaPlan]):
    def write_result(self) -> None:
        storage.write(self.plan.output, INFERRED.load(self.job).schema.replace(format_version=SCHEMA_VERSION).to_json())


def steps_for(request: Request) -> Steps:
    return (Identify, *steps_of(Map, request), Infer, WriteSchema)


def run(request: Request, execution: Execution, report: ProgressCallback) -> bool:
    """Returns True if the job has finished, and False if it was only submitted."""
    with Workspace.for_file(request.output, report) as workspace:
        return workspace.run(_make_plan(request, workspace), steps_for(request), execution, request.code)
