"""A flux on the simplices that carries exactly MODFLOW's flow across each face of its cells.

Inside a cell it starts from the uniform flux that fits those flows. The least change to the flows between the
cell's simplices then gives each its share of the cell's gain. The result is a Raviart–Thomas field.
"""

import numpy as np
import scipy.sparse as sparse

from ...arrays import Array
from ...meshing.mesh import Mesh


class Reconstruction:
    """`node` is each simplex's cell of the grid. `reference` is the `mesh` with flat layers."""

    def __init__(self, mesh: Mesh, reference: Mesh, node: Array) -> None:
        from scipy.sparse.linalg import splu

        self.mesh, self.node, width = mesh, node, mesh.dimension + 1
        near, far = mesh.neighbours()
        swap = node[near // width] > node[far // width]
        near, far = np.where(swap, far, near), np.where(swap, near, far)
        inner = node[near // width] == node[far // width]
        self._inner, self._outer = (near[inner], far[inner]), (near[~inner], far[~inner])
        self._areas = reference.facet_areas().reshape(-1, mesh.dimension)
        count = int(node.max()) + 1
        keys = node[near[~inner] // width] * count + node[far[~inner] // width]
        keys, self._face = np.unique(keys, return_inverse=True)
        self.faces = np.divmod(keys, count)
        """The two nodes of each face."""
        sizes = np.linalg.norm(self._areas[near[~inner]], axis=1)
        self._share = sizes / np.bincount(self._face, sizes)[self._face]
        self.volumes = mesh.volumes()
        self.shares = self.volumes / np.bincount(node, self.volumes)[node]
        """Each simplex's share of its cell."""
        volumes = reference.volumes()
        whole = np.bincount(node, volumes)[node]
        centres = np.column_stack([np.bincount(node, volumes * own)[node] for own in reference.centroids.T])
        facets = (width * reference.centroids[:, None] - reference.points[mesh.cells]) / mesh.dimension
        self._levers = (facets - (centres / whole[:, None])[:, None]) / whole[:, None, None]
        links = np.arange(inner.sum())
        self._links = sparse.csr_array(
            (np.repeat([1.0, -1.0], len(links)), (np.r_[links, links], np.concatenate(self._inner) // width)),
            shape=(len(links), len(node)),
        )
        # One simplex of each cell is tied down, since only differences count.
        tied = np.bincount(np.unique(node, return_index=True)[1], minlength=len(node))
        laplacian = self._links.T @ self._links + sparse.diags_array(tied.astype(float))
        self._solver = splu(laplacian.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})

    def flux(self, across: Array) -> tuple[Array, Array]:
        """At each simplex's vertices, for the flows `across` the `faces`; and each simplex's net outflow."""
        mesh, node, width = self.mesh, self.node, self.mesh.dimension + 1
        outflows = np.zeros(mesh.cells.shape)
        flat = outflows.reshape(-1)
        flat[self._outer[0]] = across[self._face] * self._share
        flat[self._outer[1]] = -flat[self._outer[0]]
        net = np.bincount(node, outflows.sum(1))[node] * self.shares
        moments = np.einsum("cv,cvd->dc", outflows, self._levers)
        uniform = np.column_stack([np.bincount(node, own) for own in moments])
        between = np.sum(uniform[node[self._inner[0] // width]] * self._areas[self._inner[0]], axis=1)
        between += self._links @ self._solver.solve(net - outflows.sum(1) - self._links.T @ between)
        flat[self._inner[0]], flat[self._inner[1]] = between, -between
        offsets = mesh.points[mesh.cells] - mesh.centroids[:, None]
        flux = net[:, None, None] * offsets - np.einsum("cv,cvd->cd", outflows, offsets)[:, None]
        return flux / (mesh.dimension * self.volumes[:, None, None]), net
