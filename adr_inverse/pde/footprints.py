"""A source's footprint s(x) as its moments ∫ s φ over each cell, which keep its mass on any mesh."""

import math
from collections.abc import Callable

import basix
import numpy as np

from ..arrays import Array
from ..meshing.locate import locate
from .space import Space

REACH = 9.0  # widths; the normal density is below 1e-17 of its peak beyond
CELLS_AT_ONCE = 50_000


def gaussian(space: Space, centre: Array, width: float) -> Array:
    """The normal density, or a point source if `width` is zero: (this rank's cells, functions)."""
    mesh = space.grid.mesh
    centre = centre - mesh.origin
    if width == 0:
        return _point_masses(space, centre[None], np.ones(1))
    near = np.linalg.norm(mesh.centroids - centre, axis=1) <= REACH * width + mesh.radii
    coarseness = round(float(mesh.radii[near].max(initial=0) / width), 4)
    if coarseness > 2.5:
        # A cell's quadrature would miss so narrow a peak, so the points follow the peak instead.
        line = np.linspace(-6, 6, (240, 60, 24)[mesh.dimension - 1])
        offsets = np.stack(np.meshgrid(*[line] * mesh.dimension), axis=-1).reshape(-1, mesh.dimension)
        weights = np.exp(-0.5 * np.sum(offsets**2, axis=1))
        return _point_masses(space, centre + width * offsets, weights / weights.sum())

    def density(points: Array) -> Array:
        return np.exp(-0.5 * np.sum((points - centre) ** 2, axis=-1) / width**2) / (2 * np.pi * width**2) ** (
            mesh.dimension / 2
        )

    return integrate(space, density, near, space.degree + 2 + math.ceil(7 * coarseness))


def integrate(space: Space, density: Callable[[Array], Array], selected: Array, degree: int) -> Array:
    """The moments on `selected` cells of `density`, a function of (…, dimension) points from the origin."""
    grid, mesh = space.grid, space.grid.mesh
    points, weights = basix.make_quadrature(space.element.cell_type, degree)
    barycentric = np.column_stack([1 - points.sum(1), points])
    table = space.tabulate(barycentric) * (weights / weights.sum())[:, None]
    moments = np.zeros((len(grid.cells), table.shape[1]))
    local = np.flatnonzero(selected[grid.cells])
    for batch in np.array_split(local, 1 + len(local) // CELLS_AT_ONCE):
        cells = grid.cells[batch]
        moments[batch] = mesh.volumes(cells)[:, None] * (
            density(barycentric @ mesh.points[mesh.cells[cells]]) @ table
        )
    return moments


def region(space: Space, cells: Array) -> Array:
    """A uniform density of mass one on `cells`."""
    mesh = space.grid.mesh
    return space.moments(np.bincount(cells, minlength=len(mesh.cells)) / mesh.volumes(cells).sum())


def _point_masses(space: Space, points: Array, weights: Array) -> Array:
    cell, barycentric = locate(space.grid.mesh, points)
    local = np.where(cell >= 0, space.grid.local_cell[cell], -1)
    moments = np.zeros((len(space.grid.cells), space.element.dim))
    mine = local >= 0
    np.add.at(moments, local[mine], weights[mine, None] * space.tabulate(barycentric[mine]))
    return moments


def reference_mass(space: Space) -> Array:
    """The mass matrix of a cell of volume one."""
    points, weights = basix.make_quadrature(space.element.cell_type, 2 * space.degree)
    table = space.tabulate(np.column_stack([1 - points.sum(1), points]))
    return table.T @ (table * (weights / weights.sum())[:, None])
