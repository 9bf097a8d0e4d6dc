"""Read a user's mesh file, which is data and is never executed, and write fields on a mesh."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ..arrays import Array
from ..errors import InputError, SolverError, require_file
from .joining import Joined
from .mesh import Mesh
from .readers import COLLECTIONS, SUFFIXES, XDMF

LARGEST_FILE = 2 << 30
# A reader that has not finished after a minute, and a second for each of these, is stuck.
SLOWEST_READING = 1 << 19  # bytes


def read_mesh(path: Path, dimension: int | None = None) -> Mesh:
    return load(path, dimension, with_fields=False).mesh()


def load(path: Path, dimension: int | None, with_fields: bool) -> Joined:
    """A damaged file can crash the compiled libraries, so they run in a process of their own."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: not a mesh format that is read. Save it as Gmsh .msh, .xdmf or .vtu.")
    require_file(path, LARGEST_FILE, "its name, which is relative to the case file", "Coarsen the mesh.")
    parts = data_files(path)
    for part in parts:
        require_file(part, LARGEST_FILE, f"that it was copied along with {path.name}", "Coarsen the mesh.")
    line = [sys.executable, "-P", "-m", f"{__package__}.readers", str(path), *["--fields"] * with_fields]
    # HDF5 would fail where the file system has no locks.
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), "HDF5_USE_FILE_LOCKING": "FALSE"}
    seconds = 60 + sum(part.stat().st_size for part in (path, *parts)) / SLOWEST_READING
    try:
        done = subprocess.run(
            line,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
            check=True,
        )
        outcome = pickle.loads(done.stdout)
    except subprocess.SubprocessError:
        outcome = RuntimeError("its reader crashed, ran out of memory or got stuck")
    if isinstance(outcome, InputError | SolverError):
        raise outcome
    if isinstance(outcome, Exception):
        reason = f" ({' '.join(str(outcome).split()):.120})" if str(outcome) else ""
        raise InputError(
            f"{path}: the mesh is cut off, damaged or of another format{reason}. Export it again."
        )
    return Joined(outcome, str(path), dimension)


def data_files(path: Path) -> list[Path]:
    """The files that hold the numbers of an XDMF file, or the pieces of one of VTK's collections."""
    found, seen = [path], {os.path.realpath(path)}
    for file in found:
        for name in _names_in(file) if file.suffix.lower() in (*XDMF, *COLLECTIONS) else []:
            if (real := os.path.realpath(file.parent / name)) not in seen:
                seen.add(real)
                found.append(file.parent / name)
    return found[1:]


def _names_in(path: Path) -> list[str]:
    try:
        tree = ElementTree.parse(path)
    except (ElementTree.ParseError, OSError, LookupError, ValueError):  # the reader says what is wrong
        return []
    items = [item.text or "" for item in tree.iter("DataItem") if item.get("Format") in ("HDF", "Binary")]
    pieces = [element.get("file") or element.get("Source") for element in tree.iter()]
    return [name for name in [item.strip().split(":")[0] for item in items] + pieces if name]


def write_vtu(path: Path, mesh: Mesh, fields: dict[str, Array]) -> None:
    """The mesh with values at its vertices, for ParaView."""
    import meshio

    def in_3d(values: Array) -> Array:
        return np.pad(values, ((0, 0), (0, 3 - values.shape[1]))) if values.ndim == 2 else values

    cells = [(("line", "triangle", "tetra")[mesh.dimension - 1], mesh.cells.astype(np.int32))]
    data = {name: in_3d(values) for name, values in fields.items()}
    meshio.vtu.write(str(path), meshio.Mesh(in_3d(mesh.points + mesh.origin), cells, data), compression=None)
