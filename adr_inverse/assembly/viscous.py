"""A viscous flow at the transport's nodes, from the coarsest mesh that is accurate enough."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from typing import Any

import numpy as np

from ..arrays import Array, rms
from ..errors import SolverError
from ..meshing.coarsen import coarsened
from ..meshing.locate import probes
from ..meshing.mesh import Mesh
from ..pde.flow import solve_flow
from ..pde.linalg import Settings
from ..pde.space import Grid, Space
from ..progress import log
from ..site import Site, sizes

LEVELS, FIRST_SPACING, FIRST_GRADING = 4, 0.6, 0.7
CELL_REYNOLDS = 4.0  # at most: on coarser cells a thin wake could escape two meshes alike
EVEN = 4.0  # largest over smallest cells, beyond which the mesh itself says where detail matters
LEAST_SAVING = 2.5  # times fewer vertices
BLOCKS = 8  # across the domain
GAIN = 8.0  # by which halving the cells cuts the error, at least


@dataclass(frozen=True)
class _Solution:
    """`values` are the velocity's components and the pressure, at the nodes of a `space` on one rank."""

    space: Space
    values: Array

    def at(self, points: Array) -> Array:
        return self.space.matrix_of(probes(self.space.grid.mesh, points, points)) @ self.values


def viscous_flow(site: Site, quadratic: Space, settings: Callable[[float], Settings]) -> dict[str, Array]:
    """`flow` holds the velocity's components and the pressure at all P2 nodes. `settings` are for so many
    unknowns."""
    flow, mesh = site.case.flow, site.mesh

    def solved(space: Space) -> Array:
        size = sizes.flow_unknowns(len(space.grid.mesh.points), mesh.dimension)
        return np.column_stack(solve_flow(space, flow, settings(size)))[: space.size]

    def alone(coarse: Mesh) -> _Solution:
        space = Space(Grid(coarse, quadratic.team.alone()), 2)
        return _Solution(space, solved(space))

    worth = (
        flow.coarsen
        and mesh.dimension == 2
        and site.degree == 1
        and len(mesh.points) >= sizes.FEWEST_COARSENED
    )
    worth = worth and mesh.radii.max() < EVEN * np.quantile(mesh.radii, 0.01)
    coarse = _coarse_enough(mesh, _reynolds(site), alone) if worth else None
    values = coarse.at(quadratic.points[: quadratic.size]) if coarse else solved(quadratic)
    return {"flow": quadratic.team.share(quadratic.gather(values.T)), "interpolated": np.array(bool(coarse))}


def _reynolds(site: Site) -> float:
    flow: Any = site.case.flow
    speed = max([*map(np.linalg.norm, flow.walls.values()), *(1.5 * own for own in flow.inlets.values())])
    return 0.0 if flow.kind == "stokes" else flow.reynolds or speed * site.mesh.extent.min() / flow.viscosity


def _coarse_enough(mesh: Mesh, reynolds: float, solve: Callable[[Mesh], _Solution]) -> _Solution | None:
    """The first whose relative error is below that of the `mesh`'s linear elements on one wave across the
    domain. What is carried feels the velocity along its whole path, so the error is that of block means."""
    cell, before = 1.5 * np.median(mesh.radii) / mesh.extent.min(), None
    allowed = (2 * np.pi * cell) ** 2 / 12
    # The error goes as the fourth power of the spacing, and what is allowed as the square of the cell.
    spacing = 1 / max(1 / (FIRST_SPACING * np.sqrt(cell)), reynolds / CELL_REYNOLDS)
    levels = (coarsened(mesh, share * spacing, share * FIRST_GRADING) for share in 0.5 ** np.arange(LEVELS))
    small = takewhile(lambda own: own and LEAST_SAVING * len(own.points) <= len(mesh.points), levels)
    first = [*islice(small, 2)]  # one alone gives no estimate
    for coarse in chain(first, small) if len(first) == 2 else ():
        assert coarse is not None
        with contextlib.suppress(SolverError):  # a finer mesh may converge
            now = solve(coarse)
            if before:
                old, new = (_block_sums(coarse, own) for own in (before, now))
                error = rms(new - old) / (GAIN - 1) / (rms(new) or 1)
                log.info("  on %d vertices: error %.1g, of %.1g allowed", len(coarse.points), error, allowed)
                if error <= allowed:
                    return now
            before = now
    return None


def _block_sums(mesh: Mesh, solution: _Solution) -> Array:
    """The velocity's integrals over squares."""
    velocity = mesh.volumes()[:, None] * solution.at(mesh.centroids + mesh.origin)[:, :-1]
    squares = np.floor(BLOCKS * mesh.centroids / mesh.extent.min()).astype(int) @ [1 << 20, 1]
    return np.array([np.bincount(np.unique(squares, return_inverse=True)[1], own) for own in velocity.T])
