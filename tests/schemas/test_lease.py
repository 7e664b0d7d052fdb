"""One writer at a time in an object store."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardwright.schemas.io import lease as leases
from shardwright.schemas.io import storage
from shardwright.schemas.io.lease import Lease, LeaseError, sole_writer
from tests.proxy import reply


@pytest.fixture(autouse=True)
def _short_leases(monkeypatch):
    monkeypatch.setenv(leases.SECONDS_VARIABLE, "6")


def check_one_of_many_wins(root, count=4):
    start, end = threading.Barrier(count), threading.Barrier(count)

    def write(_):
        start.wait()
        try:
            with sole_writer(root, lambda note: None):
                return end.wait(60) is not None
        except LeaseError as error:
            end.wait(60)
            return str(error)

    with ThreadPoolExecutor(count) as pool:
        outcomes = list(pool.map(write, range(count)))
    assert outcomes.count(True) == 1 and all(each is True or "is writing here" in each for each in outcomes)
    assert storage.files(root) == {}


def test_of_several_writers_at_once_exactly_one_wins(store):
    store.fault_share = 0.05
    check_one_of_many_wins(store.root)


@pytest.mark.slow
def test_a_dead_holders_lease_expires_and_it_learns_so_if_it_was_only_paused(store):
    notes, path = [], f"{store.root}/lease"
    paused, heir = Lease(path, f"{store.root} 1", 1), Lease(path, f"{store.root} 2", 60)
    paused.acquire(notes.append, "the first")
    heir.acquire(notes.append, "the second")
    assert notes in ([], ["Waiting up to 1 s to see whether the first is still writing here."])
    with pytest.raises(LeaseError, match="this writer stops, because the second has taken over"):
        paused.renew()
    paused.release()
    assert heir.is_held() and not paused.is_held()


def test_a_detached_lease_outlives_its_launcher_and_says_how_to_break_it(store):
    with sole_writer(store.root, print) as lease:
        lease.detach("the job", 900)
    with (
        pytest.raises(LeaseError, match=f"the job is writing here.*delete {lease.path}"),
        sole_writer(store.root, print),
    ):
        pass
    storage.delete(lease.path)
    with sole_writer(store.root, print) as later:
        assert later.is_held()


def test_a_store_without_conditional_writes_is_used_with_a_warning(store):
    store.applies_conditions, notes = False, []
    store.rule = lambda request: (request.header("if-match") or request.header("if-none-match")) and reply(501)
    with sole_writer(store.root, notes.append):
        assert notes == [
            f"warning: {store.root}: this store has no conditional writes, so keep to one writer at a time."
        ]
    assert storage.files(store.root) == {}
