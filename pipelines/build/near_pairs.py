"""The passes that find the pairs of rows whose texts are alike, for the stages that drop or cluster them.

1. Each partition writes a sketch of each row's text, and sends its bands to groups. There, a row is paired with the
   best few rows that share a band with it.
2. The pairs are sent to the block of sketches that holds their worse row, where the two sketches are compared.
3. One worker gives the verified pairs to the stage, which holds one number for each row, in a temporary file.

The place in a rank is that of the row's sketch in its file. The sketches that earlier jobs stored are ranked as if they
were partitions after the last.
"""

import functools
import itertools
import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.build import hash_groups
from shardwright.pipelines.build.drop_lists import POSITION_BITS, locations_of
from shardwright.pipelines.build.hash_groups import IN_TRAIN, IS_NEW, Words
from shardwright.pipelines.build.infer import typed_reader
from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.row_texts import RowTexts
from shardwright.pipelines.build.source_rows import num_partitions
from shardwright.pipelines.build.stage import Selection, stages_of
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.dataset import output_folder
from shardwright.pipelines.engine.job import Artifact, Job, job_cache
from shardwright.pipelines.engine.step import Exchange, Payloads
from shardwright.pipelines.records import shuffling
from shardwright.pipelines.text import minhash
from shardwright.pipelines.text.minhash import HEADER_WORDS, LOCATION, NUMBER
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import File
from shardwright.schemas.format.permutation import scramble
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.ndarrays import Ints, frozen

SKETCHES = "sketches"
"""The kind of job file that has the sketches of the rows that stay."""
MAX_LEADERS = 8
"""A row is compared with only this many of the best rows in each of its bands, however crowded that is."""
BLOCK_WORDS = 1 << 19
"""4 MiB of sketches are at most 25,000 rows, whose pairs take under 100 MB."""
_MAX_GAP_WORDS = 1 << 12
"""Two sketches that are closer than this are fetched in one request."""
_ASSUMED_ROW_BYTES = 256

_PAIR = np.dtype(
    [("row", "<i8"), ("other", "<i8"), ("other_location", "<i8"), ("similarity", "<f4"), ("in_train", "<i4")]
)
"""Two like rows by their numbers among all rows. The other has the better rank, and is -1 if it is an earlier job's."""


@dataclass
class _Sketched:
    num_rows: int = 0
    num_words: int = 0


_BLOCKS = Artifact("sketch-blocks", list[int])
"""The number of blocks before each partition's, and then of all."""
_GROUPS = Artifact("band-groups", list[int])


class PairSelection(Selection):
    """A selection that acts on the pairs. A job has at most one."""

    asked_by: ClassVar[str]
    """The option that turns it on."""

    def texts(self) -> RowTexts:
        return RowTexts(self.job, self.asked_by)

    @abstractmethod
    def decide(self, verified: "VerifyCandidates", state: Ints, /) -> None:
        """Save the drops. `state` has a zero for each row, and may be changed."""


def _stage(job: Job[DatasetPlan]) -> PairSelection:
    return stages_of(PairSelection, job)[0]


def _is_needed(plan: RowPlan) -> bool:
    return plan.options.near_dedupe or plan.options.split_by == "cluster"


@job_cache
def _earlier_files(job: Job[DatasetPlan]) -> list[File]:
    """Bands that were made for another similarity cannot be compared."""
    earlier, options = job.plan.earlier, job.plan.options
    if not (earlier and options.near_dedupe) or Options.recorded_in(earlier.manifest).similarity != options.similarity:
        return []
    return output_folder.job_files(earlier.manifest, SKETCHES)


def _sketches_path(job: Job[DatasetPlan], number: int) -> str:
    if job.plan.earlier and number >= num_partitions(job):
        return job.plan.earlier.path(_earlier_files(job)[number - num_partitions(job)])
    return job.path(f"near-duplicates/sketches/{number}")


def _whole_sketches(chunks: Iterable[bytes], similarity: float) -> Iterator[tuple[int, Words, Ints]]:
    """Yield runs of a file's sketches, each with its place in the file, and where its sketches start and end."""
    place, rest = 0, b""
    for chunk in chunks:
        words = np.frombuffer(rest + chunk, "<u8")
        end = int((starts := minhash.starts_in(words, similarity))[-1])
        yield place, words[:end], starts
        place, rest = place + end, words[end:].tobytes()


def read_sketches(job: Job[DatasetPlan], partition: int) -> Iterator[tuple[int, Words, Ints]]:
    """Those that this job made of a partition, as `_whole_sketches` gives them."""
    path, size = _sketches_path(job, partition), 8 * BLOCK_WORDS
    chunks = (storage.read(path, offset, size) for offset in range(0, storage.size(path) or 0, size))
    return _whole_sketches(chunks, job.plan.options.similarity)


