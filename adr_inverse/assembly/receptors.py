"""The sensors' adjoint responses, from which the map of any footprint follows without a solve."""

import numpy as np
import scipy.sparse as sparse

from ..arrays import Array
from ..case.sections import Source
from ..pde.linalg import total
from .discretisation import Discretisation
from .steady import SteadySweeps

LARGEST_TABLE = 20_000_000  # entries


class Receptors:
    def __init__(self, problem: Discretisation) -> None:
        sweeps, self.problem = problem.sweeps, problem
        assert isinstance(sweeps, SteadySweeps)
        self.system, self.rows = sweeps.system, problem.observer.rows_by_site
        self.kernels = list(
            sweeps.kernels(sweeps.system.adjoint(), problem.observer.probes[list(self.rows)].toarray())
        )
        self.weights: list[sparse.csr_array] = [problem.observer.weights[rows] for rows in self.rows.values()]
        entries = sum(
            w.shape[0] * len(k.grid.nodes) * len(k.basis)
            for w, k in zip(self.weights, self.kernels, strict=True)
        )
        self.tables = [
            k.matrix(w, np.eye(len(k.basis)))
            for w, k in zip(self.weights, self.kernels, strict=True)
            if entries < LARGEST_TABLE
        ]

    def source_map(self, name: str, source: Source) -> Array:
        """(readings, history nodes)"""
        load = self.problem.transport.supply(self.problem.load_of(name, source)) * self.system.free
        support = np.flatnonzero(load)
        result = np.zeros((len(self.problem.site.rows), len(self.problem.site.clock.nodes)))
        for at, (rows, kernel) in enumerate(zip(self.rows.values(), self.kernels, strict=True)):
            projection = total(
                self.problem.team,
                kernel.basis[:, support] @ load[support]
                if 8 * len(support) < len(load)
                else kernel.basis @ load,
            )
            result[rows] = (
                self.tables[at] @ projection
                if self.tables
                else kernel.matrix(self.weights[at], projection[:, None])[..., 0]
            )
        return result
