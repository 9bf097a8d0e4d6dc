"""Find the cell that holds a point, with a tolerance that follows the mesh's size and position."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from .mesh import Mesh

MOST_POINTS_ON_A_LINE = 4000
UPRIGHT_PIECES = 60  # at least, of a vertical line, since layers are far thinner than they are wide
FEW_POINTS = 24


@dataclass(frozen=True)
class Probes:
    """`count` weighted sums of point values. Point i, in `cell[i]`, belongs to the sum `owner[i]`."""

    count: int
    owner: Array
    cell: Array
    barycentric: Array
    weight: Array

    @property
    def outside(self) -> Array:
        """Whether each sum has a point outside the mesh."""
        return np.bincount(self.owner, self.cell < 0, self.count) > 0


def locate(mesh: Mesh, points: Array) -> tuple[Array, Array]:
    """The cell (−1 outside) and barycentric coordinates of `points`, measured from the mesh's origin."""
    cell, barycentric = np.full(len(points), -1), np.zeros((len(points), mesh.dimension + 1))
    if not len(points):
        return cell, barycentric
    point, candidate = _nearby(mesh, points)
    distinct, which = np.unique(candidate, return_inverse=True)
    gradients = (own := mesh.gradients(distinct))[which]
    weights = np.einsum("pvd,pd->pv", gradients, points[point] - mesh.points[mesh.cells[candidate, 0]])
    weights[:, 0] += 1
    inside = np.flatnonzero((weights >= -mesh.slack * np.linalg.norm(own, axis=2)[which]).all(1))
    # Of the cells that share a point, the lowest wins, so the choice does not hang on round-off.
    inside = inside[np.lexsort((candidate[inside], point[inside]))]
    found, first = np.unique(point[inside], return_index=True)
    cell[found], barycentric[found] = candidate[inside[first]], weights[inside[first]]
    return cell, barycentric


def _nearby(mesh: Mesh, points: Array) -> tuple[Array, Array]:
    """Pairs of a point and a cell whose enclosing ball holds it."""
    reach = mesh.radii + 4 * mesh.slack
    cells = np.arange(len(reach))
    for axis, values in enumerate(points.T):
        centres = mesh.centroids[cells, axis]
        cells = cells[(centres >= values.min() - reach[cells]) & (centres <= values.max() + reach[cells])]
    if len(points) <= FEW_POINTS:
        across, margin = mesh.centroids[cells, 0], reach[cells]
        strips = [cells[np.abs(across - point[0]) <= margin] for point in points]
        near = [
            s[np.linalg.norm(mesh.centroids[s] - p, axis=1) <= reach[s]]
            for s, p in zip(strips, points, strict=True)
        ]
        return np.repeat(np.arange(len(points)), list(map(len, near))), np.concatenate(near)
    from scipy.spatial import KDTree

    tree, pairs = KDTree(points), [np.empty((2, 0), dtype=int)]
    # Cells are searched in classes of like size, so that one large cell does not widen every search.
    classes = np.ceil(2 * np.log2(reach[cells]))
    for size in np.unique(classes):
        alike = cells[classes == size]
        close = tree.sparse_distance_matrix(
            KDTree(mesh.centroids[alike], balanced_tree=False), reach[alike].max(), output_type="ndarray"
        )
        close = close[close["v"] <= reach[alike[close["j"]]]]
        pairs.append(np.array([close["i"], alike[close["j"]]]))
    point, candidate = np.concatenate(pairs, axis=1)
    return point, candidate


def probes(mesh: Mesh, start: Array, end: Array) -> Probes:
    """The value at each `start`, or the mean along the line to `end` where they differ. User coordinates."""
    lengths = np.linalg.norm(end - start, axis=1)
    pieces = np.minimum(
        np.ceil(np.round(2 * lengths / mesh.radii.min(), 4)), MOST_POINTS_ON_A_LINE // 2
    ).astype(int)
    upright = (lengths > 0) & (start[:, :2] == end[:, :2]).all(1)
    pieces = np.maximum(pieces, UPRIGHT_PIECES * upright)
    counts = np.maximum(2 * pieces, 1)
    owner = np.repeat(np.arange(len(start)), counts)
    place = np.arange(len(owner)) - np.repeat(np.cumsum(counts) - counts, counts)
    along = (place // 2 + 0.5 + (place % 2 - 0.5) / np.sqrt(3)) / np.maximum(
        pieces[owner], 1
    )  # two-point Gauss
    points = (start - mesh.origin)[owner] + along[:, None] * (end - start)[owner]
    return Probes(len(start), owner, *locate(mesh, points), 1 / counts[owner])
