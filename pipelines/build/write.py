"""The pass that encodes rows as records. Each unit writes its own shards, unless a shuffle sends them to buckets."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines.build import sequences, tokens
from shardwright.pipelines.build.count import split_plan_of
from shardwright.pipelines.build.infer import INFERRED, typed_reader
from shardwright.pipelines.build.plans import DatasetPlan
from shardwright.pipelines.build.source_rows import SourceRows, num_units
from shardwright.pipelines.build.splitting import Splitter
from shardwright.pipelines.build.store_vocabulary import staged_vocabulary
from shardwright.pipelines.build.transform.input_types import INPUT_TYPES
from shardwright.pipelines.columns.conversion import FeatureBatch
from shardwright.pipelines.columns.statistics import SplitStatistics
from shardwright.pipelines.core import limits
from shardwright.pipelines.core.documents import RowLocation, RowLocations
from shardwright.pipelines.core.ledger import RowLedger
from shardwright.pipelines.dataset.draft import ManifestDraft
from shardwright.pipelines.dataset.identify import staging_folder
from shardwright.pipelines.engine.job import Job
from shardwright.pipelines.engine.step import Exchange, Payloads
from shardwright.pipelines.records import shuffling
from shardwright.pipelines.records.encoding import encode
from shardwright.pipelines.records.shards import Records, ShardWriter, StagedShard
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format import checksums
from shardwright.schemas.format.features import variable_names
from shardwright.schemas.format.manifest import File
from shardwright.schemas.format.permutation import derive_key, scramble
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.ndarrays import Ints

_MAX_PADDED_VALUES = 4 << 20
"""The values in one padded batch. Padding short rows to a great length would otherwise multiply its size."""


@dataclass
class _Receipt:
    ledger: RowLedger
    statistics: dict[str, dict[str, Statistics]] = field(default_factory=dict)
    shards: list[StagedShard] = field(default_factory=list)
    rejects: File | None = None


class _Rejects:
    """A unit's rejects file, which is made only if there is a reject."""

    def __init__(self, folder: str, name: str, closing: contextlib.ExitStack) -> None:
        self._folder, self._name, self._closing = folder, name, closing
        self._num_bytes = self._crc = 0

    def write(self, line: bytes) -> None:
        if not self._num_bytes:
            self._file = self._closing.enter_context(storage.create(storage.join(self._folder, self._name)))
        self._num_bytes += self._file.write(line)
        self._crc = checksums.crc32c(line, self._crc)

    def described(self) -> File | None:
        file = File(path=self._name, num_bytes=self._num_bytes, checksum=checksums.checksum_text(self._crc))
        return file if self._num_bytes else None


class Write(Exchange[DatasetPlan, _Receipt, list[StagedShard]]):
    name, title, receipt_type = "write", "Writing records", _Receipt
    gather_title, gathered_type = "Shuffling into shards", list[StagedShard]

    def num_tasks(self) -> int:
        return num_units(self.job)

    @classmethod
    def may_send(cls, plan: DatasetPlan) -> bool:
        return plan.options.shuffle

    @property
    def num_keys(self) -> int:
        return sum(split_plan_of(self.job).buckets.values())

    def _first_keys(self) -> dict[str, int]:
        """The first key of each split. A split's buckets have consecutive keys."""
        buckets = split_plan_of(self.job).buckets
        return dict(zip(buckets, itertools.accumulate(buckets.values(), initial=0), strict=False))

    def _writer(self, prefix: str, split: str) -> ShardWriter:
        options = self.plan.options
        return ShardWriter(staging_folder(self.job), prefix, split, options.shard_size, options.compression)

    def scatter(self, task: int) -> Payloads[_Receipt]:
        job, options = self.job, self.plan.options
        reader, encoder = typed_reader(job), _Encoder(job)
        splitter, first_keys = Splitter(self.plan, split_plan_of(job), task), self._first_keys()
        scatterers = {split: shuffling.Scatterer(count) for split, count in split_plan_of(job).buckets.items()}
        writers: dict[str, ShardWriter] = {}
        with contextlib.ExitStack() as closing:
            rejects = _Rejects(staging_folder(job), f"rejects-{task}.jsonl", closing)
            reader.reject = rejects.write
            for rows in reader.read(task):
                assigned = splitter.assign(rows)
                for split, picked, records in encoder.encode(rows, assigned.splits, reader.ledger):
                    if options.shuffle:
                        keys = scramble(assigned.first + picked, derive_key("shuffle", options.seed))
                        sent = scatterers[split].add(records, keys)
                        yield from ((first_keys[split] + bucket, payload) for bucket, payload in sent)
                        continue
                    if split not in writers:
                        writers[split] = closing.enter_context(self._writer(f"unit{task}", split))
                    locations = rows.locations(picked, assigned.ordinals[picked])
                    writers[split].write(records, encoder.mark_documents(split, records, locations))
            splitter.check_end()
        for split, scatterer in scatterers.items():
            yield from ((first_keys[split] + bucket, payload) for bucket, payload in scatterer.flush())
        statistics = {split: gathered.stored() for split, gathered in encoder.statistics.items()}
        shards = [shard for writer in writers.values() for shard in writer.staged]
        return _Receipt(reader.ledger, statistics, shards, rejects.described())

    def gather(self, key: int, payloads: Iterable[bytes]) -> list[StagedShard]:
        split = [split for split, first in self._first_keys().items() if first <= key][-1]
        with self._writer(f"bucket{key}", split) as writer:
            for records in shuffling.gather(payloads):
                writer.write(records)
        return writer.staged

    def conclude(self) -> None:
        job, plan, schema = self.job, self.plan, INFERRED.load(self.job).schema
        for _, file in plan.other_files():
            file.check_unchanged()
        draft = ManifestDraft(job, schema.stored_features(), schema.label, base=plan.base, ordered=plan.is_ordered)
        for receipt in self.receipts():
            draft.add(receipt.ledger, receipt.statistics, receipt.shards, receipt.rejects)
        for shards in self.gathered():
            draft.add(RowLedger(), {}, shards)
        if vocabulary := staged_vocabulary(job):
            draft.add_vocabulary(vocabulary)
        recipe: dict = {"schema": schema.versioned().model_dump(mode="json", exclude_none=True)}
        if plan.options.group and (cuts := split_plan_of(job).cuts):
            recipe["group_cuts"] = cuts[0]
        transform = plan.transform
        if transform and transform.input_types is None:
            transform = transform.replace(input_types=INPUT_TYPES.load(job).scalars)
        draft.save(set() if plan.split_file else set(plan.sources.splits), recipe, transform)


