"""The diagonal of a sparse inverse by Takahashi's recurrence, at about the cost of the factorisation."""

from typing import Any

import numpy as np
import scipy.sparse as sparse
from scipy.linalg.lapack import dtrtri
from sksparse.cholmod import cholesky

from ..arrays import Array


def inverse_diagonal(matrix: Any) -> Array:
    """diag(A⁻¹) of a symmetric positive definite A."""
    factor = cholesky(sparse.csc_matrix(matrix), mode="supernodal")
    order, lower = factor.P().copy(), factor.L()
    del factor
    pointers, rows, counts = lower.indptr, lower.indices, np.diff(lower.indptr)
    size = len(counts)
    # A supernode is a run of columns with one pattern, so its part of the inverse is a dense product.
    next_row = rows[np.minimum(pointers[:-2] + 1, len(rows) - 1)]
    continues = (counts[1:] == counts[:-1] - 1) & (next_row == np.arange(1, size))
    starts = np.flatnonzero(np.r_[True, ~continues])
    widths = np.diff(np.r_[starts, size])
    has_parent = counts[starts] > widths
    parents = np.full(len(starts), -1)
    parents[has_parent] = (
        np.searchsorted(starts, rows[(pointers[starts] + widths)[has_parent]], side="right") - 1
    )
    waiting = np.bincount(parents[has_parent], minlength=len(starts))
    fronts: dict[int, tuple[Array, Array]] = {}
    diagonal = np.empty(size)
    for node in range(len(starts) - 1, -1, -1):
        start, width, parent = starts[node], widths[node], parents[node]
        pattern = rows[pointers[start] : pointers[start + 1]]
        panel = np.zeros((width, len(pattern)))
        panel[np.arange(len(pattern)) >= np.arange(width)[:, None]] = lower.data[
            pointers[start] : pointers[start + width]
        ]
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
        diagonal[order[start : start + width]] = own.diagonal()
    return diagonal
