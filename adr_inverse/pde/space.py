"""The distributed mesh and its Lagrange spaces.

A field is an array of this rank's own unknowns, and a block is (fields, own unknowns). Gathered fields
are in an order that does not depend on the ranks: the mesh's vertices, then for P2 its edges.
"""

from functools import cached_property
from typing import Any

import basix
import basix.ufl
import dolfinx
import numpy as np
import scipy.sparse as sparse
import ufl
from dolfinx import fem
from dolfinx.fem import petsc

from ..arrays import Array
from ..meshing.locate import Probes
from ..meshing.mesh import Mesh, facet_keys
from ..parallel import Team
from .jit import compile_form


class Grid:
    """A mesh, shared out over a team. `cells` holds the mesh's number of each of this rank's cells."""

    def __init__(self, mesh: Mesh, team: Team) -> None:
        self.mesh, self.team = mesh, team
        self.shape = ("interval", "triangle", "tetrahedron")[mesh.dimension - 1]
        element = basix.ufl.element("Lagrange", self.shape, 1, shape=(mesh.dimension,))
        parts = _bisect(mesh.centroids, np.arange(len(mesh.cells)), team.size)
        if mesh.dimension == 1:  # DOLFINx would take a vertex between two ranks for a boundary
            parts = [np.arange(0 if rank else len(mesh.cells)) for rank in range(team.size)]
        mine = parts[team.rank]

        def stay(*_: Any) -> Any:
            return dolfinx.graph.adjacencylist(np.full((len(mine), 1), team.rank, dtype=np.int32))._cpp_object

        points = np.array_split(mesh.points, team.size)[team.rank]
        self.domain = dolfinx.mesh.create_mesh(
            team.comm, mesh.cells[mine], ufl.Mesh(element), points, stay if team.size > 1 else None
        )
        self.cells = np.concatenate(parts)[self.domain.topology.original_cell_index]
        self.local_cell = np.full(len(mesh.cells), -1, dtype=np.int32)
        self.local_cell[self.cells] = np.arange(len(self.cells))

    def own(self, values: float | Array) -> Array:
        """This rank's part of one number, or of one for each cell."""
        return np.broadcast_to(values, len(self.mesh.cells))[self.cells]

    @cached_property
    def volumes(self) -> Array:
        return self.mesh.volumes(self.cells)

    @cached_property
    def exterior(self) -> Array:
        dimension = self.mesh.dimension
        self.domain.topology.create_connectivity(dimension - 1, dimension)
        return dolfinx.mesh.exterior_facet_indices(self.domain.topology)

    def facets(self, boundary: str) -> Array:
        nodes = dolfinx.mesh.entities_to_geometry(self.domain, self.mesh.dimension - 1, self.exterior)
        vertices = self.domain.geometry.input_global_indices[nodes]
        return self.exterior[np.isin(facet_keys(vertices), facet_keys(self.mesh.boundaries[boundary]))]

    def surface(self, boundary: str, degree: int) -> Any:
        """The measure ds on one named boundary."""
        tags = dolfinx.mesh.meshtags(self.domain, self.mesh.dimension - 1, self.facets(boundary), 1)
        return ufl.ds(1, domain=self.domain, subdomain_data=tags, degree=degree)

    def constant(self, value: Any) -> Any:
        return fem.Constant(self.domain, np.asarray(value, dtype=float))

    def compile(self, form: Any) -> Any:
        return compile_form(form, self.team)


