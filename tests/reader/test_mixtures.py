"""A mixture gives each source its share, and every example once in each pass over that source."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from shardwright.pipelines.cli import main
from shardwright.reader import open_records, read_batches
from shardwright.reader.chunks import ChunkReader
from shardwright.reader.decoding.chunk import batches_of
from shardwright.reader.ordering import Order
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import Dataset, Part, Phase, Split
from shardwright.schemas.format.mixture import Schedule
from tests.pipelines.running import Prep, contents, upload, write, write_jsonl
from tests.reader.conftest import shard_bytes
from tests.tiers import slow
from tests.trainer import samples

SIZES = {"large": 900, "small": 37, "tiny": 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixture")
    for seed, (name, count) in enumerate(SIZES.items()):
        samples.numbered(folder / name, count, seed, shard_records=200, block_records=4)
    Prep().run(
        f"mix {folder}/large=0.6 {folder}/small=.3 {folder}/tiny=1e-1 --examples 1003 --output {folder}/mix.json"
    )
    return folder


@pytest.fixture(autouse=True)
def _small_windows(monkeypatch):
    monkeypatch.setattr("shardwright.reader.loading.mixtures._MAX_WINDOW_RECORDS", 100)


def rows_of(batches):
    rows = []
    for batch in batches:
        for source, n, ids, length in zip(*(batch[key] for key in ("source", "n", "ids", "ids_length")), strict=True):
            assert ids.tolist() == [n] * length + [0] * (len(ids) - length)
            rows.append((int(source), int(n)))
    return rows


def plain(batches):
    return [{key: value.tolist() for key, value in batch.items()} for batch in batches]


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=9).filter(any), st.integers(0, 1 << 40))
def test_the_schedule_keeps_every_share_at_any_distance(weights, start):
    parts = [Part(source=0, split="train", num_examples=1, num_shards=1, record_bytes=1)] * len(weights)
    phases = [Phase(start=0, weights=weights)]
    schedule = Schedule(Split(num_examples=1 << 41, shards=(), parts=parts, phases=phases, statistics={}))
    counts = schedule.counts_before(start)
    for place, (part, turn) in enumerate(zip(*schedule.locate(np.arange(start, start + 50)), strict=True), start + 1):
        assert turn == counts[part] and weights[part]
        counts[part] += 1
        assert np.abs(counts * sum(weights) - place * np.array(weights)).max() <= 2 * sum(weights)
    assert counts.tolist() == schedule.counts_before(start + 50).tolist()


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_source_is_read_whole_before_it_repeats_in_another_order(folder, lanes):
    rows = rows_of(
        read_batches(folder / "mix.json", batch_size=lanes, lanes=lanes, shuffle_seed=1, drop_remainder=True)
    )
    for source, (size, share) in enumerate(zip(SIZES.values(), (0.6, 0.3, 0.1), strict=True)):
        own = [n for number, n in rows if number == source]
        assert abs(len(own) - share * len(rows)) <= lanes
        passes = [own[at : at + size] for at in range(0, len(own), size)]
        assert all(len(set(each)) == len(each) for each in passes)
        assert not lanes < size < len(own) or len(set(map(tuple, passes[:-1]))) > 1


def test_a_share_that_is_less_than_one_place_of_an_epoch_is_kept_over_many(folder, tmp_path):
    Prep().run(f"mix {folder}/large=99 {folder}/small=1 --reweight 32=49,1 --examples 64 --output {tmp_path}/m.json")
    rows = rows_of(read_batches(tmp_path / "m.json", batch_size=8, lanes=8, epochs=50))
    small = [n for source, n in rows if source == 1]
    assert len(small) == 1_600 // 100 + 1_600 // 50 and sorted(small[:37]) == list(range(37))


def test_a_second_epoch_goes_on_in_each_source_and_unshuffled_readers_agree(folder):
    rows = rows_of(read_batches(folder / "mix.json", batch_size=64, epochs=2))
    for source, size in enumerate(SIZES.values()):
        own = [n for number, n in rows if number == source]
        assert own == [n % size for n in range(len(own))]
    assert [(record["source"], record["n"]) for record in open_records(folder / "mix.json")] == rows[:1003]
    lines = Prep().run(f"head {folder}/mix.json --json --start 990 -n 20").stdout.splitlines()
    assert [(record["source"], record["n"]) for record in map(json.loads, lines)] == rows[990:1003]


@pytest.mark.parametrize("reweight", ["", "--reweight 21=1,3 --reweight 41=5,1"])
@pytest.mark.parametrize(("lanes", "drop_remainder"), [(1, True), (4, True), (4, False), (12, False)])
def test_no_example_is_passed_over_between_epochs(folder, tmp_path, reweight, lanes, drop_remainder):
    Prep().run(f"mix {folder}/large=2 {folder}/small=1 --examples 43 {reweight} --output {tmp_path}/m.json")
    options = {"batch_size": 12, "lanes": lanes, "drop_remainder": drop_remainder, "shuffle_seed": 0}
    epochs = [rows_of(read_batches(tmp_path / "m.json", epoch=epoch, **options)) for epoch in range(14)]
    assert rows_of(read_batches(tmp_path / "m.json", epochs=14, **options)) == list(itertools.chain(*epochs))
    counts = np.zeros(37, int)
    for rows in epochs:
        assert len(rows) == (36 if drop_remainder else 43)
        np.add.at(counts, [n for source, n in rows if source == 1], 1)
        assert np.ptp(counts) <= 1
    assert counts.min() >= 3


def test_ranks_share_a_tiny_last_batch_and_still_read_only_their_lanes(folder, tmp_path, reads):
    Prep().run(f"mix {folder}/large=1 --examples 401 --output {tmp_path}/m.json")
    options = {"batch_size": 8, "lanes": 4, "shuffle_seed": 0, "epochs": 2}
    reads.clear()
    whole, everything = rows_of(read_batches(tmp_path / "m.json", **options)), shard_bytes(reads)
    ranks = []
    for rank in range(4):
        reads.clear()
        ranks.append(list(read_batches(tmp_path / "m.json", rank=rank, world_size=4, **options)))
        assert all(len(batch["n"]) for batch in ranks[-1]) and shard_bytes(reads) < 0.4 * everything
    assert rows_of(itertools.chain(*zip(*ranks, strict=True))) == whole


@pytest.mark.filterwarnings("ignore:.*each of the")
@pytest.mark.parametrize(("lanes", "world_size"), [(4, 2), *slow((1, 3), (6, 6), (4, 3))])
def test_ranks_make_up_the_global_batch_and_any_step_can_be_started_from(folder, lanes, world_size):
    options = {"batch_size": 12, "lanes": lanes, "shuffle_seed": 2, "epochs": 2}
    whole = plain(read_batches(folder / "mix.json", **options))
    assert [len(batch["n"]) for batch in whole] == ([12] * 83 + [7]) * 2
    for start in 0, 83, 101:
        options |= {"start_step": start, "world_size": world_size}
        ranks = [plain(read_batches(folder / "mix.json", rank=rank, **options)) for rank in range(world_size)]
        steps = zip(*ranks, strict=True)
        joined = [{key: [row for part in parts for row in part[key]] for key in parts[0]} for parts in steps]
        assert joined == whole[start:]


def test_sources_of_many_windows_resume_and_workers_can_take_turns(folder):
    dataset = Dataset.open(folder / "mix.json")
    reader = ChunkReader(dataset, Order(dataset.split("train"), 6, 5, window_bytes=4_000, lanes=2))

    def read(steps):
        return plain(batch for chunk in reader.chunks(steps) for batch in batches_of(chunk, reader.layout))

    whole = read(range(400))
    assert len({n for batch in whole[:240] for s, n in zip(batch["source"], batch["n"], strict=True) if s == 0}) > 850
    assert read(range(131, 400, 3)) == whole[131::3]


def test_with_lanes_a_rank_reads_only_its_share(folder, reads):
    list(read_batches(folder / "mix.json", batch_size=8, lanes=4, shuffle_seed=0))
    everything = shard_bytes(reads)
    reads.clear()
    list(read_batches(folder / "mix.json", batch_size=8, lanes=4, shuffle_seed=0, rank=1, world_size=4))
    assert 0 < shard_bytes(reads) < 0.45 * everything


def test_weights_change_where_they_are_told_to_and_the_summary_counts_the_passes(folder, tmp_path):
    result = Prep().run(
        f"mix {folder}/large=1 {folder}/small=0 --reweight 100=1,3 --examples 200 --output {tmp_path}/m.json"
    )
    sources = [source for source, _ in rows_of(read_batches(tmp_path / "m.json", batch_size=50, shuffle_seed=0))]
    assert (sum(sources[:100]), sum(sources[100:])) == (0, 75)
    assert (
        "75 examples  37.5%  2.03 passes over its 37" in result.stdout and "large 25.0%, small 75.0%" in result.stdout
    )
    described = json.loads(Prep().run(f"inspect {tmp_path}/m.json --json").stdout)
    assert [part["num_examples"] for part in described["splits"]["train"]["parts"]] == [125, 75]


def test_a_mixture_moves_with_its_sources_to_a_bucket(folder, store):
    upload(folder, store.root)
    sources = f"{store.root}/large=6 {store.root}/small=3 {store.root}/tiny=1"
    Prep().run(f"mix {sources} --examples 1003 --output {store.root}/other/mix.json")
    local, *remote = (
        rows_of(itertools.islice(read_batches(f"{place}/mix.json", batch_size=20, shuffle_seed=0), 3))
        for place in (folder, store.root, f"{store.root}/other")
    )
    assert remote == [local, local]


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in ("a", 4), ("b", 6):
        Prep().convert(
            write_jsonl(f"{name}.jsonl", [{"x": f"{name}{n}"} for n in range(count)]) + " --split train=0.5,dev=0.5",
            name,
        )
    Prep().run("mix a=1 b=1 --output mix.json")
    return Prep()


def test_a_held_out_split_is_each_source_once_and_later_appends_are_left_out(prepared):
    before = [plain(read_batches("mix.json", split, batch_size=9)) for split in ("train", "dev")]
    assert before[1][0]["source"] == [0, 0, 1, 1, 1]
    assert before[1][0]["x"] == [record["x"] for name in "ab" for record in open_records(name, "dev")]
    prepared.convert(write_jsonl("more.jsonl", [{"x": "c"}, {"x": "d"}]) + " --append", "a")
    assert [plain(read_batches("mix.json", split, batch_size=9)) for split in ("train", "dev")] == before
    (batch,) = read_batches("mix.json", "dev", batch_size=9, shuffle_seed=1)
    assert [x[:1] for x in batch["x"]] == [b"ab"[source : source + 1] for source in batch["source"]]
    assert prepared.run("verify mix.json --quick").stdout.count("OK") == 2
    assert "warning" not in prepared.run("report mix.json --output report.html").stdout


def test_a_source_that_is_damaged_replaced_or_gone_is_named(prepared):
    shard = next(Path("b").glob("*train*.tfrecord*"))
    shard.write_bytes(shard.read_bytes()[::-1])
    assert str(shard) in prepared.run("verify mix.json --workers 1", 1).stdout
    with pytest.raises(ShardwrightError, match=shard.name):
        list(read_batches("mix.json", batch_size=2))
    prepared.convert("a.jsonl --split train=0.5,dev=0.5 --seed 1 --overwrite", "a")
    with pytest.raises(ShardwrightError, match=r"mix\.json: its source a/manifest\.json is now another dataset"):
        list(read_batches("mix.json", batch_size=2))
    shutil.rmtree("a")
    assert "its source a/manifest.json is missing" in prepared.run("head mix.json", 1).stderr


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ("--tokenizer byte --pack 8", 'its "ids" is int64[8], and not int64[4]'),
        ("--vocab auto --pack 4", "its vocabulary has the size 4, and not 257"),
        ("--tokenizer byte --pad-to 4", """its "ids" has mask "ids_mask", and not "None\""""),
        ("", 'it alone has the feature "text"; it lacks the feature "ids"'),
    ],
)
def test_sources_that_differ_are_refused_with_the_difference(tmp_path, monkeypatch, options, difference):
    monkeypatch.chdir(tmp_path)
    prep = Prep()
    prep.convert(write("a.txt", "one two") + " --tokenizer byte --pack 4", "a")
    prep.convert(f"a.txt {options}", "b")
    error = prep.run("mix a=1 b=1 --output mix.json", 1).stderr
    assert difference in error and "--like a/manifest.json" in error and not Path("mix.json").exists()
    prep.convert("a.txt --like a/manifest.json --overwrite", "b")
    prep.run("mix a=1 b=1 --output mix.json")


