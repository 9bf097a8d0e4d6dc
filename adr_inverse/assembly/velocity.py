"""The case's flow, whatever its kind, in the form that the transport form takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..pde.space import Grid, Space
from ..site import Site

SAMPLES_OF_A_RUN = 33


@dataclass(frozen=True)
class Velocity:
    """`during(start, stop)` is the mean flow: one vector, or with a `space` one at each node and ghost."""

    space: Space | None
    during: Callable[[float, float], Array]
    top_speed: float


def velocity_of(site: Site, grid: Grid, solved: Callable[[], tuple[Space, Array]]) -> Velocity:
    flow, nodes = site.case.flow, site.clock.nodes
    scale: Any = flow.scale
    space, during = _unscaled(site, grid, solved)
    if flow.kind == "log":
        probes = [site.tables["flow"][1]]
    else:
        probes = [
            during(time, time)
            for time in np.linspace(nodes[0], nodes[-1], SAMPLES_OF_A_RUN if flow.changes else 1)
        ]
    speed = max(grid.team.everyone(max(np.linalg.norm(probe, axis=-1).max(initial=0) for probe in probes)))
    return Velocity(space, lambda start, stop: scale * during(start, stop), abs(scale) * float(speed))


def _unscaled(
    site: Site, grid: Grid, solved: Callable[[], tuple[Space, Array]]
) -> tuple[Space | None, Callable[[float, float], Array]]:
    flow = site.case.flow
    if flow.kind == "log":
        times, logged = site.tables["flow"]
        return None, lambda start, stop: _mean_of_log(times, logged, start, stop)
    if flow.function is not None:
        nodal, function = Space(grid, 2), flow.function

        def at(*time: float) -> Array:
            return evaluate(function, grid, "flow.function", nodal.points.shape, nodal.points, *time)

        if flow.steady:
            return nodal, lambda start, stop: at()
        gauss = np.array([-1, 1]) / np.sqrt(12) + 0.5
        return nodal, lambda start, stop: np.mean(
            [at(time) for time in start + (stop - start) * gauss], axis=0
        )
    space, values = None, np.array(flow.velocity or [0.0] * grid.mesh.dimension, dtype=float)
    if flow.solved:
        space, values = solved()
    elif flow.kind == "file":
        space = Space(grid, 1)
        values = space.from_vertices(site.tables["flow"])
    return space, lambda start, stop: values


def _mean_of_log(times: Array, velocities: Array, start: float, stop: float) -> Array:
    corners = np.r_[start, times[np.searchsorted(times, start, "right") : np.searchsorted(times, stop)], stop]
    values = np.array([np.interp(corners, times, component) for component in velocities.T])
    return np.trapezoid(values, corners) / (stop - start) if stop > start else values[:, 0]


def evaluate(
    function: Callable[..., Any], grid: Grid, key: str, shape: tuple[int, ...], *arguments: Any
) -> Array:
    """A user's function of points, (points, dimension), with a wrong answer refused on every rank."""
    values = np.asarray(function(*arguments), dtype=float)
    fits = values.shape in (shape, shape[1:]) and np.isfinite(values).all()
    if not all(grid.team.everyone(fits)):
        each = "row" if len(shape) > 1 else "number"
        raise InputError(f"{key}: must return finite values, one {each} for each row of its points.")
    return np.broadcast_to(values, shape)