class FindCandidates(Exchange[DatasetPlan, _Sketched, int]):
    """An entry is a band and its row's rank."""

    name, title, result_type = "near-duplicates", "Sketching texts", _Sketched
    gather_title, gathered_type = "Finding like texts", int

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return _is_needed(plan)

    def num_tasks(self) -> int:
        if not _is_needed(self.plan):
            return 0
        self.job.note(self.name, _stage(self.job).texts().notes)
        return num_partitions(self.job) + len(_earlier_files(self.job))

    @functools.cached_property
    def num_keys(self) -> int:
        return hash_groups.num_groups(self.job, minhash.num_bands(self.plan.options.similarity), _ASSUMED_ROW_BYTES)

    def scatter(self, task: int) -> Payloads[_Sketched]:
        done = _Sketched()
        parts = self._sketch(task, done) if task < num_partitions(self.job) else self._read_earlier(task)
        for entries in hash_groups.in_blocks(parts):
            for key, rows in shuffling.group_by_hash(entries[:, 0], self.num_keys):
                yield key, entries[rows].astype("<u8").tobytes()
        return done

    def _sketch(self, partition: int, done: _Sketched) -> Iterator[Words]:
        stage = _stage(self.job)
        texts, similarity = stage.texts(), self.plan.options.similarity
        with storage.create(_sketches_path(self.job, partition)) as file:
            for rows in typed_reader(self.job, before=type(stage)).read(partition):
                shingles, offsets = minhash.shingles_of(texts.joined(rows))
                for part in texts.later_parts(rows):
                    shingles = minhash.merged(shingles, minhash.shingles_of(part)[0])
                    offsets[1] = len(shingles)
                words, edges = minhash.sketch(shingles, offsets, similarity)
                starts = edges[having := np.flatnonzero(np.diff(edges))]
                words[starts + NUMBER], words[starts + LOCATION] = done.num_rows + having, locations_of(rows)[having]
                file.write(words.astype("<u8", copy=False).data)
                ranks = hash_groups.ranks(rows, partition, done.num_words + starts)
                done.num_rows, done.num_words = done.num_rows + len(rows.batch), done.num_words + len(words)
                yield self._entries(words, starts, ranks)
                if rows.has_copies and not self.plan.options.near_dedupe:  # What a transform made of one row.
                    yield np.column_stack([scramble(words[starts + LOCATION], 0), ranks])

    def _read_earlier(self, number: int) -> Iterator[Words]:
        assert self.plan.earlier is not None
        file = _earlier_files(self.job)[number - num_partitions(self.job)]
        chunks = checksums.stream_checked(self.plan.earlier, file, 8 * BLOCK_WORDS)
        for place, words, edges in _whole_sketches(chunks, self.plan.options.similarity):
            yield self._entries(words, edges[:-1], (number << POSITION_BITS | place + edges[:-1]).astype(np.uint64))

    def _entries(self, words: Words, starts: Ints, ranks: Words) -> Words:
        bands = np.arange(minhash.num_bands(self.plan.options.similarity))
        return np.column_stack([words[(starts[:, None] + HEADER_WORDS + bands).ravel()], ranks.repeat(len(bands))])

    def gather(self, key: int, payloads: Iterable[bytes]) -> int:
        with (
            hash_groups.reduced(payloads, 2, _leaders) as (leaders, chunks),
            storage.create(self.job.path(f"{self.name}/candidates/{key}")) as file,
        ):
            bands, ranks = np.ascontiguousarray(leaders[_shares_band(leaders)].T)
            for chunk in chunks:
                chunk = chunk[chunk[:, 1] >= IS_NEW]
                for part in np.array_split(chunk[np.argsort(chunk[:, 0])], MAX_LEADERS):
                    first = np.searchsorted(bands, part[:, 0])
                    counts = np.searchsorted(bands, part[:, 0], "right") - first
                    pairs = np.column_stack([part[:, 1].repeat(counts), ranks[ndarrays.expand_ranges(first, counts)]])
                    file.write(_distinct(pairs[pairs[:, 1] < pairs[:, 0]]).astype("<u8").tobytes())
        return key

    def finalize(self) -> None:
        if _is_needed(self.plan):
            sketched = list(self.task_results())[: num_partitions(self.job)]
            _stage(self.job).save_counts(self.job, (each.num_rows for each in sketched))
            num_blocks = (-(-each.num_words // BLOCK_WORDS) for each in sketched)
            _BLOCKS.save(self.job, list(itertools.accumulate(num_blocks, initial=0)))
        _GROUPS.save(self.job, list(self.gathered()))


def _shares_band(entries: Words) -> NDArray[np.bool_]:
    """Which of some entries, sorted by band, have the band of another."""
    is_same = entries[1:, 0] == entries[:-1, 0]
    return np.append(is_same, False) | np.append(False, is_same)


def _leaders(entries: Words) -> Words:
    """The best few entries of each band, in order."""
    entries = entries[np.argsort(entries[:, 0])]
    shared = np.flatnonzero(_shares_band(entries))
    entries[shared] = entries[shared[np.lexsort(entries[shared].T[::-1])]]
    is_leader = np.ones(len(entries), np.bool_)
    is_leader[MAX_LEADERS:] = entries[MAX_LEADERS:, 0] != entries[: max(len(entries) - MAX_LEADERS, 0), 0]
    return entries[is_leader]


def _distinct(pairs: Words) -> Words:
    """In the order of the better rank."""
    pairs = pairs[np.lexsort(pairs.T)]
    return pairs[np.append(True, (pairs[1:] != pairs[:-1]).any(axis=1))[: len(pairs)]]


class VerifyCandidates(Exchange[DatasetPlan, int, tuple[int, bool]]):
    """Its keys are the blocks of sketches. Each gives its number, and whether a held-out row there has a like one."""

    name, title, result_type = "verified", "Sorting like texts", int
    gather_title, gathered_type = "Comparing texts", tuple[int, bool]

    @classmethod
    def may_have_tasks(cls, plan: DatasetPlan) -> bool:
        return _is_needed(plan)

    def num_tasks(self) -> int:
        return len(_GROUPS.load(self.job))

    @property
    def num_keys(self) -> int:
        return _BLOCKS.load(self.job)[-1]

    def scatter(self, task: int) -> Payloads[int]:
        path = self.job.path(f"{FindCandidates.name}/candidates/{_GROUPS.load(self.job)[task]}")
        for pairs in hash_groups.read_words(path, 2):
            partitions, places = hash_groups.places(pairs[:, 0])
            yield from hash_groups.by_key(np.array(_BLOCKS.load(self.job))[partitions] + places // BLOCK_WORDS, pairs)
        return task

    def _partition_of(self, key: int) -> int:
        return int(np.searchsorted(_BLOCKS.load(self.job), key, "right")) - 1

    def _read(self, number: int, first: int, last: int) -> Words:
        """The sketches that start from one place in a file up to another."""
        size = 8 * (last - first + minhash.MAX_WORDS)
        return np.frombuffer(storage.read(_sketches_path(self.job, number), 8 * first, size), "<u8")

    def gather(self, key: int, payloads: Iterable[bytes]) -> tuple[int, bool]:
        options, first_rows = self.plan.options, _stage(self.job).first_rows(self.job)
        ranks, better = _distinct(np.frombuffer(b"".join(payloads), "<u8").reshape(-1, 2)).T
        places, (files, other_places) = hash_groups.places(ranks)[1], hash_groups.places(better)
        own = self._read(partition := self._partition_of(key), start := int(places.min()), int(places.max()))
        places -= start
        pairs, is_alike = np.zeros(len(ranks), _PAIR), np.zeros(len(ranks), np.bool_)
        pairs["row"], pairs["in_train"] = first_rows[partition] + own[places + NUMBER], ranks >= IN_TRAIN
        gaps = np.diff(other_places)
        is_apart = (
            (np.diff(files) != 0) | (gaps < 0) | (gaps > _MAX_GAP_WORDS) | (np.diff(other_places // BLOCK_WORDS) > 0)
        )
        runs = list(itertools.starmap(slice, itertools.pairwise([0, *np.flatnonzero(is_apart) + 1, len(ranks)])))

        def fetch(run: slice) -> Words:
            return self._read(int(files[run.start]), int(other_places[run.start]), int(other_places[run.stop - 1]))

        for run, others in zip(runs, storage.map_files(fetch, runs, self.folder), strict=True):
            starts, file = other_places[run] - other_places[run.start], files[run.start]
            is_alike[run], pairs["similarity"][run] = minhash.compare(
                own, places[run], others, starts, options.similarity
            )
            pairs["other_location"][run] = others[starts + LOCATION]
            pairs["other"][run] = first_rows[file] + others[starts + NUMBER] if file < num_partitions(self.job) else -1
            if not options.near_dedupe:
                is_alike[run] |= others[starts + LOCATION] == own[places[run] + LOCATION]
        pairs = pairs[is_alike][np.argsort(pairs["row"][is_alike], kind="stable")]
        storage.write(self._pairs_path(key), pairs.tobytes())
        return key, not pairs["in_train"].all()

    def _pairs_path(self, key: int) -> str:
        return storage.join(self.folder, f"pairs/{key}")

    @functools.cached_property
    def _blocks(self) -> dict[int, bool]:
        return dict(self.gathered())

    def pairs(self, only_held_out: bool = False) -> Iterator[tuple[int, NDArray]]:
        """Each block's partition and pairs. With `only_held_out`, the pairs whose worse row is not in train."""
        keys = [key for key, has_held_out in self._blocks.items() if has_held_out or not only_held_out]
        files = storage.map_files(storage.read, map(self._pairs_path, keys), self.folder)
        for key, data in zip(keys, files, strict=True):
            pairs = np.frombuffer(data, _PAIR)
            yield self._partition_of(key), pairs[pairs["in_train"] == 0] if only_held_out else pairs

    def finalize(self) -> None:
        for stage in stages_of(PairSelection, self.job):
            with tempfile.TemporaryFile() as file:
                state = np.memmap(file, np.int64, "w+", shape=stage.first_rows(self.job)[-1] + 1)
                stage.decide(self, np.asarray(state))


def rows_of(pairs: NDArray) -> tuple[Ints, Ints]:
    return frozen(pairs["row"]), frozen(pairs["other"])
