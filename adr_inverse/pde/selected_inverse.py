"""The diagonal of a sparse inverse by Takahashi's recurrence, at about the cost of the factorisation."""

from typing import Any

import numpy as np
from scipy.linalg.lapack import dtrtri

from ..arrays import Array
from .cholmod import cholesky_factor

# Padding a supernode with zeros costs less than one more pass of the Python loop, up to about these sizes.
ALWAYS_JOINED = 48  # columns
LEAST_FILL = 0.8


def inverse_diagonal(matrix: Any) -> Array:
    """diag(A⁻¹) of a symmetric positive definite A."""
    lower, order = cholesky_factor(matrix)
    return _takahashi(lower.indptr, lower.indices, lower.data)[np.argsort(order)]


def _supernodes(parents: Array, counts: Array) -> Array:
    """The bounds of runs of columns whose rows all lie in the run or among those of its last column."""
    bounds, last = [len(counts)], len(counts) - 1
    parent, count = parents.tolist(), counts.tolist()
    for column in range(last - 1, -1, -1):
        width = last - column
        is_dense = width < ALWAYS_JOINED or count[column] >= LEAST_FILL * (width + count[last])
        if not (column < parent[column] <= last and is_dense):
            bounds.append(column + 1)
            last = column
    return np.array([0, *bounds[::-1]])


def _takahashi(pointers: Array, rows: Array, values: Array) -> Array:
    """diag((LLᵀ)⁻¹) for L in compressed columns. A supernode's part of the inverse is a dense product."""
    counts = np.diff(pointers)
    # A column's parent in the elimination tree is its second row. A root gets its own number.
    next_rows = rows[pointers[:-1] + (counts > 1)]
    bounds = _supernodes(next_rows, counts)
    lasts = bounds[1:] - 1
    parents = np.where(counts[lasts] > 1, np.searchsorted(lasts, next_rows[lasts]), -1)
    waiting = np.bincount(parents[parents >= 0], minlength=len(parents))
    fronts: dict[int, tuple[Array, Array]] = {}
    diagonal, place = np.empty(len(counts)), np.empty(len(counts), dtype=np.int32)
    for node in range(len(parents) - 1, -1, -1):
        start, stop, parent = bounds[node], bounds[node + 1], parents[node]
        width, entries = stop - start, slice(pointers[start], pointers[stop])
        pattern = np.concatenate([np.arange(start, stop), rows[pointers[stop - 1] + 1 : pointers[stop]]])
        place[pattern] = np.arange(len(pattern))
        panel = np.zeros((width, len(pattern)))
        panel[place[start:stop].repeat(counts[start:stop]), place[rows[entries]]] = values[entries]
        inverse = dtrtri(panel[:, :width], lower=0)[0]
        front = own = inverse @ inverse.T
        if parent >= 0:
            above, whole = fronts[parent]
            places = above.searchsorted(pattern[width:])
            later = whole.take(places, axis=0).take(places, axis=1)
            multipliers = inverse @ panel[:, width:]
            coupling = multipliers @ later
            own += coupling @ multipliers.T
            waiting[parent] -= 1
            if not waiting[parent]:
                del fronts[parent]
            if waiting[node]:
                front = np.empty((len(pattern), len(pattern)))
                front[:width, :width], front[width:, width:] = own, later
                front[:width, width:], front[width:, :width] = -coupling, -coupling.T
        if waiting[node]:
            fronts[node] = pattern, front
        diagonal[start:stop] = own.diagonal()
    return diagonal
