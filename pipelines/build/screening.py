"""The pass of a selection that judges each row alone. It runs once, whereas a map would run again in every pass."""

import collections
from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.build.infer import typed_reader
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.build.source_rows import RowPass, SourceRows
from shardwright.pipelines.build.stage import Selection
from shardwright.schemas.errors import ShardwrightError

_DROPS_AT_ONCE = 1 << 16


@dataclass
class Screened:
    num_rows: int = 0
    num_dropped: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    """Whatever the judge counted."""


class ScreenRows(RowPass[DatasetPlan, Screened]):
    result_type = Screened

    @classmethod
    @abstractmethod
    def stage(cls) -> type[Selection]: ...

    @abstractmethod
    def judge(self, rows: SourceRows, counts: collections.Counter[str]) -> NDArray:
        """The drops of a batch, in order. Their `row` is an index into it."""

    @abstractmethod
    def nothing_left(self, counts: collections.Counter[str]) -> str:
        """The error for a new dataset that would have no row."""

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return cls.stage().applies(plan)

    def work(self, task: int) -> Screened:
        counts, num_rows, num_saved, num_dropped, found = collections.Counter[str](), 0, 0, 0, []
        for rows in typed_reader(self.job, before=self.stage()).read(task):
            found.append(drops := self.judge(rows, counts))
            drops["row"] += num_rows
            num_rows, num_dropped = num_rows + len(rows.batch), num_dropped + len(drops)
            if num_dropped - num_saved >= _DROPS_AT_ONCE:
                self.stage().save_drops(self.job, task, np.concatenate(found))
                num_saved, found = num_dropped, []
        if found:
            self.stage().save_drops(self.job, task, np.concatenate(found))
        return Screened(num_rows, num_dropped, counts)

    def totals(self) -> collections.Counter[str]:
        return sum((collections.Counter(each.counts) for each in self.task_results()), collections.Counter())

    def finalize(self) -> None:
        results = list(self.task_results())
        self.stage().save_counts(self.job, (each.num_rows for each in results))
        if not self.plan.base and 0 < sum(each.num_dropped for each in results) == sum(e.num_rows for e in results):
            raise ShardwrightError(self.nothing_left(self.totals()))
