"""Wells: the cells that a pump draws on, and the water that a sample holds."""

import math

import numpy as np

from ..arrays import Array, groups
from ..case import Case
from ..case.inputs import Sites
from ..meshing.locate import Probes, locate, probes
from ..meshing.mesh import Mesh
from .water import Water

RING = 8  # points around a well, so that one on a vertex draws evenly on the cells there
ON_A_SCREEN = 200


def well_cells(case: Case, name: str, mesh: Mesh) -> tuple[Array, Array]:
    """The cells that a well of a Darcy flow draws on, and its screen's share in each."""
    well, key, dimension = case.flow.wells[name], f"flow.wells.{name}", mesh.dimension
    upright = dimension == 3 and len(well.position) == 2
    if len(well.position) != dimension and not upright:
        raise case.refuse(
            f"{key}.position",
            f"has {len(well.position)} components, but the mesh is {dimension}D. Correct it.",
        )
    if well.screen and not upright:
        raise case.refuse(f"{key}.screen", "needs a 3D site, and a position of x and y alone. Remove it.")
    points = np.array([well.position])
    if upright:
        first, last = well.screen or (mesh.origin[2], mesh.origin[2] + mesh.extent[2])
        levels = np.linspace(first, last, 2 * ON_A_SCREEN + 1)[1::2]
        points = np.column_stack([points.repeat(ON_A_SCREEN, axis=0), levels])
    cell = locate(mesh, points := points - mesh.origin)[0]
    if (cell < 0).all():
        raise case.refuse(key, "lies outside the domain or inside an obstacle. Move it.")
    angles = 2 * np.pi * (np.arange(RING) + 0.5) / RING
    ring = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])[:, :dimension]
    widths = np.ptp(mesh.points[mesh.cells[cell[cell >= 0]], :2], axis=1).min(1)
    around = points[cell >= 0, None] + 0.4 * widths[:, None, None] * ring
    found = locate(mesh, around.reshape(-1, dimension))[0]
    cells, counts = np.unique(found[found >= 0] if found.max() >= 0 else cell[cell >= 0], return_counts=True)
    return cells, counts / counts.sum()


def samples(mesh: Mesh, sites: Sites, water: Water, pumped: Array | None) -> Probes:
    """A screen is weighted by the flux across it. In cells that a well draws on, which share a label in
    `pumped`, a point reads the water that is drawn there, and a screen all that is drawn along it."""
    found = probes(mesh, sites.start, sites.end)
    if water.flux is None:
        return found
    owner, cell, barycentric = found.owner, found.cell, found.barycentric
    across = np.linalg.norm(water.flux[cell, :, :2], axis=2).mean(1) + 1e-100
    weight = found.weight * np.where(sites.screened[owner], across, 1)
    if pumped is not None and (drawn := pumped[cell] >= 0).any():
        members, rule = groups(pumped), _quadrature(mesh.dimension)
        kept = ~(drawn | (sites.screened[owner] & np.isin(owner, owner[drawn])))
        parts = [(owner[kept], cell[kept], barycentric[kept], weight[kept])]
        pairs, which = np.unique(np.column_stack([owner, pumped[cell]])[drawn], axis=0, return_inverse=True)
        for (sensor, label), share in zip(pairs, np.bincount(which, weight[drawn]), strict=True):
            cells = members[label].repeat(len(rule))
            rates = mesh.volumes(cells) * (np.asarray(water.leaving)[cells] + 1e-100)
            rates *= 1 if sites.screened[sensor] else share / rates.sum()
            parts.append((np.full(len(cells), sensor), cells, np.tile(rule, (len(members[label]), 1)), rates))
        owner, cell, barycentric, weight = map(np.concatenate, zip(*parts, strict=True))
    return Probes(found.count, owner, cell, barycentric, weight / np.bincount(owner, weight)[owner])


def _quadrature(dimension: int) -> Array:
    """Barycentric points whose mean is exact for quadratics."""
    low = (1 - 1 / math.sqrt(dimension + 2)) / (dimension + 1)
    return low + (1 - (dimension + 1) * low) * np.eye(dimension + 1)
