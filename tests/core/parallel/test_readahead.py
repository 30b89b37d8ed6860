import pytest

from fm_core.parallel.readahead import map_ahead


def test_threads_keep_the_order_and_read_only_a_little_ahead():
    taken = []
    results = map_ahead(str, (taken.append(n) or n for n in range(100)), threads=3)
    assert (next(results), len(taken)) == ("0", 4)
    assert list(results) == [str(n) for n in range(1, 100)]


@pytest.mark.parametrize("threads", [1, 3])
def test_an_error_arrives_after_the_results_before_it(threads):
    results = map_ahead(int, ["1", "2", "three", "4"], threads)
    assert [next(results), next(results)] == [1, 2]
    with pytest.raises(ValueError, match="three"):
        next(results)
