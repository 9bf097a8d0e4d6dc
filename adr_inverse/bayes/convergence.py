"""Rank-normalised diagnostics of Markov chains (Vehtari and others, 2021)."""

import numpy as np

from ..arrays import Array


def r_hat(draws: Array) -> Array:
    """Split R-hat of (chains, draws, ...) samples, shaped (...). It is near 1 when the chains agree."""
    from arviz_stats.base import array_stats

    with np.errstate(invalid="ignore", divide="ignore"):  # a constant component gives NaN
        return np.asarray(array_stats.rhat(np.asarray(draws, dtype=float), chain_axis=0, draw_axis=1))


def effective_size(draws: Array) -> Array:
    """How many independent samples (chains, draws, ...) are worth in the bulk of the law, shaped (...)."""
    from arviz_stats.base import array_stats

    return np.asarray(array_stats.ess(np.asarray(draws, dtype=float), chain_axis=0, draw_axis=1))
