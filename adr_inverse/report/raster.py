"""Fields resampled to pixels, so that a figure's size and drawing time do not grow with the mesh."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..meshing.mesh import Mesh


@dataclass(frozen=True)
class Raster:
    """The `pixels` that lie in the mesh, each a sum of `weights` times the values at `vertices`.

    The image runs along the mesh's two `axes`, and `window` is its left, right, bottom and top.
    """

    axes: tuple[int, int]
    window: tuple[float, float, float, float]
    shape: tuple[int, int]
    pixels: Array
    vertices: Array
    weights: Array

    @classmethod
    def of(cls, mesh: Mesh, axes: tuple[int, int] = (0, 1), level: float = 0.0, size: int = 200) -> "Raster":
        """`size` pixels a side. A 3D mesh is cut where its third coordinate, from the origin, is `level`."""
        cells = mesh.cells
        if mesh.dimension == 3:
            heights = mesh.points[:, 3 - sum(axes)][cells.T]
            cells = cells[(heights.min(0) <= level) & (heights.max(0) >= level)]
        step = mesh.extent[list(axes)] / size
        first, counts = [], []
        for axis, spacing in zip(axes, step, strict=True):
            corners = (mesh.points[:, axis] / spacing - 0.5)[cells.T]
            first.append(np.ceil(corners.min(0) - 1e-9).astype(int))
            counts.append(np.floor(corners.max(0) + 1e-9).astype(int) + 1 - first[-1])
        # Pair each cell with the pixel centres in its bounding box. On a fine mesh most cells have none.
        covered = counts[0] * counts[1]
        cell = np.repeat(np.arange(len(cells)), covered)
        row, column = np.divmod(np.arange(len(cell)) - (np.cumsum(covered) - covered)[cell], counts[0][cell])
        column, row = column + first[0][cell], row + first[1][cell]
        centres = np.full((len(cell), mesh.dimension), level, dtype=float)
        centres[:, axes] = (np.column_stack([column, row]) + 0.5) * step
        used = Mesh(mesh.origin, mesh.points, cells[covered > 0])
        cell = (np.cumsum(covered > 0) - 1)[cell]
        vertices = used.cells[cell]
        gradients = used.gradients(slice(None))[cell]
        weights = np.einsum("pvd,pd->pv", gradients, centres - mesh.points[vertices[:, 0]])
        weights[:, 0] += 1
        inside = (weights >= -1e-9).all(1)
        (left, bottom), (right, top) = mesh.origin[list(axes)], (mesh.origin + mesh.extent)[list(axes)]
        pixels = (row * size + column)[inside]
        return cls(axes, (left, right, bottom, top), (size, size), pixels, vertices[inside], weights[inside])

    def image(self, values: Array) -> Array:
        """Vertex values as (rows, columns) from the lower left, with NaN outside the mesh."""
        image = np.full(self.shape[0] * self.shape[1], np.nan)
        image[self.pixels] = np.einsum("pv,pv->p", self.weights, values[self.vertices])
        return image.reshape(self.shape)


def spread(lower: Array, upper: Array, values: Array, window: Array, size: int = 200) -> Array:
    """The density of `values`, each spread evenly over its box, on pixels that tile `window`.

    `lower` and `upper` are (boxes, 2), and `window` holds a lower and an upper corner. Gives (rows, columns).
    """
    image = np.zeros((size, size))
    for start in range(0, len(values), 4096):
        part = slice(start, start + 4096)
        shares = []
        for axis in range(2):
            edges = np.linspace(window[0, axis], window[1, axis], size + 1)
            low, high = lower[part, axis, None], upper[part, axis, None]
            shares.append(np.diff(np.clip((edges - low) / (high - low), 0, 1), axis=1))
        image += (shares[1] * values[part, None]).T @ shares[0]
    return image * size**2 / np.prod(window[1] - window[0])
