"""Bring a field from a table or another mesh to a mesh's vertices, and judge an imported flow."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..arrays import Array
from ..errors import InputError, suggest
from . import files
from .joining import Joined
from .locate import locate
from .mesh import Mesh, facet_keys

# Exported coordinates are often rounded, so data may fall this far short of the domain, relative to its size.
ROUNDING = 1e-4
HALF_CELL = 0.67  # of the distance between centres, for an outer cell up to twice as wide as the next


def bridged(points: Array, values: Array) -> Array:
    """`values` with each row that has a NaN filled in from the nearest rows that have none."""
    from scipy.spatial import KDTree

    if not (gaps := np.isnan(values).any(1)).any():
        return values
    count = min(2 ** points.shape[1], int(np.sum(~gaps)))
    distance, nearest = map(
        np.asarray, KDTree(points[~gaps]).query(points[gaps], k=list(range(1, count + 1)))
    )
    weights, result = 1 / (distance**2 + 1e-300), values.copy()
    result[gaps] = np.einsum("pk,pkd->pd", weights / weights.sum(1, keepdims=True), values[~gaps][nearest])
    return result


def from_points(mesh: Mesh, points: Array, values: Array, origin: str) -> Array:
    """Interpolate `values`, (points, components), linearly, with any gaps bridged. Values at the centres of
    cells hold out to the cells' edges. Data that does not cover the mesh is refused."""
    from scipy.interpolate import LinearNDInterpolator, RegularGridInterpolator
    from scipy.spatial import KDTree, QhullError

    size = mesh.extent.max()
    points, first, same = np.unique(
        (points - mesh.origin) / size, axis=0, return_index=True, return_inverse=True
    )
    if (
        differs := (np.abs(values - values[first][same]) > 1e-3 * np.nanmax(np.abs(values))).any(1)
    ).mean() > 0.25:
        place = ", ".join(f"{value:.10g}" for value in points[same[differs.argmax()]] * size + mesh.origin)
        raise InputError(
            f"{origin}: has several values at ({place}), as of several layers or times. Keep one."
        )
    values, wanted = bridged(points, values[first]), mesh.points / size
    axes, tree = [np.unique(column) for column in points.T], KDTree(points)
    distance, nearest = map(np.asarray, tree.query(wanted))
    result = np.full((len(wanted), values.shape[1]), np.nan)
    if np.prod([float(len(axis)) for axis in axes]) == len(points):
        grid = RegularGridInterpolator(axes, values.reshape(*map(len, axes), -1), bounds_error=False)
        clipped = np.clip(wanted, points.min(0), points.max(0))
        # Two points on an axis are the ends of the data, and not the centres of two cells.
        edges = np.array([np.diff(axis)[[0, -1]] if len(axis) > 2 else [0, 0] for axis in axes]).T
        reach = ROUNDING + HALF_CELL * np.where(wanted < clipped, *edges)
        result = grid(np.where(np.abs(clipped - wanted) <= reach, clipped, wanted))
    elif (distance > ROUNDING).any():
        try:
            result = LinearNDInterpolator(points, values)(wanted)
        except QhullError:
            raise InputError(
                f"{origin}: its points do not span the domain. Export the field over all of it."
            ) from None
        spacing = np.asarray(tree.query(points, k=[min(2 * mesh.dimension + 1, len(points))])[0])[:, 0]
        edge = np.isnan(result[:, 0]) & (distance <= np.minimum(spacing[nearest], 0.1))
        result[edge] = values[nearest[edge]]
        # Interpolation bridges any hole in the data, so a hole far wider than its spacing is looked for.
        result[distance > max(3 * spacing.max(), 0.1)] = np.nan
    on_data = np.isnan(result[:, 0]) & (distance <= ROUNDING)
    result[on_data] = values[nearest[on_data]]
    _require_cover(mesh, ~np.isnan(result[:, 0]), origin)
    return result


def _field_name(source: Joined, width: int, name: str | None, usual: Sequence[str], key: str) -> str:
    """The field that the case's `key` names; or else one with a `usual` name, or the only one."""
    known = source.field_names(width)
    if not known:
        kind = "vectors" if width > 1 else "numbers"
        raise InputError(f"{source.origin}: holds no field of {kind}. Export it with the {usual[0]}.")
    chosen = [own for own in known if own.casefold() in ([name.casefold()] if name else usual)]
    if len(chosen := chosen or ([] if name else known)) != 1:
        raise InputError(
            f"{source.origin}: set {key} to the name of its {usual[0]}. {suggest(name or '', known)}"
        )
    return chosen[0]


def scalar_from_mesh_file(mesh: Mesh, path: Path, name: str | None, usual: str, key: str) -> Array:
    """At the cells' centroids. Values that the file gives per cell keep their jumps."""
    source = files.load(path, mesh.dimension, with_fields=True)
    solid = ~source.simplices.flat()
    values = source.at_corners(_field_name(source, 1, name, [usual], key), 1)[solid, :, 0]
    other = replace(source.simplices, cells=source.simplices.cells[solid])
    cell, barycentric = locate(other, mesh.centroids + (mesh.origin - other.origin))
    result = np.where(cell >= 0, np.sum(barycentric * values[cell], axis=1), np.nan)
    _require_cover(replace(mesh, points=mesh.centroids), ~np.isnan(result), str(path))
    return result


def velocity_from_mesh_file(mesh: Mesh, path: Path, name: str | None) -> tuple[Array, int]:
    """At the vertices, and at how many of the file's it had to be bridged."""
    source = files.load(path, mesh.dimension, with_fields=True)
    chosen = _field_name(source, mesh.dimension, name, ("velocity", "u", "v"), "flow.field")
    values = source.at_vertices(chosen, mesh.dimension)
    other = replace(source.simplices, cells=source.simplices.cells[~source.simplices.flat()])
    inactive = np.isnan(values[np.unique(other.cells)]).any(1)
    if inactive.all():
        raise InputError(
            f"{path}: '{chosen}' has only values that are missing or not finite. Export it again."
        )
    values = bridged(other.points, values)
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
    return result, int(inactive.sum())


def _require_cover(mesh: Mesh, covered: Array, origin: str) -> None:
    if not covered.all():
        place = ", ".join(f"{value:.10g}" for value in mesh.points[np.argmin(covered)] + mesh.origin)
        raise InputError(
            f"{origin}: does not cover the domain. {np.sum(~covered)} of its points lie outside it, "
            f"such as ({place}). "
            "Extend the field or shrink the domain, and check that both use the same coordinates."
        )


def wall_leakage(mesh: Mesh, velocity: Array, open_boundaries: list[str]) -> float:
    """The mean |v·n| over the boundary that is not named as open, relative to the mean speed."""
    volumes = mesh.volumes()
    speed = volumes @ np.linalg.norm(velocity, axis=1)[mesh.cells].mean(1) / volumes.sum() or 1.0
    facets, cell, across = mesh.exterior()
    named = np.concatenate([facets[:0], *(mesh.boundaries[name] for name in open_boundaries)])
    wall = ~np.isin(facet_keys(facets), facet_keys(named))
    areas = mesh.facet_areas(cell)[np.arange(len(cell)), across][wall]
    leak = np.abs(np.sum(areas * velocity[facets[wall]].mean(1), axis=1)).sum()
    return float(leak / (np.linalg.norm(areas, axis=1).sum() or 1) / speed)
