"""Gmsh's .msh files."""

import contextlib
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ...arrays import Array
from ...errors import InputError
from . import SEVERAL_STEPS, TAG_THE_DOMAIN, Block, Piece

_HEADER = re.compile(rb"(?:\$Comments\s.*?\$EndComments\s+)?(\$MeshFormat\s+(\d))", re.DOTALL)


def read_msh(path: Path, with_fields: bool) -> Piece:
    content = path.read_bytes()
    if not (header := _HEADER.match(content)) or b"$EndElements" not in content:
        raise ValueError("it does not run from $MeshFormat to $EndElements")
    if header[2] == b"2" and not with_fields:
        # Here each cell names its own group, which Gmsh would extend to its whole entity. That does no harm
        # in the files that meshio fails on, which are from Gmsh itself. meshio misplaces fields.
        import meshio

        from .through_meshio import piece_of

        with contextlib.suppress(Exception):
            return piece_of(meshio.gmsh.read(path))
    # Gmsh runs a file as a script unless it begins with $MeshFormat, and runs NAME.opt if that lies beside
    # it. So it gets a copy that does begin so, alone in a folder.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "mesh.msh"
        copy.write_bytes(memoryview(content)[header.start(1) :])
        return _with_gmsh(copy, with_fields)


def _with_gmsh(path: Path, with_fields: bool) -> Piece:
    import gmsh

    gmsh.initialize(readConfigFiles=False, interruptible=False)
    gmsh.option.setNumber("General.Terminal", 0)
    gmsh.merge(str(path))
    model = gmsh.model
    nodes, coordinates, _ = model.mesh.getNodes()  # in the file's order, which is that of a user's arrays
    order = np.argsort(nodes)
    ascending = nodes[order]
    at_nodes, at_cells = _views(gmsh) if with_fields else ({}, {})
    blocks = []
    for dimension, entity in model.getEntities():
        if model.getParent(dimension, entity)[0] > dimension:  # a cut between partitions
            continue
        groups = [abs(int(tag)) for tag in model.getPhysicalGroupsForEntity(dimension, entity)]
        names = tuple(model.getPhysicalName(dimension, tag) or str(tag) for tag in groups)
        for kind, cells, listed in zip(*model.mesh.getElements(dimension, entity), strict=True):
            count = model.mesh.getElementProperties(kind)[5]
            corners = order[np.searchsorted(ascending, listed.reshape(len(cells), -1)[:, :count])]
            blocks.append(Block(dimension, corners, _values_at(at_cells, cells), names))
    found = max((block.dimension for block in blocks), default=3)
    if any(dimension > found for dimension, _ in model.getEntities()):
        raise InputError(f"holds only the {found}D cells of a larger model. {TAG_THE_DOMAIN}")
    return Piece(coordinates.reshape(-1, 3), blocks, _values_at(at_nodes, nodes))


def _views(gmsh: Any) -> tuple[dict[str, tuple[Array, Array]], dict[str, tuple[Array, Array]]]:
    """The vector fields per node and per cell, each as (sorted numbers, values)."""
    views: dict[str, dict[str, tuple[Array, Array]]] = {"NodeData": {}, "ElementData": {}}
    for view in gmsh.view.getTags():
        last = int(gmsh.view.option.getNumber(view, "NbTimeStep")) - 1
        kind, numbers, values, _, components = gmsh.view.getHomogeneousModelData(view, last)
        if kind in views and components <= 3:
            if last and components > 1:
                raise InputError(SEVERAL_STEPS)
            order = np.argsort(numbers)
            name = gmsh.view.option.getString(view, "Name")
            views[kind][name] = numbers[order], values.reshape(len(numbers), components)[order]
    return views["NodeData"], views["ElementData"]


def _values_at(views: dict[str, tuple[Array, Array]], wanted: Array) -> dict[str, Array]:
    """Each view at the `wanted` numbers, and NaN where it has no value."""
    fields = {}
    for name, (numbers, values) in views.items():
        place = np.searchsorted(numbers, wanted).clip(max=len(numbers) - 1)
        fields[name] = np.where((numbers[place] == wanted)[:, None], values[place], np.nan)
    return fields
