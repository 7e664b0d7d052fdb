"""The base of the passes that may run while the types are still being inferred, on a schema that is a guess."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import TypeVar

from shardwright.pipelines.build.infer import INFERRED, typed_reader
from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.build.row_reader import RowReader
from shardwright.pipelines.build.source_rows import RowPass, SourceRows
from shardwright.pipelines.build.stage import Encoding, Map, Selection, stages_of
from shardwright.pipelines.engine.job import Job, job_cache
from shardwright.pipelines.engine.step import Exchange

P = TypeVar("P", bound=RowPlan)
R = TypeVar("R")
G = TypeVar("G")


@job_cache
def schema_key(job: Job[RowPlan]) -> str:
    """A digest of all that was inferred and that shapes the records. Whether a column is an id does not."""
    inferred = INFERRED.load(job)
    specs = {name: spec.replace(ids=None, input=None) for name, spec in inferred.schema.features.items()}
    text = inferred.schema.replace(features=specs).model_dump_json() + inferred.decimal
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def has_stages(job: Job[RowPlan]) -> bool:
    """Whether anything but the usual encoding looks at the rows. That one applies beside any other."""
    return bool(stages_of(Map, job) or stages_of(Selection, job) or stages_of(Encoding, job)[1:])


class TypedPass(RowPass[P, R], Exchange[P, R, G]):
    """Its results are kept under the schema's key, so those of a wrong guess are never found."""

    observer: Callable[[SourceRows], None] | None = None
    """As in `RowReader`."""

    @property
    def folder(self) -> str:
        return self.job.path(f"{schema_key(self.job)}/{self.name}")

    def reader(self, encodes_media: bool = False) -> RowReader:
        reader = typed_reader(self.job, encodes_media)
        return dataclasses.replace(reader, observer=self.observer, keeps_codes=not has_stages(self.job))
