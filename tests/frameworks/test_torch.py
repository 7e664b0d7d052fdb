"""`TorchBatches` in one rank."""

import copy
import itertools
import json
import pathlib

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from shardwright.reader import open_records, read_batches
from shardwright.reader.torch import TorchBatches
from shardwright.schemas.errors import ShardwrightError
from tests.frameworks.conftest import ROOT, prep

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

OPTIONS = {"batch_size": 20, "shuffle_seed": 0, "lanes": 2}


def numbers(batches, limit=None):
    return [batch["n"].tolist() for batch in itertools.islice(batches, limit)]


@pytest.fixture(scope="module")
def epochs(numbered):
    return [numbers(read_batches(numbered, epoch=epoch, **OPTIONS)) for epoch in range(3)]


@pytest.mark.parametrize("num_workers", [0, 1, 3])
def test_the_tensors_are_the_arrays_of_read_batches(numbered, num_workers):
    options = OPTIONS | {"rank": 1, "world_size": 2, "epoch": 4}
    loader = DataLoader(TorchBatches(numbered, **options), batch_size=None, num_workers=num_workers)
    assert len(loader) == 21
    for found, expected in zip(loader, read_batches(numbered, **options), strict=True):
        assert list(found) == list(expected) and found.pop("name") == expected["name"].tolist()
        for name, tensor in found.items():
            np.testing.assert_array_equal(tensor.numpy(), expected[name], strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2},
        {"num_workers": 3, "persistent_workers": True},
        {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
)
def test_set_epoch_and_load_state_dict_reach_workers_that_are_already_running(numbered, epochs, options):
    batches = TorchBatches(numbered, **OPTIONS)
    loader = batches.loader(**options)
    assert [numbers(loader), numbers(loader)] == epochs[:2]
    batches.set_epoch(1)
    assert numbers(loader, 5) == epochs[1][:5]
    state = batches.state_dict()
    batches.set_epoch(2)
    assert numbers(loader) == epochs[2]
    batches.load_state_dict(state)
    assert numbers(loader) == epochs[1][5:]
    assert numbers(loader) == epochs[2]


WORKERS = [{}, {"num_workers": 2}, {"num_workers": 3, "persistent_workers": True}]


@pytest.mark.parametrize("options", WORKERS)
@pytest.mark.parametrize("kind", ["own", DataLoader, StatefulDataLoader])
def test_each_pass_is_the_next_epoch_and_a_look_at_the_first_batch_is_no_pass(numbered, epochs, kind, options):
    batches = TorchBatches(numbered, **OPTIONS)
    loader = batches.loader(**options) if kind == "own" else kind(batches, batch_size=None, **options)
    assert numbers(loader, 1) == epochs[0][:1]
    assert [numbers(loader), numbers(loader, 15), numbers(loader)] == [epochs[0], epochs[1][:15], epochs[2]]
    for _ in range(2):
        batches.set_epoch(1)
        assert numbers(loader) == epochs[1]
    assert numbers(loader) == epochs[2]


def test_workers_without_a_batch_move_on_with_the_others(numbered):
    options = {"batch_size": 300, "shuffle_seed": 0}
    loader = DataLoader(TorchBatches(numbered, **options), batch_size=None, num_workers=3)
    assert [batch for _ in range(4) for batch in numbers(loader)] == numbers(
        read_batches(numbered, epochs=4, **options)
    )


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_state_saved_after_the_loop_goes_on_with_the_next_epoch(numbered, epochs, num_workers):
    first = TorchBatches(numbered, **OPTIONS).loader(num_workers=num_workers)
    assert numbers(first) == epochs[0]
    batches = TorchBatches(numbered, **OPTIONS)
    batches.load_state_dict(first.state_dict())
    assert batches.epoch == 1 and numbers(batches) == epochs[1]
    batches.load_state_dict(first.state_dict())
    batches.set_epoch(0)
    assert [numbers(batches), numbers(batches)] == [[], epochs[1]]


@pytest.mark.parametrize("options", WORKERS)
@pytest.mark.parametrize(("used", "chosen"), [(None, 1), (None, 2), (None, None), (21, 1), (5, 0)])
def test_a_stateful_loader_does_not_undo_set_epoch(numbered, epochs, options, used, chosen):
    first, second = (StatefulDataLoader(TorchBatches(numbered, **OPTIONS), batch_size=None, **options) for _ in "12")
    assert numbers(first, used) == epochs[0][:used]
    second.load_state_dict(first.state_dict())
    if chosen is not None:
        second.dataset.set_epoch(chosen)
    assert numbers(second) == (epochs[0][5:] if chosen == 0 else epochs[chosen or 1])


