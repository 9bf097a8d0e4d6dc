"""Make a given flux meet the water balance exactly, against every function of the transport's space.

With εθφ − ∇·(θ∇φ) = ∇·q, the flux q + θ∇φ has the divergence εθφ: that of q, smoothed over a length ε^−½.
A flux that is free of divergence does not change.
"""

from functools import cached_property
from typing import Any

import numpy as np
import ufl
from dolfinx import fem

from ..arrays import Array
from .linalg import Settings, Solver, solver_for, total
from .space import Space, assemble_matrix, assemble_vector

ENDLESS = 1e3  # times the domain's size: a length over which nothing but the mean is left


class Balance:
    """`flux` and `gain` are the balanced flux and its divergence, as of the last `update`.

    With an infinite `smoothing` no water is to join, so the outflow is scaled to equal the inflow.
    """

    def __init__(
        self, space: Space, flux: Any, capacity: Any, smoothing: float, dx: Any, ds: Any, settings: Settings
    ) -> None:
        grid = space.grid
        self.space, self._settings, self._closed = space, settings, np.isinf(smoothing)
        u, w = ufl.TrialFunction(space.functions), ufl.TestFunction(space.functions)
        rate = grid.constant(min(smoothing, ENDLESS * grid.mesh.extent.max()) ** -2)
        self._potential, self._outflow = fem.Function(space.functions), np.zeros(space.size)
        self.flux = flux + capacity * ufl.grad(self._potential)
        self.gain = rate * capacity * self._potential
        outward = ufl.dot(flux, ufl.FacetNormal(grid.domain))
        self._operator = grid.compile(capacity * (ufl.dot(ufl.grad(u), ufl.grad(w)) + rate * u * w) * dx)
        self._divergence_form = grid.compile(outward * w * ds - ufl.dot(flux, ufl.grad(w)) * dx)
        self._outflow_form = grid.compile(ufl.max_value(outward, 0) * w * ds)
        self._losing = ufl.max_value(-self.gain, 0) * w * dx

    @cached_property
    def _solver(self) -> Solver:
        return solver_for(assemble_matrix(self._operator), self.space.team, self._settings, "mass_", True)

    def update(self) -> None:
        divergence, outflow = assemble_vector(self._divergence_form), assemble_vector(self._outflow_form)
        net, leaves = total(self.space.team, np.array([divergence.sum(), outflow.sum()]))
        excess = net / leaves if self._closed and abs(net) < leaves else 0.0
        self._outflow = (1 - excess) * outflow
        self._potential.x.array[: self.space.size] = self._solver.solve(
            (divergence - excess * outflow)[None]
        )[0]
        self._potential.x.scatter_forward()

    @cached_property
    def _losing_form(self) -> Any:
        return self.space.grid.compile(self._losing)

    def leaving(self) -> Array:
        """The rate at which the water takes solute out, as a functional of the state."""
        return self._outflow + assemble_vector(self._losing_form)
