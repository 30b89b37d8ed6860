import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fm_core.jit.hashing import ABSENT, build_table, factorize, find_all, mix64

KEYS = st.integers(1, 2**64 - 1)


def test_the_mixer_gives_the_first_output_of_splitmix64():
    assert mix64(np.uint64(0x9E3779B97F4A7C15)) == 0xE220A8397B1DCDAF


@given(st.dictionaries(KEYS, st.integers(0, ABSENT - 1)), st.lists(KEYS))
def test_a_table_finds_what_a_dict_finds(pairs, others):
    table = build_table(np.array([*pairs], np.uint64), np.array([*pairs.values()]))
    wanted = [*pairs, *others]
    found = find_all(table, np.array(wanted, np.uint64))
    assert found.tolist() == [pairs.get(key, ABSENT) for key in wanted]


@pytest.mark.parametrize("different", [1, 100, 50_000])
def test_codes_match_pandas_even_when_the_table_has_to_grow(different):
    keys = np.random.default_rng(0).integers(different, size=100_000).astype(np.uint64)
    codes, first_indices = factorize(keys)
    expected_codes, uniques = pd.factorize(keys)
    np.testing.assert_array_equal(codes, expected_codes)
    np.testing.assert_array_equal(keys[first_indices], uniques)
