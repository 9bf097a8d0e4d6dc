"""Mesh a box: with Gmsh when it has obstacles, and as a regular grid of simplices when it has none."""

import itertools
from dataclasses import replace

import numpy as np

from ..arrays import Array
from ..errors import SolverError, not_installed
from .mesh import Mesh, facet_keys

# Geometry is meshed at unit size and rounded, so that a shifted or rescaled site gets the same mesh.
DIGITS = 8


def mesh_box(box: Array, obstacles: Array, cell_size: float) -> Mesh:
    """`box` is (2, dimension) and `obstacles` is (count, 2, dimension): lower and upper corners."""
    extent = box[1] - box[0]
    if not len(obstacles):
        mesh = Mesh(box[0], *_regular(extent, cell_size))
        return replace(mesh, boundaries=mesh.sides())
    unit = float(extent.max())
    corners = np.round((np.concatenate([box[None], obstacles]) - box[0]) / unit, DIGITS)
    points, cells = _with_gmsh(corners, float(f"{cell_size / unit:.6g}"))
    if not len(cells):
        raise ValueError("the obstacles cover the whole box")
    lower = points.min(0)
    mesh = Mesh(box[0] + lower * unit, (points - lower) * unit, cells)
    sides, exterior = mesh.sides(), mesh.exterior()[0]
    inner = ~np.isin(facet_keys(exterior), facet_keys(np.concatenate(list(sides.values()))))
    return replace(mesh, boundaries=sides | {"obstacles": exterior[inner]})


def _regular(extent: Array, cell_size: float) -> tuple[Array, Array]:
    counts = np.maximum(np.ceil(np.round(extent / cell_size, 5)).astype(int), 1) + 1
    axes = [np.linspace(0, length, count) for length, count in zip(extent, counts, strict=True)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    lowest = np.arange(len(points)).reshape(counts)[(slice(-1),) * len(axes)].ravel()
    strides = [int(np.prod(counts[axis + 1 :])) for axis in range(len(axes))]
    # Each order of the axes is a path across the block, and each path is a simplex.
    paths = np.array([np.cumsum([0, *order]) for order in itertools.permutations(strides)])
    return points, (lowest[:, None, None] + paths).reshape(-1, len(axes) + 1)


def _with_gmsh(boxes: Array, cell_size: float) -> tuple[Array, Array]:
    try:
        import gmsh
    except ImportError:
        raise not_installed("Meshing obstacles needs Gmsh, and solving needs DOLFINx.") from None

    dimension = boxes.shape[2]
    ours = not gmsh.isInitialized()
    if ours:
        gmsh.initialize(readConfigFiles=False, interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        gmsh.model.add("adr_inverse")
        shapes = gmsh.model.occ
        tags = [
            (
                dimension,
                shapes.addBox(*lower, *(upper - lower))
                if dimension == 3
                else shapes.addRectangle(*lower, 0, *(upper - lower)),
            )
            for lower, upper in boxes
        ]
        shapes.cut(tags[:1], tags[1:])
        shapes.synchronize()
        gmsh.option.setNumber("Mesh.MeshSizeMin", cell_size)
        gmsh.option.setNumber("Mesh.MeshSizeMax", cell_size)
        gmsh.model.mesh.generate(dimension)
        numbers, coordinates, _ = gmsh.model.mesh.getNodes()
        corners = gmsh.model.mesh.getElementsByType({2: 2, 3: 4}[dimension])[1]
        gmsh.model.remove()
    except Exception as error:  # Gmsh raises nothing more specific
        raise SolverError(f"Gmsh could not mesh the box: {error}. Check domain.obstacles.") from None
    finally:
        if ours:
            gmsh.finalize()
    used, cells = np.unique(corners, return_inverse=True)
    order = np.argsort(numbers)
    points = coordinates.reshape(-1, 3)[order[np.searchsorted(numbers[order], used)], :dimension]
    return points, cells.reshape(-1, dimension + 1)
