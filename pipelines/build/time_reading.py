"""The pass that settles how the column of times is read: as numbers or as dates, and with the day or the month first.

A reading is taken only if it fits every row, and only if no other that fits would give a row another time.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines.build.infer import INFERRED
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.build.row_reader import TIME_READING, RowReader
from shardwright.pipelines.build.source_rows import RowPass, SourceRows
from shardwright.pipelines.columns.times import ORDERS, READINGS, Reading, read_times
from shardwright.pipelines.engine.job import Artifact
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Flags

TIME_READINGS = Artifact("time-readings", list[Reading])
"""The readings that give these rows the times that they got. A dataset records them for later jobs."""


@dataclass
class _Evidence:
    """The first row, as its location and its value, that shows each fact."""

    misfits: dict[Reading, str] = field(default_factory=dict)
    """For a reading, a row that only other readings fit."""
    plain_number: str | None = None
    disagreements: dict[str, str] = field(default_factory=dict)
    """For two orders, joined by a space, a row to which they give different times."""

    def followed_by(self, later: "_Evidence") -> "_Evidence":
        return _Evidence(
            later.misfits | self.misfits,
            self.plain_number or later.plain_number,
            later.disagreements | self.disagreements,
        )


class SettleTimes(RowPass[DatasetPlan, _Evidence]):
    """Saves `TIME_READING` and `TIME_READINGS`."""

    name, title, result_type = "times", "Reading times", _Evidence

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.options.time is not None

    def work(self, task: int) -> _Evidence:
        evidence = _Evidence()
        for rows in RowReader(self.job, stops=False).read(task):
            if rows.split == TRAIN or self.plan.options.window:
                evidence = evidence.followed_by(self._observe(rows))
        return evidence

    def _observe(self, rows: SourceRows) -> _Evidence:
        column = rows.column(self.plan.options.time or "")
        times = dict(zip(READINGS, read_times(column, INFERRED.load(self.job).decimal), strict=True))
        fits = {reading: ~np.isnan(values) for reading, values in times.items()}
        is_date = np.logical_or.reduce([fits[order] for order in ORDERS])

        def first(flags: Flags) -> str | None:
            row = int(flags.argmax())
            return f"{rows.where(row)} has {quote(buffers.shown_value(column, row))}" if flags[row] else None

        misfits = {reading: first((is_date | fits["number"]) & ~fits[reading]) for reading in READINGS}
        pairs = itertools.combinations(ORDERS, 2)
        disagreements = {f"{a} {b}": first(fits[a] & fits[b] & (times[a] != times[b])) for a, b in pairs}
        return _Evidence(
            {reading: row for reading, row in misfits.items() if row},
            first(fits["number"] & ~is_date),
            {pair: row for pair, row in disagreements.items() if row},
        )

    def finalize(self) -> None:
        if not self.may_have_tasks(self.plan):
            return
        evidence = _Evidence()
        for partition in self.task_results():
            evidence = evidence.followed_by(partition)
        readings = self._readings(evidence)
        TIME_READING.save(self.job, readings[0])
        TIME_READINGS.save(self.job, readings)

    def _readings(self, evidence: _Evidence) -> list[Reading]:
        options, boundaries = self.plan.options, self.plan.boundaries
        earlier = boundaries.time_readings if boundaries else READINGS
        date, number = evidence.misfits.get("number"), evidence.plain_number
        if date and number:
            raise ShardwrightError(
                f"Column {quote(options.time)} has both dates and plain numbers, which have no common order: {date}, "
                f"and {number}. Write all of them one way, or choose another {option('time')}."
            )
        has_dates = any(order in earlier for order in ORDERS)
        if (number and "number" not in earlier) or (date and not has_dates):
            raise ShardwrightError(
                f"{date or number}, but the earlier rows were split by {'plain numbers' if date else 'dates'}, and "
                f"the two have no common order. Write column {quote(options.time)} as it was then."
            )
        if number or not has_dates:
            return ["number"]
        return [options.date_order] if options.date_order else self._orders(evidence, earlier)

    def _orders(self, evidence: _Evidence, earlier: tuple[Reading, ...]) -> list[Reading]:
        fitting: list[Reading] = [order for order in ORDERS if order not in evidence.misfits]
        fitting = [order for order in fitting if order in earlier] or fitting
        if not fitting:
            raise ShardwrightError(
                f"No one order of day and month fits column {quote(self.plan.options.time)}: "
                f"{evidence.misfits['dmy']}, and {evidence.misfits['mdy']}. Write all of its dates one way."
            )
        for pair in itertools.combinations(fitting, 2):
            if row := evidence.disagreements.get(" ".join(pair)):
                raise ShardwrightError(
                    f"{row}, and no date of column {quote(self.plan.options.time)} shows which part is the day. Pass "
                    f"{' or '.join(option('date_order', order) for order in fitting)}."
                )
        return fitting
