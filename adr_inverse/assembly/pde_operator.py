"""The paper's PDE operator (4.3b): the scheme's residual, divided by its masses so that it tends to s(x)θ(t).

The scheme makes that residual equal to the load, so the operator's maps need no solve, and the initial state
lies in its kernel. `on_solution` applies it to a solved state instead.
"""

import numpy as np

from ..arrays import Array, trapezoid_weights
from ..pde.linalg import Iterative, Settings, multiply, total
from ..pde.spacetime import SpaceTime, time_matrices
from .discretisation import Discretisation
from .observer import drive_histories
from .timegrid import TimeGrid


def _at_sites(problem: Discretisation, loads: Array, divide: bool = True) -> Array:
    """Load vectors as densities at the sites: (sites, loads). P2 cannot lump, so it takes the full mass."""
    system = problem.sweeps.system
    loads = loads * system.free
    if divide and problem.space.degree == 1:
        loads = loads / multiply(system.gram, np.ones((1, problem.space.size)))
    elif divide:
        loads = Iterative(system.gram, Settings(), "mass_", 1e-14).solve(loads)
    return total(problem.team, problem.observer.probes @ loads.T)


def _in_time(problem: Discretisation, divide: bool = True) -> Array:
    """Weights on the residuals at each time node. The Galerkin scheme has none at the first."""
    nodes, rows = problem.site.clock.nodes, problem.site.rows
    weights = TimeGrid(nodes).weights(rows.time, rows.window).toarray()
    if problem.scheme != "galerkin":
        return weights
    weights[:, 1], weights[:, 0] = weights[:, 0] + weights[:, 1], 0
    return weights / trapezoid_weights(nodes) if divide else weights


def source_readings(problem: Discretisation) -> Array:
    """The readings of each load's columns."""
    nodes, drives, weights = problem.site.clock.nodes, problem.inputs[1], _in_time(problem)
    if problem.scheme == "galerkin":
        weights = weights @ time_matrices(nodes)[1]
    densities = _at_sites(problem, problem.sweeps.system.loads)[problem.site.rows.site]
    parts = [
        densities[:, [at]] * (weights @ history.T)
        for at, history in enumerate(drive_histories(drives, len(nodes)))
    ]
    return np.hstack([np.zeros((len(weights), 0)), *parts])


def on_solution(problem: Discretisation, states: Array, histories: Array, divide: bool = True) -> Array:
    """Solve (4.7) in full for each initial state and history of the first source, and apply the operator."""
    system, weights = problem.sweeps.system, _in_time(problem, divide)[:, 1:]
    whole = SpaceTime(system, problem.site.clock.nodes)
    solutions = (
        whole.solve(state, system.loads[0], history) for state, history in zip(states, histories, strict=True)
    )
    residuals = (_at_sites(problem, whole.residual(solution), divide) for solution in solutions)
    return np.array([np.sum(residual[problem.site.rows.site] * weights, axis=1) for residual in residuals])
