"""The case's flow, whatever its kind, as the water that the transport form takes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..case.headers import fold
from ..errors import InputError
from ..pde.darcy import solve_darcy
from ..pde.linalg import Settings
from ..pde.space import Grid, Space
from ..pde.transport import Current
from ..site import Site
from ..site.flows import known_water
from ..site.water import Water, time_mean

SAMPLES_OF_A_RUN = 33
SMOOTHING = {1: 0.002, 2: 0.05, 3: 0.05}  # of the domain's size: finer divergence is an error of the field
FAST = 0.98  # the quantile of the cells' speeds that stands for the top one, which at a well has no bound

type During = Callable[[float, float], Any]


def current_of(
    site: Site, grid: Grid, degree: int, solved: Callable[[], dict[str, Any]], pace: float
) -> Current:
    """`solved` gives a flow that takes a solve. All moves `pace` times as fast as the case says."""
    if site.case.flow.is_flux:
        return _of_flux(site, solved, pace)
    flow, (start, end), capacity = site.case.flow, site.clock.nodes[[0, -1]], site.capacity
    scale: Any = flow.scale
    space, velocity = _velocity(site, grid, solved)

    def during(start: float, stop: float) -> Water:
        return Water(scale * pace * velocity(start, stop), capacity)

    if flow.kind == "log":
        found = [scale * pace * site.tables["flow"][1]]
    else:
        times = np.linspace(start, end, SAMPLES_OF_A_RUN if site.changes else 1)
        found = [during(time, time).velocity for time in times]
    speed = max(grid.team.everyone(max(np.linalg.norm(own, axis=-1).max(initial=0) for own in found)))
    mean = Water(np.mean(found, axis=0), capacity) if flow.function else during(start, end)
    # Taylor–Hood flow is free of divergence against elements of degree one alone, on its own mesh.
    unbalanced = flow.kind in ("file", "function") or (
        flow.viscous and (degree > 1 or solved()["interpolated"])
    )
    unbalanced = unbalanced or (flow.kind != "still" and np.ndim(capacity) > 0)
    length = SMOOTHING[site.mesh.dimension] * site.mesh.extent.max() if site.lateral else np.inf
    return Current(during, mean, float(speed), space, length if unbalanced else None)


def _of_flux(site: Site, solved: Callable[[], dict[str, Any]], pace: float) -> Current:
    flow: Any = site.case.flow
    steady = _darcy_water(site, solved()["flux"]).scaled(flow.scale) if flow.kind == "darcy" else None

    def during(start: float, stop: float) -> Water:
        return (steady or known_water(site, start, stop)).scaled(pace)

    mean = during(site.clock.nodes[0], site.clock.nodes[-1])
    return Current(during, mean, float(np.quantile(np.linalg.norm(mean.velocity, axis=1), FAST)))


def _velocity(site: Site, grid: Grid, solved: Callable[[], dict[str, Any]]) -> tuple[Space | None, During]:
    """Over some time: one vector, or with a space one at each of its nodes and ghosts."""
    flow = site.case.flow
    if flow.kind == "log":
        times, logged = site.tables["flow"]
        return None, lambda start, stop: time_mean(times, logged, start, stop)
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
    if flow.viscous:
        space = solved()["space"]
        values = solved()["flow"][:-1, space.order_with_ghosts].T
    elif flow.kind == "file":
        space = Space(grid, 1)
        values = space.from_vertices(site.tables["flow"])
    return space, lambda start, stop: values


def _section(site: Site) -> Array:
    """Each cell's thickness or area."""
    sizes = site.coefficient("transport.thickness") * site.coefficient("transport.area")
    return np.broadcast_to(sizes, len(site.mesh.cells))


def _darcy_gains(site: Site) -> dict[str, Array]:
    """What each well and the recharge add, per unit of the mesh. In 3D recharge enters from above."""
    flow: Any = site.case.flow
    mesh, gains = site.mesh, {}
    volumes, conductance = mesh.volumes(), _section(site) * site.coefficient("flow.conductivity")
    for name, (cells, shares) in site.tables["flow"].items():
        weights = np.bincount(cells, shares * conductance[cells] ** (mesh.dimension == 3), len(volumes))
        gains[fold(name)] = flow.wells[name].rate * weights / weights.sum() / volumes
    if flow.recharge is not None:
        exposed = np.ones(len(volumes))
        if mesh.dimension == 3:
            _, cells, across = mesh.exterior()
            upward = np.maximum(mesh.facet_areas(cells)[np.arange(len(cells)), across, 2], 0)
            exposed = np.bincount(cells, upward, len(volumes)) / volumes
        gains["recharge"] = site.coefficient("flow.recharge") * exposed
    return gains


def darcy_flow(site: Site, grid: Grid, settings: Settings) -> dict[str, Array]:
    """The `flux` and the `head` at each cell's vertices."""
    mesh, flow = site.mesh, site.case.flow
    keys = ["flow.conductivity"] * mesh.dimension
    if mesh.dimension == 3 and flow.vertical_conductivity is not None:
        keys[2] = "flow.vertical_conductivity"
    conductances = np.column_stack([_section(site) * site.coefficient(key) for key in keys])
    gain = sum(_darcy_gains(site).values(), np.zeros(len(mesh.cells)))
    heads: Any = flow.heads
    return dict(zip(("flux", "head"), solve_darcy(grid, conductances, gain, heads, settings), strict=True))


def _darcy_water(site: Site, flux: Array) -> Water:
    gains = _darcy_gains(site)
    joining = {name: np.maximum(gain, 0) for name, gain in gains.items()}
    leaving = sum((np.maximum(-gain, 0) for gain in gains.values()), np.zeros(len(flux)))
    return Water.of_flux(flux, site.capacity, joining, leaving)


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
