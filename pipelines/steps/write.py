"""Reading, encoding and writing: each unit becomes shards, or with `--shuffle`, parcels that buckets do."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines import limits
from shardwright.pipelines.columns import sequences
from shardwright.pipelines.columns.conversion import Typed
from shardwright.pipelines.columns.statistics import SplitStatistics
from shardwright.pipelines.documents import Place, Places
from shardwright.pipelines.job import Plan
from shardwright.pipelines.records import shuffling
from shardwright.pipelines.records.encoding import encode
from shardwright.pipelines.records.shards import Records, ShardWriter, StagedShard
from shardwright.pipelines.rows import Ledger, Rows
from shardwright.pipelines.splitting import Splitter
from shardwright.pipelines.steps import commit, survey, vocabulary
from shardwright.pipelines.steps.base import Exchange, Parcels
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import checksums
from shardwright.schemas.format.features import variable_names
from shardwright.schemas.format.manifest import File
from shardwright.schemas.format.permutation import derive_key, scramble
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.ndarrays import Ints

_MAX_PADDED_VALUES = 4 << 20
"""In a batch. Padding short rows to a great length would otherwise multiply its size."""


@dataclass
class Receipt:
    ledger: Ledger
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


class Write(Exchange[Receipt, list[StagedShard]]):
    name, title, receipt_type = "write", "Writing records", Receipt
    gather_title, gathered_type = "Shuffling into shards", list[StagedShard]

    def num_tasks(self) -> int:
        return len(self.job.identity.units)

    @classmethod
    def may_send(cls, plan: Plan) -> bool:
        return plan.options.shuffle

    @property
    def num_keys(self) -> int:
        return sum(survey.division(self.job).buckets.values())

    def _first_keys(self) -> dict[str, int]:
        """Each split's buckets have a run of keys."""
        buckets = survey.division(self.job).buckets
        return dict(zip(buckets, itertools.accumulate(buckets.values(), initial=0), strict=False))

    def _writer(self, prefix: str, split: str) -> ShardWriter:
        options = self.plan.options
        return ShardWriter(self.job.path(vocabulary.STAGED), prefix, split, options.shard_size, options.compression)

    def scatter(self, task: int) -> Parcels[Receipt]:
        job, options = self.job, self.plan.options
        reader, encoder = survey.typed_reader(job), _Encoder(self)
        splitter, first_keys = Splitter(self.plan, survey.division(job), task), self._first_keys()
        scatterers = {split: shuffling.Scatterer(count) for split, count in survey.division(job).buckets.items()}
        writers: dict[str, ShardWriter] = {}
        with contextlib.ExitStack() as closing:
            rejects = _Rejects(job.path(vocabulary.STAGED), f"rejects-{task}.jsonl", closing)
            reader.reject = rejects.write
            for rows in reader.read(job.identity.units[task]):
                assigned = splitter.assign(rows)
                for split, picked, records in encoder.encode(rows, assigned.splits, reader.ledger):
                    if options.shuffle:
                        keys = scramble(assigned.first + picked, derive_key("shuffle", options.seed))
                        sent = scatterers[split].add(records, keys)
                        yield from ((first_keys[split] + bucket, parcel) for bucket, parcel in sent)
                        continue
                    if split not in writers:
                        writers[split] = closing.enter_context(self._writer(f"unit{task}", split))
                    places = Places(rows.source, rows.batch.positions[picked], assigned.ordinals[picked])
                    writers[split].write(records, encoder.mark_documents(split, records, places))
            splitter.check_end()
        for split, scatterer in scatterers.items():
            yield from ((first_keys[split] + bucket, parcel) for bucket, parcel in scatterer.flush())
        statistics = {split: gathered.stored() for split, gathered in encoder.statistics.items()}
        shards = [shard for writer in writers.values() for shard in writer.staged]
        return Receipt(reader.ledger, statistics, shards, rejects.described())

    def gather(self, key: int, parcels: Iterable[bytes]) -> list[StagedShard]:
        split = [split for split, first in self._first_keys().items() if first <= key][-1]
        with self._writer(f"bucket{key}", split) as writer:
            for records in shuffling.gather(parcels):
                writer.write(records)
        return writer.staged

    def conclude(self) -> None:
        schema = survey.inferred(self.job).schema
        draft = commit.Draft(self.job, schema.stored_features(), schema.label)
        for receipt in self.receipts():
            draft.add(receipt.ledger, receipt.statistics, receipt.shards, receipt.rejects)
        for shards in self.gathered():
            draft.add(Ledger(), {}, shards)
        recipe: dict = {"schema": schema.model_dump(mode="json", exclude_none=True)}
        if self.plan.options.group and (cuts := survey.division(self.job).cuts):
            recipe["group_cuts"] = cuts[0]
        draft.save(recipe)


class _Encoder:
    """Takes one unit's typed rows to records, and keeps their statistics."""

    def __init__(self, step: Write) -> None:
        self._plan = step.plan
        self._schema = survey.inferred(step.job).schema
        self._features = self._schema.stored_features()
        self._tokens = vocabulary.encoder_for(step.job)
        self._last: dict[str, Place] = {}
        self.statistics: dict[str, SplitStatistics] = {}

    def encode(self, rows: Rows, splits: dict[str, Ints], ledger: Ledger) -> Iterator[tuple[str, Ints, Records]]:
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

    def _records(self, split: str, typed: Typed, rows: Rows, picked: Ints) -> Records:
        if split not in self.statistics:
            unk_id = self._tokens.vocabulary.unk_id if self._tokens else None
            self.statistics[split] = SplitStatistics(self._features, self._schema.label, unk_id)
        self.statistics[split].add_batch(typed)
        encoded = encode(typed.columns, self._features)
        if (sizes := np.diff(encoded.offsets)).max() > limits.RECORD_BYTES:
            raise ShardwrightError(
                f"{rows.where(picked[sizes.argmax()])}: the record is larger than "
                f"{limits.megabytes(limits.RECORD_BYTES)}. Break the row up, or pass --max-length."
            )
        names = variable_names(self._features)
        lengths = np.zeros((len(names), len(picked)), np.int64)
        for number, name in enumerate(names):
            lengths[number] = np.diff(typed.columns[name].offsets.to_numpy()) // self._features[name].width
        return Records(encoded.data, encoded.offsets, lengths, np.zeros(len(picked), np.bool_))

    def mark_documents(self, split: str, records: Records, places: Places) -> Places | None:
        """Set the records' document starts, and give back `places`, if the dataset is ordered text."""
        if not self._plan.is_ordered:
            return None
        records.document_starts[:] = places.starts(self._plan.options.documents, self._last.get(split))
        self._last[split] = places[len(records) - 1]
        return places
