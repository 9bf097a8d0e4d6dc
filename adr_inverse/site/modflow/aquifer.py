"""The wet part of a MODFLOW grid, and its water over any stretch of time."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...arrays import Array
from ...case import Case
from ...case.reader import Reader
from ...errors import InputError
from ...meshing.locate import locate
from ...meshing.mesh import Mesh
from ..sizes import require_mesh
from ..water import PerCell, Water
from .files import find_files
from .flux import Reconstruction
from .layering import Plan
from .output import Grid, Periods, read_grid, read_periods

UNNAMED = ""  # water that joins through no package, and is always clean
RESIDUAL = 1e-3  # of the mean thickness: what a cell keeps while it is dry, or if water only passes through
# The degree, the refinements and the sublayers, with the most unknowns for which each is the default. Degree
# two is worth most, since a plume is often only a few of MODFLOW's cells wide.
RESOLUTIONS = {
    2: [(2, 1, 1, 40_000), (2, 0, 1, 250_000), (1, 0, 1, np.inf)],
    3: [(2, 0, 2, 20_000), (2, 0, 1, 400_000), (1, 0, 2, 400_000), (1, 0, 1, np.inf)],
}


@dataclass
class Aquifer:
    """Each cell of `mesh` is in a `node` of the `grid`. `levels`, (layers + 1, columns), bound the nodes that
    are ever wet. `degree` is that of the elements."""

    grid: Grid
    periods: Periods
    plan: Plan
    levels: Array
    mesh: Mesh
    reference: Mesh
    node: Array
    degree: int
    files: tuple[Path, ...]
    _latest: dict[bytes, Water] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_reconstruction"}

    @property
    def pumped(self) -> Array:
        return np.where(self.periods.pumped[self.node], self.node, -1)

    def per_cell(self, values: Array, case: Case, key: str) -> Array:
        """From an array with a value for each layer, for each column, or for each cell of the grid."""
        shape = self.grid.shape
        if values.shape not in (shape[:1], shape[1:], shape):
            raise case.refuse(
                key,
                f"has the shape {values.shape}. Give one value for each layer, or the grid's shape {shape}.",
            )
        values = values.reshape(shape[0], -1) if values.shape != shape[1:] else values.reshape(1, -1)
        return np.broadcast_to(values, self.levels[1:].shape).ravel()[self.node]

    def settled(self, points: Array) -> tuple[Array, Array]:
        """Points moved up or down to the same place in the mesh's smooth layers as they have in the grid's
        stepped ones, and whether each was above the water (1) or below the bottom (−1)."""
        plan, points, side = self.plan, points.astype(float), np.zeros(len(points))
        triangle, weights = locate(plan.mesh, points[:, :2] - plan.mesh.origin)
        for at in np.flatnonzero(triangle >= 0):
            stepped = self.levels[::-1, plan.column[triangle[at]]]
            smooth = (weights[at] @ plan.levels[plan.mesh.cells[triangle[at]]])[::-1][np.isfinite(stepped)]
            stepped, height = stepped[np.isfinite(stepped)], points[at, 2]
            side[at] = np.sign(
                height - np.clip(height, stepped[0] - self.mesh.slack, stepped[-1] + self.mesh.slack)
            )
            points[at, 2] = np.interp(height, stepped, smooth)
        return points, side

    @cached_property
    def _reconstruction(self) -> Reconstruction:
        return Reconstruction(self.mesh, self.reference, self.node)

    @cached_property
    def _connections(self) -> Array:
        """For each face, its connection, or one past the last. Those of pass-through cells reach across."""
        grid, (first, second) = self.grid, self._reconstruction.faces
        count, columns = len(grid.domain), self.levels.shape[1]
        nodes, passes = np.arange(count).reshape(-1, columns), grid.domain.reshape(-1, columns) < 0
        above = np.maximum.accumulate(np.where(passes, -1, nodes)).ravel()
        below = np.minimum.accumulate(np.where(passes, count - 1, nodes)[::-1])[::-1].ravel()
        vertical = first % columns == second % columns
        wanted = np.where(vertical, above[first] * count + below[second], first * count + second)
        order = np.argsort(known := grid.first * count + grid.second)
        found = np.r_[order, len(order)][np.searchsorted(known[order], wanted)]
        return np.where(np.r_[known, -1][found] == wanted, found, len(order))

    def water(self, porosity: PerCell, start: float, stop: float) -> Water:
        ends = self.periods.ends
        weights = np.diff(np.clip(np.r_[-np.inf, ends[:-1], np.inf], start, stop))
        if not weights.any():
            weights[min(np.searchsorted(ends, start, "right"), len(ends) - 1)] = 1
        weights = np.round(weights / weights.sum(), 9)
        if (key := weights.tobytes()) not in self._latest:
            self._latest = {key: self._mixed(weights / weights.sum())}
        water = self._latest[key]
        return replace(
            water, capacity=porosity * water.capacity, velocity=water.velocity / np.reshape(porosity, (-1, 1))
        )

    @cached_property
    def _lowered(self) -> Array:
        """The first wet node at or under each, or one past the last. Recharge falls through dry cells."""
        count = len(self.grid.domain)
        wet = np.bincount(self.node, minlength=count) > 0
        places = np.where(wet, np.arange(count), count).reshape(-1, self.levels.shape[1])
        return np.minimum.accumulate(places[::-1])[::-1].ravel()

    @cached_property
    def _least_thickness(self) -> float:
        return RESIDUAL * self.periods.saturated.max(0)[self.node].mean()

    @cached_property
    def _plan_areas(self) -> Array:
        """Of each simplex's column."""
        columns = self.levels.shape[1]
        return np.bincount(self.plan.column, self.plan.mesh.volumes(), columns)[self.node % columns]

    def _mixed(self, weights: Array) -> Water:
        """The mean of the periods, at a porosity of one."""
        periods, node, used, inside = self.periods, self.node, np.flatnonzero(weights), self._reconstruction

        def density(rates: Array) -> Array:
            totals = np.bincount(self._lowered, weights[used] @ rates[used])
            return totals[node] * inside.shares / inside.volumes

        flux, net = inside.flux(np.r_[weights[used] @ periods.across[used], 0][self._connections])
        joining = {name: density(rates) for name, rates in periods.joining.items()}
        leaving, storing = density(periods.leaving), density(periods.storing)
        # The rest crosses the edge of the domain's box, or was left unbalanced by MODFLOW's solver.
        rest = net / inside.volumes + storing + leaving - sum(joining.values())
        joining[UNNAMED] = np.maximum(rest, 0)
        thickness = np.maximum((weights[used] @ periods.saturated[used])[node], self._least_thickness)
        capacity = thickness * self._plan_areas * inside.shares / inside.volumes
        water = Water.of_flux(flux, capacity, joining, leaving + np.maximum(-rest, 0), storing)
        if self.mesh.dimension == 2:
            return water
        # A tetrahedron's own flux zigzags up and down, which would add to the small vertical dispersion.
        means = [np.bincount(node, inside.shares * own)[node] for own in water.velocity.T]
        return replace(water, velocity=np.column_stack(means))


