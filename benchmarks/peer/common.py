"""The mesh, the wall-driven flow and the factorisation that both hIPPYlib drivers use."""

from collections.abc import Callable
from pathlib import Path

import dolfin as dl
import hippylib as hp
import numpy as np
from ufl.core.expr import Expr

# PETSc's own LU has the fastest repeated solves. It does not pivot, so the flow needs another.
REPEATED_LU = "petsc"
FLOW_LU = "mumps"


def load_mesh(path: Path) -> dl.Mesh:
    """The triangles of an .npz file with `points` (n, 2) and `cells` (m, 3)."""
    with np.load(path) as arrays:
        points, cells = arrays["points"], arrays["cells"]
    mesh, editor = dl.Mesh(), dl.MeshEditor()
    editor.open(mesh, "triangle", 2, 2)
    editor.init_vertices(len(points))
    editor.init_cells(len(cells))
    for index, point in enumerate(points):
        editor.add_vertex(index, point)
    for index, cell in enumerate(cells.astype(np.uintp)):
        editor.add_cell(index, cell)
    editor.close()
    return mesh


def factorised(matrix: dl.Matrix) -> dl.PETScLUSolver:
    """A solver that factorises `matrix` at its first solve and keeps the factors."""
    solver = hp.PETScLUSolver(matrix.mpi_comm(), REPEATED_LU)
    solver.set_operator(matrix)
    return solver


def viscous(v: Expr, w: Expr) -> Expr:
    """The weak form of −Δv: alone, it gives Stokes flow."""
    return dl.inner(dl.grad(v), dl.grad(w))


def wall_driven_flow(
    mesh: dl.Mesh, momentum: Callable[[Expr, Expr], Expr], driven_corners: bool
) -> dl.Function:
    """The Taylor–Hood velocity v with ∫ momentum(v, w) − p ∇·w − q ∇·v = 0 in the unit square.

    The left wall moves with (0, 1) and the right wall with (0, −1). Every other wall is at rest.
    """
    cell = mesh.ufl_cell()
    space = dl.FunctionSpace(mesh, dl.VectorElement("P", cell, 2) * dl.FiniteElement("P", cell, 1))
    speed = "(x[0] < 1e-9) - (x[0] > 1 - 1e-9)"
    if not driven_corners:
        speed = f"({speed}) * (x[1] > 1e-9 && x[1] < 1 - 1e-9)"
    conditions = [
        dl.DirichletBC(space.sub(0), dl.Expression(("0", speed), degree=2), "on_boundary"),
        # A closed box fixes the pressure only up to a constant.
        dl.DirichletBC(space.sub(1), 0.0, "x[0] < 1e-9 && x[1] < 1e-9", "pointwise"),
    ]
    state = dl.Function(space)
    (v, p), (w, q) = dl.split(state), dl.TestFunctions(space)
    residual = (momentum(v, w) - p * dl.div(w) - q * dl.div(v)) * dl.dx
    newton = {"linear_solver": FLOW_LU, "relative_tolerance": 1e-9, "report": False}
    dl.solve(residual == 0, state, conditions, solver_parameters={"newton_solver": newton})
    return state.sub(0, deepcopy=True)