@pytest.mark.parametrize(
    ("arguments", "problem", "remedy"),
    [
        ("a b=1", "Give a dataset and its weight", "a=1 b=1"),
        ("a=1 b=-1", "Give a dataset and its weight", "a=1 b=1"),
        ("a=1 b=0", "always has the weight 0", "a=1"),
        ("a=1 a/manifest.json=1", "is named twice", "a=2"),
        ("a=1 mix.json=1", "is a mixture itself", "a=2 b=1"),
        ("a=1 b=1 --reweight 2=1", "must be 2 numbers", "a=1 b=1 --reweight 2=1,0"),
        ("a=1 b=1 --reweight 5=1,2", "Raise --examples", "a=1 b=1 --reweight 5=1,2 --examples 6"),
        ("a=1 --examples 4398046511105", "at most 4,398,046,511,104", "a=1 --examples 4398046511104"),
        ("a=1 --output a/manifest.json", "cannot name a mixture", "a=1 --output a/mix.json"),
        ("a=1 --output a/features.json", "is no mixture", "a=1e-9 b=1 --output mix.json"),
    ],
)
def test_a_mixture_that_cannot_be_made_is_refused_and_the_advice_works(prepared, arguments, problem, remedy):
    before = contents(".")
    result = CliRunner().invoke(main, f"mix --output new.json {arguments}", catch_exceptions=False)
    assert result.exit_code and problem in result.stderr and contents(".") == before
    assert prepared.run(f"mix --output new.json {remedy}").stdout.startswith("Mixture ")


