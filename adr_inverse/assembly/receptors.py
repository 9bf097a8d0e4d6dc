"""The sensors' adjoint responses on a lattice of places. All of this is on one rank."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sparse
from scipy.special import ive

from ..arrays import Array, groups
from ..meshing.locate import locate
from ..meshing.mesh import Mesh
from ..views import Receptors
from .bundle import Bundle
from .discretisation import Discretisation
from .steady import Kernel, SteadySweeps
from .varying import VaryingSweeps

TOLERANCE = 2e-5  # of the largest response, which is at the sensor itself
REACH = 4.5  # widths of a footprint
CHUNK = 2e7  # entries


def lattice(mesh: Mesh, degree: int, corners: Array, most: float) -> tuple[Array, ...]:
    """The axes of at `most` so many points in a box, about two to each unknown along an axis."""
    lower, upper = corners.clip(mesh.origin, mesh.origin + mesh.extent)
    free = upper - lower > mesh.slack
    step = max(_spacing(mesh, degree), ((upper - lower)[free].prod() / most) ** (1 / max(free.sum(), 1)))
    counts = np.where(free, np.maximum(np.ceil(np.round((upper - lower) / step, 4)) + 1, 4), 1).astype(int)
    return tuple(map(np.linspace, lower, upper, counts))


def _spacing(mesh: Mesh, degree: int) -> float:
    sizes = (mesh.volumes() * math.factorial(mesh.dimension)) ** (1 / mesh.dimension)
    return float(np.quantile(sizes, 0.25)) / (2 * degree)


@dataclass(frozen=True)
class Footprints:
    """A normal footprint at each point of a lattice, as point masses at `samples` that `weights` combine
    along each axis. `samples` takes moments in the cells to those points."""

    axes: tuple[Array, ...]
    inside: Array
    samples: Any
    weights: list[Array]
    strength: float

    @classmethod
    def of(
        cls, problem: Discretisation, axes: tuple[Array, ...], width: float, strength: float
    ) -> "Footprints":
        from scipy.ndimage import distance_transform_edt

        mesh, space, lines, weights, own = problem.mesh, problem.space, [], [], []
        for axis, start, length in zip(axes, mesh.origin, mesh.extent, strict=True):
            step = axis[1] - axis[0] if len(axis) > 1 else max(_spacing(mesh, space.degree), width / 3)
            ratio = width / step
            more = math.ceil(REACH * ratio) + bool(ratio)
            places = np.arange(-more, len(axis) + more)
            line, lags = axis[0] - start + step * places, np.arange(len(axis))[:, None] - places
            within = np.diff(np.clip([line - step / 2, line + step / 2], 0, length), axis=0)[0] / step
            if ratio >= 0.8:
                kernel = within * np.exp(-0.5 * (lags / ratio) ** 2) / (ratio * math.sqrt(2 * math.pi))
            else:  # the discrete normal law, which has the right variance however narrow it is
                kernel = ive(np.abs(lags), ratio**2) * (within if ratio >= 0.4 else 1)
            lines.append(line.clip(0, length))
            weights.append(kernel.astype(np.float32))
            own.append(slice(more, more + len(axis)))
        points = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
        cell, barycentric = locate(mesh, points.reshape(-1, mesh.dimension))
        inside = (cell >= 0).reshape(points.shape[:-1])
        if inside.any() and width < _spacing(mesh, space.degree):
            # A point source beside an obstacle is interpolated from both sides.
            nearest = distance_transform_edt(~inside, return_distances=False, return_indices=True)
            nearest = np.ravel_multi_index(tuple(nearest), inside.shape).ravel()
            cell, barycentric = cell[nearest], barycentric[nearest]
        values, count = space.tabulate(barycentric) * (cell >= 0)[:, None], space.element.dim
        columns = count * space.grid.local_cell[cell, None] + np.arange(count)
        starts, size = count * np.arange(len(cell) + 1), count * len(mesh.cells)
        samples = sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=(len(cell), size))
        return cls(axes, inside[tuple(own)], samples, weights, strength)

    def read(self, supplies: Any, fields: Array) -> Array:
        """Adjoint fields, (unknowns, fields), at each of the lattice's points."""
        values = ((self.samples @ supplies.T) @ fields).reshape(*(own.shape[1] for own in self.weights), -1)
        for axis, weights in enumerate(self.weights):
            values = np.moveaxis(np.tensordot(weights, values, (1, axis)), 0, axis)
        return self.strength * values.reshape(self.inside.size, -1)


