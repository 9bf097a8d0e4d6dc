"""Try the user's PETSc options on a tiny system, since PETSc passes over one that it does not know."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sparse
from petsc4py import PETSc

from ..case import Case
from ..errors import SolverError
from ..parallel import Team
from . import flow, spacetime
from .linalg import ATTEMPTS, Settings, from_own_rows, krylov_solver, options_for

ROWS_PER_RANK = 2000  # enough for multigrid to have levels, whose options are read only then


def require_known_options(case: Case, team: Team) -> None:
    """Refuse an entry of `solver.petsc` that is read in no configuration of its solver."""
    options, database = case.solver.petsc, PETSc.Options()
    for prefix in sorted({key.partition("_")[0] + "_" for key in options}):
        own = [key for key in options if key.startswith(prefix)]
        try:
            with options_for(prefix, {}, Settings(options=options)):
                _run_all(list(_configurations(prefix, team)))
                read = team.everyone({key for key in own if database.used(key)})
        except SolverError as error:
            raise case.refuse("solver.petsc", str(error)) from None
        if unread := [key for key in own if not any(key in keys for keys in read)]:
            raise case.refuse(
                "solver.petsc",
                f"PETSc does not use the option '{unread[0]}'. Correct its spelling, or choose the "
                "solver or preconditioner that it belongs to.",
            )


def _run_all(trials: list[Callable[[], None]]) -> None:
    """Options need to suit only one of the configurations that a solver may take."""
    errors = []
    for trial in trials:
        try:
            trial()
        except SolverError as error:
            errors.append(error)
    if len(errors) == len(trials):
        raise errors[0]


def _configurations(prefix: str, team: Team) -> Iterator[Callable[[], None]]:
    size = ROWS_PER_RANK * team.size
    line = sparse.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(size, size), format="csr")
    rows = line[team.rank * ROWS_PER_RANK : (team.rank + 1) * ROWS_PER_RANK]
    matrix = from_own_rows(rows, team)
    if prefix == "flow_":
        yield from (partial(_newton, matrix, direct) for direct in (True, False))
    else:
        attempts = spacetime.ATTEMPTS if prefix == "spacetime_" else ATTEMPTS
        yield from (partial(_linear, matrix, prefix, attempt) for attempt in attempts)


def _linear(matrix: Any, prefix: str, defaults: dict[str, Any]) -> None:
    with options_for(prefix, defaults, Settings()):
        krylov_solver(matrix, prefix).solve(matrix.getDiagonal(), matrix.createVecRight())


def _newton(matrix: Any, direct: bool) -> None:
    is_pressure = np.arange(ROWS_PER_RANK) % 4 == 0
    with options_for("flow_", flow.newton_options(direct), Settings()):
        like, jacobian = matrix.createVecLeft(), (lambda *_: None, matrix, matrix)
        solver = flow.nonlinear_solver(lambda _, x, out: matrix.mult(x, out), like, jacobian, is_pressure)
        solver.solve(None, matrix.getDiagonal())