def test_the_advice_is_to_be_like_the_source_that_has_missing_values(prepared):
    prepared.convert(write_jsonl("c.jsonl", [{"x": "c"}, {"x": None}]), "c")
    error = prepared.run("mix a=1 c=1 --output mix.json", 1).stderr
    assert "Prepare a/manifest.json again, with --like c/manifest.json" in error


def test_a_feature_named_source_must_be_dropped(prepared):
    arguments = write_jsonl("c.jsonl", [{"x": "c", "source": "web"}])
    prepared.convert(arguments, "c")
    assert "--drop source" in prepared.run("mix a=1 c=1 --output mix.json", 1).stderr
    prepared.convert(f"{arguments} --drop source --overwrite", "c")
    prepared.run("mix a=1 c=1 --output mix.json")


def test_a_stored_mixture_of_packed_datasets_keeps_its_order():
    """Stored runs depend on this order. Never regenerate the fixture."""
    path = Path(__file__).parents[1] / "fixtures/dataset-v2/mixture/mix.json"
    batches = read_batches(path, batch_size=4, lanes=2, shuffle_seed=0)
    rows = [bytes(row[row < 256].tolist()).decode() for batch in batches for row in batch["ids"]]
    assert "|".join(rows) == "ijkl|012|uvwx|5678|efgh|mnop|yz|qrst|34|abcd|9|ijkl|012|34|9|5678"
    assert Prep().run(f"verify {path} --workers 1").stdout.count("OK") == 2
