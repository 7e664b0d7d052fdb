"""Cutting time series into windows, each with the values of the label that follow it.

Each row is the last of one window, or else is dropped. Rows may come in any order, so they are first sent to a group
by their series, and sorted there. A group is held in memory, and its windows are written by one partition's task.
"""

import collections
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardwright.pipelines.build.categories import categories_of, category_encoders
from shardwright.pipelines.build.count import split_plan_of
from shardwright.pipelines.build.infer import INFERRED, typed_reader
from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.row_reader import TIME_READING
from shardwright.pipelines.build.source_rows import Dropped, RowPass, SourceRows, num_partitions
from shardwright.pipelines.build.splitting import Assignment, Splitter
from shardwright.pipelines.build.stage import Encoding, SplitRecords, StoredRowWatcher
from shardwright.pipelines.build.stages.row_encoding import as_records
from shardwright.pipelines.columns.statistics import SplitStatistics
from shardwright.pipelines.columns.times import describe_time
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.engine.step import Exchange, Payloads, Step
from shardwright.pipelines.readers.base import BATCH_BYTES
from shardwright.pipelines.readers.staging import from_frame, to_frame
from shardwright.schemas.columns import nesting
from shardwright.schemas.columns.identity import canonical
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.features import conversion
from shardwright.schemas.features.base import Encoders
from shardwright.schemas.features.conversion import FeatureBatch
from shardwright.schemas.features.registry import holds_files, type_of
from shardwright.schemas.format.features import Feature, past_name
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.hashing import hash_spans
from shardwright.schemas.kernels.ndarrays import Flags, Ints
from shardwright.schemas.text.cells import fold_name

_REASONS = ("no whole window", "no whole horizon", "label missing in the horizon", "window in two splits")
_SERIES, _TIME, _SPLIT, _PARTITION, _ROW = _ADDED = [
    f"\0{name}" for name in ("series", "time", "split", "partition", "row")
]
_MAX_GROUPS = 256
_UNEVENNESS = 0.25
"""A step may differ from the usual one by this share, as months and the days on which clocks change do."""
_MAX_STEPS_COUNTED = 1000
_STEP = Artifact("series-step", float)


def _num_groups(job: Job[DatasetPlan]) -> int:
    return min(num_partitions(job), _MAX_GROUPS if job.plan.options.group else 1) if job.plan.options.window else 0


def _sorted_rows(job: Job, group: int) -> pa.RecordBatch | None:
    return from_frame(storage.read(path)) if storage.exists(path := job.path(f"series/rows-{group}")) else None


