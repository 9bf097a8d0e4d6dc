"""Bring a field from a table or another mesh to a mesh's vertices, and judge an imported flow."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..arrays import Array
from ..errors import InputError, suggest
from . import files
from .locate import locate
from .mesh import Mesh, facet_keys

# Exported coordinates are often rounded, so data may fall this far short of the domain, relative to its size.
ROUNDING = 1e-4


def from_points(mesh: Mesh, points: Array, values: Array, origin: str) -> Array:
    """Interpolate `values`, (points, components), linearly. Data that does not cover the mesh is refused."""
    from scipy.interpolate import LinearNDInterpolator, RegularGridInterpolator
    from scipy.spatial import KDTree, QhullError

    size = mesh.extent.max()
    points, first = np.unique((points - mesh.origin) / size, axis=0, return_index=True)
    values, wanted = values[first], mesh.points / size
    axes = [np.unique(column) for column in points.T]
    distance, nearest = map(np.asarray, KDTree(points).query(wanted))
    result = np.full((len(wanted), values.shape[1]), np.nan)
    if np.prod([float(len(axis)) for axis in axes]) == len(points):
        grid = RegularGridInterpolator(axes, values.reshape(*map(len, axes), -1), bounds_error=False)
        clipped = np.clip(wanted, points.min(0), points.max(0))
        result = grid(np.where(np.abs(clipped - wanted) <= ROUNDING, clipped, wanted))
    elif (distance > ROUNDING).any():
        try:
            scattered = LinearNDInterpolator(points, values)
        except QhullError:
            raise InputError(
                f"{origin}: its points do not span the domain. Export the field over all of it."
            ) from None
        result = scattered(wanted)
        edge = np.isnan(result[:, 0])
        result[edge] = scattered(wanted[edge] + 2 * ROUNDING * (points.mean(0) - wanted[edge]))
        # Interpolation bridges any hole in the data, so a hole far wider than its spacing is looked for.
        spacing = np.max(KDTree(points).query(points, k=[min(2 * mesh.dimension + 1, len(points))])[0])
        result[distance > max(3 * spacing, 0.1)] = np.nan
    on_data = np.isnan(result[:, 0]) & (distance <= ROUNDING)
    result[on_data] = values[nearest[on_data]]
    _require_cover(mesh, ~np.isnan(result[:, 0]), origin)
    return result


def velocity_from_mesh_file(mesh: Mesh, path: Path, name: str | None) -> Array:
    source = files.load(path, mesh.dimension, with_fields=True)
    vectors = source.vector_names()
    if not vectors:
        raise InputError(f"{path}: holds no field of vectors. Export it with the velocity.")
    usual = [
        key for key in vectors if key.casefold() in ((name.casefold(),) if name else ("velocity", "u", "v"))
    ]
    chosen = usual or ([] if name else vectors)
    if len(chosen) != 1:
        raise InputError(
            f"{path}: set flow.field to the name of its velocity. {suggest(name or '', vectors)}"
        )
    values = source.vectors(chosen[0])
    other = replace(source.simplices, cells=source.simplices.cells[~source.simplices.flat()])
    if not len(other.cells) or not np.isfinite(values[np.unique(other.cells)]).all():
        raise InputError(f"{path}: '{chosen[0]}' has values that are missing or not finite. Export it again.")
    wanted = mesh.points + (mesh.origin - other.origin)
    cell, barycentric = locate(other, wanted)
    result = np.einsum("pv,pvd->pd", barycentric, values[other.cells[cell]])
    if (cell < 0).any():
        # Two meshes of one curved wall miss each other by a fraction of a cell.
        from scipy.spatial import KDTree

        distance, nearest = KDTree(other.centroids).query(wanted[cell < 0])
        within = (wanted[cell < 0] >= -ROUNDING * other.extent) & (
            wanted[cell < 0] <= (1 + ROUNDING) * other.extent
        )
        used = np.unique(other.cells)
        result[cell < 0] = values[used[KDTree(other.points[used]).query(wanted[cell < 0])[1]]]
        cell[cell < 0] = np.where(within.all(1) & (distance <= 1.2 * other.radii[nearest]), nearest, -1)
    _require_cover(mesh, cell >= 0, str(path))
    return result


def _require_cover(mesh: Mesh, covered: Array, origin: str) -> None:
    if not covered.all():
        place = ", ".join(f"{value:.10g}" for value in mesh.points[np.argmin(covered)] + mesh.origin)
        raise InputError(
            f"{origin}: does not cover the domain. {np.sum(~covered)} vertices lie outside it, "
            f"such as ({place}). "
            "Extend the field or shrink the domain, and check that both use the same coordinates."
        )


def flow_quality(mesh: Mesh, velocity: Array, open_boundaries: list[str]) -> dict[str, float]:
    """`divergence`: ∫|∇·v| relative to ∫|v| / size. `wall_leakage`: the mean |v·n| over the boundary that is
    not named as open, relative to the mean speed."""
    volumes, gradients, corners = mesh.volumes(), mesh.gradients(slice(None)), velocity[mesh.cells]
    speed = volumes @ np.linalg.norm(corners, axis=2).mean(1) / volumes.sum() or 1.0
    divergence = volumes @ np.abs(np.einsum("cvd,cvd->c", gradients, corners)) / volumes.sum()
    facets, cell, across = mesh.exterior()
    named = np.concatenate([facets[:0], *(mesh.boundaries[name] for name in open_boundaries)])
    wall = ~np.isin(facet_keys(facets), facet_keys(named))
    areas = (mesh.dimension * volumes[cell, None] * gradients[cell, across])[wall]
    leak = np.abs(np.sum(areas * velocity[facets[wall]].mean(1), axis=1)).sum() / (
        np.linalg.norm(areas, axis=1).sum() or 1
    )
    return {"divergence": float(divergence * mesh.extent.max() / speed), "wall_leakage": float(leak / speed)}
