"""Sparse triangular solves as dense products, for many right-hand sides at once.

Sparse solvers take one right-hand side at a time, at a small fraction of the speed of a matrix product.
"""

from typing import Any

import numpy as np
import scipy.sparse as sparse
from scipy.linalg.lapack import dtrtri

from ..arrays import Array
from .cholmod import fill_reducing_order

WIDTH = 32


class _Triangle:
    """A lower triangular L, as runs of columns. Each run holds its own step of L⁻¹ as one dense matrix.

    Values are (unknowns, right-hand sides), and are overwritten.
    """

    def __init__(self, lower: Any) -> None:
        lower, self._steps = sparse.csc_array(lower), []
        for start in range(0, lower.shape[0], WIDTH):
            pointers = lower.indptr[start : start + WIDTH + 1]
            entries, width = slice(pointers[0], pointers[-1]), len(pointers) - 1
            rows, places = np.unique(lower.indices[entries], return_inverse=True)
            panel = np.zeros((len(rows), width))
            panel[places, np.repeat(np.arange(width), np.diff(pointers))] = lower.data[entries]
            panel[:width] = dtrtri(panel[:width], lower=1)[0]
            panel[width:] = -panel[width:] @ panel[:width]
            self._steps.append((slice(start, start + width), rows.astype(np.intp), panel))

    def forward(self, values: Array) -> None:
        """Solve with L."""
        for own, rows, panel in self._steps:
            product = panel @ values[own]
            values[own] = 0
            product += values.take(rows, axis=0)
            values[rows] = product

    def backward(self, values: Array) -> None:
        """Solve with Lᵀ."""
        for own, rows, panel in reversed(self._steps):
            np.matmul(panel.T, values.take(rows, axis=0), out=values[own])


class PanelFactors:
    """The LU factors, without pivoting, of a matrix with a symmetric pattern."""

    def __init__(self, matrix: Any) -> None:
        from scipy.sparse.linalg import splu

        matrix = sparse.csc_array(matrix)
        order = fill_reducing_order(matrix)  # its subtrees stay together, so a run has few rows
        factors = splu(
            matrix[order][:, order], "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
        self._triangles = _Triangle(factors.L), _Triangle(factors.U.T)
        self._places = [each[np.argsort(order)] for each in (factors.perm_r, factors.perm_c)]

    def solve(self, block: Array, transpose: bool, floor: float) -> Array:
        """For right-hand sides `block` + `floor`, (fields, unknowns). Quickest in Fortran's order, which the
        result has."""
        direction = -1 if transpose else 1
        (first, second), (given, wanted) = self._triangles[::direction], self._places[::direction]
        values = np.empty(block.shape[::-1])
        values[given] = np.ascontiguousarray(block.T)
        values += floor
        first.forward(values)
        second.backward(values)
        return values.take(wanted, axis=0).T
