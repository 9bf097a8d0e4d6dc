"""The responses that a sweep is carrying. They join when they are first driven, and leave once they have died
out, so a step costs the same however long the run is."""

import numpy as np

from ..arrays import Array, truncated_svd
from ..parallel import Team
from ..pde.linalg import orthonormalise

GROWTH = 0.15  # of the rank: so many more fields, or steps, before the next compression


class InFlight:
    """The responses `rows` are `coefficients @ basis`, each right to `tolerance` times its own peak norm."""

    def __init__(self, team: Team, coefficients: Array, basis: Array, tolerance: float) -> None:
        self.team, self.tolerance, self.basis = team, tolerance, basis
        self.rows = np.flatnonzero(coefficients.any(1))
        self.coefficients, self._peaks, self._room = coefficients[self.rows], np.zeros(len(coefficients)), 0.0

    def drive(self, rows: Array, amounts: Array) -> Array:
        """Get ready for a step in which `rows` take these `amounts` of some inputs, (rows, inputs). Returns
        the amounts that the fields of the basis are to take."""
        rows, amounts = rows[driven := amounts.any(1)], amounts[driven]
        every = np.union1d(self.rows, rows)
        held, place = np.zeros((len(every), len(self.basis))), every.searchsorted(rows)
        held[every.searchsorted(self.rows)], mixing = self.coefficients, _column_space(amounts)
        fields, starts = self.basis, np.zeros((mixing.shape[1], self.basis.shape[1]))
        alive = np.ones(len(every), dtype=bool)
        self._room -= max(len(starts), 1)
        if len(fields) and self._room < 0:
            weights, fields = orthonormalise(self.team, fields)
            norms = np.linalg.norm(held := held @ weights, axis=1)
            peaks = self._peaks[every] = np.maximum(self._peaks[every], norms)
            alive = norms > self.tolerance * peaks
            # The fields that take the inputs carry as much as they can of the rest.
            shared = mixing.T @ held[place]
            held[place] -= mixing @ shared
            scales = np.maximum(peaks, np.linalg.norm(held, axis=1))[:, None] + 1e-300
            left, values, right = truncated_svd(held / scales, 0.0)
            kept, starts = values > self.tolerance, shared @ fields
            held, fields = scales * left[:, kept] * values[kept], right[kept] @ fields
            alive[place], self._room = True, GROWTH * len(fields)
        coefficients = np.hstack([held, np.zeros((len(every), len(starts)))])
        coefficients[place, len(fields) :] = mixing
        self.rows, self.coefficients, self.basis = (
            every[alive],
            coefficients[alive],
            np.vstack([fields, starts]),
        )
        return np.vstack([np.zeros((len(fields), amounts.shape[1])), mixing.T @ amounts])


def _column_space(matrix: Array) -> Array:
    """An orthonormal basis of it. The identity where that will do, since it mixes no rows."""
    if len(matrix) <= matrix.shape[1]:
        return np.eye(len(matrix))
    return truncated_svd(matrix, 1e-14)[0]
