"""Every time scheme on the small system y′ = −A y + load·θ(t)."""

import numpy as np
import scipy.linalg

from ..arrays import Array
from ..pde.spacetime import time_matrices
from ..pde.stepping import NAMED
from .timegrid import TimeGrid


def evolve(scheme: str, grid: TimeGrid, rates: Array, start: Array, load: Array, histories: Array) -> Array:
    """The states from `start` for each of `histories`, (histories, nodes): (grid times, histories, size)."""
    if scheme == "galerkin":
        return _galerkin(grid.nodes, rates, start, load, histories)
    size, values = len(rates), grid.refine(histories)
    # With θ and its increment as two more unknowns, a step is one function of one matrix.
    extended = np.zeros((size + 2, size + 2))
    scale = np.abs(load).max() or 1.0
    extended[:size, :size], extended[:size, size], extended[size, size + 1] = (
        -grid.interval * rates,
        load / scale,
        1,
    )
    if scheme == "exponential":
        step = scipy.linalg.expm(extended)
    else:
        formula, identity = NAMED[scheme], np.eye(size + 2)
        step = formula.at_end[0] * identity + formula.at_end[1] * np.linalg.inv(
            identity - formula.gamma * extended
        )
    growth, forcing = step[:size, :size].T, grid.interval * scale * step[:size, size:].T
    states = np.empty((len(grid.times), len(histories), size))
    states[0] = start
    driven = min(np.flatnonzero(values.any(0)).max(initial=-1) + 1, len(states) - 1)
    for at in range(driven):
        states[at + 1] = (
            states[at] @ growth
            + np.column_stack([values[:, at], values[:, at + 1] - values[:, at]]) @ forcing
        )
    free, known = states[driven:], 1
    while known < len(free):  # without a load, the known stretch doubles at each product
        count = min(known, len(free) - known)
        free[known : known + count] = (free[:count].reshape(-1, size) @ growth).reshape(count, -1, size)
        growth, known = growth @ growth, known + count
    return states


def _galerkin(nodes: Array, rates: Array, start: Array, load: Array, histories: Array) -> Array:
    """Block elimination of the tridiagonal system in time, from the last node back."""
    derivative, mass = time_matrices(nodes)
    forcing, identity = mass @ histories.T, np.eye(len(rates))
    lower, inner, upper, last = (
        derivative[i, j] * identity + mass[i, j] * rates.T
        for i, j in ((1, 0), (1, 1), (1, min(2, len(nodes) - 1)), (len(nodes) - 1, len(nodes) - 1))
    )
    states = np.empty((len(nodes), len(histories), len(rates)))
    carries = np.empty((len(nodes), *rates.shape))
    for at in range(len(nodes) - 1, 0, -1):
        right, diagonal = np.outer(forcing[at], load), last
        if at < len(nodes) - 1:
            right, diagonal = right - states[at + 1] @ upper, inner + carries[at + 1] @ upper
        inverse = np.linalg.inv(diagonal)
        states[at], carries[at] = right @ inverse, -lower @ inverse
    states[0] = start
    for at in range(1, len(nodes)):
        states[at] += states[at - 1] @ carries[at]
    return states