class SortSeries(RowPass[DatasetPlan, None], Exchange[DatasetPlan, None, list[tuple[float, int]]]):
    """Also finds the most common step from one row of a series to the next."""

    name, title, result_type = "series", "Reading series", None
    gather_title, gathered_type = "Sorting series", list[tuple[float, int]]

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.options.window is not None

    @property
    def num_keys(self) -> int:
        return _num_groups(self.job)

    def scatter(self, task: int) -> Payloads[None]:
        job, schema, done = self.job, INFERRED.load(self.job).schema, 0
        splitter, encoders = Splitter(self.plan, split_plan_of(job), task), Encoders(None, category_encoders(job))
        Windows(job).features()  # This refuses the columns that cannot be cut into windows.
        for rows in typed_reader(job).read(task):
            splits = np.empty(count := len(rows.batch), object)
            for split, picked in splitter.assign(rows).splits.items():
                splits[picked] = split
            conversion.encode(rows.typed, schema, encoders)
            series = np.zeros(count, np.uint64)
            if group := self.plan.options.group:
                names = canonical(nesting.flatten(rows.column(group), untyped=False).leaves, rows.decimal)
                series = hash_spans(*buffers.string_buffers(names))
            added = series, rows.times, pa.array(splits, pa.string()), np.full(count, task), done + np.arange(count)
            table = pa.record_batch(rows.typed.columns | dict(zip(_ADDED, added, strict=True)))
            keys = series % self.num_keys
            yield from ((key, to_frame(table.filter(keys == key))) for key in np.unique(keys).tolist())
            done += count

    def gather(self, key: int, payloads: Iterable[bytes]) -> list[tuple[float, int]]:
        order = [(name, "ascending") for name in (_SERIES, _TIME, _PARTITION, _ROW)]
        rows = pa.concat_batches(map(from_frame, payloads)).sort_by(order)
        storage.write(self.job.path(f"series/rows-{key}"), to_frame(rows))
        times, is_same = rows[_TIME].to_numpy(), np.diff(rows[_SERIES].to_numpy()) == 0
        for at in np.flatnonzero(is_same & (np.diff(times) == 0))[:1].tolist():
            raise self._repeated_time(rows.slice(at, 2))
        steps, counts = np.unique(np.diff(times)[is_same].astype(np.float32), return_counts=True)
        return [(float(steps[at]), int(counts[at])) for at in np.argsort(-counts, kind="stable")[:_MAX_STEPS_COUNTED]]

    def _repeated_time(self, pair: pa.RecordBatch) -> ShardwrightError:
        places = []
        for partition, row in zip(pair[_PARTITION].to_pylist(), pair[_ROW].to_pylist(), strict=True):
            for rows in typed_reader(self.job).read(partition):
                places += [rows.where(row)] if 0 <= row < len(rows.batch) else []
                row -= len(rows.batch)
        time = describe_time(pair[_TIME][0].as_py(), TIME_READING.load(self.job))
        return ShardwrightError(
            f"{places[1]}: its series has the time {time} twice, here and at {places[0]}. Tell the series apart with "
            f"{option('group', 'COLUMN')}, or drop equal rows with {option('dedupe', True)}."
        )

    def finalize(self) -> None:
        if self.may_have_tasks(self.plan):
            counts = sum((collections.Counter(dict(each)) for each in self.gathered()), collections.Counter[float]())
            _STEP.save(self.job, step := max(sorted(counts), key=counts.__getitem__, default=1.0))
            unit = "" if TIME_READING.load(self.job) == "number" else " seconds"
            self.job.note(
                "series", [f"A step of {quote(self.plan.options.time)} is {step:,.7g}{unit}, and any other is a gap."]
            )


def _reasons(job: Job[DatasetPlan], rows: pa.RecordBatch) -> Ints:
    """For each sorted row, -1 if it ends a window, or else an index into `_REASONS`."""
    plan, count = job.plan, len(rows)
    window, horizon, label = plan.options.window or 1, plan.options.horizon or 1, INFERRED.load(job).schema.label

    def any_within(flags: Flags, first: int, last: int) -> Flags:
        """Whether a flag is set from `first` to `last` rows after each row. Past either end, all are."""
        totals = ndarrays.offsets_of(np.concatenate([np.ones(window, bool), flags, np.ones(horizon, bool)]))
        at = np.arange(count) + window
        return totals[at + last + 1] > totals[at + first]

    splits = rows[_SPLIT].to_numpy(zero_copy_only=False)
    starts_split, is_held_out = np.append(True, splits[1:] != splits[:-1]), splits != TRAIN
    follows_gap = _follows_gap(job, rows)
    is_missing = ~_is_present(rows, label or "")
    is_split = any_within(starts_split, 2, horizon) | (
        any_within(is_held_out, 1 - window, 0) & ~np.roll(is_held_out, -1)
    )
    lacks_horizon, lacks_label = any_within(follows_gap, 1, horizon), any_within(is_missing, 1, horizon)
    if plan.label_is_optional:  # The last window of new data is the one that most needs a forecast.
        is_split, lacks_horizon, lacks_label = is_split & ~lacks_horizon, *[np.zeros(count, bool)] * 2
    return np.select([any_within(follows_gap, 2 - window, 0), lacks_horizon, lacks_label, is_split], range(4), -1)


def _follows_gap(job: Job, rows: pa.RecordBatch) -> Flags:
    is_uneven = np.abs(np.diff(rows[_TIME].to_numpy()) / _STEP.load(job) - 1) > _UNEVENNESS
    return np.append(True, is_uneven | (np.diff(rows[_SERIES].to_numpy()) != 0))