def _bisect(centroids: Array, cells: Array, parts: int) -> list[Array]:
    """Equal shares by repeated cuts across the longest axis, far quicker than a graph partitioner."""
    if parts == 1:
        return [cells]
    along = centroids[cells, np.ptp(centroids[cells], axis=0).argmax() if len(cells) else 0]
    ordered, cut = cells[np.argsort(along, kind="stable")], len(cells) * (parts // 2) // parts
    return _bisect(centroids, ordered[:cut], parts // 2) + _bisect(
        centroids, ordered[cut:], parts - parts // 2
    )


def assemble_matrix(form: Any, conditions: Any = (), like: Any = None) -> Any:
    """A matrix `like` the result lends its sparsity, which is dearer to work out than the entries are."""
    matrix = petsc.assemble_matrix(*([] if like is None else [like.duplicate()]), form, bcs=list(conditions))
    matrix.assemble()
    return matrix


def assemble_vector(form: Any) -> Array:
    vector = fem.assemble_vector(form)
    vector.scatter_reverse(dolfinx.la.InsertMode.add)
    return vector.array[: vector.index_map.size_local * vector.block_size].copy()


class Space:
    """Continuous Lagrange elements of one degree."""

    def __init__(self, grid: Grid, degree: int) -> None:
        self.grid, self.team, self.degree = grid, grid.team, degree
        self.functions = fem.functionspace(grid.domain, ("Lagrange", degree))
        self.index_map = self.functions.dofmap.index_map
        self.size: int = self.index_map.size_local
        self.total: int = self.index_map.size_global
        self.element = self.functions.element.basix_element

    def tabulate(self, barycentric: Array) -> Array:
        """A cell's basis functions at points: (points, functions)."""
        return self.element.tabulate(0, np.ascontiguousarray(barycentric[:, 1:]))[0, :, :, 0]

    @cached_property
    def points(self) -> Array:
        """The user's coordinates of this rank's unknowns, followed by its ghosts."""
        mesh = self.grid.mesh
        return self.functions.tabulate_dof_coordinates()[:, : mesh.dimension] + mesh.origin

    def on_boundary(self, facets: Array) -> Array:
        """This rank's unknowns and ghosts on `facets`."""
        return fem.locate_dofs_topological(self.functions, self.grid.mesh.dimension - 1, facets)

    def moments(self, density: float | Array) -> Array:
        """Of a density that is constant in each cell: (this rank's cells, functions)."""
        points, weights = basix.make_quadrature(self.element.cell_type, self.degree)
        means = weights @ self.element.tabulate(0, points)[0, :, :, 0] / weights.sum()
        return np.outer(self.grid.own(density) * self.grid.volumes, means)

    def from_cells(self, values: Array) -> Array:
        """Sum contributions per cell, (this rank's cells, functions), into a field."""
        vector = dolfinx.la.vector(self.index_map)
        vector.array[:] = np.bincount(self.functions.dofmap.list.ravel(), values.ravel(), len(vector.array))
        vector.scatter_reverse(dolfinx.la.InsertMode.add)
        return vector.array[: self.size].copy()

    def from_vertices(self, values: Array) -> Array:
        """Interpolate values at the mesh's vertices linearly to this rank's unknowns and ghosts."""
        nodes = np.column_stack([1 - self.element.points.sum(1), self.element.points])
        result = np.empty((self.size + self.index_map.num_ghosts, *values.shape[1:]))
        result[self.functions.dofmap.list] = np.einsum(
            "nv,cv...->cn...", nodes, values[self.grid.mesh.cells[self.grid.cells]]
        )
        return result

    def matrix_of(self, probes: Probes) -> Any:
        """The probes as a sparse matrix on this rank's unknowns."""
        cell = self.grid.local_cell[probes.cell]
        mine = cell >= 0
        dofs = self.functions.dofmap.list[cell[mine]]
        values = self.tabulate(probes.barycentric[mine]) * probes.weight[mine, None]
        entries = (
            values.ravel(),
            np.repeat(probes.owner[mine], dofs.shape[1]),
            self.index_map.local_to_global(dofs.ravel()),
        )
        value, row, column = map(np.concatenate, zip(*self.team.everyone(entries), strict=True))
        column = column - self.index_map.local_range[0]
        own = (column >= 0) & (column < self.size)
        return sparse.csr_array((value[own], (row[own], column[own])), shape=(probes.count, self.size))

    @cached_property
    def order_with_ghosts(self) -> Array:
        """The place of each unknown and ghost in the order that does not depend on the ranks."""
        mesh = self.grid.mesh
        keys = corners = mesh.cells[self.grid.cells]
        if self.degree == 2:
            ends = np.sort(corners[:, basix.topology(self.element.cell_type)[1]], axis=2)
            keys = np.hstack([corners, (ends[..., 0] + 1) * len(mesh.points) + ends[..., 1]])
        local = np.empty(self.size + self.index_map.num_ghosts, dtype=np.int64)
        local[self.functions.dofmap.list] = keys
        if self.degree == 1:
            return local
        return np.searchsorted(np.sort(np.concatenate(self.team.everyone(local[: self.size]))), local)

    @property
    def order(self) -> Array:
        return self.order_with_ghosts[: self.size]

    def gather(self, block: Array, vertices_only: bool = False) -> Array:
        """A block with all its unknowns, on the first rank. The other ranks get one of no width."""
        count = len(self.grid.mesh.points) if vertices_only else self.total
        keep = np.flatnonzero(self.order < count)
        whole = np.empty((len(block), 0 if self.team.rank else count))
        for start in range(0, len(block), 32):  # in pieces, which bounds the copies in flight
            part = (self.order[keep], block[start : start + 32, keep])
            for places, values in (self.team.comm.gather(part) or []) if self.team.size > 1 else [part]:
                whole[start : start + 32, places] = values
        return whole
