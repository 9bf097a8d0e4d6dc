"""A simplex mesh with named boundaries and regions."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..arrays import Array

SIDES = (("left", "right"), ("bottom", "top"), ("front", "back"))


@dataclass(frozen=True)
class Mesh:
    """`points` are measured from `origin`, the lower corner, so that map coordinates lose no digits.

    A boundary is a list of facets, each given by its vertices. A region is a list of cells.
    """

    origin: Array
    points: Array
    cells: Array
    boundaries: dict[str, Array] = field(default_factory=dict)
    regions: dict[str, Array] = field(default_factory=dict)

    @property
    def dimension(self) -> int:
        return self.points.shape[1]

    @cached_property
    def extent(self) -> Array:
        return self.points.max(0)

    @cached_property
    def slack(self) -> float:
        """Points closer than this are the same point."""
        return float(2e-8 * self.extent.max() + 4 * np.spacing(np.abs(self.origin).max()))

    @cached_property
    def centroids(self) -> Array:
        return np.sum([self.points[corner] for corner in self.cells.T], axis=0) / (self.dimension + 1)

    @cached_property
    def radii(self) -> Array:
        """The distance from each cell's centroid to its farthest vertex."""
        offsets = (self.points[corner] - self.centroids for corner in self.cells.T)
        return np.sqrt(np.max([np.einsum("cd,cd->c", offset, offset) for offset in offsets], axis=0))

    def spans(self, cells: Array | slice) -> Array:
        """The edges from each cell's first vertex: (cells, edge, axis)."""
        corners = self.points[self.cells[cells]]
        return corners[:, 1:] - corners[:, :1]

    def volumes(self, cells: Array | slice = slice(None)) -> Array:
        return np.abs(np.linalg.det(self.spans(cells))) / math.factorial(self.dimension)

    def flat(self) -> Array:
        """Whether each cell has no volume."""
        return self.volumes() <= 1e-12 * self.radii**self.dimension

    def gradients(self, cells: Array | slice) -> Array:
        """The gradients of each cell's barycentric coordinates: (cells, vertex, axis)."""
        later = np.linalg.inv(self.spans(cells)).transpose(0, 2, 1)
        return np.concatenate([-later.sum(1, keepdims=True), later], axis=1)

    def facet_areas(self, cells: Array | slice = slice(None)) -> Array:
        """The outward normal times the area of the facet across from each vertex: (cells, vertex, axis)."""
        return -self.dimension * self.volumes(cells)[:, None, None] * self.gradients(cells)

    def at_vertices(self, values: Array) -> Array:
        """The means around each vertex of `values` at the cells' vertices, (cells, vertex, components)."""
        corners = self.cells.ravel()
        sums = [np.bincount(corners, own) for own in values.reshape(len(corners), -1).T]
        return np.column_stack(sums) / np.bincount(corners)[:, None]

    def neighbours(self) -> tuple[Array, Array]:
        """The two sides of each inner facet, as places in the flattened (cells, vertex across)."""
        keys = facet_keys(_facets_of(self.cells)).reshape(self.dimension + 1, -1).T.ravel()
        order = np.argsort(keys, kind="stable")
        shared = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
        return order[shared], order[shared + 1]

    def exterior(self) -> tuple[Array, Array, Array]:
        """The boundary's facets, each with its cell and the local number of the vertex across from it."""
        facets = _facets_of(self.cells)
        _, first, counts = np.unique(facet_keys(facets), return_index=True, return_counts=True)
        alone = first[counts == 1]
        return facets[alone], alone % len(self.cells), alone // len(self.cells)

    def sides(self) -> dict[str, Array]:
        """The facets on each side of the bounding box."""
        found = {}
        for axis in range(self.dimension):
            for name, level in zip(SIDES[axis], (0, self.extent[axis]), strict=True):
                on_side = np.abs(self.points[:, axis] - level) <= self.slack
                facets = _facets_of(self.cells[on_side[self.cells].sum(1) == self.dimension])
                if len(facets):
                    found[name] = facets[on_side[facets].all(1)]
        return found


def _facets_of(cells: Array) -> Array:
    return np.concatenate([np.delete(cells, across, axis=1) for across in range(cells.shape[1])])


def facet_keys(facets: Array) -> Array:
    """A 64-bit key for each set of vertices, whatever their order."""
    keys = np.zeros(len(facets), dtype=np.uint64)
    for column in np.sort(facets, axis=1).T:
        keys = keys * np.uint64(0x9E3779B97F4A7C15) + column.astype(np.uint64)
    return keys
