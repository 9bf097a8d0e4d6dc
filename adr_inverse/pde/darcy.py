"""Steady Darcy flow, −∇·(T∇h) = W, with a flux that balances in every cell.

The head has Crouzeix–Raviart elements. In each cell −T∇h + W (x − centroid)/d is then a Raviart–Thomas flux,
whose normal part is continuous (Marini, 1985). So a positive definite system gives the mixed method's answer.
"""

import numpy as np
import ufl
from dolfinx import fem
from petsc4py import PETSc

from ..arrays import Array
from .linalg import Settings, multiply, solver_for
from .space import Grid, assemble_matrix, assemble_vector


def solve_darcy(
    grid: Grid, conductances: Array, gain: Array, heads: dict[str, float], settings: Settings
) -> tuple[Array, Array]:
    """The flux and the head at each cell's vertices, on every rank. `conductances` are T along each axis,
    (cells, axes), and `gain` is W. A boundary that is not among the `heads` is closed."""
    mesh, team, dimension = grid.mesh, grid.team, grid.mesh.dimension
    functions = fem.functionspace(grid.domain, ("CR" if dimension > 1 else "Lagrange", 1))
    given = fem.Function(fem.functionspace(grid.domain, ("DG", 0, (dimension + 1,))))
    cells = given.function_space.dofmap.list[:, 0]
    given.x.array.reshape(-1, dimension + 1)[cells] = np.column_stack([conductances, gain])[grid.cells]
    u, w = ufl.TrialFunction(functions), ufl.TestFunction(functions)
    form = sum(given[axis] * u.dx(axis) * w.dx(axis) for axis in range(dimension)) * ufl.dx
    matrix = assemble_matrix(grid.compile(form))
    # Heads are measured from their mean, since their differences may be small beside it.
    size, level = functions.dofmap.index_map.size_local, np.mean(list(heads.values()))
    known = np.full(size, np.nan)
    for name, value in heads.items():
        dofs = fem.locate_dofs_topological(functions, dimension - 1, grid.facets(name))
        known[dofs[dofs < size]] = value - level
    held, known = ~np.isnan(known), np.nan_to_num(known)
    right = assemble_vector(grid.compile(given[dimension] * w * ufl.dx)) - multiply(matrix, known[None])[0]
    matrix.zeroRowsColumnsLocal(np.flatnonzero(held).astype(PETSc.IntType), conductances.mean())
    head = fem.Function(functions)
    solver = solver_for(matrix, team, settings, "darcy_", symmetric=True)
    head.x.array[:size] = known + solver.solve((right * ~held)[None])[0]
    head.x.scatter_forward()
    own = head.x.array[functions.dofmap.list]
    corners = np.empty(mesh.cells.shape)
    for places, values in team.everyone((grid.cells, own)):
        corners[places] = values.sum(1, keepdims=True) - dimension * values if dimension > 1 else values
    slopes = np.einsum("cv,cvd->cd", corners, mesh.gradients(slice(None)))
    offsets = mesh.points[mesh.cells] - mesh.centroids[:, None]
    return gain[:, None, None] * offsets / dimension - (conductances * slopes)[:, None], corners + level
