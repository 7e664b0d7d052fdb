"""A toy selection. It needs this file, and one line in the registry."""

import numpy as np

from shardwright.pipelines.build.infer import typed_reader
from shardwright.pipelines.build.source_rows import num_partitions
from shardwright.pipelines.build.stage import DROP, Selection
from shardwright.pipelines.engine.step import Step


class _CompareWithTheMean(Step):
    name, title, result_type = "mean", "Finding the mean", list[float]

    def num_tasks(self):
        return num_partitions(self.job)

    def work(self, task):
        batches = typed_reader(self.job, before=AboveAverage).read(task)
        return [value for rows in batches for value in rows.typed.columns["x"].to_pylist()]

    def finalize(self):
        partitions = list(self.task_results())
        for partition, values in enumerate(partitions):
            rows = np.flatnonzero(values <= np.concatenate(partitions).mean())
            drops = np.zeros(len(rows), DROP)
            drops["row"] = rows
            AboveAverage.save_drops(self.job, partition, drops)
        AboveAverage.save_counts(self.job, map(len, partitions))


class AboveAverage(Selection):
    """Keeps the rows whose x is above the mean of all rows."""

    steps, reasons = (_CompareWithTheMean,), ("below average",)

    @classmethod
    def applies(cls, plan):
        return True

    @classmethod
    def fingerprint(cls, plan):
        return list(cls.reasons)