def receptors(
    problem: Discretisation, footprints: dict[str, Footprints], first: Array | None, index: Array | None
) -> dict[str, Receptors]:
    """In a steady flow, the map's distinct entries are `first` found at those positions, and it is their
    `index`. In one that changes, both are None."""
    count = len(problem.site.rows) * len(problem.site.clock.nodes) if first is None else len(first)
    parts: dict[str, list[tuple[Any, Array]]] = {name: [] for name in footprints}
    for block in _by_node(problem) if first is None else _by_sensor(problem, first):
        # The rank that the readings need, and then the rank that the lattice needs.
        sizes, right = _principal(block.coefficients, 0.1 * TOLERANCE)
        basis = block.basis.T @ (right * sizes)
        for name, own in footprints.items():
            fields = own.read(block.supplies, basis)
            kept = _principal(fields, TOLERANCE)[1]
            table, fields = block.tabulate(right / sizes @ kept), fields @ kept
            felt = np.abs(table) @ np.abs(fields).max(0) > 0.01 * TOLERANCE * np.abs(fields).max(initial=0)
            some = sparse.coo_array(table[felt])
            spread = sparse.csc_array(
                (some.data, (block.entries[felt][some.row], some.col)), (count, table.shape[1])
            )
            parts[name].append((spread, fields.astype(np.float32)))
    return {
        name: Receptors(
            own.axes,
            own.inside,
            np.hstack([fields for _, fields in parts[name]]).reshape(*own.inside.shape, -1),
            sparse.hstack([block for block, _ in parts[name]], format="csr"),
            index,
            abs(own.strength) * problem.mixed,
        )
        for name, own in footprints.items()
    }


def _principal(matrix: Array, tolerance: float) -> tuple[Array, Array]:
    """Its singular values above `tolerance` times the largest, and their right vectors."""
    values, vectors = np.linalg.eigh(matrix.T @ matrix)
    kept = values > tolerance**2 * values.max(initial=0)
    return np.sqrt(values[kept]), vectors[:, kept]


@dataclass(frozen=True)
class _Block:
    """Adjoint states `coefficients` @ `basis`, of which some of the map's `entries` are made. `tabulate`
    takes a projection of the coefficients to those entries' own. `supplies` are the transport's."""

    coefficients: Array
    basis: Array
    supplies: Any
    entries: Array
    tabulate: Callable[[Array], Array]


def _by_sensor(problem: Discretisation, first: Array) -> Iterator[_Block]:
    sweeps, observer, nodes = problem.sweeps, problem.observer, len(problem.site.clock.nodes)
    assert isinstance(sweeps, SteadySweeps)
    (row, node), supplies = np.divmod(first, nodes), problem.transport.supplies()
    wanted = groups(observer.site[row])
    kernels = sweeps.kernels(sweeps.system.adjoint(), observer.probes[list(wanted)].toarray())

    def tabulate(kernel: Kernel, entries: Array, projection: Array) -> Array:
        table, rows = np.zeros((len(entries), projection.shape[1])), np.unique(row[entries])
        for some in np.array_split(rows, 1 + int(len(rows) * nodes * 5 * projection.shape[1] / CHUNK)):
            own = np.isin(row[entries], some)
            matrix = kernel.matrix(observer.weights[some], projection)
            table[own] = matrix[some.searchsorted(row[entries[own]]), node[entries[own]]]
        return table

    for entries, kernel in zip(wanted.values(), kernels, strict=True):
        coefficients, basis = (
            kernel.coefficients.reshape(-1, len(kernel.basis)),
            kernel.basis * sweeps.system.free,
        )
        yield _Block(coefficients, basis, supplies, entries, functools.partial(tabulate, kernel, entries))


def _by_node(problem: Discretisation) -> Iterator[_Block]:
    """Streamline upwinding, which changes with the flow, is taken at the node's own time."""
    sweeps, count = problem.sweeps, len(problem.site.rows)
    assert isinstance(sweeps, VaryingSweeps)
    sums: dict[int, tuple[Bundle, Any]] = {}

    def finished(node: int) -> _Block:
        bundle, supplies = sums.pop(node)
        whole, fields = bundle.parts()
        entries = len(sweeps.grid.nodes) * np.arange(count) + node
        return _Block(whole, fields * sweeps.system.free, supplies, entries, whole.__matmul__)

    for panel, flight, pulled in sweeps.adjoint_steps(problem.observer):
        first, hats = sweeps.grid.hats(panel)
        yield from map(finished, [node for node in sums if node > first + 1])
        coefficients = np.zeros((count, len(flight.basis)))
        coefficients[flight.rows] = flight.coefficients
        for node, hat in enumerate(hats, first):
            bundle, supplies = sums.get(node) or (
                Bundle(sweeps.team, count, pulled.shape[2], TOLERANCE),
                None,
            )
            bundle.add(coefficients, np.tensordot(hat, pulled, 1))
            at_node = supplies is None or hat[0] == 1
            sums[node] = bundle, problem.transport.supplies() if at_node else supplies
    yield from map(finished, list(sums))
