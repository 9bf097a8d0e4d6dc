"""Cut quadrilaterals, pyramids, wedges and hexahedra into simplices that meet face to face."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array

# By a cell's number of corners, in VTK's order: its faces, all wound the same way.
_FACES: dict[int, list[tuple[int, ...]]] = {
    4: [(0, 2, 1), (0, 1, 3), (1, 2, 3), (2, 0, 3)],
    5: [(0, 3, 2, 1), (0, 1, 4), (1, 2, 4), (2, 3, 4), (3, 0, 4)],
    6: [(0, 2, 1), (3, 4, 5), (0, 1, 4, 3), (1, 2, 5, 4), (2, 0, 3, 5)],
    8: [(0, 3, 2, 1), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)],
}
# Vertices are ranked along this direction, which no grid line is square to. Height hardly counts, so the
# top and bottom of a thin, warped layer get the same diagonals and do not cross.
_DIRECTION = np.array([1, 0.6180339887, 1e-6])
SLIVER = (
    0.0123  # of its cell: a simplex to avoid. Not a round number, which a regular grid could hit exactly.
)


@dataclass(frozen=True)
class Cut:
    """`parent` is each simplex's cell. A `twisted` cell folds over itself. Each cell in `centred` has a
    new vertex at the mean of its corners, and these are numbered on from the last point."""

    simplices: Array
    parent: Array
    twisted: Array
    centred: Array


def faces_of(dimension: int, corners: int) -> list[tuple[int, ...]]:
    """A cell's faces, edges or ends, by the places of their corners."""
    if dimension == 3:
        return _FACES[corners]
    return [(at, (at + 1) % corners)[:dimension] for at in range(corners)]


def cut(corners: Array, dimension: int, points: Array) -> Cut:
    """`corners` is (cells, corners), and `points` is (points, 3). A corner may be repeated."""
    none = np.zeros(0, dtype=int)
    if corners.shape[1] == dimension + 1:
        return Cut(corners, np.arange(len(corners)), none, none)
    if dimension == 2:
        triangles = _halves(corners, points)
        first, second = (_normals(points, triangles[:, half]) for half in (0, 1))
        parent, half = np.nonzero(_distinct(triangles))
        return Cut(triangles[parent, half], parent, np.flatnonzero(np.sum(first * second, axis=1) < 0), none)
    # A cell is the cone from its first-ranked corner over its faces, or if that is too flat, from its centre.
    faces = [corners[:, face] for face in _FACES[corners.shape[1]]]
    triangles = np.hstack([_halves(face, points) if face.shape[1] == 4 else face[:, None] for face in faces])
    apex = corners[np.arange(len(corners)), _heights(points, corners).argmin(1)]
    kept = _distinct(triangles) & (triangles != apex[:, None, None]).all(2)
    centred = np.flatnonzero((kept & ~(_shares(points, triangles, points[apex]) > SLIVER)).any(1))
    apex[centred], kept[centred] = len(points) + np.arange(len(centred)), _distinct(triangles[centred])
    shares = _shares(points, triangles[centred], points[corners[centred]].mean(1))
    parent, face = np.nonzero(kept)
    simplices = np.column_stack([apex[parent], triangles[parent, face]])
    return Cut(simplices, parent, centred[(kept[centred] & (shares < 0)).any(1)], centred)


def _heights(points: Array, vertices: Array) -> Array:
    return sum(weight * points[vertices, axis] for axis, weight in enumerate(_DIRECTION))


def _distinct(triangles: Array) -> Array:
    return (triangles != np.roll(triangles, 1, axis=-1)).all(-1)


def _normals(points: Array, triangles: Array) -> Array:
    first, second, third = (points[corner] for corner in triangles.T)
    return np.cross(second - first, third - first)


def _halves(quads: Array, points: Array) -> Array:
    """Two triangles for each quadrilateral: (quadrilaterals, 2, 3).

    The diagonal starts at the first-ranked corner, unless that leaves a sliver or runs outside. It depends
    on the points alone, so the two cells that share a face cut it alike.
    """
    turn = np.arange(4)
    quads = np.take_along_axis(quads, (_heights(points, quads).argmin(1)[:, None] + turn) % 4, axis=1)
    whole = np.cross(points[quads[:, 2]] - points[quads[:, 0]], points[quads[:, 3]] - points[quads[:, 1]])
    ears = np.array(
        [np.sum(_normals(points, quads[:, (turn[:3] + at - 1) % 4]) * whole, axis=1) for at in turn]
    )
    cut_off, otherwise = ears[1::2].min(0), ears[::2].min(0)
    switch = (cut_off < SLIVER * np.sum(whole**2, axis=1)) & (otherwise > cut_off)
    return np.where(switch[:, None], np.roll(quads, 1, axis=1), quads)[:, [[0, 1, 2], [0, 2, 3]]]


def _shares(points: Array, triangles: Array, apex: Array) -> Array:
    """The volume of the cone over each of a cell's triangles, as a signed share of their sum."""
    volumes = np.column_stack(
        [
            np.sum(_normals(points, triangle) * (points[triangle[:, 0]] - apex), axis=1)
            for triangle in triangles.transpose(1, 0, 2)
        ]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return volumes / volumes.sum(1, keepdims=True)
