"""Finding that an append repeats rows of its dataset, as a table does that has grown or been corrected since.

Such an input has other bytes, and perhaps another name, order or format, so it is known by its rows. The new records
are looked up in a sample of the dataset's own. Equal rows also arise by chance, so the job stops only if most rows
of an earlier job return, or if most rows of a new input are there already.
"""

import collections
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shardwright.pipelines.build.earlier_inputs import EarlierInputs, overlap_error
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.build.stage import Encoding, StoredRowWatcher, encoding_of
from shardwright.pipelines.dataset import output_folder, stored_rows
from shardwright.pipelines.dataset.identify import APPENDED
from shardwright.pipelines.dataset.inputs import all_inputs
from shardwright.pipelines.engine.job import Job, job_cache
from shardwright.pipelines.engine.step import SerialStep
from shardwright.schemas.format.manifest import Dataset, Shard
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.hashing import Hashes
from shardwright.schemas.kernels.ndarrays import Ints

SAMPLE_BYTES, _SAMPLE_ROWS = 128 << 20, 1 << 20
_HEAD_TOKENS = 64
"""A packed document is known by its start, since the sample may lack its other segments."""
_SAMPLED_ROW = np.dtype([("hash", "<u8"), ("job", "<i4"), ("split", "<i4"), ("weight", "<f4")])
"""The weight is the number of the dataset's rows that the sampled one stands for."""

_FEWEST_MATCHES, _FEWEST_AMONG_DUPLICATES = 3, 10
"""Fewer equal rows show nothing. If the dataset's own rows repeat each other, chance gives more of them."""
_FEWEST_WITHOUT_A_CLUE = 16
"""The same for one split of a job, and for an input that has no earlier input's name."""
_MOST = 0.75


def _is_checked(job: Job[DatasetPlan]) -> bool:
    """A job that is given all the earlier inputs adds what one build would. A folder's files are known by digests."""
    plan = job.plan
    return bool(
        plan.base and plan.checks_overlap and not (plan.sources[0].listing or APPENDED.load(job).has_all_inputs)
    )


class SampleEarlierRows(SerialStep[DatasetPlan]):
    name = "overlap"

    def finalize(self) -> None:
        if _is_checked(self.job) and (dataset := self.plan.earlier):
            sampled = storage.map_files(
                functools.partial(_read_sample, encoding_of(self.job), dataset), _choose_blocks(dataset), dataset.folder
            )
            storage.write(self.job.attempt_path(self.name), np.concatenate(list(sampled)).tobytes())


class _Blocks(NamedTuple):
    shard: Shard
    numbers: list[int]
    job: int
    split: int
    weight: float


def _choose_blocks(dataset: Dataset) -> Iterator[_Blocks]:
    """Half of the sample is spread over the jobs by their sizes, and half equally, so that a small one has its part."""
    jobs, manifest = output_folder.earlier_jobs(dataset.manifest), dataset.manifest

    def size(shards: list[Shard]) -> float:
        return max(
            sum(s.record_bytes for s in shards) / SAMPLE_BYTES, sum(s.num_examples for s in shards) / _SAMPLE_ROWS
        )

    whole = size(manifest.shards)
    for number, job in enumerate(jobs):
        if not (own := size(list(itertools.chain(*job.shards.values())))):
            continue
        share = 1 if whole <= 1 else min((1 / whole + 1 / len(jobs) / own) / 2, 1)
        for split, shards in enumerate(job.shards.values()):
            edges = np.cumsum([0, *(shard.num_blocks for shard in shards)])
            count = int(np.ceil(edges[-1] * share))
            chosen = np.arange(count) * edges[-1] // max(count, 1)
            for shard, first, part in zip(
                shards, edges, np.split(chosen, np.searchsorted(chosen, edges[1:])), strict=False
            ):
                if len(part):
                    yield _Blocks(shard, (part - first).tolist(), number, split, edges[-1] / count)


def _read_sample(encoding: Encoding, dataset: Dataset, chosen: _Blocks) -> np.ndarray:
    blocks = stored_rows.read_blocks(dataset, chosen.shard, chosen.numbers)
    hashes = encoding.hash_stored(blocks, max_tokens=_HEAD_TOKENS)
    rows = np.zeros(len(hashes), _SAMPLED_ROW)
    rows["hash"], rows["job"], rows["split"], rows["weight"] = hashes, chosen.job, chosen.split, chosen.weight
    return rows


