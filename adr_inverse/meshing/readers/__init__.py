"""Each format's own library reads a mesh file into `Piece`s. `__main__` is the process that they run in."""

from dataclasses import dataclass, field

import numpy as np

from ...arrays import Array

TAG_THE_DOMAIN = "In Gmsh, mesh the whole domain and put it in a physical group, not its boundary alone."
SEVERAL_STEPS = "holds several meshes or time steps. Export one."
XDMF = (".xdmf", ".xmf")
COLLECTIONS = (".pvd", ".vtm", ".pvtu", ".pvtp", ".pvts", ".pvtr", ".pvti")
SUFFIXES = (".msh", *XDMF, ".vtu", ".vtk", ".vtp", ".vts", ".vtr", ".vti", ".vtkhdf", *COLLECTIONS)


@dataclass(frozen=True)
class Block:
    """Cells of one shape: `corners` is (cells, corners) in VTK's order, and a field is (cells, components).

    All of them belong to the groups in `names`, and each to the group that `tags` numbers. They are
    `from_polyhedra` if they were cut from such cells with no regard for the neighbours' faces.
    """

    dimension: int
    corners: Array
    fields: dict[str, Array] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    tags: Array | None = None
    from_polyhedra: bool = False


@dataclass(frozen=True)
class Piece:
    """Cells on one list of points, (points, 3). `fields` are (points, components).

    `ids` are the points' numbers in the whole mesh, if the file gives them.
    """

    points: Array
    blocks: list[Block]
    fields: dict[str, Array]
    ids: Array | None = None


def tags_among(fields: dict[str, Array]) -> Array | None:
    """The first integer cell field that sorts the cells into groups, or else one that only numbers them."""
    integers = [
        values[:, 0]
        for name, values in fields.items()
        if values.dtype.kind in "iu"
        and values.shape[1] == 1
        and (name == "gmsh:physical" or not name.startswith(("gmsh:", "vtk")))
    ]
    return min(integers, key=lambda tags: len(np.unique(tags)) == len(tags), default=None)