def _is_present(rows: pa.RecordBatch, name: str) -> Flags:
    flags = f"{name}_present"
    is_present = rows[flags].to_numpy() > 0 if flags in rows.schema.names else np.ones(len(rows), np.bool_)
    return is_present & np.isfinite(rows[name].to_numpy(zero_copy_only=False))


class FindWindows(Step[DatasetPlan, int]):
    """Writes the rows that each group drops, in the order of their partitions, after the offset of each partition's."""

    name, title, result_type = "windows", "Finding windows", int

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return plan.options.window is not None

    def num_tasks(self) -> int:
        return _num_groups(self.job)

    def work(self, task: int) -> int:
        drops = np.zeros((0, 3), np.int64)
        if (rows := _sorted_rows(self.job, task)) is not None:
            drops = np.stack([rows[_PARTITION].to_numpy(), rows[_ROW].to_numpy(), _reasons(self.job, rows)], axis=1)
        num_windows, drops = int(np.count_nonzero(drops[:, 2] < 0)), drops[drops[:, 2] >= 0]
        drops = drops[np.argsort(drops[:, 0], kind="stable")]
        offsets = np.searchsorted(drops[:, 0], np.arange(num_partitions(self.job) + 1))
        storage.write(self.job.path(f"series/drops-{task}"), np.append(offsets, drops[:, 1:]).astype("<i8").tobytes())
        return num_windows

    def finalize(self) -> None:
        if self.num_tasks() and not sum(self.task_results()):
            options = self.plan.options
            raise ShardwrightError(
                f"No series has {(options.window or 0) + (options.horizon or 1):,} consecutive rows with a label and "
                f"no gap in {quote(options.time)}. Lower {option('window')}, or give {option('time')} a column that "
                "counts the steps, such as trading days."
            )


class Windows(Encoding):
    steps = (SortSeries, FindWindows)
    reasons = _REASONS

    @classmethod
    def applies(cls, plan: RowPlan) -> bool:
        return plan.options.window is not None

    @classmethod
    def may_apply(cls, request: Request) -> bool:
        return bool(request.options.window or request.like)

    def features(self) -> dict[str, Feature]:
        """A column that is no input, and the series' name, have the value of the window's last row."""
        options, schema = self.plan.options, INFERRED.load(self.job).schema
        stored, features = schema.stored_features(categories_of(self.job)), {}
        for name, spec in schema.features.items():
            feature, is_label = stored[name], name == schema.label
            if feature.is_variable or holds_files(spec) or (feature.shape and (feature.present or is_label)):
                raise UsageError(
                    f"{quote(name)} is {feature}, and a window has one value a step. Leave it out with "
                    f"{option('drop')}."
                )
            if is_label and not type_of(spec).reads_numbers:
                raise UsageError(
                    f"A forecast is of numbers, and {quote(name)} has classes. Choose another {option('label')}."
                )
            if is_label:
                flags = f"{past_name(name)}_present" if feature.present else None
                features[past_name(name)] = Feature(dtype="float32", shape=(options.window,), present=flags)
                label_flags = f"{name}_present" if self.plan.label_is_optional else None
                feature = Feature(dtype="float32", shape=(options.horizon or 1,), present=label_flags)
            elif feature.input is not False and fold_name(spec.columns(name)[0]) != fold_name(options.group or ""):
                feature = feature.replace(shape=(options.window, *feature.shape))
            features[name] = feature
        for name in stored.keys() & {past_name(schema.label or "")}:
            raise UsageError(
                f"Windows need the name {quote(name)}. Rename that column, or leave it out with {option('drop')}."
            )
        return features | {f.present: Feature(dtype="int64", shape=f.shape) for f in features.values() if f.present}

    def encoder(self, partition: int, watcher: StoredRowWatcher | None) -> "_WindowEncoder":
        return _WindowEncoder(self.job, self.features(), partition)


