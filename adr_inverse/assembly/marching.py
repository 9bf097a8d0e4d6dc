"""Every time scheme on the full system: the fast path's oracle, and its stand-in when no basis is small."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import SolverError
from ..pde.linalg import total
from ..pde.spacetime import SpaceTime
from ..pde.stepping import NAMED, SEVENTH_ORDER
from ..pde.system import System
from ..progress import tracked
from .timegrid import TimeGrid

MOST_HALVINGS = 12
CHECK_EVERY = 8
ROUND_OFF = 1e-13  # of one substep, whose coefficients cancel


def march(
    system: System,
    scheme: str,
    grid: TimeGrid,
    states: Array,
    loads: Array,
    histories: Array,
    tolerance: float,
    integrate: bool = False,
) -> Iterator[tuple[Array, Any]]:
    """The block of `states` at each time of the grid, each driven by its row of `loads` and `histories`.

    Beside it are its integrals since the time before, or None unless it is to `integrate`.
    """
    if scheme == "galerkin":
        whole = SpaceTime(system, grid.nodes)
        solved = np.stack([whole.solve(*each) for each in zip(states, loads, histories, strict=True)], axis=1)
        for at, block in enumerate(solved):
            yield block, bool(at) * grid.interval * (block + solved[at - 1]) / 2 if integrate else None
        return
    values, halvings, largest = grid.refine(histories), 0, np.zeros(len(states))
    last_kink = (np.flatnonzero(histories.any(0)).max(initial=-1) + 1) * grid.per_step

    def cross(at: int, halvings: int) -> tuple[Array, Any]:
        formula, parts, block = NAMED.get(scheme, SEVENTH_ORDER), 2**halvings, states
        ends = np.linspace(values[:, at], values[:, at + 1], parts + 1, axis=1)
        length, integral = grid.interval / parts, np.zeros_like(states) if integrate else None
        for part in range(parts):
            own = ends[:, part : part + 2]
            forcing = (lambda weights: (own @ weights)[:, None] * loads) if own.any() else None  # noqa: B023
            stages, block = formula.stages(system, length, block, forcing), np.zeros(1)
            for stage, at_end, in_mean in zip(stages, formula.at_end, formula.in_mean, strict=True):
                block = block + at_end * stage if at_end else block
                if integral is not None:
                    integral += length * in_mean * stage
        return block, integral

    def norms(block: Array) -> Array:
        return np.sqrt(total(system.team, np.sum(block**2, axis=1)))

    yield states, np.zeros_like(states) if integrate else None
    for at in tracked(range(len(grid.times) - 1), "time steps"):
        # Substeps match the exponential. Their number is tested where the state is rough, then now and then.
        if scheme in NAMED or (at > last_kink + 4 and at % CHECK_EVERY):
            states, integral = cross(at, halvings)
        else:
            halvings = max(halvings - 1, 0)
            coarse, (fine, integral) = cross(at, halvings)[0], cross(at, halvings + 1)
            largest = np.maximum(0.01 * largest, norms(fine))
            noise = ROUND_OFF * np.maximum(norms(states), largest) + 1e-90
            while (norms(fine - coarse) > tolerance * 0.1 * largest + noise * 2**halvings).any():
                if (halvings := halvings + 1) > MOST_HALVINGS:
                    raise SolverError(
                        "Time stepping did not reach solver.tolerance. Raise it, or raise time.steps."
                    )
                coarse, (fine, integral) = fine, cross(at, halvings + 1)
            states = fine
            for shift in sorted(system.solvers)[:-1]:  # factors of much shorter substeps are not needed again
                if shift < SEVENTH_ORDER.gamma * grid.interval / 2 ** (halvings + 1.5):
                    del system.solvers[shift]
        yield states, integral