@job_cache
def _sample(job: Job) -> tuple[np.ndarray, Hashes, Ints]:
    """The sampled rows, their distinct hashes in order, and the place of each row's hash among those."""
    rows = np.frombuffer(storage.read(job.attempt_path(SampleEarlierRows.name)), _SAMPLED_ROW)
    return rows, *np.unique(rows["hash"], return_inverse=True)


@dataclass
class Matches:
    """For each source, its number of rows, and how often it has each of the sample's distinct hashes."""

    rows: dict[int, int] = field(default_factory=dict)
    found: dict[int, dict[int, int]] = field(default_factory=dict)

    def merge(self, other: "Matches") -> None:
        for source, count in other.rows.items():
            self.rows[source] = self.rows.get(source, 0) + count
        for source, counts in other.found.items():
            ours = self.found.setdefault(source, {})
            ours.update({place: ours.get(place, 0) + count for place, count in counts.items()})


def watcher(job: Job[DatasetPlan], matches: Matches) -> StoredRowWatcher | None:
    """A watcher that adds an append's rows to `matches` as they are encoded."""

    def see(rows: SourceRows, picked: Ints, hashes: Hashes) -> None:
        known, sources = _sample(job)[1], rows.locations(picked, picked).sources
        places = np.searchsorted(known, hashes)
        is_match = places < len(known)
        is_match[is_match] = known[places[is_match]] == hashes[is_match]
        found = {
            source: dict(collections.Counter(places[is_match & (sources == source)].tolist()))
            for source in np.unique(sources[is_match]).tolist()
        }
        counts = (part.tolist() for part in np.unique(sources, return_counts=True))
        matches.merge(Matches(dict(zip(*counts, strict=True)), found))

    return StoredRowWatcher(see, max_tokens=_HEAD_TOKENS) if _is_checked(job) else None


def check(job: Job[DatasetPlan], matches: Matches) -> None:
    """Refuse an append that repeats earlier rows. A copy of a whole file is known by its digest, and is meant."""
    plan, dataset = job.plan, job.plan.earlier
    if not (matches.found and dataset):
        return
    found = {source: each for source, each in matches.found.items() if source not in APPENDED.load(job).copies}
    rows, known, places = _sample(job)
    in_sample, in_new = np.bincount(places), np.zeros(len(known), np.int64)
    for counts in found.values():
        in_new[list(counts)] += list(counts.values())
    fewest = _FEWEST_MATCHES if in_sample.max() == 1 else _FEWEST_AMONG_DUPLICATES
    weights = np.bincount(places, rows["weight"])
    repeated = {source: weights[list(counts)] @ (1 / in_sample[list(counts)]) for source, counts in found.items()}

    def refuse(source: int) -> None:
        count = min(round(float(repeated[source])), matches.rows[source])
        raise overlap_error(plan.sources[source], f"about {count:,} of its {matches.rows[source]:,} rows")

    for least, keys in ((fewest, rows["job"]), (_FEWEST_WITHOUT_A_CLUE, rows["job"] << 8 | rows["split"])):
        for key in np.unique(keys[in_new[places] > 0]):
            if _have_returned(places[keys == key], in_new, least):
                refuse(max(repeated, key=repeated.__getitem__))
    # By Good and Turing's estimate, this is how likely a fresh row is to equal a given row that the sample has once.
    once, twice = int((in_sample == 1).sum()), int((in_sample == 2).sum())
    chance = 2 * twice / max(once, 1) / len(rows)
    earlier = EarlierInputs(all_inputs(dataset), dataset.manifest, plan.options)
    for source, counts in found.items():
        distinctive = [place for place in counts if in_sample[place] == 1]
        namesake = earlier.last_namesake(plan.sources[source])
        # A file that took the place of a smaller one would have that one's rows, and not more.
        old_share = np.clip(namesake.num_bytes / plan.sources[source].num_bytes, 0.1, 1) if namesake else 1
        is_most = weights[distinctive].sum() >= _MOST * old_share * matches.rows[source]
        by_chance = once * -np.expm1(-chance * matches.rows[source])
        if is_most and len(distinctive) >= max(2 * by_chance, fewest if namesake else _FEWEST_WITHOUT_A_CLUE):
            refuse(source)


def _have_returned(sampled: Ints, in_new: Ints, fewest: int) -> bool:
    """Whether nearly all of some sampled rows are among the new ones, and most of them exactly as often as before."""
    places, before = np.unique(sampled, return_counts=True)
    now, lacking = in_new[places], max(len(sampled) // 10, 1)
    is_contained = np.minimum(before, now).sum() >= len(sampled) - lacking
    return bool(is_contained and np.count_nonzero(now) >= fewest and np.mean(now == before) >= 0.5)