class _WindowEncoder:
    """It only accounts for its partition's rows. Its records are the windows of the group that has its number."""

    def __init__(self, job: Job[DatasetPlan], features: dict[str, Feature], partition: int) -> None:
        self._job, self._features, self._partition, self._done = job, features, partition, 0
        self._label = INFERRED.load(job).schema.label or ""
        self.statistics: dict[str, SplitStatistics] = {}
        drops = np.concatenate([self._drops_by(group) for group in range(_num_groups(job))])
        self._drops = drops[np.argsort(drops[:, 0])]

    def _drops_by(self, group: int) -> Ints:
        path = self._job.path(f"series/drops-{group}")
        start, stop = np.frombuffer(storage.read(path, 8 * self._partition, 16), "<i8").tolist()
        offset = 8 * (num_partitions(self._job) + 1) + 16 * start
        data = storage.read(path, offset, 16 * (stop - start)) if stop > start else b""
        return np.frombuffer(data, "<i8").reshape(-1, 2)

    def encode(self, rows: SourceRows, assigned: Assignment) -> Iterator[SplitRecords]:
        drops = self._drops[slice(*np.searchsorted(self._drops[:, 0], [self._done, self._done + len(rows.batch)]))]
        for reason in np.unique(drops[:, 1]).tolist():
            own = drops[drops[:, 1] == reason, 0] - self._done
            rows.dropped.append(Dropped(_REASONS[reason], rows.batch.positions[own]))
        self._done += len(rows.batch)
        return iter(())

    def finish(self) -> Iterator[SplitRecords]:
        if self._partition >= _num_groups(self._job) or (rows := _sorted_rows(self._job, self._partition)) is None:
            return
        runs = np.cumsum(_follows_gap(self._job, rows).astype(np.int64))
        last_rows = np.flatnonzero(_reasons(self._job, rows) < 0)
        is_labelled, following = _is_present(rows, self._label), np.minimum(last_rows + 1, len(rows) - 1)
        deciding_rows = np.where(runs[following] == runs[last_rows], following, last_rows)
        splits = rows[_SPLIT].take(deciding_rows).to_numpy(zero_copy_only=False)
        at_once = BATCH_BYTES // (8 * sum(feature.width for feature in self._features.values())) + 1
        for split in sorted(set(splits)):
            self.statistics[split], own = SplitStatistics(self._features, self._label), last_rows[splits == split]
            for ends in np.split(own, range(at_once, len(own), at_once)):
                typed = FeatureBatch(self._columns(rows, ends, runs, is_labelled), label=self._label)
                self.statistics[split].add_batch(typed)
                yield SplitRecords(split, as_records(typed.columns, self._features), self._partition << 40 | ends)

    def _columns(self, rows: pa.RecordBatch, ends: Ints, runs: Ints, is_labelled: Flags) -> dict[str, pa.Array]:
        label, past = self._label, past_name(self._label)
        steps = ends[:, None] + np.arange(1 - self._features[past].width, 1)
        future = ends[:, None] + 1 + np.arange(self._features[label].width)
        is_in_run = (future < len(rows)) & (runs.take(future, mode="clip") == runs[ends, None])
        is_known = is_in_run & is_labelled.take(future, mode="clip")
        values = rows[label].to_numpy(zero_copy_only=False)
        made = {
            past: values[steps].astype(np.float32),
            label: np.where(is_known, values.take(future, mode="clip"), 0).astype(np.float32),
        }
        made |= {f"{past}_present": is_labelled[steps].astype(np.int64), f"{label}_present": is_known.astype(np.int64)}
        columns = {}
        for name, feature in self._features.items():
            flat = pa.array(made[name].ravel()) if name in made else None
            if flat is None and len(feature.shape) == nesting.is_list(rows[name].type):
                columns[name] = rows[name].take(ends)
                continue
            flat = buffers.list_parts(rows[name].take(steps.ravel()))[0] if flat is None else flat
            columns[name] = buffers.lists_from(flat, np.arange(len(ends) + 1) * feature.width)
        return columns
