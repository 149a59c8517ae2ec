import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from vizinho.preprocessing.statistics import compute_statistics, make_block_mapper


def test_statistics_do_not_depend_on_row_order_or_blocks():
    rng = np.random.default_rng(0)
    X = rng.standard_cauchy((5000, 11)) * 1e6
    shuffled_blocks = np.array_split(rng.permutation(X), 7)

    statistics = compute_statistics(make_block_mapper(X, 1))
    block_statistics = compute_statistics(lambda function: [function(block) for block in shuffled_blocks])

    for values, block_values in zip(statistics, block_statistics, strict=True):
        assert_array_equal(values, block_values)
    assert_allclose(statistics.deviations, X.std(axis=0, ddof=1), rtol=1e-13)