class _Encoder:
    """Encodes one unit's typed rows as records, and keeps their statistics."""

    def __init__(self, job: Job[DatasetPlan]) -> None:
        self._plan = job.plan
        self._schema = INFERRED.load(job).schema
        self._features = self._schema.stored_features()
        self._tokens = tokens.encoder_for(job)
        self._last: dict[str, RowLocation] = {}
        self.statistics: dict[str, SplitStatistics] = {}

    def encode(
        self, rows: SourceRows, splits: dict[str, Ints], ledger: RowLedger
    ) -> Iterator[tuple[str, Ints, Records]]:
        """Yields a split, the rows that go to it, and their records."""
        padded = sum(feature.width for feature in self._features.values() if feature.mask)
        for split, all_picked in splits.items():
            parts = min(len(all_picked) * padded // _MAX_PADDED_VALUES + 1, len(all_picked))
            for picked in np.array_split(all_picked, parts):
                typed = rows.typed if len(picked) == len(rows.batch) else rows.typed.take(picked)
                sequences.finish(typed, self._schema, self._tokens)
                if self._plan.is_text and typed.lengths and not (lengths := next(iter(typed.lengths.values()))).all():
                    kept = np.flatnonzero(lengths)
                    ledger.skip({"line with no tokens": len(picked) - len(kept)})
                    typed, picked = typed.take(kept), picked[kept]
                if len(picked):
                    yield split, picked, self._records(split, typed, rows, picked)

    def _records(self, split: str, typed: FeatureBatch, rows: SourceRows, picked: Ints) -> Records:
        if split not in self.statistics:
            unk_id = self._tokens.vocabulary.unk_id if self._tokens else None
            self.statistics[split] = SplitStatistics(self._features, self._schema.label, unk_id)
        self.statistics[split].add_batch(typed)
        encoded = encode(typed.columns, self._features)
        if (sizes := np.diff(encoded.offsets)).max() > limits.RECORD_BYTES:
            raise ShardwrightError(
                f"{rows.where(picked[sizes.argmax()])}: the record is larger than "
                f"{limits.megabytes(limits.RECORD_BYTES)}. Break the row up, or pass {option('max_length')}."
            )
        names = variable_names(self._features)
        lengths = np.zeros((len(names), len(picked)), np.int64)
        for number, name in enumerate(names):
            lengths[number] = np.diff(typed.columns[name].offsets.to_numpy()) // self._features[name].width
        return Records(encoded.data, encoded.offsets, lengths, np.zeros(len(picked), np.bool_))

    def mark_documents(self, split: str, records: Records, locations: RowLocations) -> RowLocations | None:
        """If the dataset is ordered text, mark the records that start a document, and return `locations`."""
        if not self._plan.is_ordered:
            return None
        records.document_starts[:] = locations.starts(self._plan.options.documents, self._last.get(split))
        self._last[split] = locations[len(records) - 1]
        return locations
