import numpy as np
import pytest

from parsgd.problem.usage import Usage, entries


@pytest.mark.parametrize("size", [1_000, 300_001])  # the larger one is built in three pieces
def test_the_tables_hold_inverse_counts_with_free_weights_negated(size):
    rng = np.random.default_rng(0)
    counts = np.sort(rng.zipf(2.0, size) - 1)[::-1]
    factors = np.repeat(rng.uniform(0.5, 2.0, size // 700 + 1), 700)[:size]
    free = [(0, 3), (size // 3, size // 2), (size - 5, size)]
    usage = Usage.create(counts, free, np.float64, factors)
    expected = 1 / np.maximum(counts, 1)
    for start, stop in free:
        expected[start:stop] *= -1
    np.testing.assert_allclose(entries(usage.inverse_counts, size), expected, rtol=1e-15)
    np.testing.assert_allclose(entries(usage.penalty_table, size), expected * factors, rtol=1e-15)
