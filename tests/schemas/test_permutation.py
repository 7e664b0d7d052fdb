import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shardwright.schemas.format.permutation import permute, scramble


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_permute_is_a_permutation_and_gives_the_same_result_for_a_single_position(size, key):
    whole = permute(np.arange(size), size, key)
    assert sorted(whole) == list(range(size))
    assert permute([size - 1], size, key) == whole[-1]


def test_every_destination_is_equally_likely_even_for_a_few_items():
    destinations = np.array([permute(np.arange(5), 5, key) for key in range(1500)])
    counts = np.array([np.bincount(column, minlength=5) for column in destinations.T])
    assert np.abs(counts - 300).max() < 60


def test_scramble_is_splitmix64():
    # The first outputs of the published generator, seeded with 0.
    assert scramble([1, 2], 0).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
