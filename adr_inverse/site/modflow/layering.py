"""A MODFLOW grid as simplices: triangles for one layer, and for several, prisms cut into tetrahedra."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Array
from ...meshing.mesh import Mesh
from ...meshing.simplices import cut
from .output import Grid

THINNEST = 0.05  # of a cell's thickness: the least that its corners keep where the layers around it cross
_PRISM = ((0, 1, 2, 5), (0, 1, 4, 5), (0, 3, 4, 5))  # sorted corners give neighbours the same diagonals


@dataclass(frozen=True)
class Plan:
    """The columns in plan view. Each triangle of `mesh` is in a `column`, and each of its vertices has the
    `levels` between the layers, (vertices, layers + 1), from the top."""

    mesh: Mesh
    column: Array
    levels: Array

    @classmethod
    def of(cls, grid: Grid, levels: Array, wet: Array) -> "Plan":
        """`levels`, (layers + 1, columns), step from column to column. The vertices take their means."""
        points, triangles, column = _triangles(grid, np.any(wet, axis=0))
        origin = points.min(0)

        def mean(values: Array) -> Array:
            known = np.isfinite(values[:, column]).repeat(3, axis=1)
            parts = np.nan_to_num(values[:, column]).repeat(3, axis=1), known
            sums, counts = (np.array([np.bincount(triangles.ravel(), row) for row in part]) for part in parts)
            return np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)

        thickness = np.where(wet, -np.diff(levels, axis=0), np.nan)
        smooth = mean(levels)
        least = THINNEST * np.maximum(mean(thickness), THINNEST * np.nanmean(thickness))
        for layer in range(len(wet)):
            smooth[layer + 1] = np.fmin(smooth[layer + 1], smooth[layer] - least[layer])
        return cls(Mesh(origin, points - origin, triangles), column, smooth.T)

    def refined(self) -> "Plan":
        """With each triangle cut into four."""
        mesh, count = self.mesh, len(self.mesh.points)
        ends = np.sort(mesh.cells[:, [[1, 2], [2, 0], [0, 1]]], axis=2)
        edges, middle = np.unique(ends[..., 0] * count + ends[..., 1], return_inverse=True)
        corners = np.hstack([mesh.cells, count + middle.reshape(-1, 3)])
        cells = corners[:, [[0, 5, 4], [1, 3, 5], [2, 4, 3], [3, 4, 5]]].reshape(-1, 3)
        points, levels = (
            np.vstack([own, (own[edges // count] + own[edges % count]) / 2])
            for own in (mesh.points, self.levels)
        )
        return Plan(Mesh(mesh.origin, points, cells), self.column.repeat(4), levels)

    def layered(self, wet: Array, sublayers: int) -> tuple[Mesh, Mesh, Array]:
        """The mesh, the same with flat layers as thick as a cell is wide, and each simplex's node."""
        layers, columns = wet.shape
        if wet.any(1).sum() == 1:
            return self.mesh, self.mesh, wet.any(1).argmax() * columns + self.column
        count = len(self.mesh.points)
        slab, triangle = np.nonzero(wet.repeat(sublayers, axis=0)[:, self.column])
        upper = np.sort(self.mesh.cells, axis=1)[triangle] + count * slab[:, None]
        used, cells = np.unique(np.hstack([upper, upper + count])[:, _PRISM], return_inverse=True)
        sheet, vertex = np.divmod(used, count)
        layer, part = np.divmod(sheet, sublayers)
        above, below = self.levels[vertex, layer], self.levels[vertex, np.minimum(layer + (part > 0), layers)]
        heights = above + (below - above) * part / sublayers
        flat = (sheet.max() - sheet) * np.median(self.mesh.radii) / sublayers
        origin, cells = np.r_[self.mesh.origin, heights.min()], cells.reshape(-1, 4)
        mesh, reference = (
            Mesh(origin, np.column_stack([self.mesh.points[vertex], own]), cells)
            for own in (heights - origin[2], flat)
        )
        return mesh, reference, (slab // sublayers * columns + self.column[triangle]).repeat(3)


def _triangles(grid: Grid, kept: Array) -> tuple[Array, Array, Array]:
    """The points, the triangles and each one's column. Over four corners make a fan about their centre."""
    size = np.ptp(grid.vertices, axis=0).max()
    rounded = np.round((grid.vertices - grid.vertices.min(0)) / size * 1e9).astype(np.int64)
    _, first, same = np.unique(rounded[:, 0] << 31 | rounded[:, 1], return_index=True, return_inverse=True)
    points, corners = grid.vertices[first], same[grid.corners]
    owner, starts = np.repeat(np.arange(len(kept)), grid.counts), np.cumsum(grid.counts) - grid.counts
    following = np.roll(corners, -1)
    following[starts + grid.counts - 1] = corners[starts]
    edge = (corners != following) & kept[owner]
    corners, following, owner = corners[edge], following[edge], owner[edge]
    counts = np.bincount(owner, minlength=len(kept))
    fanned, in_space = counts[owner] > 4, np.pad(points - points.min(0), ((0, 0), (0, 1)))
    triangles, column = [np.column_stack([len(points) + owner, corners, following])[fanned]], [owner[fanned]]
    for count in (3, 4):
        pieces = cut(corners[counts[owner] == count].reshape(-1, count), 2, in_space)
        triangles.append(pieces.simplices)
        column.append(np.flatnonzero(counts == count)[pieces.parent])
    centres = np.column_stack([np.bincount(owner, own[corners], len(kept)) for own in points.T])
    used, cells = np.unique(np.vstack(triangles), return_inverse=True)
    points = np.vstack([points, centres / np.maximum(counts, 1)[:, None]])[used]
    return points, cells.reshape(-1, 3), np.concatenate(column)
