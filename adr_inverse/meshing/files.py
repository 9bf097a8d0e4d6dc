"""Read a user's mesh with meshio, which executes nothing. Gmsh itself would run commands found in a file."""

import contextlib
import io
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..arrays import Array
from ..errors import InputError, require_file
from .mesh import Mesh, facet_keys

LARGEST_FILE = 2 << 30
SUFFIXES = (".msh", ".xdmf", ".xmf", ".vtu", ".vtk")
_TAG_THE_DOMAIN = "In Gmsh, mesh the whole domain and put it in a physical group, not its boundary alone."
_SIMPLICES = {"vertex": 0, "line": 1, "triangle": 2, "tetra": 3}


def read_mesh(path: Path, dimension: int | None = None) -> Mesh:
    return from_meshio(load(path), str(path), dimension)[0]


def load(path: Path) -> Any:
    """The file as a meshio mesh."""
    import meshio

    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path}: not a mesh format that is read. Save it as Gmsh .msh, .xdmf or .vtu.")
    require_file(path, LARGEST_FILE, "its name, which is relative to the case file", "Coarsen the mesh.")
    reader = {".msh": _read_gmsh, ".vtu": meshio.vtu.read, ".vtk": meshio.vtk.read}.get(suffix, _read_xdmf)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            return reader(str(path))
    except InputError:
        raise
    except Exception as error:  # meshio fails in many ways on a damaged file
        reason = f" ({error!s:.120})" if str(error) else ""
        raise InputError(
            f"{path}: the mesh is cut off, damaged or of another format{reason}. Export it again."
        ) from None


def _read_gmsh(name: str) -> Any:
    """In format 4.1 meshio keeps one group per entity, and fails on an entity with none (Mesh.SaveAll).
    So the entities are kept from it, and their groups are filled in here."""
    from unittest.mock import patch

    import meshio
    from meshio.gmsh import _gmsh41

    if b"$EndElements" not in Path(name).read_bytes():
        raise ValueError("it has no $EndElements")
    read_entities, groups = _gmsh41._read_entities, []

    def keep_entities(*arguments: Any) -> tuple[None, None]:
        groups.extend(read_entities(*arguments)[0])
        return None, None

    with patch.object(_gmsh41, "_read_entities", keep_entities):
        source = meshio.gmsh.read(name)
    if not groups:
        return source
    found = max(block.dim for block in source.cells)
    if any(groups[found + 1 :]):
        raise InputError(f"{name}: holds only the {found}D cells of a larger model. {_TAG_THE_DOMAIN}")
    names = {(int(tag), int(dimension)): name for name, (tag, dimension) in source.field_data.items()}
    source.cell_sets = {}
    for at, (block, entity) in enumerate(
        zip(source.cells, source.cell_data["gmsh:geometrical"], strict=True)
    ):
        for tag in groups[block.dim].get(entity[0], []):
            _add_set(source, names.get((abs(tag), block.dim), str(abs(tag))), at, np.arange(len(block)))
    return source


def _add_set(source: Any, name: str, block: int, members: Array) -> None:
    source.cell_sets.setdefault(name, [None] * len(source.cells))[block] = members


def _external_items(tree: Any) -> list[Any]:
    return [item for item in tree.iter("DataItem") if item.get("Format") in ("HDF", "Binary")]


def data_files(path: Path) -> list[Path]:
    """The files that hold an XDMF file's numbers. Other files have none."""
    if path.suffix.lower() not in (".xdmf", ".xmf"):
        return []
    try:
        names = {(item.text or "").strip().split(":")[0] for item in _external_items(ElementTree.parse(path))}
    except ElementTree.ParseError:
        return []
    return [path.parent / name for name in sorted(names) if (path.parent / name).is_file()]


def _read_xdmf(name: str) -> Any:
    """meshio reads one grid, but DOLFINx writes tags and functions as further grids on the same points."""
    import meshio

    tree = ElementTree.parse(name)
    domain = tree.getroot()[0]
    for item in _external_items(tree):
        item.text = str(Path(name).resolve().parent / (item.text or "").strip())
    for topology in tree.iter("Topology"):  # DOLFINx writes PolyLine where meshio expects Polyline
        topology.attrib |= {
            key: topology.attrib[key].capitalize() for key in topology.attrib if "Type" in key
        }
    every = [grid for grid in domain.iter("Grid") if grid.find("Grid") is None]
    grids = [grid for grid in every if grid.find("Topology") is not None]
    fields = [field for grid in every if grid not in grids for field in grid.findall("Attribute")]
    if len({field.get("Name") for field in fields}) < len(fields) or len(tree.findall(".//Geometry")) > 1:
        raise InputError(f"{name}: holds several meshes or time steps. Export one.")
    grids[0].extend(fields)
    parts = []
    for grid in grids:
        own = [child for child in grid if child.tag in ("Topology", "Attribute")]
        grid[:] = [*grids[0].findall("Geometry"), *own]
        domain[:] = [grid]
        with tempfile.NamedTemporaryFile(suffix=".xdmf") as single:
            tree.write(single.name)
            parts.append(meshio.xdmf.read(single.name))
    source, *tagged = parts
    first = len(source.cells)
    source.cells += [part.cells[0] for part in tagged]
    for at, part in enumerate(tagged, start=first):
        for tags, *_ in part.cell_data.values():
            for tag in np.unique(tags):
                _add_set(source, str(int(tag)), at, np.flatnonzero(tags == tag))
    return source


