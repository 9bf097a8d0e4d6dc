"""A coarser triangulation of the same domain."""

from typing import Any

import numpy as np

from .locate import locate
from .mesh import Mesh, facet_keys


def coarsened(mesh: Mesh, spacing: float, grading: float) -> Mesh | None:
    """It keeps the boundary's vertices, and inside so many as are about `spacing` apart, as a share of the
    domain's shortest side, or else `grading` times their distance from the boundary. None if Delaunay's
    triangulation of those misses an edge of the boundary."""
    from scipy.spatial import Delaunay, KDTree

    edges, unit = mesh.exterior()[0], mesh.extent.min()
    rim, points = np.unique(edges), np.round(mesh.points / unit, 9)  # so that a moved site gets the same mesh
    inner = np.setdiff1d(np.arange(len(points)), rim)
    distances: Any = KDTree(points[rim]).query(points[inner], distance_upper_bound=spacing / grading)[0]
    # One vertex stays in each square of a quadtree: the nearest to its centre.
    levels = np.round(np.log2((grading * distances / spacing).clip(1e-9, 1)))
    squares, within = np.divmod(points[inner] / (spacing * 2 ** levels[:, None]), 1)
    order = np.argsort(np.linalg.norm(within - 0.5, axis=1), kind="stable")
    keys = np.column_stack([levels, squares])[order]
    kept = np.union1d(rim, inner[order[np.unique(keys, axis=0, return_index=True)[1]]])
    whole = Mesh(mesh.origin, mesh.points[kept], Delaunay(points[kept]).simplices.astype(mesh.cells.dtype))
    # Only a triangle with all of its corners on the boundary can lie outside.
    doubtful = np.flatnonzero(np.isin(kept, rim)[whole.cells].all(1))
    outside = (locate(mesh, whole.centroids[doubtful])[0] < 0) | (
        whole.volumes(doubtful) < 1e-6 * whole.radii[doubtful] ** 2
    )
    named = {name: kept.searchsorted(facets) for name, facets in mesh.boundaries.items()}
    found = Mesh(mesh.origin, whole.points, np.delete(whole.cells, doubtful[outside], axis=0), named)
    return None if np.setxor1d(facet_keys(edges), facet_keys(kept[found.exterior()[0]])).size else found
