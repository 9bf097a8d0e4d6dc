"""Many fields held as combinations of few, compressed as more are added."""

import numpy as np

from ..arrays import Array, truncated_svd
from ..parallel import Team
from ..pde.linalg import orthonormalise

SPARE_FIELDS = 24


class Bundle:
    """`count` fields, `coefficients @ basis`, right to `tolerance` times the norm of them all."""

    def __init__(self, team: Team, count: int, size: int, tolerance: float) -> None:
        self.team, self.tolerance = team, tolerance
        self._coefficients, self._basis = [np.zeros((count, 0))], [np.zeros((0, size))]
        self._most = SPARE_FIELDS

    def add(self, coefficients: Array, fields: Array) -> None:
        self._coefficients.append(coefficients)
        self._basis.append(fields)
        if sum(map(len, self._basis)) > self._most:
            coefficients, fields = self.parts()
            weights, basis = orthonormalise(self.team, fields)
            left, values, right = truncated_svd(coefficients @ weights, self.tolerance)
            self._coefficients, self._basis = [left], [(values[:, None] * right) @ basis]
            self._most = 2 * len(values) + SPARE_FIELDS

    def parts(self) -> tuple[Array, Array]:
        if len(self._basis) > 1:
            self._coefficients, self._basis = [np.hstack(self._coefficients)], [np.vstack(self._basis)]
        return self._coefficients[0], self._basis[0]
