"""The water that carries the solute, in the one form that every kind of flow takes."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..arrays import Array
from ..meshing.mesh import Mesh

LATERAL = "lateral"  # the name of water that joins wherever the flux grows
BLOCKS = 3  # along each axis, over which errors of interpolation cancel and true gains do not

type PerCell = float | Array
"""One number, or one for each cell of the mesh."""


@dataclass(frozen=True)
class Water:
    """The mean over some time of ∂capacity/∂t + ∇·flux = joining − leaving, per unit of the mesh's volume.

    Without a `flux`, that is capacity · velocity, and `velocity` is one vector or one at each node of a
    space. With one, at each cell's vertices, `velocity` is each cell's mean. `joining` is by the water's
    folded name, and negative where that water goes back. `storing` is the first term.
    """

    velocity: Array
    capacity: PerCell
    flux: Array | None = None
    joining: dict[str, Array] = field(default_factory=dict)
    leaving: PerCell = 0.0
    storing: PerCell = 0.0

    @classmethod
    def of_flux(
        cls, flux: Array, capacity: PerCell, joining: dict[str, Array], leaving: Array, storing: PerCell = 0.0
    ) -> "Water":
        return cls(flux.mean(1) / np.reshape(capacity, (-1, 1)), capacity, flux, joining, leaving, storing)

    def scaled(self, factor: float) -> "Water":
        """The same water, moving and changing `factor` times as fast."""
        if factor == 1:
            return self
        return replace(
            self,
            velocity=factor * self.velocity,
            flux=None if self.flux is None else factor * self.flux,
            joining={name: factor * rate for name, rate in self.joining.items()},
            leaving=factor * self.leaving,
            storing=factor * self.storing,
        )

    def same_as(self, other: "Water") -> bool:
        pairs = zip(self._parts, other._parts, strict=True)
        return all(np.array_equal(first, second) for first, second in pairs)

    @property
    def _parts(self) -> tuple[PerCell, ...]:
        return self.velocity, self.capacity, self.leaving, self.storing, *self.joining.values()


def time_mean(times: Array, values: Array, start: float, stop: float) -> Array:
    """The mean from `start` to `stop` of `values`, (times, columns), which are linear between the `times`."""
    first, last = np.searchsorted(times, start, "right"), np.searchsorted(times, stop)

    def at(time: float, after: int) -> Array:
        before, after = max(after - 1, 0), min(after, len(times) - 1)
        share = (time - times[before]) / (times[after] - times[before]) if after > before else 0.0
        return values[before] + share * (values[after] - values[before])

    if stop <= start:
        return at(start, int(first))
    rows = np.vstack([at(start, int(first)), values[first:last], at(stop, int(last))])
    return np.trapezoid(rows, np.r_[start, times[first:last], stop], axis=0) / (stop - start)


def variation(rows: Array) -> float:
    """The sum of the changes from row to row, as a multiple of the mean row."""
    return float(np.abs(np.diff(rows, axis=0)).sum() / (np.abs(rows).mean(0).sum() or 1))


def imbalance(mesh: Mesh, velocity: Array, capacity: PerCell) -> float:
    """The water that joins or leaves, as a share of what passes, for a `velocity` at the vertices.

    In 1D that is the range of the discharge. Otherwise it is the sum of the net gains of a few large blocks.
    """
    corners = np.reshape(capacity, (-1, 1, 1)) * velocity[mesh.cells]
    volumes = mesh.volumes()
    passing = volumes @ np.linalg.norm(corners, axis=2).mean(1) / mesh.extent.max()
    if mesh.dimension == 1:
        return float(np.ptp(corners) / (passing or 1))
    across = (corners.sum(1, keepdims=True) - corners) / mesh.dimension
    outflows = np.sum(mesh.facet_areas() * across, axis=2)
    if np.ndim(capacity):  # the flux then jumps between cells
        sides, flat = mesh.neighbours(), outflows.reshape(-1)
        flat[sides[0]] = (flat[sides[0]] - flat[sides[1]]) / 2
        flat[sides[1]] = -flat[sides[0]]
    places = np.minimum(BLOCKS * mesh.centroids / mesh.extent, BLOCKS - 1).astype(int)
    gains = np.bincount(places @ BLOCKS ** np.arange(mesh.dimension), outflows.sum(1))
    return float(np.abs(gains).sum() / (passing or 1))