def from_meshio(source: Any, origin: str, dimension: int | None = None) -> tuple[Mesh, Array]:
    """The mesh, and the file's number of each of its vertices."""
    found = max((block.dim for block in source.cells if len(block)), default=0)
    points = np.asarray(source.points, dtype=float)
    if not found or not np.isfinite(points).all():
        raise InputError(
            f"{origin}: has no cells, or a coordinate that is not finite. Export the mesh again."
        )
    spread = np.ptp(points, axis=0)
    if dimension not in (None, found):
        raise InputError(f"{origin}: its cells are {found}D, but the case is {dimension}D. {_TAG_THE_DOMAIN}")
    if (spread[found:] > 1e-6 * spread.max()).any():
        place = "along the x axis" if found == 1 else "in a plane of constant z"
        raise InputError(f"{origin}: its cells are {found}D, but do not lie {place}. {_TAG_THE_DOMAIN}")
    listed, regions = _elements(source, found, origin)
    # Gmsh 2.2 repeats a cell for each group that it is in.
    _, first, inverse = np.unique(facet_keys(listed), return_index=True, return_inverse=True)
    position = np.argsort(np.argsort(first))[inverse]
    used, cells = np.unique(listed[np.sort(first)], return_inverse=True)
    if used[0] < 0 or used[-1] >= len(points):
        raise InputError(f"{origin}: a cell names a vertex that is not in the file. Export the mesh again.")
    lower = points[used, :found].min(0)
    mesh = Mesh(lower, points[used, :found] - lower, cells.reshape(-1, found + 1))
    flat = mesh.volumes() <= 1e-12 * mesh.radii**found
    if flat.any():
        raise InputError(f"{origin}: cell {np.argmax(flat) + 1} has no volume. Repair the mesh.")
    renumbered = np.full(len(points), -1)
    renumbered[used] = np.arange(len(used))
    facets, named = _elements(source, found - 1, origin)
    if facets.size and not 0 <= facets.min() <= facets.max() < len(points):
        raise InputError(f"{origin}: a facet names a vertex that is not in the file. Export the mesh again.")
    boundaries = {name: renumbered[facets[members]] for name, members in named.items()}
    sides = {name: side for name, side in mesh.sides().items() if name not in map(str.casefold, boundaries)}
    regions = {name: np.unique(position[members]) for name, members in regions.items()}
    return replace(mesh, boundaries=boundaries | sides, regions=regions), used


def _elements(source: Any, dimension: int, origin: str) -> tuple[Array, dict[str, Array]]:
    """The simplices of one dimension, and the members of each named or numbered group among them."""
    names = {
        int(entry[0]): name
        for name, entry in source.field_data.items()
        if len(entry) == 2 and entry[1] == dimension
    }
    tagged = [
        key
        for key, data in source.cell_data.items()
        if data[0].dtype.kind in "iu" and data[0].size == len(data[0]) and len(data) == len(source.cells)
    ]
    tagged = [key for key in tagged if key == "gmsh:physical" or not key.startswith("gmsh:")]
    simplices: list[Array] = [np.empty((0, dimension + 1), dtype=np.int64)]
    members: dict[str, list[Array]] = {}
    for at, block in enumerate(source.cells):
        if block.dim != dimension:
            continue
        shape = re.sub(r"\d+$", "", block.type)
        if shape not in (*_SIMPLICES, "quad"):
            raise InputError(
                f"{origin}: has cells of the type {block.type}. Mesh it with triangles or tetrahedra."
            )
        selections = {
            name: sets[at] for name, sets in source.cell_sets.items() if not name.startswith("gmsh:")
        }
        for key in tagged[:1]:
            tags = source.cell_data[key][at].ravel()
            selections |= {
                names.get(tag, str(tag)): np.flatnonzero(tags == tag) for tag in np.unique(tags).tolist()
            } | selections
        for corners in ([0, 1, 2], [0, 2, 3]) if shape == "quad" else (list(range(dimension + 1)),):
            for name, chosen in selections.items():
                if chosen is not None and len(chosen):
                    members.setdefault(name, []).append(sum(map(len, simplices)) + chosen.astype(np.int64))
            simplices.append(block.data[:, corners].astype(np.int64))
    return np.concatenate(simplices), {name: np.concatenate(parts) for name, parts in members.items()}


def write_vtu(path: Path, mesh: Mesh, fields: dict[str, Array]) -> None:
    """The mesh with values at its vertices, for ParaView."""
    import meshio

    def in_3d(values: Array) -> Array:
        return np.pad(values, ((0, 0), (0, 3 - values.shape[1]))) if values.ndim == 2 else values

    cells = [(list(_SIMPLICES)[mesh.dimension], mesh.cells.astype(np.int32))]
    data = {name: in_3d(values) for name, values in fields.items()}
    meshio.vtu.write(str(path), meshio.Mesh(in_3d(mesh.points + mesh.origin), cells, data), compression=None)
