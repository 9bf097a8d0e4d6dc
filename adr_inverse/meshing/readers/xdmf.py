"""XDMF files, from DOLFINx, ParaView or meshio."""

import tempfile
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import meshio

from ...errors import InputError
from . import SEVERAL_STEPS, Piece
from .through_meshio import piece_of


def read_xdmf(path: Path) -> Piece:
    """meshio reads one grid, but DOLFINx writes tags and functions as further grids on the same points."""
    tree = ElementTree.parse(path)
    domain = tree.getroot()[0]
    for item in tree.iter("DataItem"):
        if item.get("Format") in ("HDF", "Binary"):
            item.text = str(path.resolve().parent / (item.text or "").strip())
    for topology in tree.iter("Topology"):  # DOLFINx writes PolyLine where meshio expects Polyline
        topology.attrib |= {
            key: topology.attrib[key].capitalize() for key in topology.attrib if "Type" in key
        }
        if any(value.endswith("mesh") for value in topology.attrib.values()):  # such as 3DCoRectMesh
            raise InputError("holds a structured grid, which is not read from XDMF. Save it as .vti or .vts.")
    every = [grid for grid in domain.iter("Grid") if grid.find("Grid") is None]
    grids = [grid for grid in every if grid.find("Topology") is not None]
    fields = [field for grid in every if grid not in grids for field in grid.findall("Attribute")]
    if len({field.get("Name") for field in fields}) < len(fields) or len(tree.findall(".//Geometry")) > 1:
        raise InputError(SEVERAL_STEPS)
    grids[0].extend(fields)
    pieces = []
    for grid in grids:
        own = [child for child in grid if child.tag in ("Topology", "Attribute")]
        grid[:] = [*grids[0].findall("Geometry"), *own]
        domain[:] = [grid]
        with tempfile.NamedTemporaryFile(suffix=".xdmf") as single:
            tree.write(single.name)
            pieces.append(piece_of(meshio.xdmf.read(single.name)))
    return replace(pieces[0], blocks=[block for piece in pieces for block in piece.blocks])
