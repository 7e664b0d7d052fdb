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
from tests.frameworks.conftest import prep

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
    assert numbers(loader) == numbers(loader) == epochs[0]
    batches.set_epoch(1)
    assert numbers(loader, 5) == epochs[1][:5]
    state = batches.state_dict()
    batches.set_epoch(2)
    assert numbers(loader) == epochs[2]
    batches.load_state_dict(state)
    assert numbers(loader) == epochs[1][5:]
    assert numbers(loader) == epochs[1]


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
    assert numbers(second) == epochs[1]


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
        ({"format_version": 2}, "format_version 2, and this Shardwright knows up to 1"),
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