@pytest.mark.filterwarnings("ignore:.*each of the")
@pytest.mark.parametrize("batch_size", [20, 4])
def test_fewer_ranks_resume_among_the_last_batches_with_each_example_once(numbered, batch_size):
    options, used = {"batch_size": batch_size, "shuffle_seed": 0}, []
    for rank in range(4):
        batches = TorchBatches(numbered, rank=rank, world_size=4, **options)
        used += numbers(batches, len(batches) - 1)
    alone = TorchBatches(numbered, **options)
    alone.load_state_dict(batches.state_dict())
    assert all(used) and sorted(itertools.chain(*used, *numbers(alone))) == list(range(403))


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_state_on_a_mixture_goes_on_in_its_own_order(version, num_workers):
    """Each fixture has a state, and the batches that followed it in the release that wrote it."""
    stored = json.loads((ROOT / f"tests/fixtures/torch-state-v{version}.json").read_text())
    options = {name: stored["state"][name] for name in ("batch_size", "shuffle_seed", "lanes", "drop_remainder")}
    batches = TorchBatches(ROOT / "tests/fixtures/dataset-v2/mixture/mix.json", **options)
    batches.load_state_dict(stored["state"])
    loader = batches.loader(num_workers=num_workers)
    assert [batch["ids"].tolist() for _ in range(2) for batch in loader] == stored["next"]
    assert batches.state_dict()["ordering"] == stored["state"]["ordering"]


@pytest.mark.parametrize(("before", "after", "used"), [(0, 2, 7), (2, 3, 1), (3, 0, 10), (2, 3, 20), (2, 2, 21)])
def test_a_state_counts_the_batches_used_and_loads_on_other_workers(numbered, epochs, before, after, used):
    loader = TorchBatches(numbered, epoch=1, **OPTIONS).loader(num_workers=before)
    assert numbers(loader, used) == epochs[1][:used]
    state = json.loads(json.dumps(loader.state_dict()))
    assert (state["epoch"], state["step"]) == (1, used)

    batches = TorchBatches(numbered, **OPTIONS)
    batches.load_state_dict(state)
    assert batches.state_dict() == state
    loader, found = batches.loader(num_workers=after), []
    for epoch in range(batches.epoch, 3):
        batches.set_epoch(epoch)
        found += numbers(loader)
    assert found == epochs[1][used:] + epochs[2]


def test_a_plain_loaders_workers_can_resume_but_cannot_be_saved(numbered, epochs):
    batches = TorchBatches(numbered, **OPTIONS)
    batches.load_state_dict(batches.state_dict() | {"step": 4})
    assert numbers(DataLoader(batches, batch_size=None, num_workers=2)) == epochs[0][4:]
    with pytest.raises(ShardwrightError, match=r"Replace DataLoader\(.*\) with batches.loader"):
        batches.state_dict()


@pytest.mark.parametrize("num_workers", [0, 2])
def test_torchdatas_stateful_loader_resumes(numbered, epochs, num_workers):
    def loader():
        return StatefulDataLoader(TorchBatches(numbered, epoch=1, **OPTIONS), batch_size=None, num_workers=num_workers)

    first, second = loader(), loader()
    assert numbers(first, 5) == epochs[1][:5]
    second.load_state_dict(first.state_dict())
    assert numbers(second) == epochs[1][5:]
    assert numbers(second) == epochs[2]


def test_a_copy_has_a_position_of_its_own(numbered, epochs):
    batches = TorchBatches(numbered, epoch=1, **OPTIONS)
    other = copy.deepcopy(batches)
    batches.set_epoch(2)
    assert (numbers(batches), numbers(other)) == (epochs[2], epochs[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_size": 40}, "saved with batch_size 40, and these batches have 20"),
        ({"lanes": 1}, "saved with lanes 1, and these batches have 2"),
        ({"generation": "0"}, "saved with generation"),
        ({"format_version": 3}, "format_version 3, and this Shardwright knows up to 2"),
        ({"ordering": 3}, "ordering 3, and this Shardwright knows up to 2"),
        ({"step": 22}, "step 22, and an epoch has 21"),
    ],
)
def test_a_state_of_another_order_is_refused_with_both_values(numbered, change, message):
    batches = TorchBatches(numbered, **OPTIONS)
    with pytest.raises(ShardwrightError, match=message):
        batches.load_state_dict(batches.state_dict() | change)


def bytes_read_so_far(_batch=None):
    return int(pathlib.Path("/proc/self/io").read_text().split()[1])


def test_two_workers_read_the_data_once_between_them(tmp_path):
    np.save(tmp_path / "x.npy", rows := np.random.default_rng(0).random((2_000, 10_000), np.float32))
    prep(tmp_path / "x.npy", "--output", tmp_path / "data")
    batches = TorchBatches(tmp_path / "data", batch_size=50, shuffle_seed=0)
    assert len(list(batches)) == 40  # It also loads the machine code, so that the workers do not read that.
    *_, first, second = batches.loader(num_workers=2, collate_fn=bytes_read_so_far)
    assert 0.99 < (first + second) / rows.nbytes < 1.1


def test_a_damaged_shard_in_a_worker_is_raised_in_the_caller_with_its_name(numbered, tmp_path):
    for path in numbered.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes()[: -1 if path.suffix == ".tfrecord" else None])
    with pytest.raises(ShardwrightError, match=r"\.tfrecord: the file has .* it was cut short"):
        list(TorchBatches(tmp_path, **OPTIONS).loader(num_workers=2))


def test_records_are_a_map_style_dataset(numbered):
    loader = DataLoader(open_records(numbered, columns=["n", "name"]), batch_size=50, shuffle=True, num_workers=2)
    assert torch.cat([batch["n"] for batch in loader]).sort().values.tolist() == list(range(403))