def read_aquifer(reader: Reader) -> Aquifer:
    case, files = reader.case, find_files(reader.case)
    grid = read_grid(reader, files)
    periods = read_periods(reader, files, grid)
    fullest = periods.saturated.max(0).reshape(grid.shape[0], -1)
    if not (wet := fullest > 0).any():
        raise InputError(f"{files.heads}: every cell is dry. Check the model.")
    if case.domain and case.domain.box:
        lower, upper = np.array(case.domain.box)[:, :2]
        starts = np.cumsum(grid.counts) - grid.counts
        centres = np.add.reduceat(grid.vertices[grid.corners], starts) / grid.counts[:, None]
        if not (wet := wet & ((centres >= lower) & (centres <= upper)).all(1)).any():
            raise case.refuse("domain.box", "holds no wet cell of the MODFLOW model. Move it, or remove it.")
    under, over = np.maximum.accumulate(wet), np.maximum.accumulate(wet[::-1])[::-1]
    wet = wet | ((grid.domain.reshape(wet.shape) < 0) & under & over)
    levels = np.full(grid.levels.shape, np.nan)
    levels[:-1][wet] = (grid.levels[1:] + fullest)[wet]
    levels[1:][wet] = grid.levels[1:][wet]
    plan, layers = Plan.of(grid, levels, wet), int(wet.any(1).sum())
    degree, refine, sublayers = _resolution(case, len(plan.mesh.points), layers)
    vertices = len(plan.mesh.points) * 4**refine * (layers * sublayers + 1 if layers > 1 else 1)
    require_mesh(case, vertices, 2 + (layers > 1), degree)
    for _ in range(refine):
        plan = plan.refined()
    mesh, reference, node = plan.layered(wet, sublayers)
    layer = node // wet.shape[1]
    regions = {f"layer{own + 1}": np.flatnonzero(layer == own) for own in range(len(wet))}
    read = files.grid, files.budget, *([files.heads] if files.heads else [])
    return Aquifer(grid, periods, plan, levels, replace(mesh, regions=regions), reference, node, degree, read)


def _resolution(case: Case, vertices: int, layers: int) -> tuple[int, int, int]:
    """The degree, how often the plan is refined, and the sublayers: as stated, or else what is affordable."""
    domain, dimension = case.domain, 2 + (layers > 1)
    stated = {key: getattr(domain, key) for key in (domain.model_fields_set if domain else ())}
    for *usual, most in RESOLUTIONS[dimension]:
        keys = ("degree", "refine", "sublayers")
        degree, refine, sublayers = (int(stated.get(key, own)) for key, own in zip(keys, usual, strict=True))
        if vertices * 4**refine * degree**2 * (degree * layers * sublayers + 1 if layers > 1 else 1) <= most:
            break
    return degree, refine, sublayers
