"""R-hat and the effective sample size against ArviZ's."""

import numpy as np
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from adr_inverse.inference.convergence import Mixing


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(20, 300), st.floats(-0.6, 0.99), st.floats(0, 2))
def test_they_equal_arviz(seed, chains, count, memory, apart):
    rng = np.random.default_rng(seed)
    draws = lfilter([1], [1, -memory], rng.normal(size=(chains, count, 3)), axis=1)
    draws += apart * rng.normal(size=(chains, 1, 3))
    draws[..., 1], draws[..., 2] = np.maximum(draws[..., 1], np.median(draws[..., 1])), np.exp(draws[..., 2])
    ours = Mixing.of(np.dstack([draws, np.ones((chains, count))]))
    np.testing.assert_allclose(ours.r_hat[:3], array_stats.rhat(draws, chain_axis=0, draw_axis=1))
    np.testing.assert_allclose(ours.ess[:3], array_stats.ess(draws, chain_axis=0, draw_axis=1))
    assert np.isnan([ours.r_hat[3], ours.ess[3]]).all()
